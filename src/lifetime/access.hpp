// Between the public handles and the records behind them.
#pragma once

#include "base/interpreter.hpp"
#include "driver/calling_thread.hpp"
#include "lifetime/resource.hpp"
#include "tenure/handle.hpp"

namespace tenure::detail {

[[noreturn]] void throw_empty_handle();

struct Access {
  static Resource* record(const Handle& handle) noexcept { return handle.record_; }
  static std::uint64_t snapshot(const Handle& handle) noexcept { return handle.snapshot_; }
  // Points a handle to a resource that the caller is holding, or has a handle to.
  static void attach(Handle& handle, Resource& resource) noexcept;
  // Points a handle to a resource in exchange for a hold on it.
  static void adopt(Handle& handle, Hold<Resource> hold) noexcept;
  static void drop(Resource& resource) noexcept { resource.drop_handle(); }
  // Keeps the record, not the resource, for a table that points to it.
  static void pin(Resource& resource) noexcept { resource.pin(); }
  static void unpin(Resource& resource) noexcept { resource.unpin(); }
  static void close(Resource& resource, CloseOptions options);
  // Closes it as a drop would release it: without waiting, and with a warning in place of an exception.
  static void close_quietly(Resource& resource) noexcept;
};

// The record, open or closed. Only what its constructor set may be read without a hold.
template <class T>
T& peek(const Handle& handle) {
  Resource* resource = Access::record(handle);
  if (resource == nullptr) [[unlikely]]
    throw_empty_handle();
  return static_cast<T&>(*resource);
}

// The record, held for the length of a call, whatever other threads close meanwhile. Throws if it is closed.
template <class T>
Hold<T> acquire_record(T& resource) {
  if (phase() == Phase::forked) [[unlikely]]
    throw_cuda_unusable();
  if (!resource.try_hold()) [[unlikely]]
    resource.throw_closed();
  return Hold<T>::adopt(&resource);
}

// Holds the resource behind a public handle. Throws if it is closed.
template <class T>
Hold<T> acquire(const Handle& handle) {
  return acquire_record(peek<T>(handle));
}

// The public handle for a resource, in exchange for a hold on it.
template <class Public>
Public to_handle(Hold<Resource> hold) noexcept {
  Public handle;
  Access::adopt(handle, std::move(hold));
  return handle;
}

// A handle to a resource that the caller is holding. It is closed if the user has closed that resource.
template <class Public>
Public to_handle(Resource& resource) noexcept {
  Public handle;
  Access::attach(handle, resource);
  return handle;
}

// What stands behind an object that only looks at its parent, such as a kernel's attributes.
template <class Parent>
class Child final : public Resource {
 public:
  Child(const char* kind, Parent& parent)
      : Resource(nullptr, Release::plain, Visibility::unlisted), parent(parent), kind_(kind) {
    keep(parent);
  }
  const char* kind() const noexcept override { return kind_; }

  Parent& parent;

 private:
  const char* kind_;
};

}  // namespace tenure::detail
