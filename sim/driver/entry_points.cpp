// The table behind cuGetProcAddress.
#include "driver/entry_points.hpp"

#include <cstdio>
#include <cstring>
#include <span>

#include "driver/base/device.hpp"

using namespace sim;

namespace {

// One ABI of a function, from the version that brought it until the name's next row.
struct EntryPoint {
  std::string_view name;
  int version;
  void* function = nullptr;
  void* per_thread = nullptr;  // The form for which the null stream is the per-thread one.
};

template <class Function>
void* untyped(Function* function) {
  return reinterpret_cast<void*>(function);
}

// The header's macros turn a name into that of its newest ABI, except beside # or ##.
#define ENTRY(name, version) {#name, version, untyped(name)},
#define STREAM_ENTRY(name, version) {#name, version, untyped(name), untyped(per_thread_form<name>)},
#define BLOCKING_ENTRY STREAM_ENTRY
#define VARIANT(name, suffix, version) {#name, version, untyped(name##suffix)},
#define STREAM_VARIANT(name, suffix, version) \
  {#name, version, untyped(name##suffix), untyped(per_thread_form<name##suffix>)},
#define OLDER(name, suffix, version, function) {#name, version, untyped(older::function)},
#define STREAM_OLDER(name, suffix, version, function) \
  {#name, version, untyped(older::function), untyped(per_thread_form<older::function>)},
#define ALIAS(name)
#define STREAM_ALIAS(name)

std::span<const EntryPoint> entry_points() {
  static const EntryPoint table[] = {
#include "driver/entry_points.def"
  };
  return table;
}

}  // namespace

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* status) {
  if (!name || !function || flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
    return CUDA_ERROR_INVALID_VALUE;
  *function = nullptr;
  bool newer = false;
  for (const EntryPoint& entry : entry_points()) {
    if (entry.name != name) continue;
    if (entry.version > settings().version) {
      // The caller expects this signature, so an older one is of no use to it.
      if (entry.version <= version) *function = nullptr;
    } else if (entry.version > version) {
      newer = true;
    } else {
      const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM && entry.per_thread;
      *function = per_thread ? entry.per_thread : entry.function;
    }
  }
  put_if_asked(status, *function ? CU_GET_PROC_ADDRESS_SUCCESS
                       : newer   ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                                 : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  return CUDA_SUCCESS;
}

CUresult cuGetExportTable(const void** table, const CUuuid* id) {
  put_if_asked(table, nullptr);
  // This is the first interface that the runtime library asks for. Its own error would not name the cause.
  static std::atomic_flag explained;
  if (id && std::memcmp(id->bytes, "\x6b\xd5\xfb\x6c", 4) == 0 && !explained.test_and_set()) {
    std::fputs(
        "tenure simulator: NVIDIA's runtime library (libcudart) is not supported; use the driver API\n",
        stderr);
  }
  return remember({CUDA_ERROR_NOT_SUPPORTED, "the simulator has none of the driver's private interfaces"},
                  __func__);
}
