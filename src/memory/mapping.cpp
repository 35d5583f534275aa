#include "memory/mapping.hpp"

#include "memory/budgets.hpp"
#include "memory/ledger.hpp"
#include "memory/pressure.hpp"
#include "tenure/device.hpp"

namespace tenure::detail {

Hold<Reservation> Reservation::try_create(std::size_t size, std::size_t alignment, CUdeviceptr hint) {
  auto reservation = make<Reservation>(0, size);
  CUdeviceptr address = 0;
  const DriverScope scope;
  const CUresult code = cu::MemAddressReserve.attempt(&address, size, alignment, hint, 0);
  if (code == CUDA_ERROR_OUT_OF_MEMORY) return {};
  cu::MemAddressReserve.check(code);
  reservation->address = address;
  return reservation;
}

void Reservation::release() {
  if (address != 0 && mappings.load() == 0) cu::MemAddressFree(address, size);
}

Hold<Chunk> Chunk::create(std::size_t size, const CUmemAllocationProp& properties, int device) {
  auto chunk = make<Chunk>(size);
  const bool on_device = properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  const std::size_t limit = on_device ? Device(device).total_memory() : 0;
  CUmemGenericAllocationHandle handle = 0;
  wait_for_parked_budget();
  allocate_patiently({cu::MemCreate, ContextState::on_device(device), size, limit}, [&] {
    if (on_device && size > limit) cu::MemCreate.check(CUDA_ERROR_OUT_OF_MEMORY);
    const DriverScope scope;
    cu::MemCreate(&handle, size, &properties, 0);
  });
  chunk->handle = handle;
  Ledger::note_allocated(*chunk);
  return chunk;
}

void Chunk::release() {
  if (handle != 0) cu::MemRelease(handle);
}

Mapping::Mapping(Reservation& reservation, CUdeviceptr address, Chunk* chunk)
    : Resource(nullptr, Release::driver, Visibility::unlisted),
      reservation(reservation),
      address(address),
      chunk(chunk),
      mapped_(chunk == nullptr) {
  keep(reservation);
  if (chunk != nullptr) keep(*chunk);
  if (mapped_) ++reservation.mappings;
}

Hold<Mapping> Mapping::create(Reservation& reservation, CUdeviceptr address, Chunk& chunk) {
  auto mapping = make<Mapping>(reservation, address, &chunk);
  const DriverScope scope;
  cu::MemMap(address, chunk.size, 0, chunk.handle, 0);
  mapping->mapped_ = true;
  ++reservation.mappings;
  return mapping;
}

void Mapping::release() {
  if (!mapped_) return;
  cu::MemUnmap(address, size());
  --reservation.mappings;
}

}  // namespace tenure::detail
