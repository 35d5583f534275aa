// These use the simulator's stand-in for OpenGL. tests/python/interop/test_graphics.py runs on EGL too.
#include <array>
#include <thread>

#include "platform/shared_library.hpp"
#include "rig.hpp"

namespace tenure::test {
namespace {

class Graphics : public Rig {
 protected:
  void SetUp() override {
    Rig::SetUp();
    if (!on_simulator()) GTEST_SKIP() << "needs the simulator";
    const std::array<int, kCount> zeros{};
    gl("tenureSimGlMakeCurrent", this);
    gl("tenureSimGlCreateBuffer", &name, zeros.data(), kBytes);
  }

  template <class... Args>
  static void gl(const char* function, Args... args) {
    void* address = detail::SharedLibrary::find_loaded(driver_info().path).symbol(function);
    EXPECT_EQ(reinterpret_cast<int (*)(Args...)>(address)(args...), 0) << function;
  }

  std::set<int> seen_by_opengl() const {
    std::array<int, kCount> values{};
    gl("tenureSimGlReadBuffer", name, values.data(), kBytes);
    return {values.begin(), values.end()};
  }

  unsigned name = 0;
};

TEST_F(Graphics, UnmappingFollowsTheWorkOfAnotherStream) {
  const auto resource = GraphicsResource::from_gl_buffer(name, {.write_discard = true});
  const Buffer buffer = resource.map(a);
  shut(b);
  launch(b, config, fill, buffer, 7);
  resource.unmap();
  EXPECT_TRUE(buffer.is_closed());
  EXPECT_FALSE(resource.is_mapped());
  EXPECT_FALSE(a.record().is_done());
  EXPECT_THROW(resource.unmap(), Error);
  open();
  EXPECT_EQ(seen_by_opengl(), std::set{7});
}

TEST_F(Graphics, TheLastDropMayBeOnAThreadWithoutTheContext) {
  Buffer buffer = GraphicsResource::from_gl_buffer(name).map(a);
  launch(a, config, fill, buffer, 8);
  std::thread([&] {
    buffer = {};
    EXPECT_EQ(drain().size(), 2U);
  }).join();
  a.sync();
  EXPECT_EQ(seen_by_opengl(), std::set{8});
}

}  // namespace
}  // namespace tenure::test
