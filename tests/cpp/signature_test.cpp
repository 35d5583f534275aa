#include <array>

#include "code/fatbin.hpp"
#include "rig.hpp"
#include "stream/event_watcher.hpp"

namespace tenure::test {
namespace {

using Signatures = Rig;

StridedView view_of(const Buffer& buffer, DataType type, bool readonly = false) {
  return {buffer, {.type = type, .shape = {kCount}, .readonly = readonly}};
}

TEST_F(Signatures, ADeclaredPointerRefusesOtherAndReadOnlyArrays) {
  const Kernel typed = copy.with_signature("int* to, const int* from");
  const StridedView source = view_of(filled(7), DataType::of<int>(), true);
  launch(a, config, typed, view_of(result, DataType::of<int>()), source);
  EXPECT_THROW(launch(a, config, typed, view_of(result, DataType::of<float>()), source), ArgumentError);
  EXPECT_THROW(launch(a, config, typed, source, result), std::invalid_argument);
  EXPECT_THROW(fresh_code().get_kernel("fill", "int*, double"), std::invalid_argument);
  launch(a, LaunchConfig::for_elements(0), fill, nullptr, 1);
  a.sync();
  EXPECT_EQ(results(), std::set{7});
}

TEST_F(Signatures, AViewWithGapsIsPassedOnPurposeAndReadBack) {
  const Buffer buffer = filled(0);
  const StridedView gaps(buffer, {.type = DataType::of<int>(), .shape = {2}, .strides = {-2}, .offset = 8});
  view_of(buffer, DataType::of<int>()).fill(3.0, a);
  launch(a, {.grid = 1, .block = 1}, fill, gaps.allow_gaps(), 9);
  std::array<int, 3> values{};
  gaps.read(std::as_writable_bytes(std::span(values)), a);
  EXPECT_EQ(values, (std::array{3, 3, 9}));
}

TEST_F(Signatures, AWatcherReturnsWhicheverEventIsDone) {
  detail::EventWatcher watcher;
  shut(a);
  watcher.add(1, a.record());
  watcher.add(2, a.record());
  watcher.add(3, b.record());
  EXPECT_EQ(watcher.wait(), std::vector<std::uint64_t>{3});
  watcher.remove(1);
  open();
  EXPECT_EQ(watcher.wait(), std::vector<std::uint64_t>{2});
}

template <class T>
void put(std::string& bytes, std::size_t at, T value) {
  bytes.replace(at, sizeof(value), reinterpret_cast<const char*>(&value), sizeof(value));
}

std::string fatbin_with(const std::string& payload, std::uint64_t flags, std::uint64_t size) {
  std::string bytes(80, '\0');
  put(bytes, 0, std::uint64_t{0x0010'0001'BA55'ED50});
  put(bytes, 8, std::uint64_t{64 + payload.size()});
  put(bytes, 16, std::uint64_t{0x0000'0040'0101'0001});
  put(bytes, 24, std::uint64_t{payload.size()});
  put(bytes, 32, static_cast<std::uint32_t>(payload.size()));
  put(bytes, 56, flags);
  put(bytes, 72, size);
  return bytes + payload;
}

TEST(Fatbins, PtxIsFoundPlainOrCompressedAndDamageHidesIt) {
  using namespace std::string_literals;
  const std::string lz4 = fatbin_with("\x60.entry", 0x2000, 6);
  const std::string zstd = fatbin_with("\x28\xb5\x2f\xfd\x20\x06\x31\0\0.entry"s, 0x8000, 6);
  for (const std::string& fatbin : {fatbin_with(".entry\0\0"s, 0, 0), lz4, zstd})
    EXPECT_EQ(detail::ptx_in_fatbin(fatbin), ".entry\n");
  for (std::size_t size = 0; size < zstd.size(); ++size)
    EXPECT_EQ(detail::ptx_in_fatbin(zstd.substr(0, size)).find(".entry"), std::string::npos);
  EXPECT_EQ(detail::ptx_in_fatbin(fatbin_with("\x60.entry", 0x2000, ~std::uint64_t{0})), "\n");
}

}  // namespace
}  // namespace tenure::test
