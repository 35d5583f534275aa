#include "driver/base/handles.hpp"

#include <array>
#include <utility>

#include "driver/base/device.hpp"

namespace sim {
namespace {

constexpr std::size_t kinds = static_cast<std::size_t>(Kind::count);
constexpr std::uint64_t first_handle = std::uint64_t{1} << 49;
constexpr int kind_shift = 36;
constexpr int slot_shift = 4;

struct Traits {
  const char* name;
  CUresult refusal;
};

constexpr std::array<Traits, kinds> traits{{
    {"context", CUDA_ERROR_INVALID_CONTEXT},
    {"green context", CUDA_ERROR_INVALID_CONTEXT},
    {"resource description", CUDA_ERROR_INVALID_VALUE},
    {"stream", CUDA_ERROR_INVALID_HANDLE},
    {"event", CUDA_ERROR_INVALID_HANDLE},
    {"pool", CUDA_ERROR_INVALID_VALUE},
    {"physical allocation", CUDA_ERROR_INVALID_VALUE},
    {"array", CUDA_ERROR_INVALID_HANDLE},
    {"mipmapped array", CUDA_ERROR_INVALID_HANDLE},
    {"texture", CUDA_ERROR_INVALID_VALUE},
    {"surface", CUDA_ERROR_INVALID_VALUE},
    {"library", CUDA_ERROR_INVALID_HANDLE},
    {"module", CUDA_ERROR_INVALID_HANDLE},
    {"kernel", CUDA_ERROR_INVALID_HANDLE},
    {"function", CUDA_ERROR_INVALID_HANDLE},
    {"graph", CUDA_ERROR_INVALID_VALUE},
    {"graph node", CUDA_ERROR_INVALID_VALUE},
    {"executable graph", CUDA_ERROR_INVALID_VALUE},
    {"user object", CUDA_ERROR_INVALID_VALUE},
    {"graphics resource", CUDA_ERROR_INVALID_HANDLE},
}};

struct Slot {
  std::shared_ptr<Object> object;
  const char* closed_by = nullptr;
};

struct Table {
  std::vector<Slot> slots;
  std::vector<std::size_t> dead;
};

using Tables = std::array<Table, kinds>;

std::size_t kind_of(std::uint64_t handle) { return (handle - first_handle) >> kind_shift; }
std::size_t slot_of(std::uint64_t handle) { return handle % (std::uint64_t{1} << kind_shift) >> slot_shift; }
Table& table_of(std::uint64_t handle) { return immortal<Tables>()[kind_of(handle)]; }

}  // namespace

std::uint64_t open_handle(Kind kind, std::shared_ptr<Object> object) {
  const std::uint64_t base = first_handle + (static_cast<std::uint64_t>(kind) << kind_shift);
  Table& table = table_of(base);
  std::size_t slot = table.slots.size();
  // Threads may still have a destroyed context current, and must go on being told so.
  if (table.dead.empty() || kind == Kind::context) {
    table.slots.emplace_back();
  } else {
    slot = table.dead.back();
    table.dead.pop_back();
  }
  const std::uint64_t handle = base + (slot << slot_shift);
  object->handle = handle;
  table.slots[slot] = {std::move(object)};
  return handle;
}

void pass_handle(const Object& from, std::shared_ptr<Object> to) {
  to->handle = from.handle;
  table_of(from.handle).slots[slot_of(from.handle)].object = std::move(to);
}

void close_handle(std::uint64_t handle) {
  if (!handle) return;
  Table& table = table_of(handle);
  Slot& slot = table.slots[slot_of(handle)];
  const std::shared_ptr<Object> object = std::move(slot.object);
  if (!object) return;
  slot.closed_by = this_thread().call;
  table.dead.push_back(slot_of(handle));
  object->close();
  object->handle = 0;
}

void close_handles_of(const Context& context) {
  std::vector<std::uint64_t> owned;
  for (const Table& table : immortal<Tables>()) {
    for (const Slot& slot : table.slots) {
      if (slot.object && slot.object->owner == &context) owned.push_back(slot.object->handle);
    }
  }
  for (const std::uint64_t handle : owned) close_handle(handle);
}

bool is_kind(Kind kind, std::uint64_t handle) {
  return kind_of(handle) == static_cast<std::size_t>(kind) && handle % (1U << slot_shift) == 0 &&
         slot_of(handle) < table_of(handle).slots.size();
}

const std::shared_ptr<Object>& object_of(Kind kind, std::uint64_t handle) {
  const auto [name, refusal] = traits[static_cast<std::size_t>(kind)];
  if (!is_kind(kind, handle)) fail(refusal, text(Hex{handle}, " is no ", name));
  const Slot& slot = table_of(handle).slots[slot_of(handle)];
  if (slot.object) return slot.object;
  if (kind == Kind::context) fail(CUDA_ERROR_CONTEXT_IS_DESTROYED);
  const bool code = kind == Kind::kernel || kind == Kind::function;
  report_and_fail(
      refusal, text(code ? "code unloaded while in use: " : "dead handle: ", plain_name(this_thread().call),
                    " was given ", name, " ", Hex{handle}, ", which ended ",
                    slot.closed_by ? text("in ", plain_name(slot.closed_by)) : "with its last use"));
}

}  // namespace sim

using namespace sim;

// For tests of leaks.
extern "C" [[gnu::visibility("default")]] CUresult tenureSimCountHandles(size_t* count) {
  return api([&] {
    arg(count) = 0;
    for (const Table& table : immortal<Tables>()) *count += table.slots.size() - table.dead.size();
  });
}
