#include "platform/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <span>
#include <string_view>

#include "platform/exit_barrier.hpp"
#include "tenure/error.hpp"

namespace tenure::detail {
namespace {

const link_map& link_map_of(void* handle) {
  link_map* map = nullptr;
  if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0)
    throw Error(SharedLibrary::last_error());
  return *map;
}

std::string_view notes_with_build_id(const dl_phdr_info& library) {
  // A build id's note has the type NT_GNU_BUILD_ID, which is followed by the name of its vendor.
  constexpr std::string_view kBuildIdMark("\3\0\0\0GNU\0", 8);
  for (const ElfW(Phdr) & segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    const std::string_view notes(reinterpret_cast<const char*>(library.dlpi_addr + segment.p_vaddr),
                                 segment.p_memsz);
    if (notes.find(kBuildIdMark) != std::string_view::npos) return notes;
  }
  return {};
}

}  // namespace

SharedLibrary SharedLibrary::load(const std::string& name) noexcept {
  const LibraryCall call;  // Loading runs the library's constructors.
  return SharedLibrary(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL));
}

SharedLibrary SharedLibrary::find_loaded(const std::string& name) noexcept {
  return SharedLibrary(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD));
}

std::string SharedLibrary::last_error() {
  const char* text = dlerror();
  return text != nullptr ? text : "the loader gave no reason";
}

void* SharedLibrary::symbol(const char* name) const noexcept { return dlsym(handle_, name); }

std::string SharedLibrary::path() const { return link_map_of(handle_).l_name; }

std::string SharedLibrary::build_id_notes() const {
  struct Search {
    ElfW(Addr) address;
    std::string_view notes;
  } search{link_map_of(handle_).l_addr, {}};
  const auto visit = [](dl_phdr_info* library, std::size_t /*size*/, void* data) {
    auto& search = *static_cast<Search*>(data);
    if (library->dlpi_addr == search.address) search.notes = notes_with_build_id(*library);
    return 0;
  };
  dl_iterate_phdr(visit, &search);
  return std::string(search.notes);
}

std::string library_path_of(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? info.dli_fname : "";
}

// The address of an exported function may be a stub in the executable, so this uses a private one.
std::string own_library_path() { return library_path_of(reinterpret_cast<const void*>(&link_map_of)); }

}  // namespace tenure::detail
