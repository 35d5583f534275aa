// Buffers behind bare addresses, as C++ sees them. The Python tests go deeper.
#include <thread>

#include "rig.hpp"

namespace tenure::test {
namespace {

using Addresses = Rig;

TEST_F(Addresses, APointerOrAStructKeepsItsBuffer) {
  struct Wrapped {
    const int* pointer;
  };
  for (const bool in_struct : {false, true}) {
    auto [buffer, owner] = owned(7);
    const int* pointer = buffer.data<int>();
    shut(b);
    launch(b, config, copy, result, in_struct ? Argument(Wrapped{pointer}) : Argument(pointer));
    buffer.close();
    a.sync();
    EXPECT_FALSE(owner.expired());
    open();
    b.sync();
    EXPECT_TRUE(owner.expired());
    EXPECT_EQ(results(), std::set{7});
  }
}

TEST_F(Addresses, AddressOnKeepsTheBufferForLaterWorkOnThatStream) {
  auto [buffer, owner] = owned(7);
  EXPECT_NE(buffer.address_on(b), 0U);
  shut(b);
  buffer.close();
  a.sync();
  EXPECT_FALSE(owner.expired());
  open();
  drain();
  EXPECT_TRUE(owner.expired());
}

TEST_F(Addresses, AnOwnerOfOurOwnOutlastsItsClose) {
  auto [buffer, owner] = owned(7);
  const Buffer part = Buffer::from_handle(buffer.handle(), kBytes, buffer);
  buffer.close();
  drain();
  EXPECT_FALSE(owner.expired());
  EXPECT_EQ(read(part), std::set{7});
}

TEST_F(Addresses, ThreadsMayPassAndDropAddressesAtOnce) {
  const auto work = [&](int value) {
    const Stream stream = device.create_stream();
    const Buffer out = pinned();
    EXPECT_NE(stream.handle(), nullptr);
    for (int round = 0; round < 20; ++round) {
      const Buffer buffer = device.allocate(kBytes, a);
      stream.wait(a);
      launch(stream, config, fill, buffer.handle(), value);
      launch(stream, config, copy, out.handle(), buffer.handle());
    }
    stream.sync();
    EXPECT_EQ(*out.data<int>(), value);
  };
  const std::jthread first(work, 1);
  const std::jthread second(work, 2);
}

}  // namespace
}  // namespace tenure::test
