// The parts of the support for nvcc that need no nvcc. examples/nvcc has the rest.
#include <array>
#include <list>
#include <numeric>

#include "rig.hpp"

namespace tenure::test {
namespace {

using BesideNvcc = Rig;

struct CudaDim3 {
  unsigned x, y, z;
};
struct Float3 {
  float x, y, z;
};
static_assert(Dim3(CudaDim3{2, 3, 4}) == Dim3(2, 3, 4));
static_assert(!std::convertible_to<Float3, Dim3>);

static_assert(ArgumentFor<Buffer, const float*> && !ArgumentFor<Buffer, std::size_t>);
static_assert(ArgumentFor<float*, const float*> && ArgumentFor<std::nullptr_t, int*>);
static_assert(!ArgumentFor<const float*, float*> && !ArgumentFor<double*, float*> && !ArgumentFor<int, int*>);
static_assert(ArgumentFor<int, float> && ArgumentFor<std::size_t, int> && !ArgumentFor<float, int>);
static_assert(ArgumentFor<Float3, Float3> && !ArgumentFor<CudaDim3, Float3> && !ArgumentFor<int*, bool>);
static_assert(ArgumentFor<TextureObject, unsigned long long> && !ArgumentFor<TextureObject, double>);

template <class Range>
concept Writable = requires(Buffer buffer, Range range, Stream stream) { buffer.copy_to(range, stream); };
static_assert(Writable<std::vector<int>> && !Writable<const std::vector<int>> &&
              !Writable<std::span<const int>>);
static_assert(!HostRange<std::list<int>> && !HostRange<std::vector<std::string>> && !HostRange<Buffer>);

TEST_F(BesideNvcc, ATypedLaunchConvertsToTheParametersAndRefusesOverflow) {
  using Fill = detail::TypedLaunch<int*, int>;
  Fill::launch(a, config, fill, result.data<int>(), std::size_t{7});
  EXPECT_THROW(Fill::launch(a, config, fill, result, std::size_t{1} << 40), std::overflow_error);
  a.sync();
  EXPECT_EQ(results(), std::set{7});
  result.fill(1.5F, a);
  detail::TypedLaunch<float*, float>::launch(a, config, scale, result, 2);
  a.sync();
  EXPECT_EQ(*result.data<float>(), 3.0F);
}

TEST_F(BesideNvcc, ATypedLaunchKeepsItsBuffers) {
  auto [buffer, owner] = owned();
  shut(a);
  detail::TypedLaunch<int*, int>::launch(a, config, fill, buffer, 1);
  buffer.close();
  EXPECT_FALSE(owner.expired());
  open();
  a.sync();
  EXPECT_TRUE(owner.expired());
}

TEST_F(BesideNvcc, RangesGoToABufferAndBack) {
  std::vector<int> sent(kCount);
  std::iota(sent.begin(), sent.end(), 0);
  const Buffer buffer = device.allocate(kBytes, a);
  buffer.copy_from(sent, a);
  std::array<int, kCount> received{};
  buffer.copy_to(received, a);
  EXPECT_TRUE(std::ranges::equal(sent, received));
  buffer.slice(0, 8).copy_to(std::span(received).last(2), a);
  EXPECT_EQ(received.back(), 1);
  EXPECT_THROW(buffer.copy_from(std::vector<int>(3), a), std::invalid_argument);
  EXPECT_THROW(buffer.copy_to(std::span(received).first(3), a), std::invalid_argument);
}

TEST_F(BesideNvcc, AGraphKeepsTheValuesOfARangeAndRefusesToWriteToOne) {
  const Buffer buffer = filled(0);
  a.sync();
  auto builder = device.create_graph_builder();
  builder.begin_building();
  std::vector<int> values(kCount, 5);
  buffer.copy_from(values, builder.stream());
  std::ranges::fill(values, 6);
  EXPECT_THROW(buffer.copy_to(values, builder.stream()), Error);
  builder.end_building();
  builder.complete().launch(a);
  EXPECT_EQ(read(buffer), std::set{5});
}

TEST_F(BesideNvcc, AnAllocatorsMemoryOutlastsWorkThatIsGivenOnlyThePointer) {
  struct Watching : MemoryResource {
    Buffer allocate(std::size_t /*size*/, const Stream& /*stream*/) override { return std::move(next); }
    Buffer next;
  };
  const auto resource = std::make_shared<Watching>();
  auto [buffer, owner] = owned();
  resource->next = std::move(buffer);
  const StreamAllocator allocator(resource, a);
  char* const pointer = allocator.allocate(kBytes);
  a.sync();
  shut(a);
  launch(a, config, fill, pointer, 1);
  StreamAllocator(allocator).deallocate(pointer, kBytes);
  EXPECT_FALSE(owner.expired());
  EXPECT_THROW(allocator.deallocate(pointer, kBytes), std::invalid_argument);
  open();
  a.sync();
  EXPECT_TRUE(owner.expired());
}

TEST_F(BesideNvcc, AnAlgorithmIsAskedForItsSizeAndThenGivenStorage) {
  const StreamAllocator allocator(a);
  std::vector<bool> had_storage;
  const auto algorithm_with = [&](int status) {
    return [&, status](void* storage, std::size_t& size) {
      had_storage.push_back(storage != nullptr);
      size = 0;
      return status;
    };
  };
  EXPECT_EQ(allocator.with_temporary_storage(algorithm_with(0)), 0);
  EXPECT_EQ(allocator.with_temporary_storage(algorithm_with(3)), 3);
  EXPECT_EQ(had_storage, (std::vector{false, true, false}));
}

}  // namespace
}  // namespace tenure::test
