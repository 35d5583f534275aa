#pragma once

#include <utility>

namespace tenure::detail {

// Throws a std::system_error with the code in errno.
[[noreturn]] void throw_system_error(const char* call);

// Owns a file descriptor.
class File {
 public:
  File() = default;
  explicit File(int descriptor) noexcept : descriptor_(descriptor) {}
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File();

  // Returns a copy of `descriptor` that exec() closes. If that fails, the result is empty and errno is set.
  static File duplicate(int descriptor) noexcept;
  void set_close_on_exec() const noexcept;

  int get() const noexcept { return descriptor_; }
  explicit operator bool() const noexcept { return descriptor_ >= 0; }

 private:
  int descriptor_ = -1;
};

}  // namespace tenure::detail
