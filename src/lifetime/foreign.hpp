#pragma once

#include <mutex>

#include "base/spin_lock.hpp"
#include "lifetime/resource.hpp"
#include "tenure/handle.hpp"

namespace tenure::detail {

// Something of the user's, as a resource: an owner, a callback, another library's array. Everything of theirs
// that we keep goes through here, which is how Python's collector gets to see it.
class Foreign : public Resource {
 public:
  Foreign(const char* kind, Owner object)
      : Resource(nullptr, Release::user_code), kind_(kind), object_(std::move(object)) {}

  const char* kind() const noexcept override { return kind_; }
  // Empty once released.
  Owner object() const {
    const std::lock_guard lock(lock_);
    return object_;
  }

 protected:
  void release() override {
    Owner object;
    const std::lock_guard lock(lock_);
    object.swap(object_);
  }

 private:
  const char* kind_;
  mutable SpinLock lock_;
  Owner object_;
};

}  // namespace tenure::detail
