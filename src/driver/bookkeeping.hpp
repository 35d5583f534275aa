// Note [Bookkeeping]
// A driver that checks for races takes a successful query as order: the host has seen the work end. But the
// program knows nothing of cleanup's queries, and whether they succeed is luck, so they must not hide its
// races. Such a driver therefore asks is_bookkeeping() at each one, and counts the answers to cleanup's only
// once we call reveal_bookkeeping().
#pragma once

namespace tenure::detail {

// True in a CleanupScope, unless that is running the user's code.
bool is_bookkeeping() noexcept;

// Call it where the program may rely on what cleanup has seen end, such as in place of a wait.
void reveal_bookkeeping() noexcept;

// Surrounds the user's code within cleanup. That code may reuse the memory whose work has ended.
class UserCodeScope {
 public:
  UserCodeScope() noexcept;
  UserCodeScope(const UserCodeScope&) = delete;
  UserCodeScope& operator=(const UserCodeScope&) = delete;
  ~UserCodeScope();

 private:
  bool outer_;
};

}  // namespace tenure::detail
