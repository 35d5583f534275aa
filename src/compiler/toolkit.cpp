#include "compiler/toolkit.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <memory>

#include "base/file.hpp"
#include "base/interpreter.hpp"
#include "base/sha256.hpp"
#include "base/text.hpp"
#include "driver/library.hpp"
#include "tenure/device.hpp"
#include "tenure/error.hpp"

namespace tenure::detail {

constinit std::atomic<const ToolkitFinder*> g_toolkit_finder{nullptr};

namespace {

// A wheel installs this library as site-packages/tenure/lib/libtenure.so.
std::string site_packages() { return folder_of(own_library_path()) + "/../.."; }

// The build id is preferred to a digest of the file, because an upgrade may have replaced the loaded file.
std::string build_of(const SharedLibrary& library) {
  const std::string notes = library.build_id_notes();
  return !notes.empty() ? notes : Sha256().add(read_file(library.path())).digest();
}

// CUDA 13 compiles for compute capability 7.5 and later.
bool has_device_too_old_for_cuda13() {
  try {
    return std::ranges::any_of(Device::get_all_devices(), [](const Device& device) {
      const auto [major, minor] = device.compute_capability();
      return 10 * major + minor < 75;
    });
  } catch (const Error&) {
    // A forked child or a host callback may compile, but may not ask the driver.
    return false;
  }
}

}  // namespace

int suitable_cuda_major() {
  // A driver runs what compilers of its own major version make, and nothing from later ones.
  if (DriverLibrary::installed_version() / 1000 == 12) return 12;
  return DriverLibrary::is_loaded() && has_device_too_old_for_cuda13() ? 12 : 13;
}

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

SharedLibrary ToolkitLibrary::search() const {
  const auto majors = suitable_cuda_major() == 12 ? std::array{12, 13} : std::array{13, 12};
  const ToolkitFinder* finder = g_toolkit_finder.load();
  const auto package_folders = finder != nullptr ? finder->package_folders() : std::vector<std::string>();
  std::string tried;
  const auto attempt = [&](const std::string& name) {
    const auto library = SharedLibrary::load(name);
    if (!library) tried += cat("\n  ", SharedLibrary::last_error());
    return library;
  };
  for (const int major : majors) {
    const std::string file =
        cat("lib", description_.name, ".so.", description_.abi != 0 ? description_.abi : major);
    const std::string wheel = major == 12 ? description_.cuda12_folder : cat("cu", major, "/lib");
    if (const auto library = SharedLibrary::find_loaded(file)) return library;
    if (const auto library = attempt(cat(site_packages(), "/nvidia/", wheel, "/", file))) return library;
    // The finder's own search takes the newest version, whatever the driver.
    for (const std::string& folder : package_folders) {
      if (const auto library = SharedLibrary::load(cat(folder, "/nvidia/", wheel, "/", file))) return library;
    }
    if (finder != nullptr && major == majors[0]) finder->load(description_.name);
    if (const auto library = attempt(file)) return library;
    for (const std::string& root : toolkit_roots()) {
      for (const char* folder : {"/lib64/", "/lib/", "/nvvm/lib64/"}) {
        if (const auto library = attempt(cat(root, folder, file))) return library;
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
  const SharedLibrary library = search();
  count_call();
  auto found = std::make_unique<Loaded>(Loaded{library, library.path(), build_of(library)});
  return loaded_.compare_exchange_strong(known, found.get()) ? *found.release() : *known;
}

bool ToolkitLibrary::has(const char* symbol) { return loaded().library.symbol(symbol) != nullptr; }

void* ToolkitLibrary::address(const char* symbol) {
  void* found = loaded().library.symbol(symbol);
  if (found == nullptr) throw Error(cat(path(), " is too old: it has no ", symbol));
  return found;
}

// A library registers most of its handlers in its first calls. Adding ours after every call would leak.
void ToolkitLibrary::count_call() noexcept {
  constexpr std::uint64_t kFirstCalls = 64;
  const std::uint64_t calls = ++calls_;
  if (calls <= kFirstCalls || std::has_single_bit(calls)) add_exit_barrier_handler();
}

}  // namespace tenure::detail
