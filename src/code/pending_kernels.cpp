#include "code/pending_kernels.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>
#include <vector>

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

// Each call of get_kernel() makes another record for the same kernel, so a name may come several times.
std::string list_once_each(const std::vector<std::string>& names) {
  std::set<std::string_view> seen;
  std::string text;
  for (const std::string& name : names) {
    if (seen.insert(name).second && seen.size() <= kMaxNamed) text += cat(text.empty() ? "" : ", ", name);
  }
  return seen.size() > kMaxNamed ? cat(text, ", and ", seen.size() - kMaxNamed, " more") : text;
}

// Returns the names of the kernels that the entries keep through their nodes, in alphabetical order.
std::vector<std::string> kernels_in_graphs(const Snapshot& snapshot,
                                           std::vector<const Snapshot::Entry*> open) {
  std::unordered_map<const Resource*, const Snapshot::Entry*> unvisited;
  for (const Snapshot::Entry& entry : snapshot.entries()) unvisited.emplace(entry.resource, &entry);
  std::vector<std::string> names;
  while (!open.empty()) {
    const Snapshot::Entry& holder = *open.back();
    open.pop_back();
    for (const Resource* kept : holder.kept) {
      const auto found = unvisited.extract(kept);
      if (!found) continue;
      if (std::string_view(kept->kind()) == "graph node") open.push_back(found.mapped());
      if (dynamic_cast<const KernelImpl*>(kept) != nullptr) names.push_back(cat("'", kept->name(), "'"));
    }
  }
  std::ranges::sort(names);
  return names;
}

std::string describe_pending_work(const ContextState& context) {
  const Snapshot snapshot(Snapshot::Purpose::report);
  const Snapshot::StreamNames streams = snapshot.stream_names();
  std::multimap<std::uint64_t, std::string, std::greater<>> kernels;
  std::vector<const Snapshot::Entry*> graphs;
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    const auto* kernel = dynamic_cast<const KernelImpl*>(entry.resource);
    if (kernel == nullptr && std::string_view(entry.resource->kind()) != "Graph") continue;
    for (const Use use : entry.resource->uses()) {
      if (use.timeline->context() != &context || !Snapshot::is_pending(use)) continue;
      if (kernel == nullptr) {
        graphs.push_back(&entry);
        break;
      }
      const auto stream = streams.find(use.timeline);
      kernels.emplace(kernel->last_launch(),
                      cat("'", kernel->name(), "'",
                          stream != streams.end() ? cat(" on stream '", stream->second, "'") : ""));
    }
  }

  std::string text;
  if (!graphs.empty()) {
    const std::string list = list_once_each(kernels_in_graphs(snapshot, graphs));
    text = cat("\nA graph was pending on device ", context.device(),
               list.empty() ? "" : ", with the kernels ", list, ".");
  }
  if (kernels.empty()) return text;
  std::vector<std::string> names;
  for (const auto& [order, name] : kernels) names.push_back(name);
  return cat(text, "\nKernels pending on device ", context.device(),
             ", newest first: ", list_once_each(names),
             ". Run with CUDA_LAUNCH_BLOCKING=1 to find the launch that faults.");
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
