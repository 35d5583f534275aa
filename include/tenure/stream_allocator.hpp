// Memory from our resources for libraries that ask for raw pointers, such as Thrust and CUB.
#pragma once

#include <cstddef>
#include <memory>

#include "tenure/memory_resource.hpp"

namespace tenure {

// Bytes that may be used on one stream. Copies share their allocations, and the last copy frees what is left.
// It is the allocator of thrust::cuda::par(allocator).on(stream.handle()).
class StreamAllocator {
 public:
  using value_type = char;

  // From the memory resource of the stream's device.
  explicit StreamAllocator(const Stream& stream);
  StreamAllocator(std::shared_ptr<MemoryResource> resource, const Stream& stream);
  // There is no move, since a container goes on using the allocator that it has moved from.
  StreamAllocator(const StreamAllocator&) = default;
  StreamAllocator& operator=(const StreamAllocator&) = default;
  ~StreamAllocator() = default;

  // Returns null for no bytes.
  char* allocate(std::size_t size) const;
  // The memory stays until the work that is on the stream has ended, another library's too.
  void deallocate(char* pointer, std::size_t size) const;

  // Runs one of CUB's device-wide algorithms, which are called once for the size of their temporary storage
  // and once more to queue their work. `algorithm` takes (void* storage, std::size_t& size), and returns a
  // cudaError_t. This returns the same.
  template <class Algorithm>
  auto with_temporary_storage(Algorithm algorithm) const {
    std::size_t size = 0;
    if (const auto status = algorithm(static_cast<void*>(nullptr), size); status != decltype(status){})
      return status;
    // Storage of no bytes would be null, which asks for the size again.
    const Buffer storage = allocate_buffer(size == 0 ? 1 : size);
    const auto status = algorithm(storage.data<void>(), size);
    record_use(storage);
    return status;
  }

  bool operator==(const StreamAllocator&) const = default;

 private:
  Buffer allocate_buffer(std::size_t size) const;
  void record_use(const Buffer& buffer) const;

  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tenure
