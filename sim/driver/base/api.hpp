// The way into the simulated driver: one lock around all of its state, and errors as exceptions.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace sim {

struct Error {
  CUresult code;
  std::string detail;
};

struct Hex {
  std::uint64_t value;
};

void append(std::string& to, std::string_view piece);
void append(std::string& to, std::uint64_t number);
void append(std::string& to, Hex number);

template <class... Pieces>
std::string text(const Pieces&... pieces) {
  std::string joined;
  (append(joined, pieces), ...);
  return joined;
}

[[noreturn]] void fail(CUresult code, std::string detail = {});

inline void require(bool condition, const char* detail, CUresult code = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) fail(code, detail);
}

// What a pointer argument points to.
template <class T>
T& arg(T* pointer) {
  if (!pointer) fail(CUDA_ERROR_INVALID_VALUE, "a pointer argument is null");
  return *pointer;
}

template <class T>
void put_if_asked(T* pointer, const std::type_identity_t<T>& value) {
  if (pointer) *pointer = value;
}

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t step) {
  return (value + step - 1) / step * step;
}

inline std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uint64_t>(pointer); }

// State that is never destroyed, since workers may still run while the process exits.
template <class T>
T& immortal() {
  static T* const state = new T;
  return *state;
}

std::mutex& driver_lock();

// Lets go of the lock. Whatever is used afterwards must be held by a shared_ptr, and may have been closed.
class Unlocked {
 public:
  Unlocked() { driver_lock().unlock(); }
  ~Unlocked() { driver_lock().lock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
};

struct Callback {
  CUhostFn function;
  void* data;
};

struct Thread {
  std::uint64_t id = 0;
  std::vector<CUcontext> contexts;            // The last is current.
  std::vector<std::function<void()>> at_end;  // Run under the lock as the thread ends.
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  const char* call = nullptr;      // The latest entry point; null on a worker, and as a thread ends.
  const char* callback = nullptr;  // The kind of user code in progress, which may not call us.
  std::vector<Callback> due;       // User objects' destructors, run before the entry point returns.
  Error last_error{CUDA_SUCCESS, {}};
};

Thread& this_thread();

// Runs user code without the lock.
void call_back(Callback callback, const char* kind);

// Set around a call that was looked up with the per-thread flag.
inline thread_local bool null_stream_is_per_thread = false;

// Orders everything that the host asks for. Never zero.
std::uint64_t next_sequence();

// An entry point's name without the suffix of its version.
std::string_view plain_name(std::string_view symbol);

bool is_forked_child();
CUresult enter(CUresult (*body)(void*), void* closure, const char* name);
CUresult remember(const Error& error, const char* name);

// Runs an entry point's body under the lock.
template <class Body>
CUresult api(Body body, const char* name = __builtin_FUNCTION()) {
  const auto invoke = [](void* closure) {
    if constexpr (std::is_void_v<decltype(body())>) {
      (*static_cast<Body*>(closure))();
      return CUDA_SUCCESS;
    } else {
      return (*static_cast<Body*>(closure))();
    }
  };
  return enter(invoke, &body, name);
}

}  // namespace sim
