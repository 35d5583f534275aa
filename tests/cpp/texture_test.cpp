#include "rig.hpp"

namespace tenure::test {
namespace {

using Textures = Rig;
using TensorMaps = Rig;

TEST_F(Textures, CopiesKeepAClosedArray) {
  const OpaqueArray array = device.create_opaque_array(
      {.shape = {16, 16}, .format = ArrayFormat::int32, .is_surface_load_store = true});
  const SurfaceObject surface = device.create_surface_object(ResourceDescriptor::from_opaque_array(array));
  const Buffer source = filled(7);
  // A first copy may load code of the driver's, which waits for the whole device.
  array.copy_from(filled(0), a);
  array.copy_to(result, a);
  shut(a);
  array.copy_from(source, a);
  array.copy_to(result, a);
  array.close();
  surface.close();
  EXPECT_THROW(array.copy_to(result, a), ClosedError);
  open();
  a.sync();
  EXPECT_EQ(results(), std::set{7});
}

TEST_F(Textures, ALevelOutlivesItsMipmap) {
  const OpaqueArray level = device.create_mipmapped_array({.shape = {32, 32}, .num_levels = 2}).get_level(1);
  drain();
  EXPECT_EQ(level.size_bytes(), kBytes);
  level.copy_from(filled(7), a);
  level.copy_to(result, a);
  a.sync();
  EXPECT_EQ(results(), std::set{7});
}

TEST_F(Textures, WorkKeepsATextureAndItsBuffer) {
  const auto [buffer, owner] = owned();
  const TextureObject texture =
      device.create_texture_object(ResourceDescriptor::from_linear(buffer, ArrayFormat::int32, 1));
  shut(b);
  texture.record_use(b);
  buffer.close();
  texture.close();
  EXPECT_FALSE(owner.expired());
  open();
  b.sync();
  EXPECT_TRUE(owner.expired());
}

TEST_F(TensorMaps, ACopyOfTheHandleKeepsTheOldAddress) {
  if (!device.properties().tensor_map_access_supported()) GTEST_SKIP() << "needs compute capability 9.0";
  const Layout layout{.type = DataType::of<int>(), .shape = {8, 32}};
  const auto [buffer, owner] = owned();
  TensorMapDescriptor map(StridedView(buffer, layout), {.box_dim = {2, 4}});
  const TensorMapDescriptor earlier = map;
  buffer.close();
  map.replace_address(StridedView(filled(0), layout));
  EXPECT_FALSE(owner.expired());
  earlier.close();
  EXPECT_TRUE(owner.expired());
  EXPECT_FALSE(map.is_closed());
}

}  // namespace
}  // namespace tenure::test
