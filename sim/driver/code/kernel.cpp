// What kernels say of themselves. No machine code exists, so the registers are a guess.
#include <algorithm>

#include "driver/code/library.hpp"
#include "driver/queue/context.hpp"

namespace sim {
namespace {

constexpr int registers_per_thread = 32;

int constant_bytes(const ptx::Module& code) {
  std::size_t bytes = 0;
  for (const ptx::Variable& variable : code.variables()) bytes += variable.constant ? variable.size : 0;
  return static_cast<int>(bytes);
}

void set_attribute(const Entry& entry, const Device& device, CUfunction_attribute name, int value) {
  require(name >= CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && name < CU_FUNC_ATTRIBUTE_MAX &&
              name != CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET,
          "the attribute cannot be set");
  if (name == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
    require(value >= -1 && value <= 100, "the carveout is a percentage");
  } else {
    require(value >= 0, "the value is negative");
  }
  require(name != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
              value + entry.info().static_shared_bytes <= max_shared_bytes,
          "the device has too little shared memory");
  entry.on(device).attributes[name] = value;
}

void parameter_info(const void* handle, std::size_t index, std::size_t* offset, std::size_t* size) {
  const auto entry = entry_of(handle);
  entry->library->instance(*context_of());
  if (index >= entry->info().parameters.size()) fail(CUDA_ERROR_INVALID_VALUE);
  put_if_asked(offset, entry->info().parameters[index].offset);
  put_if_asked(size, entry->info().parameters[index].size);
}

}  // namespace

int Entry::max_threads() const {
  const auto [x, y, z] = info().required_block;
  const std::uint32_t declared = x ? x * y * z : info().max_threads;
  return declared ? std::min<int>(declared, max_threads_per_block) : max_threads_per_block;
}

int Entry::attribute(CUfunction_attribute name, const Device& device) const {
  const auto& set = on(device).attributes;
  if (const auto found = set.find(name); found != set.end()) return found->second;
  switch (name) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return max_threads();
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return info().static_shared_bytes;
    case CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES: return constant_bytes(*library->code);
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return info().local_bytes;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return registers_per_thread;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION: return library->code->target();
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: return 90;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return std::max<int>(0, default_shared_bytes - static_cast<int>(info().static_shared_bytes));
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: return -1;
    case CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET: return info().required_cluster[0] != 0;
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH:
      return info().required_cluster[name - CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH];
    default:
      // CUDA 13.3 adds one after this, which tells whether a device can update the kernel's node.
      require(name <= CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE +
                          (settings().version >= 13030 ? 1 : 0),
              "unknown function attribute");
      return 0;
  }
}

Device& device_for(const Entry& entry) { return entry.device ? *entry.device : working_context()->device; }

}  // namespace sim

using namespace sim;

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return api([&] {
    const auto entry = entry_of(kernel);
    const auto context = working_context();
    arg(function) = function_handle(*entry->library, entry->index, *context);
  });
}

CUresult cuKernelGetLibrary(CUlibrary* library, CUkernel kernel) {
  return api([&] { arg(library) = handle_of(*entry_of(kernel)->library); });
}

CUresult cuKernelGetName(const char** name, CUkernel kernel) {
  return api([&] { arg(name) = entry_of(kernel)->info().name.c_str(); });
}

CUresult cuFuncGetName(const char** name, CUfunction function) {
  return api([&] { arg(name) = entry_of(function)->info().name.c_str(); });
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t* offset, size_t* size) {
  return api([&] { parameter_info(kernel, index, offset, size); });
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
  return api([&] { parameter_info(function, index, offset, size); });
}

CUresult cuKernelGetAttribute(int* value, CUfunction_attribute name, CUkernel kernel, CUdevice device) {
  return api([&] { arg(value) = entry_of(kernel)->attribute(name, device_at(device)); });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute name, CUfunction function) {
  return api([&] {
    const auto entry = entry_of(function);
    arg(value) = entry->attribute(name, device_for(*entry));
  });
}

CUresult cuKernelSetAttribute(CUfunction_attribute name, int value, CUkernel kernel, CUdevice device) {
  return api([&] { set_attribute(*entry_of(kernel), device_at(device), name, value); });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute name, int value) {
  return api([&] {
    const auto entry = entry_of(function);
    set_attribute(*entry, device_for(*entry), name, value);
  });
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache config) {
  return api([&] {
    entry_of(function);
    require(config <= CU_FUNC_CACHE_PREFER_EQUAL, "unknown cache configuration");
  });
}

CUresult cuKernelSetCacheConfig(CUkernel kernel, CUfunc_cache config, CUdevice) {
  return cuFuncSetCacheConfig(reinterpret_cast<CUfunction>(kernel), config);
}

CUresult cuFuncLoad(CUfunction function) {
  return api([&] { entry_of(function)->library->instance(*working_context()); });
}

CUresult cuFuncIsLoaded(CUfunctionLoadingState* state, CUfunction function) {
  return api([&] {
    const auto entry = entry_of(function);
    arg(state) = entry->library->instances[device_for(*entry).ordinal].context
                     ? CU_FUNCTION_LOADING_STATE_LOADED
                     : CU_FUNCTION_LOADING_STATE_UNLOADED;
  });
}
