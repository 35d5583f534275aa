// Squares numbers with a kernel of this file, and sums them with Thrust and with CUB, all in Tenure's memory.
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/reduce.h>

#include <array>
#include <cstdio>
#include <cub/device/device_reduce.cuh>
#include <exception>
#include <numeric>
#include <tenure/tenure.hpp>
#include <tenure/thrust.cuh>
#include <vector>

namespace {

__global__ void square(const int* in, int* out, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = in[i] * in[i];
}

bool sums_are_right(int count) {
  const tenure::Device device{0};
  device.set_current();
  const auto stream = device.create_stream();
  const tenure::StreamAllocator allocator{stream};

  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 1);
  const auto in = device.allocate(numbers.size() * sizeof(int), stream);
  in.copy_from(numbers, stream);

  // A vector fills itself on the default stream, so its memory is allocated in that stream's order.
  const tenure::StreamAllocator on_default{tenure::Stream::legacy_default()};
  thrust::device_vector<int, tenure::ThrustAllocator<int>> squares(count, on_default);
  int* const out = squares.data().get();

  const dim3 block(256);
  const dim3 grid((count + block.x - 1) / block.x);
  tenure::launch(stream, {.grid = grid, .block = block}, square, in, out, numbers.size());

  const int thrust_sum = thrust::reduce(thrust::cuda::par(allocator).on(stream.handle()), out, out + count);

  const auto sum = device.allocate(sizeof(int), stream);
  const cudaError_t status = allocator.with_temporary_storage([&](void* storage, std::size_t& size) {
    return cub::DeviceReduce::Sum(storage, size, out, sum.data<int>(), count, stream.handle());
  });
  std::array<int, 1> cub_sum{};
  sum.copy_to(cub_sum, stream);

  const int expected = count * (count + 1) * (2 * count + 1) / 6;
  return status == cudaSuccess && thrust_sum == expected && cub_sum[0] == expected;
}

}  // namespace

int main() try {
  constexpr int kCount = 1000;
  const bool right = sums_are_right(kCount);
  std::printf("the sum of %d squares: %s\n", kCount, right ? "correct" : "WRONG");
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "squares: %s\n", error.what());
  return 1;
}
