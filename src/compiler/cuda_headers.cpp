#include "compiler/cuda_headers.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>

#include "base/file.hpp"
#include "base/sha256.hpp"
#include "base/text.hpp"
#include "compiler/nvrtc.hpp"
#include "compiler/toolkit.hpp"
#include "platform/file_system.hpp"

namespace tenure::detail {
namespace {

namespace fs = std::filesystem;
using Folders = std::vector<std::string>;

bool any_has(const Folders& folders, std::string_view name) {
  return std::ranges::any_of(folders,
                             [&](const std::string& folder) { return is_readable(cat(folder, "/", name)); });
}

// A toolkit and the wheels of CUDA 13 have one folder, with CCCL in a subfolder from 13.0 on. Each wheel of
// CUDA 12 has a folder of its own, beside that of the runtime.
Folders folders_with(const fs::path& include) {
  std::vector<fs::path> candidates{include, include / "cccl"};
  if (include.parent_path().filename() == "cuda_runtime") {
    for (const char* wheel : {"cuda_cccl", "cuda_nvcc"})
      candidates.push_back(include.parent_path().parent_path() / wheel / "include");
  }
  Folders folders;
  for (const fs::path& candidate : candidates) {
    if (is_readable(candidate)) folders.push_back(candidate);
  }
  return folders;
}

// Such as 13000. Returns zero for a folder without the runtime's headers.
int version_in(const std::string& include) {
  constexpr std::string_view kDefinition = "#define CUDART_VERSION";
  const std::string path = include + "/cuda_runtime_api.h";
  const std::string text = is_readable(path) ? read_file(path) : "";
  const std::size_t at = text.find(kDefinition);
  if (at == std::string::npos) return 0;
  return static_cast<int>(std::strtol(text.c_str() + at + kDefinition.size(), nullptr, 10));
}

// The best headers are those of NVRTC's own version, whether installed or inside NVRTC. Failing that, any of
// its major version will do, and a set with CCCL is better than one without.
Folders find_folders() {
  const CompilerInfo nvrtc = nvrtc_info();
  const std::string library_folder = folder_of(nvrtc.path);
  Folders places{library_folder + "/../include", library_folder + "/../../cuda_runtime/include"};
  for (const std::string& root : toolkit_roots()) places.push_back(root + "/include");

  Folders best;
  int best_rank = 0;
  for (const std::string& place : places) {
    std::error_code error;
    const fs::path include = fs::canonical(place, error);
    const int version = error ? 0 : version_in(include);
    // A distribution's /usr/include has the host's C library too, which NVRTC cannot compile.
    if (version / 1000 != nvrtc.major || is_readable(include / "stdio.h")) continue;
    const Folders folders = folders_with(include);
    const bool is_exact = version % 1000 / 10 == nvrtc.minor;
    const bool has_cccl = any_has(folders, "cub/version.cuh");
    if (is_exact && has_cccl && any_has(folders, "crt/mma.h")) return folders;
    if (const int rank = 1 + (has_cccl ? 2 : 0) + (is_exact ? 1 : 0); rank > best_rank) {
      best = folders;
      best_rank = rank;
    }
  }
  const std::string bundled = unpack_bundled_headers();
  return bundled.empty() ? best : folders_with(bundled);
}

CudaHeaders list_headers(Folders folders) {
  CudaHeaders headers{.folders = std::move(folders)};
  std::map<std::string, std::string> versions;  // The order of a listing is not that of the next.
  for (const std::string& folder : headers.folders) {
    std::error_code error;
    for (fs::recursive_directory_iterator at(folder, fs::directory_options::skip_permission_denied, error);
         !error && at != fs::recursive_directory_iterator(); at.increment(error)) {
      const std::string& path = at->path().native();
      const FileStatus status = file_status(path).value_or(FileStatus{});
      const std::string name = path.substr(folder.size() + 1);
      if (name.starts_with('.')) continue;  // NVRTC keeps a lock and a marker beside what it has unpacked.
      headers.names.insert(status.is_regular ? name : name + "/");
      if (status.is_regular)
        versions[path] = cat(status.size, " ", status.modified.seconds, " ", status.modified.nanoseconds);
      if (name == "cccl") at.disable_recursion_pending();  // It is listed as a folder of its own.
    }
  }
  Sha256 hash;
  for (const auto& [path, version] : versions) hash.add_field(path).add_field(version);
  headers.digest = hash.digest();
  return headers;
}

}  // namespace

// No lock is held, so that a fork cannot inherit one. Threads that race find the same headers.
const CudaHeaders& cuda_headers() {
  static constinit std::atomic<const CudaHeaders*> found{nullptr};
  const CudaHeaders* known = found.load();
  if (known != nullptr) return *known;
  auto fresh = std::make_unique<CudaHeaders>(list_headers(find_folders()));
  return found.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
}

}  // namespace tenure::detail
