#pragma once

#include <cstdint>
#include <memory>
#include <utility>

namespace tenure {

namespace detail {
class Resource;
struct Access;
}  // namespace detail

// Something of the user's that one of our objects keeps alive. Its deleter may run on any thread, but never
// on one of the driver's.
using Owner = std::shared_ptr<void>;

struct CloseOptions {
  // Wait for pending work, so that the release happens, and its failure is thrown, inside close().
  bool wait = false;
};

// The base of every resource. Copies refer to one object, which is released when the last is destroyed or any
// is closed, and once no pending work, graph or child needs it. Destruction never blocks and never throws.
// All calls on an object are thread-safe, but for assigning to a handle that another thread is using.
class Handle {
 public:
  Handle() = default;
  Handle(const Handle& other) noexcept;
  Handle(Handle&& other) noexcept
      : record_(std::exchange(other.record_, nullptr)), snapshot_(other.snapshot_) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(record_, other.record_);
    std::swap(snapshot_, other.snapshot_);
    return *this;
  }
  ~Handle() {
    if (record_ != nullptr) drop();
  }

  // Throws what fails during the call; the object is closed all the same. A second call does nothing.
  void close(CloseOptions options = {}) const;
  // True for an empty or moved-from handle too.
  bool is_closed() const noexcept;

 private:
  friend struct detail::Access;
  void drop() noexcept;

  detail::Resource* record_ = nullptr;
  std::uint64_t snapshot_ = 0;  // The snapshots numbered above this one have counted this handle.
};

}  // namespace tenure
