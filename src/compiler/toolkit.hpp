// The compilers' shared libraries: found on first use, and never unloaded.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "platform/exit_barrier.hpp"
#include "platform/shared_library.hpp"

namespace tenure::detail {

class ToolkitLibrary {
 public:
  struct Description {
    const char* name;          // As in lib<name>.so, and as cuda-pathfinder knows it.
    const char* distribution;  // NVIDIA's wheel for CUDA 13.
    const char* cuda12_distribution;
    const char* cuda12_folder;  // Of that wheel, under nvidia/.
    int abi = 0;                // The number after ".so", where that is not CUDA's major version.
  };

  explicit constexpr ToolkitLibrary(Description description) noexcept : description_(description) {}

  // Each of these loads it, and throws an Error that says what was looked for. A later call looks again.
  const std::string& path() { return loaded().path; }
  // Tells it from every other build, which its version does not: that leaves out the patch.
  const std::string& build() { return loaded().build; }
  bool has(const char* symbol);
  void* address(const char* symbol);

  // Keeps the exit barrier's handler ahead of the handlers that the library's calls have registered.
  void count_call() noexcept;

 private:
  struct Loaded {
    SharedLibrary library;
    std::string path;
    std::string build;
  };

  const Loaded& loaded();
  SharedLibrary search() const;

  const Description description_;
  std::atomic<const Loaded*> loaded_{nullptr};
  std::atomic<std::uint64_t> calls_{0};
};

template <class Signature>
class ToolkitFunction;

// The only way to call a ToolkitLibrary. See Note [Exit barrier] in platform/exit_barrier.hpp.
template <class Result, class... Parameters>
class ToolkitFunction<Result(Parameters...)> {
 public:
  ToolkitFunction(ToolkitLibrary& library, const char* symbol)
      : library_(&library), function_(reinterpret_cast<Result (*)(Parameters...)>(library.address(symbol))) {}

  Result operator()(Parameters... arguments) const {
    const LibraryCall call;
    const Result result = function_(arguments...);
    library_->count_call();
    return result;
  }

  // For a destructor. At exit the library's statics may be gone, and the system frees the memory anyway.
  void call_unless_exiting(Parameters... arguments) const {
    if (const LibraryCall call(std::try_to_lock); call) function_(arguments...);
  }

 private:
  ToolkitLibrary* library_;
  Result (*function_)(Parameters...);
};

// The function of that name in a ToolkitLibrary, with the type that its header declares.
#define TENURE_SYMBOL(library, name) ToolkitFunction<decltype(name)>(library, #name)

// What a language's own package manager knows of where things are. Called under no lock.
struct ToolkitFinder {
  // Loads a library into the process, if it can.
  void (*load)(const char* name);
  // The path of libdevice's bitcode, or nothing.
  std::string (*libdevice)();
};
extern std::atomic<const ToolkitFinder*> g_toolkit_finder;

// CUDA_HOME, CUDA_PATH and /usr/local/cuda.
std::vector<std::string> toolkit_roots();
// All before the last slash.
std::string folder_of(const std::string& path);

}  // namespace tenure::detail
