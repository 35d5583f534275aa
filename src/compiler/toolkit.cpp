#include "compiler/toolkit.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <span>

#include "base/file.hpp"
#include "base/interpreter.hpp"
#include "base/sha256.hpp"
#include "base/text.hpp"
#include "driver/library.hpp"
#include "tenure/error.hpp"

namespace tenure::detail {

constinit std::atomic<const ToolkitFinder*> g_toolkit_finder{nullptr};

namespace {

// This library is site-packages/tenure/lib/libtenure.so, where it came in a wheel.
std::string site_packages() {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(&site_packages), &info) == 0) return {};
  return folder_of(info.dli_fname) + "/../..";
}

void* open(const std::string& name, int flags = 0) {
  return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | flags);
}

// The notes of a library as it is in memory, if its build id is among them.
std::string notes_with_build_id(const dl_phdr_info& library) {
  for (const ElfW(Phdr) & segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    const std::string_view notes(reinterpret_cast<const char*>(library.dlpi_addr + segment.p_vaddr),
                                 segment.p_memsz);
    // NT_GNU_BUILD_ID, and the name of its vendor.
    if (notes.find(std::string_view("\3\0\0\0GNU\0", 8)) != std::string_view::npos) return std::string(notes);
  }
  return {};
}

// The file is the second choice, since an upgrade may have replaced it since it was loaded.
std::string build_of(const link_map& map) {
  std::pair<ElfW(Addr), std::string> search{map.l_addr, ""};
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* data) {
        auto& [address, notes] = *static_cast<decltype(search)*>(data);
        if (library->dlpi_addr == address) notes = notes_with_build_id(*library);
        return 0;
      },
      &search);
  return !search.second.empty() ? search.second : Sha256().add(read_file(map.l_name)).digest();
}

}  // namespace

std::string folder_of(const std::string& path) {
  const auto slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash);
}

std::vector<std::string> toolkit_roots() {
  std::vector<std::string> roots;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    const char* root = std::getenv(variable);
    if (root != nullptr && *root != '\0') roots.emplace_back(root);
  }
  roots.emplace_back("/usr/local/cuda");
  return roots;
}

void* ToolkitLibrary::search() const {
  // A driver runs what compilers of its own major version make, and nothing from later ones.
  const auto majors =
      DriverLibrary::installed_version() / 1000 == 12 ? std::array{12, 13} : std::array{13, 12};
  const ToolkitFinder* finder = g_toolkit_finder.load();
  std::string tried;
  const auto attempt = [&](const std::string& name) {
    void* handle = open(name);
    if (handle == nullptr) tried += cat("\n  ", dlerror());
    return handle;
  };
  for (const int major : majors) {
    const std::string file =
        cat("lib", description_.name, ".so.", description_.abi != 0 ? description_.abi : major);
    const std::string wheel = major == 12 ? description_.cuda12_folder : cat("cu", major, "/lib");
    if (void* handle = open(file, RTLD_NOLOAD)) return handle;
    if (void* handle = attempt(cat(site_packages(), "/nvidia/", wheel, "/", file))) return handle;
    if (finder != nullptr && major == majors[0]) finder->load(description_.name);
    if (void* handle = attempt(file)) return handle;
    for (const std::string& root : toolkit_roots()) {
      for (const char* folder : {"/lib64/", "/lib/", "/nvvm/lib64/"}) {
        if (void* handle = attempt(cat(root, folder, file))) return handle;
      }
    }
  }
  throw Error(cat("lib", description_.name, " was not found. Install it with `pip install ",
                  majors[0] == 12 ? description_.cuda12_distribution : description_.distribution,
                  "`, or set CUDA_HOME to a CUDA toolkit. Looked for it",
                  finder != nullptr ? " with cuda-pathfinder, and" : "", " as:", tried));
}

// No lock is held, since the finder is user code. Threads that race find the same library.
const ToolkitLibrary::Loaded& ToolkitLibrary::loaded() {
  const Loaded* known = loaded_.load();
  if (known != nullptr) return *known;
  const GilRelease gil_release;
  void* handle = search();
  link_map* map = nullptr;
  if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) throw Error(dlerror());
  auto found = std::make_unique<Loaded>(Loaded{handle, map->l_name, build_of(*map)});
  return loaded_.compare_exchange_strong(known, found.get()) ? *found.release() : *known;
}

bool ToolkitLibrary::has(const char* symbol) { return dlsym(loaded().handle, symbol) != nullptr; }

void* ToolkitLibrary::address(const char* symbol) {
  void* found = dlsym(loaded().handle, symbol);
  if (found == nullptr) throw Error(cat(path(), " is too old: it has no ", symbol));
  return found;
}

}  // namespace tenure::detail
