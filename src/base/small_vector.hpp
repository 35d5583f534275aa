#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <type_traits>
#include <utility>

namespace tenure::detail {

// A vector of trivially copyable values, the first N of which need no allocation.
template <class T, std::size_t N>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= alignof(std::max_align_t));

 public:
  SmallVector() noexcept {}
  SmallVector(const SmallVector& other) {
    reserve(other.size_);
    size_ = other.size_;
    std::memcpy(static_cast<void*>(data()), other.data(), size_ * kStride);
  }
  SmallVector(SmallVector&& other) noexcept
      : size_(std::exchange(other.size_, 0)), capacity_(std::exchange(other.capacity_, N)) {
    std::memcpy(&storage_, &other.storage_, sizeof(storage_));
  }
  SmallVector& operator=(const SmallVector&) = delete;
  ~SmallVector() {
    if (capacity_ > N) ::operator delete(static_cast<void*>(storage_.heap));
  }

  T* data() noexcept { return capacity_ > N ? storage_.heap : reinterpret_cast<T*>(storage_.local); }
  const T* data() const noexcept { return const_cast<SmallVector*>(this)->data(); }
  T* begin() noexcept { return data(); }
  T* end() noexcept { return data() + size_; }
  const T* begin() const noexcept { return data(); }
  const T* end() const noexcept { return data() + size_; }
  T& operator[](std::size_t index) noexcept { return data()[index]; }
  const T& operator[](std::size_t index) const noexcept { return data()[index]; }
  std::size_t size() const noexcept { return size_; }
  std::size_t capacity() const noexcept { return capacity_; }
  bool empty() const noexcept { return size_ == 0; }
  bool full() const noexcept { return size_ == capacity_; }

  void reserve(std::size_t capacity) {
    if (capacity > capacity_) [[unlikely]]
      grow(capacity);
  }
  T& push_back(const T& value) {
    if (full()) [[unlikely]]
      grow(2 * std::size_t{capacity_});
    return *new (static_cast<void*>(data() + size_++)) T(value);
  }
  // The elements that this adds have no value yet.
  T* resize_for_overwrite(std::size_t size) {
    reserve(size);
    size_ = size;
    return data();
  }
  // Drops the elements from `first` on.
  void truncate(const T* first) noexcept { size_ = first - data(); }
  void clear() noexcept { size_ = 0; }

 private:
  static constexpr std::size_t kStride = sizeof(T[1]);

  [[gnu::noinline]] void grow(std::size_t capacity) {
    void* heap = ::operator new(capacity * kStride);
    std::memcpy(heap, static_cast<const void*>(data()), size_ * kStride);
    if (capacity_ > N) ::operator delete(static_cast<void*>(storage_.heap));
    storage_.heap = static_cast<T*>(heap);
    capacity_ = capacity;
  }

  std::uint32_t size_ = 0;
  std::uint32_t capacity_ = N;
  union Storage {
    T* heap;
    alignas(T) std::byte local[N * kStride];
  } storage_;
};

}  // namespace tenure::detail
