// An allocator for Thrust's containers. This header needs Thrust, so tenure.hpp leaves it out.
#pragma once

#include <thrust/device_malloc_allocator.h>

#include <cstdint>
#include <cuda/std/type_traits>
#include <new>

#include "tenure/stream_allocator.hpp"

namespace tenure {

// For thrust::device_vector<T, tenure::ThrustAllocator<T>> values(count, allocator).
template <class T>
class ThrustAllocator : public thrust::device_malloc_allocator<T> {
 public:
  template <class Other>
  struct rebind {
    using other = ThrustAllocator<Other>;
  };

  ThrustAllocator(const StreamAllocator& bytes) : bytes_(bytes) {}
  ThrustAllocator(const ThrustAllocator& other) : bytes_(other.bytes_) {}
  template <class Other>
  ThrustAllocator(const ThrustAllocator<Other>& other) : bytes_(other.bytes()) {}
  ThrustAllocator& operator=(const ThrustAllocator&) = default;
  ~ThrustAllocator() {}  // A defaulted one would be compiled for the device too.

  thrust::device_ptr<T> allocate(std::size_t count) {
    if (count > SIZE_MAX / sizeof(T)) throw std::bad_array_new_length();
    return thrust::device_ptr<T>(reinterpret_cast<T*>(bytes_.allocate(count * sizeof(T))));
  }
  void deallocate(thrust::device_ptr<T> pointer, std::size_t count) {
    bytes_.deallocate(reinterpret_cast<char*>(pointer.get()), count * sizeof(T));
  }

  // A vector that takes over another's memory must take its allocator too.
  using propagate_on_container_move_assignment = cuda::std::true_type;
  using propagate_on_container_swap = cuda::std::true_type;
  using is_always_equal = cuda::std::false_type;

  const StreamAllocator& bytes() const { return bytes_; }
  bool operator==(const ThrustAllocator& other) const { return bytes_ == other.bytes_; }
  bool operator!=(const ThrustAllocator& other) const { return bytes_ != other.bytes_; }

 private:
  StreamAllocator bytes_;
};

}  // namespace tenure
