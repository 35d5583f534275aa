#include "device/resources.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "device/context.hpp"
#include "driver/library.hpp"
#include "stream/stream.hpp"

namespace tenure {

using namespace detail;

namespace {

// Brought work queues, and splits into groups that differ.
constexpr int kStructuredVersion = 13010;

[[maybe_unused]] bool has_structured_resources() {
  return std::min(CUDA_VERSION, DriverLibrary::get().version()) >= kStructuredVersion;
}

[[noreturn]] void throw_too_old(const char* what) {
  throw Error(cat(what, " needs CUDA ", cuda_version(kStructuredVersion), " or later, but the driver is for ",
                  cuda_version(DriverLibrary::get().version()), " and Tenure was built with ",
                  cuda_version(CUDA_VERSION)));
}

// Those of a context, or without one those of the whole device.
class Resources final : public Resource {
 public:
  Resources(ContextState* context, int device)
      : Resource(context, Release::plain, Visibility::unlisted), device_(device) {}
  const char* kind() const noexcept override { return "DeviceResources"; }

  Hold<DevicePart> read(const char* kind, CUdevResourceType type) const {
    CUdevResource value{};
    if (context() == nullptr) {
      cu::DeviceGetDevResource(device_, &value, type);
    } else if (CUgreenCtx green = context()->green_handle()) {
      cu::GreenCtxGetDevResource(green, &value, type);
    } else {
      cu::CtxGetDevResource(context()->handle(), &value, type);
    }
    return make<DevicePart>(kind, context(), value);
  }

 private:
  const int device_;
};

DeviceResources resources_of(ContextState& context) {
  return to_handle<DeviceResources>(make<Resources>(&context, context.device()));
}

// These two return the groups, and after them the remainder.
std::vector<CUdevResource> split_evenly(const CUdevResource& whole, std::span<const SMGroup> groups) {
  for (const SMGroup& group : groups) {
    if (group.count != groups[0].count) throw_too_old("splitting into groups of different counts");
    if (group.coscheduled_sm_count != 0) throw_too_old("coscheduled_sm_count");
    if (group.preferred_coscheduled_sm_count != 0) throw_too_old("preferred_coscheduled_sm_count");
  }
  std::vector<CUdevResource> parts(groups.size());
  CUdevResource remainder{};
  unsigned count = groups.size();
  cu::DevSmResourceSplitByCount(parts.data(), &count, &whole, &remainder, 0, groups[0].count);
  parts.resize(count);
  parts.push_back(remainder);
  return parts;
}

std::vector<CUdevResource> split_as_asked(const CUdevResource& whole, std::span<const SMGroup> groups) {
#if CUDA_VERSION >= 13010
  if (has_structured_resources()) {
    std::vector<CU_DEV_SM_RESOURCE_GROUP_PARAMS> parameters;
    for (const SMGroup& group : groups) {
      auto& entry = parameters.emplace_back();
      entry.smCount = group.count;
      entry.coscheduledSmCount = group.coscheduled_sm_count;
      entry.preferredCoscheduledSmCount = group.preferred_coscheduled_sm_count;
      entry.flags = group.backfill ? CU_DEV_SM_RESOURCE_GROUP_BACKFILL : CU_DEV_SM_RESOURCE_GROUP_DEFAULT;
    }
    std::vector<CUdevResource> parts(groups.size() + 1);
    cu::DevSmResourceSplit(parts.data(), groups.size(), &whole, &parts.back(), 0, parameters.data());
    return parts;
  }
#endif
  return split_evenly(whole, groups);
}

CUdevResource value_of(const Handle& part) { return acquire<DevicePart>(part)->value(); }

}  // namespace

DeviceResources Device::resources() const {
  return to_handle<DeviceResources>(make<Resources>(nullptr, id_));
}
DeviceResources Context::resources() const { return resources_of(acquire<ContextImpl>(*this)->state); }
DeviceResources Stream::resources() const { return resources_of(*StreamImpl::resolve(*this)->context()); }

SMResource DeviceResources::sm() const {
  return to_handle<SMResource>(acquire<Resources>(*this)->read("SMResource", CU_DEV_RESOURCE_TYPE_SM));
}

const void* SMResource::handle() const { return acquire<DevicePart>(*this)->address(); }
unsigned SMResource::sm_count() const { return value_of(*this).sm.smCount; }
unsigned SMResource::min_partition_size() const { return value_of(*this).sm.minSmPartitionSize; }
unsigned SMResource::coscheduled_alignment() const { return value_of(*this).sm.smCoscheduledAlignment; }

SMResource::Split SMResource::split(std::span<const SMGroup> groups, bool dry_run) const {
  const auto whole = acquire<DevicePart>(*this);
  if (groups.empty()) throw std::invalid_argument("a split needs at least one group");
  if (whole->context() != nullptr && !whole->context()->alive()) whole->context()->throw_lost();
  // A split reserves nothing, so a dry run is a real one whose results are marked.
  Split result;
  for (const CUdevResource& value : split_as_asked(whole->value(), groups)) {
    result.groups.push_back(to_handle<SMResource>(
        make<DevicePart>("SMResource", whole->context(), value, dry_run || whole->is_dry_run)));
  }
  result.remainder = std::move(result.groups.back());
  result.groups.pop_back();
  return result;
}

const void* WorkqueueResource::handle() const { return acquire<DevicePart>(*this)->address(); }

#if CUDA_VERSION >= 13010

unsigned SMResource::flags() const { return value_of(*this).sm.flags; }

WorkqueueResource DeviceResources::workqueue() const {
  const auto self = acquire<Resources>(*this);
  if (!has_structured_resources()) throw_too_old("WorkqueueResource");
  return to_handle<WorkqueueResource>(self->read("WorkqueueResource", CU_DEV_RESOURCE_TYPE_WORKQUEUE_CONFIG));
}

WorkqueueSharingScope WorkqueueResource::sharing_scope() const {
  return static_cast<WorkqueueSharingScope>(value_of(*this).wqConfig.sharingScope);
}
unsigned WorkqueueResource::concurrency_limit() const { return value_of(*this).wqConfig.wqConcurrencyLimit; }
Device WorkqueueResource::device() const { return Device(value_of(*this).wqConfig.device); }

void WorkqueueResource::configure(const WorkqueueResourceOptions& options) const {
  if (options.concurrency_limit == 0U) throw std::invalid_argument("concurrency_limit must be at least 1");
  acquire<DevicePart>(*this)->change([&](CUdevResource& value) {
    if (options.concurrency_limit) value.wqConfig.wqConcurrencyLimit = *options.concurrency_limit;
    if (options.sharing_scope)
      value.wqConfig.sharingScope = static_cast<CUdevWorkqueueConfigScope>(*options.sharing_scope);
  });
}

#else

unsigned SMResource::flags() const { return 0; }
WorkqueueResource DeviceResources::workqueue() const { throw_too_old("WorkqueueResource"); }
WorkqueueSharingScope WorkqueueResource::sharing_scope() const { throw_too_old("WorkqueueResource"); }
unsigned WorkqueueResource::concurrency_limit() const { throw_too_old("WorkqueueResource"); }
Device WorkqueueResource::device() const { throw_too_old("WorkqueueResource"); }
void WorkqueueResource::configure(const WorkqueueResourceOptions&) const {
  throw_too_old("WorkqueueResource");
}

#endif

}  // namespace tenure
