// What the devices say of themselves: an H100's figures, less what the simulator cannot do.
#include <cstdio>
#include <cstring>

#include "driver/base/device.hpp"
#include "driver/base/visible.hpp"

using namespace sim;

namespace {

struct Attribute {
  CUdevice_attribute name;
  int value;
};

#define A(name) CU_DEVICE_ATTRIBUTE_##name
// Those that are not listed are zero.
constexpr Attribute attributes[] = {
    {A(MAX_THREADS_PER_BLOCK), max_threads_per_block},
    {A(MAX_BLOCK_DIM_X), 1024},
    {A(MAX_BLOCK_DIM_Y), 1024},
    {A(MAX_BLOCK_DIM_Z), 64},
    {A(MAX_GRID_DIM_X), 2147483647},
    {A(MAX_GRID_DIM_Y), 65535},
    {A(MAX_GRID_DIM_Z), 65535},
    {A(MAX_SHARED_MEMORY_PER_BLOCK), default_shared_bytes},
    {A(TOTAL_CONSTANT_MEMORY), 65536},
    {A(WARP_SIZE), 32},
    {A(MAX_PITCH), 2147483647},
    {A(MAX_REGISTERS_PER_BLOCK), 65536},
    {A(CLOCK_RATE), 1980000},
    {A(TEXTURE_ALIGNMENT), 512},
    {A(GPU_OVERLAP), 1},
    {A(MULTIPROCESSOR_COUNT), multiprocessors},
    {A(CAN_MAP_HOST_MEMORY), 1},
    {A(MAXIMUM_TEXTURE1D_WIDTH), 131072},
    {A(MAXIMUM_TEXTURE2D_WIDTH), 131072},
    {A(MAXIMUM_TEXTURE2D_HEIGHT), 65536},
    {A(MAXIMUM_TEXTURE3D_WIDTH), 16384},
    {A(MAXIMUM_TEXTURE3D_HEIGHT), 16384},
    {A(MAXIMUM_TEXTURE3D_DEPTH), 16384},
    {A(MAXIMUM_TEXTURE2D_LAYERED_WIDTH), 32768},
    {A(MAXIMUM_TEXTURE2D_LAYERED_HEIGHT), 32768},
    {A(MAXIMUM_TEXTURE2D_LAYERED_LAYERS), 2048},
    {A(SURFACE_ALIGNMENT), 512},
    {A(CONCURRENT_KERNELS), 1},
    {A(ECC_ENABLED), 1},
    {A(MEMORY_CLOCK_RATE), 2619000},
    {A(GLOBAL_MEMORY_BUS_WIDTH), 5120},
    {A(L2_CACHE_SIZE), 52428800},
    {A(MAX_THREADS_PER_MULTIPROCESSOR), max_threads_per_multiprocessor},
    {A(ASYNC_ENGINE_COUNT), 3},
    {A(UNIFIED_ADDRESSING), 1},
    {A(MAXIMUM_TEXTURE1D_LAYERED_WIDTH), 32768},
    {A(MAXIMUM_TEXTURE1D_LAYERED_LAYERS), 2048},
    {A(CAN_TEX2D_GATHER), 1},
    {A(MAXIMUM_TEXTURE2D_GATHER_WIDTH), 32768},
    {A(MAXIMUM_TEXTURE2D_GATHER_HEIGHT), 32768},
    {A(MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE), 8192},
    {A(MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE), 8192},
    {A(MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE), 32768},
    {A(TEXTURE_PITCH_ALIGNMENT), 32},
    {A(MAXIMUM_TEXTURECUBEMAP_WIDTH), 32768},
    {A(MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH), 32768},
    {A(MAXIMUM_TEXTURECUBEMAP_LAYERED_LAYERS), 2046},
    {A(MAXIMUM_SURFACE1D_WIDTH), 32768},
    {A(MAXIMUM_SURFACE2D_WIDTH), 131072},
    {A(MAXIMUM_SURFACE2D_HEIGHT), 65536},
    {A(MAXIMUM_SURFACE3D_WIDTH), 16384},
    {A(MAXIMUM_SURFACE3D_HEIGHT), 16384},
    {A(MAXIMUM_SURFACE3D_DEPTH), 16384},
    {A(MAXIMUM_SURFACE1D_LAYERED_WIDTH), 32768},
    {A(MAXIMUM_SURFACE1D_LAYERED_LAYERS), 2048},
    {A(MAXIMUM_SURFACE2D_LAYERED_WIDTH), 32768},
    {A(MAXIMUM_SURFACE2D_LAYERED_HEIGHT), 32768},
    {A(MAXIMUM_SURFACE2D_LAYERED_LAYERS), 2048},
    {A(MAXIMUM_SURFACECUBEMAP_WIDTH), 32768},
    {A(MAXIMUM_SURFACECUBEMAP_LAYERED_WIDTH), 32768},
    {A(MAXIMUM_SURFACECUBEMAP_LAYERED_LAYERS), 2046},
    {A(MAXIMUM_TEXTURE1D_LINEAR_WIDTH), 268435456},
    {A(MAXIMUM_TEXTURE2D_LINEAR_WIDTH), 131072},
    {A(MAXIMUM_TEXTURE2D_LINEAR_HEIGHT), 65000},
    {A(MAXIMUM_TEXTURE2D_LINEAR_PITCH), 2097120},
    {A(MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH), 32768},
    {A(MAXIMUM_TEXTURE2D_MIPMAPPED_HEIGHT), 32768},
    {A(COMPUTE_CAPABILITY_MAJOR), 9},
    {A(MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH), 32768},
    {A(STREAM_PRIORITIES_SUPPORTED), 1},
    {A(GLOBAL_L1_CACHE_SUPPORTED), 1},
    {A(LOCAL_L1_CACHE_SUPPORTED), 1},
    {A(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR), max_shared_bytes + reserved_shared_bytes},
    {A(MAX_REGISTERS_PER_MULTIPROCESSOR), 65536},
    {A(MANAGED_MEMORY), 1},
    {A(SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO), 2},
    {A(CONCURRENT_MANAGED_ACCESS), 1},
    {A(COMPUTE_PREEMPTION_SUPPORTED), 1},
    {A(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM), 1},
    {A(COOPERATIVE_LAUNCH), 1},
    {A(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN), max_shared_bytes},
    {A(HOST_REGISTER_SUPPORTED), 1},
    {A(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED), 1},
    {A(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED), 1},
    {A(MAX_BLOCKS_PER_MULTIPROCESSOR), max_blocks_per_multiprocessor},
    {A(MAX_PERSISTING_L2_CACHE_SIZE), 32768000},
    {A(MAX_ACCESS_POLICY_WINDOW_SIZE), 134217728},
    {A(GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED), 1},
    {A(RESERVED_SHARED_MEMORY_PER_BLOCK), reserved_shared_bytes},
    {A(READ_ONLY_HOST_REGISTER_SUPPORTED), 1},
    {A(MEMORY_POOLS_SUPPORTED), 1},
    {A(GPU_DIRECT_RDMA_SUPPORTED), 1},
    {A(MEMPOOL_SUPPORTED_HANDLE_TYPES), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR},
    {A(CLUSTER_LAUNCH), 1},
    {A(CAN_USE_64_BIT_STREAM_MEM_OPS), 1},
    {A(CAN_USE_STREAM_WAIT_VALUE_NOR), 1},
    {A(IPC_EVENT_SUPPORTED), 1},
    {A(MEM_SYNC_DOMAIN_COUNT), 4},
    {A(TENSOR_MAP_ACCESS_SUPPORTED), 1},
    {A(NUMA_ID), -1},
    {A(GPU_PCI_DEVICE_ID), 0x233010de},
    {A(GPU_PCI_SUBSYSTEM_ID), 0x16c110de},
    {A(HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED), 1},
    {A(HOST_NUMA_MEMORY_POOLS_SUPPORTED), 1},
    {A(HOST_MEMORY_POOLS_SUPPORTED), 1},
    {A(HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED), 1},
};
#undef A

bool is_about_pools(CUdevice_attribute name) {
  return name == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED ||
         name == CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES ||
         name == CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED ||
         name == CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED;
}

int installed_index(CUdevice device) { return settings().visible[device_at(device).ordinal]; }
int bus_of(CUdevice device) { return bus_of_installed(installed_index(device)); }

}  // namespace

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute name, CUdevice device) {
  return api([&] {
    const int bus = bus_of(device);
    require(name > 0 && name < CU_DEVICE_ATTRIBUTE_MAX, "unknown device attribute");
    arg(value) = name == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID ? bus : 0;
    if (name == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED) *value = settings().has_fabric ? 1 : 0;
    if (is_about_pools(name) && !settings().has_pools) return;
    for (const Attribute& attribute : attributes) {
      if (attribute.name == name) *value = attribute.value;
    }
  });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return api([&] { arg(device) = device_at(ordinal).ordinal; });
}

CUresult cuDeviceGetCount(int* count) {
  return api([&] { arg(count) = settings().devices; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return api([&] {
    device_at(device);
    require(length > 0, "the length must be positive");
    std::snprintf(&arg(name), length, "%s", "Tenure simulated H100");
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return api([&] { arg(uuid) = uuid_of_installed(installed_index(device)); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return api([&] {
    device_at(device);
    arg(bytes) = settings().memory;
  });
}

CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice device) {
  return api([&] {
    require(length > 0, "the length must be positive");
    std::snprintf(&arg(id), length, "0000:%02X:00.0", bus_of(device));
  });
}

CUresult cuDeviceGetByPCIBusId(CUdevice* device, const char* id) {
  return api([&] {
    for (int ordinal = 0; ordinal < settings().devices; ++ordinal) {
      if (std::strstr(&arg(id), text("0", bus_of(ordinal), ":00").c_str())) {
        arg(device) = ordinal;
        return;
      }
    }
    fail(CUDA_ERROR_INVALID_DEVICE, text("there is no device at ", id));
  });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return api([&] { arg(can) = &device_at(device) != &device_at(peer); });
}

CUresult cuDeviceGetP2PAttribute(int* value, CUdevice_P2PAttribute name, CUdevice from, CUdevice to) {
  return api([&] {
    require(&device_at(from) != &device_at(to), "a device is not its own peer", CUDA_ERROR_INVALID_DEVICE);
    require(name > 0 && name <= CU_DEVICE_P2P_ATTRIBUTE_ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED,
            "unknown attribute");
    arg(value) = name >= CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED &&
                 name <= CU_DEVICE_P2P_ATTRIBUTE_CUDA_ARRAY_ACCESS_SUPPORTED;
  });
}
