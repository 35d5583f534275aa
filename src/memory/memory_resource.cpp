#include "base/text.hpp"
#include "lifetime/foreign.hpp"
#include "memory/allocator.hpp"

namespace tenure {

using namespace detail;

namespace {

// Memory from a resource that the user wrote.
class UserAllocation final : public OwnedBuffer {
 public:
  UserAllocation(CUdeviceptr address, std::size_t size, Foreign& resource, StreamImpl& stream)
      : OwnedBuffer(stream.context(), Release::user_code, address, size, resource, stream),
        resource_(resource) {}

  std::shared_ptr<MemoryResource> memory_resource() override {
    return std::static_pointer_cast<MemoryResource>(resource_.object());
  }

 private:
  void release() override { memory_resource()->deallocate(address, size, alias_of(stream())); }
  void release_without_context() override { release(); }
  // deallocate() may queue work on the stream, which a capture would swallow. It may also ignore the stream,
  // so this block has no ordering_timeline().
  std::optional<Use> try_release() override {
    Timeline* timeline = lasting_timeline();
    bool is_capturing = false;
    try {
      is_capturing = timeline != nullptr && timeline->is_capturing();
    } catch (const CudaError&) {
      release();
      throw;
    }
    return is_capturing ? timeline->everything_queued() : OwnedBuffer::try_release();
  }

  Foreign& resource_;
};

[[noreturn]] void undefined(const char* member) {
  throw NotImplementedError(cat("this MemoryResource does not define ", member));
}

// Memory is given back to a closed allocator too.
Hold<BufferImpl> adopt(const BuiltinMemoryResource& resource, CUdeviceptr address, std::size_t size,
                       const Stream& stream) {
  auto& allocator = peek<Allocator>(resource);
  if (!allocator.try_hold_alive()) allocator.throw_closed();
  return Hold<Allocator>::adopt(&allocator)->adopt(address, size, stream);
}

// The caller knows the address already, and may pass it as a number.
Buffer mapped(Hold<BufferImpl> buffer) {
  expose_address(*buffer, Exposure::mapped);
  return to_handle<Buffer>(std::move(buffer));
}

}  // namespace

Buffer Buffer::from_handle(CUdeviceptr address, std::size_t size, std::shared_ptr<MemoryResource> resource,
                           const Stream& stream) {
  if (!resource) throw std::invalid_argument("the memory resource is null");
  if (const auto* builtin = dynamic_cast<const BuiltinMemoryResource*>(resource.get())) {
    return mapped(adopt(*builtin, address, size, stream));
  }
  // Host memory needs no context, so a default stream may stay unresolved.
  auto target = acquire<StreamImpl>(stream);
  if (target->origin != StreamImpl::Origin::token || ContextState::current() != nullptr)
    target = StreamImpl::resolve(stream);
  return mapped(
      make<UserAllocation>(address, size, *make<Foreign>("MemoryResource", std::move(resource)), *target));
}

Buffer MemoryResource::allocate(std::size_t /*size*/, const Stream& /*stream*/) { undefined("allocate"); }
void MemoryResource::deallocate(CUdeviceptr /*address*/, std::size_t /*size*/, const Stream& /*stream*/) {
  undefined("deallocate");
}
bool MemoryResource::is_device_accessible() const { undefined("is_device_accessible"); }
bool MemoryResource::is_host_accessible() const { undefined("is_host_accessible"); }
int MemoryResource::device_id() const { undefined("device_id"); }

Buffer BuiltinMemoryResource::allocate(std::size_t size, const Stream& stream) {
  require_cuda_usable();
  return to_handle<Buffer>(acquire<Allocator>(*this)->allocate(size, stream));
}

void BuiltinMemoryResource::deallocate(CUdeviceptr address, std::size_t size, const Stream& stream) {
  const auto buffer = to_handle<Buffer>(adopt(*this, address, size, stream));
  // We have seen none of the work that used it.
  if (!called_by_driver()) buffer.record_use(stream);
  buffer.close();
}

bool BuiltinMemoryResource::is_device_accessible() const {
  return peek<Allocator>(*this).memory_kind.device_accessible;
}
bool BuiltinMemoryResource::is_host_accessible() const {
  return peek<Allocator>(*this).memory_kind.host_accessible;
}
bool BuiltinMemoryResource::is_managed() const { return peek<Allocator>(*this).memory_kind.managed; }
int BuiltinMemoryResource::device_id() const { return peek<Allocator>(*this).memory_kind.device_id; }

bool BuiltinMemoryResource::operator==(const BuiltinMemoryResource& other) const {
  return Access::record(*this) == Access::record(other);
}

}  // namespace tenure
