// The compilers' shared libraries: found on first use, and never unloaded.
#pragma once

#include <atomic>
#include <string>
#include <vector>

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
  template <class Function>
  Function* function(const char* symbol) {
    return reinterpret_cast<Function*>(address(symbol));
  }

 private:
  struct Loaded {
    SharedLibrary library;
    std::string path;
    std::string build;
  };

  const Loaded& loaded();
  SharedLibrary search() const;
  void* address(const char* symbol);

  const Description description_;
  std::atomic<const Loaded*> loaded_{nullptr};
};

// The function of that name in a ToolkitLibrary, with the type that its header declares.
#define TENURE_SYMBOL(library, name) (library).function<decltype(name)>(#name)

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
