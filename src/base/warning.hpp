#pragma once

#include <exception>
#include <string>
#include <string_view>

namespace tenure::detail {

// Hands a failure to the sink. That is user code: call it under no lock.
void warn(const std::string& message) noexcept;
// "<doing> failed: <what the error says>".
void warn(std::string_view doing, const std::exception_ptr& error) noexcept;

// Gives a warning when it is destroyed, if it has a failure by then. Declare it before taking a lock.
class DeferredWarning {
 public:
  explicit DeferredWarning(const char* doing = "") noexcept : doing(doing) {}
  DeferredWarning(const DeferredWarning&) = delete;
  DeferredWarning& operator=(const DeferredWarning&) = delete;
  ~DeferredWarning() {
    if (failure) [[unlikely]]
      warn(doing, failure);
  }

  const char* doing;
  std::exception_ptr failure;
};

}  // namespace tenure::detail
