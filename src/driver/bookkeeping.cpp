#include "driver/bookkeeping.hpp"

#include <utility>

#include "driver/calling_thread.hpp"
#include "driver/library.hpp"

namespace tenure::detail {
namespace {

constinit thread_local bool t_in_user_code = false;

}  // namespace

bool is_bookkeeping() noexcept { return CleanupScope::is_open() && !t_in_user_code; }

void reveal_bookkeeping() noexcept {
  if (!DriverLibrary::is_loaded()) return;
  if (const auto reveal = DriverLibrary::get().reveal_bookkeeping) [[unlikely]]
    reveal();
}

UserCodeScope::UserCodeScope() noexcept : outer_(std::exchange(t_in_user_code, true)) {
  reveal_bookkeeping();
}
UserCodeScope::~UserCodeScope() { t_in_user_code = outer_; }

}  // namespace tenure::detail
