#include "stream/priority.hpp"

#include "base/text.hpp"

namespace tenure::detail {

int require_priority(std::optional<int> priority, ContextState* context) {
  const DriverScope scope(context != nullptr ? context : &ContextState::any());
  int last = 0;
  int first = 0;
  cu::CtxGetStreamPriorityRange(&last, &first);
  const int chosen = priority.value_or(last);
  if (chosen < first || chosen > last) {
    throw std::invalid_argument(
        cat("priority ", chosen, " is outside this device's range, ", first, " to ", last));
  }
  return chosen;
}

}  // namespace tenure::detail
