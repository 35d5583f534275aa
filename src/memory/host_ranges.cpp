// Copies between a buffer and memory of the caller's, which no work can keep alive.
#include <stdexcept>
#include <vector>

#include "base/text.hpp"
#include "driver/context_state.hpp"
#include "memory/buffer.hpp"

namespace tenure {

using namespace detail;

namespace {

void require_size(const Buffer& buffer, std::size_t range_size) {
  const std::size_t size = acquire<BufferImpl>(buffer)->size;
  if (size == range_size) return;
  throw std::invalid_argument(cat("cannot copy between a buffer of ", size, " bytes and a range of ",
                                  range_size, " bytes. Slice the larger one"));
}

Buffer wrap(std::span<std::byte> bytes, Owner owner = {}) {
  return Buffer::from_handle(reinterpret_cast<CUdeviceptr>(bytes.data()), bytes.size(), std::move(owner));
}

bool is_capturing(const Stream& stream) {
  const auto target = StreamImpl::resolve(stream);
  const DriverScope scope(target->context());
  return target->timeline().is_capturing();
}

}  // namespace

// The driver reads pinned memory after the call has returned, and a graph reads any memory at each launch.
void Buffer::copy_from_host(std::span<const std::byte> source, const Stream& stream) const {
  require_size(*this, source.size());
  const auto values = std::make_shared<std::vector<std::byte>>(source.begin(), source.end());
  copy_from(wrap(*values, values), stream);
}

void Buffer::copy_to_host(std::span<std::byte> destination, const Stream& stream) const {
  require_size(*this, destination.size());
  if (is_capturing(stream))
    throw Error(
        "a graph cannot keep a range alive, so a copy to one cannot be captured. Copy to a pinned buffer");
  copy_to(wrap(destination), stream);
  stream.sync();
}

}  // namespace tenure
