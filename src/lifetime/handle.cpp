#include "lifetime/access.hpp"
#include "lifetime/retirement.hpp"
#include "lifetime/snapshot.hpp"
#include "tenure/error.hpp"

namespace tenure {
namespace detail {

[[gnu::noinline]] void throw_empty_handle() {
  throw ClosedError("this handle is empty: it was default-constructed or moved from");
}

// The count comes first: a snapshot that began after the number was read has seen this handle.
void Access::attach(Handle& handle, Resource& resource) noexcept {
  resource.add_handle();
  Resource* previous = std::exchange(handle.record_, &resource);
  handle.snapshot_ = Snapshot::latest();
  if (previous != nullptr) drop(*previous);
}

void Access::adopt(Handle& handle, Hold<Resource> hold) noexcept {
  // A closed resource is not kept alive by the new handle, so this hold may be its last.
  if (handle.record_ != nullptr || !hold->try_become_handle()) return attach(handle, *hold);
  handle.record_ = hold.leak();
  handle.snapshot_ = Snapshot::latest();
}

void Access::close(Resource& resource, CloseOptions options) {
  if (resource.visibility() == Visibility::permanent) return;
  Hold<Resource> hold = resource.mark_closed();
  if (!hold || !may_release()) return;
  const std::exception_ptr failure = resource.on_close();
  resource.on_last_handle();
  Retirement::close(std::move(hold), options.wait);
  if (failure) std::rethrow_exception(failure);
}

void Access::close_quietly(Resource& resource) noexcept {
  const Hold<Resource> hold = resource.mark_closed();
  if (hold && may_release()) resource.on_last_handle();
}

}  // namespace detail

Handle::Handle(const Handle& other) noexcept {
  if (other.record_ != nullptr) detail::Access::attach(*this, *other.record_);
}

void Handle::drop() noexcept { detail::Access::drop(*std::exchange(record_, nullptr)); }

void Handle::close(CloseOptions options) const {
  if (record_ != nullptr) detail::Access::close(*record_, options);
}

bool Handle::is_closed() const noexcept { return record_ == nullptr || record_->is_closed(); }

}  // namespace tenure
