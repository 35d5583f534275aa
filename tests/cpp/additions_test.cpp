// What cuda.core 1.3 added, as C++ sees it. The Python tests go deeper.
#include <algorithm>

#include "rig.hpp"

namespace tenure::test {
namespace {

using Additions = Rig;

TEST_F(Additions, AHostCopyKeepsASourceThatIsClosedUnderIt) {
  const Buffer source = pinned();
  std::fill_n(source.data<int>(), kCount, 5);
  shut(a);
  host_launch(a, host_copy(result, source));
  source.close();
  const Buffer successor = pinned();
  std::fill_n(successor.data<int>(), kCount, 9);
  open();
  a.sync();
  EXPECT_EQ(results(), std::set{5});
}

TEST_F(Additions, AHostCopyRefusesWhatItCannotDo) {
  EXPECT_THROW(host_copy(result, filled(1)), std::invalid_argument);
  EXPECT_THROW(host_copy(result, pinned(4)), std::invalid_argument);
  EXPECT_THROW(host_copy(result.slice(0, 8), result.slice(4, 8)), std::invalid_argument);
}

TEST_F(Additions, ALaunchTakesAPriorityThatTheDeviceHas) {
  LaunchConfig urgent{.grid = 1,
                      .block = kCount,
                      .cluster_scheduling_policy_preference = ClusterSchedulingPolicy::spread,
                      .priority = -1};
  launch(a, urgent, fill, result, 3);
  urgent.priority = 1;
  EXPECT_THROW(launch(a, urgent, fill, result, 4), std::invalid_argument);
  EXPECT_THROW(GraphDefinition().launch(urgent, fill, result, 4), std::invalid_argument);
  a.sync();
  EXPECT_EQ(results(), std::set{3});
}

TEST_F(Additions, VirtualMemoryOutlivesItsExporterInADescriptor) {
  VirtualMemoryResource resource(device);
  const VirtualMemoryBuffer buffer(resource.allocate(kBytes));
  buffer.fill(6, a);
  const VirtualMemoryDescriptor exported = buffer.ipc_descriptor();
  buffer.close(CloseOptions{.wait = true});

  const auto& files = std::get<VirtualMemoryDescriptor::Files>(exported.handles());
  const VirtualMemoryDescriptor received(std::vector{IpcAllocationHandle::duplicate(files.at(0).handle())},
                                         exported.sizes(), kBytes);
  const auto imported = VirtualMemoryBuffer::from_ipc_descriptor(resource, received, a);
  EXPECT_TRUE(imported.is_mapped());
  EXPECT_EQ(read(imported), std::set{6});
  EXPECT_THROW(imported.ipc_descriptor(), Error);
  EXPECT_THROW(VirtualMemoryBuffer(filled(1)).ipc_descriptor(), std::invalid_argument);
}

TEST_F(Additions, APoolsSettingsCanBeChanged) {
  const MemoryPoolAttributes attributes = DeviceMemoryResource(device, {.max_size = 1 << 26}).attributes();
  attributes.set_release_threshold(1 << 25);
  attributes.set_reuse_allow_opportunistic(false);
  EXPECT_EQ(attributes.release_threshold(), 1U << 25);
  EXPECT_FALSE(attributes.reuse_allow_opportunistic());
}

TEST_F(Additions, ADeviceIsFoundByItsUuid) {
  EXPECT_EQ(Device::from_uuid(device.uuid()), device);
  EXPECT_THROW(Device::from_uuid("none"), Error);
}

}  // namespace
}  // namespace tenure::test
