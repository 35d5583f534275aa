#pragma once

#include <mutex>

#include "base/spin_lock.hpp"
#include "driver/context_state.hpp"
#include "lifetime/access.hpp"
#include "tenure/device_resources.hpp"

namespace tenure::detail {

// One of the driver's descriptions of a part of a device. It keeps the context that it was read from.
class DevicePart final : public Resource {
 public:
  DevicePart(const char* kind, ContextState* context, const CUdevResource& value, bool is_dry_run = false)
      : Resource(context, Release::plain, Visibility::unlisted),
        is_dry_run(is_dry_run),
        kind_(kind),
        value_(value) {}

  const char* kind() const noexcept override { return kind_; }
  const CUdevResource* address() const noexcept { return &value_; }
  CUdevResource value() const {
    const std::lock_guard lock(lock_);
    return value_;
  }
  void change(FunctionRef<void(CUdevResource&)> action) {
    const std::lock_guard lock(lock_);
    action(value_);
  }

  const bool is_dry_run;

 private:
  const char* kind_;
  mutable SpinLock lock_;
  CUdevResource value_;
};

}  // namespace tenure::detail
