#include "driver/base/api.hpp"

#include <pthread.h>

#include <array>
#include <atomic>
#include <charconv>
#include <new>
#include <stdexcept>
#include <utility>

#include "driver/base/device.hpp"
#include "driver/base/errors.hpp"
#include "driver/base/process_lock.hpp"

namespace sim {
namespace {

enum class Phase { fresh, initialized, forked };
std::atomic<Phase> phase{Phase::fresh};
thread_local Thread* own_thread = nullptr;

// A key's destructor, unlike a thread_local's, doesn't run for the thread that calls exit().
void end_thread(void* state) {
  if (is_forked_child()) return;
  const std::lock_guard lock(driver_lock());
  const std::unique_ptr<Thread> thread(static_cast<Thread*>(state));
  thread->call = nullptr;  // No entry point is left to run what falls due.
  for (const auto& action : thread->at_end) action();
  own_thread = nullptr;
}

void run_due(Thread& thread) {
  for (const Callback callback : std::exchange(thread.due, {}))
    call_back(callback, "a user object's destructor");
}

}  // namespace

void append(std::string& to, std::string_view piece) { to += piece; }
void append(std::string& to, std::uint64_t number) { to += std::to_string(number); }

void append(std::string& to, Hex number) {
  std::array<char, 16> digits{};
  to += "0x";
  to.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number.value, 16).ptr);
}

void fail(CUresult code, std::string detail) { throw Error{code, std::move(detail)}; }

std::mutex& driver_lock() { return immortal<std::mutex>(); }

Thread& this_thread() {
  if (own_thread) return *own_thread;
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, end_thread);
    return created;
  }();
  static std::atomic<std::uint64_t> threads{0};
  own_thread = new Thread{.id = ++threads};
  pthread_setspecific(key, own_thread);
  return *own_thread;
}

void call_back(Callback callback, const char* kind) {
  Thread& thread = this_thread();
  thread.callback = kind;
  const Unlocked unlocked;
  callback.function(callback.data);
  thread.callback = nullptr;
}

std::uint64_t next_sequence() {
  static std::uint64_t sequence = 0;
  return ++sequence;
}

std::string_view plain_name(std::string_view symbol) { return symbol.substr(0, symbol.find("_v")); }

bool is_forked_child() { return phase.load() == Phase::forked; }

CUresult remember(const Error& error, const char* name) {
  const std::string_view call = plain_name(name);
  const std::string_view meaning = meaning_of(error.code);
  this_thread().last_error = {
      error.code, error.detail.empty() ? text(meaning) : text(meaning, " (", call, ": ", error.detail, ")")};
  return error.code;
}

CUresult enter(CUresult (*body)(void*), void* closure, const char* name) {
  if (phase.load() != Phase::initialized) {
    const char* why = is_forked_child() ? "CUDA cannot be used after fork" : "cuInit has not been called";
    return remember({CUDA_ERROR_NOT_INITIALIZED, why}, name);
  }
  Thread& thread = this_thread();
  const std::lock_guard lock(driver_lock());
  if (thread.callback) {
    const std::string report =
        text("CUDA call from a host function: ", thread.callback, " called ", plain_name(name));
    report_everywhere(report);
    return remember({CUDA_ERROR_NOT_PERMITTED, report}, name);
  }
  thread.call = name;
  CUresult result = CUDA_SUCCESS;
  try {
    process_lock().pass(name);
    result = body(closure);
  } catch (const Error& error) {
    result = remember(error, name);
  } catch (const std::bad_alloc&) {
    result = remember({CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory"}, name);
  } catch (const std::length_error&) {
    result = remember({CUDA_ERROR_INVALID_VALUE, "a count is too large"}, name);
  }
  if (!thread.due.empty()) run_due(thread);
  return result;
}

}  // namespace sim

using namespace sim;

CUresult cuInit(unsigned flags) {
  if (is_forked_child()) return api([] {});
  if (flags) return remember({CUDA_ERROR_INVALID_VALUE, "the flags must be 0"}, __func__);
  if (!settings().problem.empty()) return remember({CUDA_ERROR_INVALID_VALUE, settings().problem}, __func__);
  if (settings().devices == 0) {
    const char* why = settings().installed == 0 ? "TENURE_SIM_DEVICES is 0"
                                                : "CUDA_VISIBLE_DEVICES hides every simulated device";
    return remember({CUDA_ERROR_NO_DEVICE, why}, __func__);
  }
  Phase expected = Phase::fresh;
  if (phase.compare_exchange_strong(expected, Phase::initialized)) {
    pthread_atfork(nullptr, nullptr, [] { phase.store(Phase::forked); });
  }
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  if (!version) return remember({CUDA_ERROR_INVALID_VALUE, {}}, __func__);
  *version = settings().version;
  return CUDA_SUCCESS;
}
