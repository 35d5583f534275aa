// Puts the wrappers of compiler.hpp between a program and the compilers that it loads.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "preload/compiler.hpp"

namespace sim::preload {
namespace {

using Dlsym = void* (*)(void*, const char*);

// A sanitizer calls dlsym before any constructor has run, so this needs none.
Dlsym next_dlsym() {
  static constinit std::atomic<Dlsym> known{nullptr};
  // The oldest versions are those of x86-64 and of AArch64.
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17"}) {
    if (!known.load()) known.store(reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", version)));
  }
  return known.load();
}

// A wrapper is a plain function, so each compiler has a slot with wrappers of its own.
constexpr std::size_t kSlots = 8;
constinit std::array<const Compiler*, kSlots> compilers{};
constinit std::mutex slots_mutex;

template <std::size_t Slot, auto function, class... Arguments>
int wrapper(Arguments... arguments) {
  return function(*compilers[Slot], arguments...);
}

template <auto function, class... Arguments, std::size_t... Slot>
void* wrapper_in(std::size_t slot, int (*)(const Compiler&, Arguments...), std::index_sequence<Slot...>) {
  constexpr std::array wrappers{&wrapper<Slot, function, Arguments...>...};
  return reinterpret_cast<void*>(wrappers[slot]);
}

template <auto function>
void* wrapper_for(std::size_t slot) {
  return wrapper_in<function>(slot, function, std::make_index_sequence<kSlots>());
}

struct Hook {
  std::string_view name;
  void* (*wrapper_for)(std::size_t slot);
};

constexpr Hook kHooks[] = {
    {"nvrtcGetCUBIN", wrapper_for<get_cubin>},
    {"nvJitLinkCreate", wrapper_for<create_link>},
    {"nvJitLinkDestroy", wrapper_for<destroy_link>},
    {"nvJitLinkAddData", wrapper_for<add_data>},
    {"nvJitLinkAddFile", wrapper_for<add_file>},
    {"nvJitLinkGetLinkedCubin", wrapper_for<get_linked_cubin>},
};

const Hook* hook_for(std::string_view symbol) {
  if (symbol.starts_with("__nvJitLink")) symbol = symbol.substr(2, symbol.find('_', 2) - 2);
  for (const Hook& hook : kHooks) {
    if (hook.name == symbol) return &hook;
  }
  return nullptr;
}

// Opens the library that holds an address. It stays loaded from then on.
void* library_of(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
}

// Gives the function itself where every slot is taken.
void* wrap(void* function, std::string_view symbol) {
  void* library = function ? library_of(function) : nullptr;
  if (!library) return function;
  const Hook& hook = *hook_for(symbol);
  const std::string_view suffix = symbol.substr(symbol.find(hook.name) + hook.name.size());
  const std::lock_guard lock(slots_mutex);
  for (std::size_t slot = 0; slot < kSlots; ++slot) {
    const Compiler*& compiler = compilers[slot];
    if (!compiler) compiler = new Compiler{library, std::string(suffix)};
    if (compiler->library == library && compiler->suffix == suffix) return hook.wrapper_for(slot);
  }
  return function;
}

void* look_up_wrapped(void* handle, const char* symbol) {
  void* function = real_dlsym(handle, symbol);
  // A search of the whole process finds this library's own nvrtcGetCUBIN first.
  if (function == reinterpret_cast<void*>(nvrtcGetCUBIN)) function = real_dlsym(RTLD_NEXT, symbol);
  return wrap(function, symbol);
}

}  // namespace

void* real_dlsym(void* handle, const char* name) { return next_dlsym()(handle, name); }

}  // namespace sim::preload

using namespace sim::preload;

// The C library takes the scope of RTLD_NEXT and RTLD_DEFAULT from its return address, so the last call must
// be a tail call. That is why this file is optimised in every build.
extern "C" [[gnu::visibility("default")]] void* dlsym(void* handle, const char* symbol) noexcept {
  using Lookup = void* (*)(void*, const char*) noexcept;
  const Dlsym lookup = hook_for(symbol) ? look_up_wrapped : next_dlsym();
  return reinterpret_cast<Lookup>(lookup)(handle, symbol);
}

// For a program or an extension module that is linked with NVRTC.
[[gnu::visibility("default")]] nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  void* function = look_up_wrapped(RTLD_DEFAULT, __func__);
  if (!function) function = look_up_wrapped(library_of(__builtin_return_address(0)), __func__);
  return function ? reinterpret_cast<decltype(&nvrtcGetCUBIN)>(function)(program, cubin)
                  : NVRTC_ERROR_INTERNAL_ERROR;
}
