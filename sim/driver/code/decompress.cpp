#include "driver/code/decompress.hpp"

#include <dlfcn.h>

namespace sim {
namespace {

constexpr std::uint64_t max_size = 1U << 30;

// The library stays loaded.
template <class Function>
Function* load(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  void* function = handle ? dlsym(handle, name) : nullptr;
  if (!function) {
    fail(CUDA_ERROR_NOT_SUPPORTED, text("the fat binary is compressed, and ", library,
                                        " could not be loaded; install it, or compile with --no-compress"));
  }
  return reinterpret_cast<Function*>(function);
}

}  // namespace

std::string decompress(Compression compression, std::string_view data, std::uint64_t original_size) {
  require(original_size <= max_size && data.size() <= max_size, "the fat binary's PTX is larger than 1 GiB",
          CUDA_ERROR_INVALID_IMAGE);
  std::string result(original_size, '\0');
  std::size_t size = 0;
  if (compression == Compression::zstd) {
    using Zstd = std::size_t(void*, std::size_t, const void*, std::size_t);
    size =
        load<Zstd>("libzstd.so.1", "ZSTD_decompress")(result.data(), result.size(), data.data(), data.size());
  } else {
    using Lz4 = int(const char*, char*, int, int);
    size = load<Lz4>("liblz4.so.1", "LZ4_decompress_safe")(data.data(), result.data(), data.size(),
                                                           result.size());
  }
  require(size == original_size, "the fat binary's compressed PTX is damaged", CUDA_ERROR_INVALID_IMAGE);
  return result;
}

}  // namespace sim
