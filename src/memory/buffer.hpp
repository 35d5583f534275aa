#pragma once

#include <atomic>
#include <string_view>

#include "lifetime/block.hpp"
#include "memory/address_map.hpp"
#include "stream/stream.hpp"
#include "tenure/buffer.hpp"

namespace tenure::detail {

// The record behind a Buffer. This class frees nothing; its subclasses are slices and the kinds of
// allocation.
class BufferImpl : public Block {
 public:
  // Who decides how long the memory lasts.
  enum class Ownership : std::uint8_t {
    allocator,  // One of ours, which takes the memory back at the buffer's death.
    user,       // An owner, a parent or a user's memory resource, which may keep the memory for longer.
    graph,
    none,  // The buffer only names the memory.
  };

  BufferImpl(ContextState* context, Release release, CUdeviceptr address, std::size_t size)
      : Block(context, release), address(address), size(size) {}
  ~BufferImpl() override {
    if (is_in_map) forget_address(*this);
    forget_name();
  }

  const char* kind() const noexcept override { return "Buffer"; }
  std::string name() const override;
  void set_name(std::string_view name);

  Argument as_argument() noexcept {
    Argument argument(reinterpret_cast<const void*>(address));
    argument.resource = this;
    argument.is_buffer = true;
    return argument;
  }
  Reachability find_reachability(ContextState& from) final;

  // The caller of the next four holds the buffer.
  virtual BufferImpl& whole() noexcept { return *this; }
  virtual std::shared_ptr<MemoryResource> memory_resource() { return nullptr; }
  virtual Owner owner() const { return nullptr; }
  virtual void set_deallocation_stream(const Stream& /*stream*/) {}
  virtual Ownership ownership() const noexcept { return Ownership::user; }

  // Runs for each new slice of a whole.
  virtual void note_slice(BufferImpl& /*slice*/) {}

  // Both are fixed while there is a handle, and the address also once it is in the map.
  CUdeviceptr address;
  std::size_t size;

  // Only the address map writes these three. See Note [Addresses].
  bool is_in_map = false;
  std::uint8_t mapped_group = 0;
  std::atomic<Exposure> exposure{Exposure::none};

 protected:
  void forget_name() noexcept {
    if (is_named_.load(std::memory_order_relaxed)) [[unlikely]]
      erase_name();
  }

 private:
  void on_death() noexcept final { retire_address(*this, exposure.exchange(Exposure::none)); }
  void erase_name() noexcept;

  std::atomic<bool> is_named_{false};
};

// A buffer over memory that `owner`, if there is one, keeps valid. It keeps our allocations at that address.
Hold<BufferImpl> make_borrowed(CUdeviceptr address, std::size_t size, Owner owner);

// A view of bytes that lie within `buffer`, which the caller holds.
Hold<BufferImpl> make_slice(BufferImpl& buffer, std::size_t offset, std::size_t size);
// A new buffer of the same size, from the same memory resource.
Buffer allocate_like(const Buffer& buffer, const Stream& stream);

// Memory that is given back with a stream. It keeps what it came from, and that stream.
class OwnedBuffer : public BufferImpl {
 public:
  std::size_t bytes() const noexcept final {
    return std::atomic_ref(const_cast<std::size_t&>(size)).load(std::memory_order_relaxed);
  }
  void set_deallocation_stream(const Stream& stream) override;
  Ownership ownership() const noexcept override {
    return release_policy() == Release::user_code ? Ownership::user : Ownership::allocator;
  }

 protected:
  // `stream` is resolved, or a token where the memory has nothing to do with streams.
  OwnedBuffer(ContextState* context, Release release, CUdeviceptr address, std::size_t size, Resource& source,
              StreamImpl& stream);

  // The size that the memory was allocated with.
  std::size_t capacity() const noexcept { return capacity_; }
  void set_capacity(std::size_t capacity) noexcept { capacity_ = capacity; }
  // For a buffer without a handle. A report may be reading bytes() meanwhile.
  void resize(std::size_t new_size) noexcept {
    std::atomic_ref(size).store(new_size, std::memory_order_relaxed);
  }

  Resource& source() const noexcept { return *kept(source_slot_); }
  [[nodiscard]] Hold<Resource> replace_source(Resource& source) noexcept {
    return replace(source_slot_, &source);
  }
  // The stream that it is freed on. Ask only once the buffer is dead, since it may change until then.
  StreamImpl& stream() const noexcept { return static_cast<StreamImpl&>(*kept(source_slot_ + 1)); }
  [[nodiscard]] Hold<Resource> replace_stream(StreamImpl& stream) noexcept {
    return replace(source_slot_ + 1, &stream);
  }
  // That stream's timeline, if we may touch the stream after the call that gave it.
  Timeline* lasting_timeline() const noexcept;

  // Whether the block has been offered to a cache since it was last handed out. It fills padding here.
  bool is_unused = false;

 private:
  const std::uint8_t source_slot_;
  std::size_t capacity_;
};

}  // namespace tenure::detail
