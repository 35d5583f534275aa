#pragma once

namespace tenure::detail {

// The OpenGL context that was current on some thread. We load no library for this: a program that has a
// context has loaded EGL or GLX.
class GlContext {
 public:
  // The calling thread's. If none is found, the result counts as current everywhere, and the driver decides.
  static GlContext current();

  bool is_known() const noexcept { return ask_ != nullptr; }
  bool is_current() const noexcept { return ask_ == nullptr || ask_() == handle_; }
  // True if this context or another is current. The other may share this one's objects.
  bool is_any_current() const noexcept { return ask_ == nullptr || ask_() != nullptr; }

 private:
  void* (*ask_)() = nullptr;
  void* handle_ = nullptr;
};

}  // namespace tenure::detail
