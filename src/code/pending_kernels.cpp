#include "code/pending_kernels.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "base/text.hpp"
#include "code/kernel.hpp"
#include "driver/fault.hpp"
#include "lifetime/snapshot.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {
namespace {

constexpr std::size_t kMaxNamed = 16;

struct Faults {
  std::mutex mutex;
  std::vector<const BlockingLaunch*> blocking;
  // A context that is reset gets a new record, so no description has to be forgotten.
  std::map<const ContextState*, std::string> descriptions;
};

std::string describe_launch(const std::string& kernel) {
  const char* line = interpreter().origin();
  return cat("kernel '", kernel, "'", line != nullptr ? cat(", launched at ", line) : "");
}

std::string describe_blocking_launches(const ContextState& context) {
  auto& faults = immortal<Faults>();
  const std::lock_guard lock(faults.mutex);
  std::string text;
  for (const BlockingLaunch* launch : faults.blocking) {
    if (&launch->context == &context)
      text += cat(text.empty() ? "\nThe fault is in " : ", or in ", launch->description);
  }
  return text;
}

std::string describe_pending_work(const ContextState& context) {
  const Snapshot snapshot(Snapshot::Purpose::report);
  const Snapshot::StreamNames streams = snapshot.stream_names();
  std::multimap<std::uint64_t, std::string, std::greater<>> kernels;
  bool has_graph = false;
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    const auto* kernel = dynamic_cast<const KernelImpl*>(entry.resource);
    if (kernel == nullptr && std::string_view(entry.resource->kind()) != "Graph") continue;
    const Uses uses = entry.resource->uses();
    const auto latest = std::ranges::find_if(
        uses, [&](Use use) { return use.timeline->context() == &context && Snapshot::is_pending(use); });
    if (latest == uses.end()) continue;
    has_graph |= kernel == nullptr;
    if (kernel == nullptr) continue;
    const auto stream = streams.find(latest->timeline);
    kernels.emplace(kernel->last_launch(),
                    cat("'", kernel->name(), "'",
                        stream != streams.end() ? cat(" on stream '", stream->second, "'") : ""));
  }

  std::vector<std::string> names;
  std::set<std::string> seen;  // Each call of get_kernel() makes another record for the same kernel.
  for (const auto& [order, name] : kernels) {
    if (seen.insert(name).second) names.push_back(name);
  }
  std::string text = has_graph ? cat("\nA graph was pending on device ", context.device(), ".") : "";
  if (names.empty()) return text;
  text += cat("\nKernels pending on device ", context.device(), ", newest first: ", names[0]);
  for (std::size_t index = 1; index < std::min(names.size(), kMaxNamed); ++index) text += ", " + names[index];
  if (names.size() > kMaxNamed) text += cat(", and ", names.size() - kMaxNamed, " more");
  return text + ". Run with CUDA_LAUNCH_BLOCKING=1 to find the launch that faults.";
}

std::string describe_faulted_contexts(CUresult code) {
  std::set<ContextState*> busy;
  for (const Timeline* timeline : Timeline::all()) {
    if (!timeline->has_ended(timeline->numbered())) busy.insert(timeline->context());
  }
  busy.erase(nullptr);

  auto& faults = immortal<Faults>();
  for (ContextState* context : busy) {
    std::unique_lock lock(faults.mutex);
    const bool is_described = faults.descriptions.contains(context);
    lock.unlock();
    if (is_described || !context->is_faulted_with(code)) continue;
    std::string text = describe_blocking_launches(*context);
    if (text.empty()) text = describe_pending_work(*context);
    lock.lock();
    faults.descriptions.try_emplace(context, std::move(text));
  }
  const std::lock_guard lock(faults.mutex);
  std::string text;
  for (const auto& [context, description] : faults.descriptions) {
    if (!context->known_lost()) text += description;
  }
  return text;
}

}  // namespace

void name_kernels_in_faults() noexcept { set_fault_describer(describe_faulted_contexts); }

BlockingLaunch::BlockingLaunch(const ContextState& context, const std::string& kernel)
    : context(context), description(describe_launch(kernel)) {
  auto& faults = immortal<Faults>();
  const std::lock_guard lock(faults.mutex);
  faults.blocking.push_back(this);
}

BlockingLaunch::~BlockingLaunch() {
  auto& faults = immortal<Faults>();
  const std::lock_guard lock(faults.mutex);
  std::erase(faults.blocking, this);
}

}  // namespace tenure::detail
