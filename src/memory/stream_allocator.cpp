#include <mutex>
#include <stdexcept>
#include <unordered_map>

#include "base/text.hpp"
#include "tenure/device.hpp"
#include "tenure/stream_allocator.hpp"

namespace tenure {

struct StreamAllocator::State {
  State(std::shared_ptr<MemoryResource> resource, Stream stream)
      : resource(std::move(resource)), stream(std::move(stream)) {}

  const std::shared_ptr<MemoryResource> resource;
  const Stream stream;
  std::mutex mutex;  // Guards `buffers`. No buffer is dropped under it.
  std::unordered_map<const char*, Buffer> buffers;
};

StreamAllocator::StreamAllocator(const Stream& stream)
    : StreamAllocator(stream.device().memory_resource(), stream) {}

StreamAllocator::StreamAllocator(std::shared_ptr<MemoryResource> resource, const Stream& stream) {
  if (!resource) throw std::invalid_argument("a StreamAllocator needs a memory resource, and was given null");
  state_ = std::make_shared<State>(std::move(resource), stream);
}

Buffer StreamAllocator::allocate_buffer(std::size_t size) const {
  return state_->resource->allocate(size, state_->stream);
}

// Containers free their memory in destructors, perhaps after the stream was closed, and must not throw then.
void StreamAllocator::record_use(const Buffer& buffer) const {
  if (!state_->stream.is_closed()) buffer.record_use(state_->stream);
}

char* StreamAllocator::allocate(std::size_t size) const {
  if (size == 0) return nullptr;
  const Buffer buffer = allocate_buffer(size);
  char* const pointer = buffer.data<char>();
  const std::lock_guard lock(state_->mutex);
  state_->buffers.emplace(pointer, buffer);
  return pointer;
}

// NOLINTNEXTLINE(readability-non-const-parameter): an allocator takes back the type that it gave.
void StreamAllocator::deallocate(char* pointer, std::size_t /*size*/) const {
  if (pointer == nullptr) return;
  std::unique_lock lock(state_->mutex);
  const auto entry = state_->buffers.extract(pointer);
  lock.unlock();
  if (entry.empty()) {
    throw std::invalid_argument(detail::cat("this StreamAllocator has no allocation at ",
                                            detail::hex(reinterpret_cast<std::uintptr_t>(pointer))));
  }
  record_use(entry.mapped());
}

}  // namespace tenure
