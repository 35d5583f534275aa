#include "memory/buffer.hpp"

#include <array>
#include <cstring>

#include "base/text.hpp"
#include "lifetime/foreign.hpp"
#include "memory/buffer_owners.hpp"
#include "tenure/memory_resource.hpp"

namespace tenure {

using namespace detail;

namespace {

class Borrowed final : public BufferImpl {
 public:
  Borrowed(CUdeviceptr address, std::size_t size, Foreign* owner)
      : BufferImpl(nullptr, Release::plain, address, size), owner_(owner) {
    if (owner != nullptr) keep(*owner);
  }
  std::size_t bytes() const noexcept override { return size; }
  Owner owner() const override { return owner_ != nullptr ? owner_->object() : nullptr; }
  Ownership ownership() const noexcept override {
    return owner_ != nullptr ? Ownership::user : Ownership::none;
  }

 private:
  Foreign* const owner_;
};

class Slice final : public BufferImpl {
 public:
  Slice(BufferImpl& whole, CUdeviceptr address, std::size_t size)
      : BufferImpl(nullptr, Release::view, address, size), whole_(whole) {
    keep(whole);
  }
  std::string name() const override { return cat("slice of ", byte_size(size)); }
  BufferImpl& whole() noexcept override { return whole_; }

 private:
  BufferImpl& whole_;
};

// What the driver knows of memory that came with no resource. What it does not know is the host's own.
struct Placement {
  unsigned type = 0;
  unsigned managed = 0;
  int device = -1;

  explicit Placement(const Buffer& buffer) {
    std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<void*, 3> values{&type, &managed, &device};
    const DriverScope scope;
    cu::PointerGetAttributes(names.size(), names.data(), values.data(), peek<BufferImpl>(buffer).address);
    if (type == 0) device = -1;
  }
};

}  // namespace

Hold<BufferImpl> detail::make_slice(BufferImpl& buffer, std::size_t offset, std::size_t size) {
  auto slice = make<Slice>(buffer.whole(), buffer.address + offset, size);
  buffer.whole().note_slice(*slice);
  return slice;
}

Hold<BufferImpl> detail::make_borrowed(CUdeviceptr address, std::size_t size, Owner owner) {
  // An owner may be an array that was made from a bare address of ours, and so keeps nothing. But buffers
  // that have owners do not keep each other, or each new one at an address would keep all before it.
  const Among among = owner ? Among::allocations : Among::all;
  auto buffer =
      make<Borrowed>(address, size, owner ? make<Foreign>("owner", std::move(owner)).get() : nullptr);
  if (size > 0) keep_buffers_at(*buffer, address, among);
  return buffer;
}

OwnedBuffer::OwnedBuffer(ContextState* context, Release release, CUdeviceptr address, std::size_t size,
                         Resource& source, StreamImpl& stream)
    : BufferImpl(context, release, address, size), source_slot_(keep(source)), capacity_(size) {
  keep(stream);
}

void OwnedBuffer::set_deallocation_stream(const Stream& stream) {
  const auto next = StreamImpl::resolve(stream);
  // Where the free cannot go into that stream's order, what is on the stream has to be waited for.
  if (next->origin == StreamImpl::Origin::bare || (context() != nullptr && next->context() != context()))
    record_unseen_use(*next, *this);
  const Hold<Resource> previous = replace_stream(*next);
}

Timeline* OwnedBuffer::lasting_timeline() const noexcept {
  const StreamImpl& target = stream();
  if (target.origin == StreamImpl::Origin::token) return nullptr;
  return target.origin != StreamImpl::Origin::bare && target.context() == context() ? &target.timeline()
                                                                                    : nullptr;
}

Buffer Buffer::from_handle(CUdeviceptr address, std::size_t size, Owner owner) {
  auto buffer = make_borrowed(address, size, std::move(owner));
  if (phase() != Phase::forked) expose_address(*buffer, Exposure::mapped);
  return to_handle<Buffer>(std::move(buffer));
}

Buffer Buffer::within(CUdeviceptr address, std::size_t size, const Handle& owner) {
  Buffer buffer = from_handle(address, size, std::make_shared<Handle>(owner));
  keep_owner(buffer, owner);
  return buffer;
}

CUdeviceptr Buffer::handle() const {
  auto& buffer = peek<BufferImpl>(*this);
  if (phase() == Phase::forked) throw_cuda_unusable();
  if (buffer.is_closed()) buffer.throw_closed();
  if (buffer.exposure.load() < Exposure::shared) expose_address(*acquire_record(buffer), Exposure::shared);
  return buffer.address;
}

CUdeviceptr Buffer::address_on(const Stream& stream) const {
  const auto buffer = acquire<BufferImpl>(*this);
  const auto target = StreamImpl::resolve(stream);
  if (target->origin == StreamImpl::Origin::bare && !target->timeline().is_capturing()) {
    throw std::invalid_argument(
        "address_on() cannot follow the later work on a stream that may be gone after this call. Wrap "
        "another "
        "library's stream with Device.create_stream(), or call record_use() after queueing the work");
  }
  record_unseen_use(*target, *buffer);
  // The caller's work has to come after all that was submitted before.
  (void)target->queue().flushed();
  expose_address(*buffer, Exposure::mapped);
  return buffer->address;
}

std::size_t Buffer::size() const noexcept { return is_closed() ? 0 : peek<BufferImpl>(*this).size; }

std::shared_ptr<MemoryResource> Buffer::memory_resource() const {
  return acquire<BufferImpl>(*this)->whole().memory_resource();
}

Owner Buffer::owner() const { return acquire<BufferImpl>(*this)->whole().owner(); }

int Buffer::device_id() const {
  const auto resource = memory_resource();
  return resource ? resource->device_id() : Placement(*this).device;
}

bool Buffer::is_device_accessible() const {
  const auto resource = memory_resource();
  return resource ? resource->is_device_accessible() : Placement(*this).type != 0;
}

bool Buffer::is_host_accessible() const {
  if (const auto resource = memory_resource()) return resource->is_host_accessible();
  const Placement placement(*this);
  return placement.type != CU_MEMORYTYPE_DEVICE || placement.managed != 0;
}

bool Buffer::is_managed() const {
  const auto resource = memory_resource();
  return (resource && resource->is_managed()) || Placement(*this).managed != 0;
}

Buffer Buffer::slice(std::size_t offset, std::size_t size) const {
  const auto buffer = acquire<BufferImpl>(*this);
  if (offset > buffer->size || size > buffer->size - offset) {
    throw std::out_of_range(
        cat(size, " bytes from offset ", offset, " are not within a buffer of ", buffer->size));
  }
  return to_handle<Buffer>(make_slice(*buffer, offset, size));
}

void Buffer::copy_from(const Buffer& source, const Stream& stream) const {
  auto& to = peek<BufferImpl>(*this);
  auto& from = peek<BufferImpl>(source);
  if (to.size != from.size && !to.is_closed() && !from.is_closed()) {
    throw std::invalid_argument(cat("cannot copy between buffers of different sizes: the source has ",
                                    from.size, " bytes and the destination ", to.size,
                                    ". Slice the larger one"));
  }
  const std::array<Resource*, 2> uses{&to, &from};
  submit(stream,
         {to.size > 0 ? Operation::What(op::Copy{to.address, from.address, to.size}) : op::Nothing{}, uses});
}

Buffer detail::allocate_like(const Buffer& buffer, const Stream& stream) {
  const auto resource = buffer.memory_resource();
  if (!resource)
    throw std::invalid_argument(
        "this buffer has no memory resource to allocate a copy from; give a destination");
  const std::size_t size = buffer.size();
  const Buffer fresh = resource->allocate(size, stream);
  // Virtual memory is rounded up.
  return fresh.size() > size ? fresh.slice(0, size) : fresh;
}

Buffer Buffer::copy_to(const Stream& stream) const {
  Buffer copy = allocate_like(*this, stream);
  copy.copy_from(*this, stream);
  return copy;
}

void Buffer::fill_bytes(std::span<const std::byte> pattern, const Stream& stream) const {
  auto& buffer = peek<BufferImpl>(*this);
  const std::size_t width = pattern.size();
  if (width != 1 && width != 2 && width != 4) {
    throw std::invalid_argument(cat("the pattern to fill with must have 1, 2 or 4 bytes, not ", width));
  }
  if (buffer.is_closed()) buffer.throw_closed();
  if (buffer.size % width != 0 || buffer.address % width != 0) {
    throw std::invalid_argument(cat("to fill with a pattern of ", width, " bytes, the buffer's size (",
                                    buffer.size, ") and address (", hex(buffer.address),
                                    ") must be divisible by ", width));
  }
  std::uint32_t value = 0;
  std::memcpy(&value, pattern.data(), width);

  const op::Fill fill{buffer.address, value, width, buffer.size / width};
  Resource* const use = &buffer;
  submit(stream, {fill.count > 0 ? Operation::What(fill) : op::Nothing{}, {&use, 1}});
}

void Buffer::record_use(const Stream& stream) const {
  record_unseen_use(*StreamImpl::resolve(stream), peek<BufferImpl>(*this));
}

void Buffer::set_deallocation_stream(const Stream& stream) const {
  acquire<BufferImpl>(*this)->set_deallocation_stream(stream);
}

void Buffer::close(const Stream& stream, CloseOptions options) const {
  if (is_closed()) return;
  auto& buffer = peek<BufferImpl>(*this);
  try {
    if (may_release() && !called_by_driver() && buffer.try_hold())
      Hold<BufferImpl>::adopt(&buffer)->set_deallocation_stream(stream);
  } catch (const CudaError&) {
    Access::close_quietly(buffer);
    throw;
  }
  close(options);
}

Argument Buffer::as_argument() const { return peek<BufferImpl>(*this).as_argument(); }

bool Buffer::operator==(const Buffer& other) const {
  const auto& left = peek<BufferImpl>(*this);
  const auto& right = peek<BufferImpl>(other);
  if (left.is_closed() || right.is_closed()) return &left == &right;
  return left.address == right.address && left.size == right.size;
}

}  // namespace tenure
