#include "testing/pending_work.hpp"

#include "driver/bookkeeping.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {

void wait_for_pending_work(std::chrono::seconds limit) {
  Timeline::wait_for_all(limit);
  reveal_bookkeeping();
}

}  // namespace tenure::detail
