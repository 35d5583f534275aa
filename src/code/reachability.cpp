#include "code/reachability.hpp"

#include "base/text.hpp"
#include "code/arguments.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {

[[gnu::noinline]] void check_reachability(const KernelImpl& kernel, std::size_t index, Block& buffer,
                                          ContextState& context, const Timeline* stream) {
  const Reachability found = acquire_record(buffer)->find_reachability(context);
  if (found == Reachability::reachable) return;
  const std::string given = describe_parameter(kernel, index) + ", but was given a buffer ";
  if (found == Reachability::other_device) {
    throw std::invalid_argument(cat(given, "on another device, which device ", context.device(),
                                    " cannot reach. Copy it over, or enable peer access"));
  }
  // A graph may map the memory by the time that its kernel runs.
  const DriverScope scope(&context);
  if (stream == nullptr || stream->is_capturing()) return;
  throw ArgumentError(given +
                      "of host memory that is not pinned, which kernels cannot reach. Copy it to the device, "
                      "or use pinned memory");
}

}  // namespace tenure::detail
