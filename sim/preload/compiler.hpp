// Tells the simulator the PTX behind each cubin that NVRTC or nvJitLink makes in this process, whoever calls
// them. `tenure run --sim` preloads this library, and its dlsym hands out wrappers for their functions.
#pragma once

#include <nvJitLink.h>
#include <nvrtc.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace sim::preload {

// The C library's dlsym.
void* real_dlsym(void* handle, const char* name);

// One loaded copy of NVRTC or nvJitLink. A process may have several, and each has its own handles.
struct Compiler {
  // nvJitLink also exports each function with a version, as in __nvJitLinkCreate_13_0.
  template <class... Arguments>
  int call(std::string_view name, Arguments... arguments) const {
    const std::string symbol = suffix.empty() ? std::string(name) : std::string("__").append(name) + suffix;
    return reinterpret_cast<int (*)(Arguments...)>(real_dlsym(library, symbol.c_str()))(arguments...);
  }

  void* library = nullptr;
  std::string suffix;
};

// Each calls the compiler's function of the like name, and returns its result.
int get_cubin(const Compiler& nvrtc, nvrtcProgram program, char* cubin);
int create_link(const Compiler& linker, nvJitLinkHandle* link, std::uint32_t count, const char** options);
int destroy_link(const Compiler& linker, nvJitLinkHandle* link);
int add_data(const Compiler& linker, nvJitLinkHandle link, nvJitLinkInputType type, const void* data,
             std::size_t size, const char* name);
int add_file(const Compiler& linker, nvJitLinkHandle link, nvJitLinkInputType type, const char* path);
int get_linked_cubin(const Compiler& linker, nvJitLinkHandle link, void* cubin);

}  // namespace sim::preload
