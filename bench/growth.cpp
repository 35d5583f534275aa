// What it costs to have many buffers parked, behind one stream or many.
#include <malloc.h>

#include <atomic>
#include <chrono>
#include <vector>

#include "native.hpp"

namespace bench {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::size_t kSize = 512;

struct Cost {
  double seconds;
  double bytes;
};

double heap_in_use() {
  const auto heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd);
}

// For each buffer: the time of both steps, and the heap that is in use between them.
template <class Fill, class Empty>
Cost cost_of(int buffers, Fill fill, Empty empty) {
  const double before = heap_in_use();
  const auto start = Clock::now();
  fill();
  const auto filled = Clock::now();
  const double bytes = heap_in_use() - before;
  const auto resumed = Clock::now();
  empty();
  return {std::chrono::duration<double>(filled - start + (Clock::now() - resumed)).count() / buffers,
          bytes / buffers};
}

// The driver's own share: as many allocations from a pool, all live at once.
Cost driver_cost(int buffers) {
  const tenure::Device device;
  const tenure::DeviceMemoryResource pool(device, {});
  const tenure::Stream stream = device.create_stream();
  const auto allocate = DRIVER(cuMemAllocFromPoolAsync);
  const auto free = DRIVER(cuMemFreeAsync);
  CUstream raw = stream.handle();
  CUmemoryPool handle = pool.handle();
  std::vector<CUdeviceptr> addresses(buffers);
  return cost_of(
      buffers,
      [&] {
        for (CUdeviceptr& address : addresses) check(allocate(&address, kSize, handle, raw));
      },
      [&] {
        for (const CUdeviceptr address : addresses) check(free(address, raw));
      });
}

// Each buffer is allocated, used on one of the streams, which a gate holds, and dropped. Then all are
// released.
Cost tenure_cost(int buffers, int stream_count) {
  const tenure::Device device;
  tenure::DeviceMemoryResource pool(device, {});
  const tenure::Stream home = device.create_stream();
  const tenure::Stream gated = device.create_stream();
  const tenure::Buffer flag = tenure::LegacyPinnedMemoryResource().allocate(sizeof(int));
  std::vector<tenure::Stream> streams(stream_count);
  for (tenure::Stream& stream : streams) stream = device.create_stream();
  const std::atomic_ref open(*flag.data<int>());
  open.store(0);
  tenure::launch(gated, {.grid = 1, .block = 1}, code().get_kernel("gate"), flag);
  for (const tenure::Stream& stream : streams) stream.wait(gated);

  const Cost cost = cost_of(
      buffers,
      [&] {
        for (int index = 0; index < buffers; ++index)
          pool.allocate(kSize, home).record_use(streams[index % stream_count]);
      },
      [&] {
        open.store(1);
        for (const tenure::Stream& stream : streams) stream.sync();
      });
  tenure::drain();
  return cost;
}

}  // namespace

extern "C" Error growth(int buffers, int streams, Cost* driver, Cost* ours) {
  return error_of([&] {
    *driver = driver_cost(buffers);
    *ours = tenure_cost(buffers, streams);
  });
}

}  // namespace bench
