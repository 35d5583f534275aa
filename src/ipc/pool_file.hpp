#pragma once

#include <mutex>

#include "base/spin_lock.hpp"
#include "ipc/protocol.hpp"
#include "lifetime/resource.hpp"
#include "platform/file.hpp"

namespace tenure::detail {

// The file descriptor through which a process maps a shared pool, and what is known of that pool. A chunk of
// virtual memory has one too, with no place and no UUID.
class PoolFile final : public Resource {
 public:
  // A UUID of zeros means that the pool's UUID is not known.
  PoolFile(File file, const PortableLocation& place, const Token& uuid)
      : Resource(nullptr, Release::plain, Visibility::unlisted),
        place(place),
        file_(std::move(file)),
        uuid_(uuid) {}

  const char* kind() const noexcept override { return "pool's file descriptor"; }
  int descriptor() const noexcept { return file_.get(); }

  Token uuid() const {
    const std::lock_guard lock(uuid_lock_);
    return uuid_;
  }
  // Sets the UUID if it is not known yet. Returns false if the pool has a different one.
  bool take_uuid(const Token& uuid) {
    const std::lock_guard lock(uuid_lock_);
    if (uuid_ == Token{}) uuid_ = uuid;
    return uuid_ == uuid;
  }

  const PortableLocation place;

 private:
  void release() override { file_ = {}; }

  File file_;
  mutable SpinLock uuid_lock_;
  Token uuid_;
};

}  // namespace tenure::detail
