// The compilers' shared libraries: found on first use, and never unloaded.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "platform/exit_barrier.hpp"
#include "platform/shared_library.hpp"

namespace tenure::detail {

// The first use loads the library. If it is missing, that use throws an Error that says what was looked for,
// and a later use looks again.
class ToolkitLibrary {
 public:
  struct Description {
    const char* name;          // The name in lib<name>.so, which cuda-pathfinder also uses.
    const char* distribution;  // NVIDIA's wheel for CUDA 13.
    const char* cuda12_distribution;
    const char* cuda12_folder;  // The CUDA 12 wheel's folder under nvidia/.
    int abi = 0;                // The number after ".so", where that is not CUDA's major version.
  };

  explicit constexpr ToolkitLibrary(Description description) noexcept : description_(description) {}

  const std::string& path() { return loaded().path; }
  // Returns bytes that identify this build. The version cannot, because it leaves out the patch level.
  const std::string& build() { return loaded().build; }
  bool has(const char* symbol);
  // Throws if the library is too old to have the symbol.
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

// Hooks through which a language's package manager finds the toolkit's files. They are called under no lock.
struct ToolkitFinder {
  // Loads a library into the process, if it can.
  void (*load)(const char* name);
  // Returns the path of libdevice's bitcode, or an empty string.
  std::string (*libdevice)();
  // Returns the folders in which NVIDIA's wheels may be installed.
  std::vector<std::string> (*package_folders)();
};
extern std::atomic<const ToolkitFinder*> g_toolkit_finder;

// Returns the major version of CUDA whose compilers suit this machine, 12 or 13. The devices count only once
// the driver has been loaded, since loading it here would keep the process from forking.
int suitable_cuda_major();

// Returns CUDA_HOME and CUDA_PATH, where they are set, and /usr/local/cuda.
std::vector<std::string> toolkit_roots();
// Returns the part of the path before its last slash, or "." if it has none.
std::string folder_of(const std::string& path);

}  // namespace tenure::detail
