#pragma once

#include <utility>

namespace tenure::detail {

// Keeps a resource from being released, closed or not. Letting go of a hold can run a release, and so the
// user's code: never do it under a lock.
template <class T>
class Hold {
 public:
  Hold() = default;
  // The caller must be holding `resource` already. With only a handle, use acquire() of access.hpp.
  explicit Hold(T& resource) noexcept : resource_(&resource) { resource.add_hold(); }
  Hold(const Hold& other) noexcept : resource_(other.resource_) {
    if (resource_ != nullptr) resource_->add_hold();
  }
  Hold(Hold&& other) noexcept : resource_(other.leak()) {}
  template <class Derived>
  Hold(Hold<Derived>&& other) noexcept : resource_(other.leak()) {}
  Hold& operator=(Hold other) noexcept {
    std::swap(resource_, other.resource_);
    return *this;
  }
  ~Hold() {
    if (resource_ != nullptr) resource_->drop_hold();
  }

  // Takes over a hold that has been counted already.
  static Hold adopt(T* resource) noexcept {
    Hold hold;
    hold.resource_ = resource;
    return hold;
  }
  // For a record that a table points to. The result is empty if the resource has died, or the pointer is
  // null.
  static Hold if_alive(T* resource) noexcept {
    return adopt(resource != nullptr && resource->try_hold_alive() ? resource : nullptr);
  }
  // Gives up the pointer and leaves the hold counted.
  T* leak() noexcept { return std::exchange(resource_, nullptr); }

  T* get() const noexcept { return resource_; }
  T& operator*() const noexcept { return *resource_; }
  T* operator->() const noexcept { return resource_; }
  explicit operator bool() const noexcept { return resource_ != nullptr; }

 private:
  T* resource_ = nullptr;
};

}  // namespace tenure::detail
