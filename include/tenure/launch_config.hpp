#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

namespace tenure {

struct Dim3 {
  constexpr Dim3() = default;
  // Throws std::invalid_argument unless each is at least 1 and fits 32 bits.
  template <std::integral X, std::integral Y = int, std::integral Z = int>
  constexpr Dim3(X x, Y y = 1, Z z = 1) : x(checked(x)), y(checked(y)), z(checked(z)) {}
  // From CUDA's dim3, or any other struct with these three extents.
  template <class Extents>
    requires std::integral<decltype(Extents::x)> && std::integral<decltype(Extents::y)> &&
             std::integral<decltype(Extents::z)>
  constexpr Dim3(const Extents& extents) : Dim3(extents.x, extents.y, extents.z) {}

  constexpr bool operator==(const Dim3&) const = default;

  std::uint32_t x = 1;
  std::uint32_t y = 1;
  std::uint32_t z = 1;

 private:
  [[noreturn]] static void refuse(long long extent);

  template <class T>
  static constexpr std::uint32_t checked(T extent) {
    if (extent < 1 || !std::in_range<std::uint32_t>(extent)) refuse(static_cast<long long>(extent));
    return static_cast<std::uint32_t>(extent);
  }
};

// How the blocks of a cluster are placed on multiprocessors. Numbered as CUclusterSchedulingPolicy.
enum class ClusterSchedulingPolicy : std::uint8_t { default_, spread, load_balancing };

struct LaunchConfig {
  // The fewest blocks of `block` threads that have a thread for each of `count` elements. For no elements
  // grid.x is zero, and a launch checks its arguments but queues nothing.
  static LaunchConfig for_elements(std::size_t count, std::size_t block = 256);

  Dim3 grid;                    // In clusters where there are any, else in blocks.
  std::optional<Dim3> cluster;  // In blocks.
  Dim3 block;                   // In threads.
  std::size_t shmem_size = 0;   // The bytes of dynamic shared memory for each block.
  bool is_cooperative = false;
  bool programmatic_stream_serialization = false;
  std::optional<ClusterSchedulingPolicy> cluster_scheduling_policy_preference;  // Without one, the kernel's.
  int priority = 0;  // A lower number goes first, as for streams. Zero stands for the stream's.

  bool operator==(const LaunchConfig&) const = default;
};

}  // namespace tenure
