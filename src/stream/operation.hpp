// Everything that we put on a stream, as values in the driver's terms. StreamQueue::submit() takes them.
//
// To add a kind of operation, define its struct here, add it to Operation::What, and give it an issue() in
// operation.cpp. An operation only borrows what it points to, for the length of submit().
#pragma once

#include <mutex>
#include <span>
#include <variant>

#include "driver/api.hpp"
#include "lifetime/resource.hpp"
#include "lifetime/timeline.hpp"
#include "stream/capture.hpp"

namespace tenure::detail {

// How the queue treats one kind of operation. The defaults suit most work.
struct OperationRules {
  enum class Captured : std::uint8_t {
    as_node,
    without_node,
    never,  // A stream that is capturing declines the operation.
  };

  Captured captured = Captured::as_node;
  // Whether the operation takes a number and stamps the stream. Only such an operation can have uses.
  bool is_work = true;
  // False if the driver takes the context from the stream, and no other thread's capture forbids the call.
  bool needs_driver_scope = true;
  // Whether some effect of it shows only after the driver's own synchronization. See synchronize.hpp.
  bool needs_driver_sync = false;
  // If not, the stream declines the operation while another thread is held up in a call there.
  bool may_block = true;
  // Whether it may draw the stream into another stream's capture.
  bool may_join_capture = false;
  // Whether a stream that batches may hold it back.
  bool may_be_held = false;
  // Whether the driver may get it before earlier work that is held back.
  bool may_overtake = false;
};

namespace op {

using Rules = OperationRules;
using enum OperationRules::Captured;

// The driver takes a batch's attributes as runs: each value, and the index from which it holds.
template <class Value>
struct Runs {
  std::span<Value> values;
  std::span<std::size_t> firsts;
};

// Calls no driver function. It is for its uses alone, such as those of another library's work.
struct Nothing {
  static constexpr Rules kRules{.captured = without_node, .needs_driver_scope = false, .may_overtake = true};
};

struct Launch {
  static constexpr Rules kRules{.needs_driver_scope = false, .may_be_held = true};
  const CUlaunchConfig* config;  // Its stream is ignored.
  CUfunction function;
  std::span<void*> arguments;
  // A launch can be held back only if it has the next two.
  std::span<const std::byte> values = {};  // What `arguments` point into.
  CUkernel kernel = nullptr;               // Null for code that somebody else may unload.
};

struct Copy {
  static constexpr Rules kRules{.may_be_held = true};
  bool operator==(const Copy&) const = default;
  CUdeviceptr to;
  CUdeviceptr from;
  std::size_t size;
};

struct ArrayCopy {
  static constexpr Rules kRules{};
  const CUDA_MEMCPY3D* description;
};

struct BatchCopy {
  static constexpr Rules kRules{.captured = never};
  CUdeviceptr* to;
  CUdeviceptr* from;
  std::span<std::size_t> sizes;
  Runs<CUmemcpyAttributes> attributes;
};

struct Fill {
  static constexpr Rules kRules{.may_be_held = true};
  bool operator==(const Fill&) const = default;
  CUdeviceptr to;
  std::uint32_t value;
  std::size_t width;  // The bytes of one element: 1, 2 or 4.
  std::size_t count;  // Of elements, and at least one.
};

// Prefetches ranges of managed memory, discards their contents, or does both.
struct Migrate {
  static constexpr Rules kRules{.captured = never};
  CUdeviceptr* addresses;
  std::span<std::size_t> sizes;
  Runs<CUmemLocation> destinations;  // Empty for a plain discard.
  bool discard;
};

struct HostCall {
  static constexpr Rules kRules{};
  CUhostFn function;
  void* data;
};

// An executable graph of the driver's, which only one thread at a time may give to the driver.
struct GraphExec {
  std::mutex mutex;  // Guards the other two.
  CUgraphExec handle = nullptr;
  bool was_launched = false;
};

struct GraphLaunch {
  static constexpr Rules kRules{.captured = never, .needs_driver_scope = false};
  GraphExec* graph;
};

struct GraphUpload {
  static constexpr Rules kRules{.captured = never};
  GraphExec* graph;
};

struct Record {
  static constexpr Rules kRules{.is_work = false, .needs_driver_scope = false};
  CUevent event;
};

// Waits for an event that was recorded outside any capture.
struct Wait {
  static constexpr Rules kRules{.needs_driver_sync = true};
  CUevent event;
};

// Waits for an event that may have been recorded in a capture.
struct JoiningWait {
  static constexpr Rules kRules{.is_work = false, .needs_driver_sync = true, .may_join_capture = true};
  CUevent event;
};

// Waits for work on another stream, through a fence. See Timeline::make_stream_wait().
struct WaitForWork {
  static constexpr Rules kRules{.captured = never, .is_work = false};
  Use work;
  Timeline::Progress* progress;
};

struct Allocate {
  static constexpr Rules kRules{.captured = never, .may_overtake = true};
  CUmemoryPool pool;
  std::size_t size;
  CUdeviceptr* address;
};

// A drop makes this operation, inside a DriverScope, and a drop never blocks.
struct Free {
  static constexpr Rules kRules{.captured = never,
                                .is_work = false,
                                .needs_driver_scope = false,
                                .needs_driver_sync = true,
                                .may_block = false};
  CUdeviceptr address;
};

// These two are for memory that belongs to the graph that is being captured. They need Operation::only_in.
struct GraphAllocate {
  static constexpr Rules kRules{};
  std::size_t size;
  CUdeviceptr* address;
};

struct GraphFree {
  static constexpr Rules kRules{};
  CUdeviceptr address;
};

// These two take a resource over from OpenGL, and hand it back.
struct MapGraphics {
  static constexpr Rules kRules{.captured = never};
  CUgraphicsResource resource;
};

struct UnmapGraphics {
  static constexpr Rules kRules{.captured = never};
  CUgraphicsResource resource;
};

}  // namespace op

struct Operation {
  using What = std::variant<op::Nothing, op::Launch, op::Copy, op::ArrayCopy, op::BatchCopy, op::Fill,
                            op::Migrate, op::HostCall, op::GraphLaunch, op::GraphUpload, op::Record, op::Wait,
                            op::JoiningWait, op::WaitForWork, op::Allocate, op::Free, op::GraphAllocate,
                            op::GraphFree, op::MapGraphics, op::UnmapGraphics>;

  const OperationRules& rules() const noexcept;
  // Makes the driver's call, and throws its failure. Only the queue and its batch call this.
  void issue(ContextState& context, CUstream stream) const;

  What what;
  // What has to outlast the operation. The caller has a handle to each, or holds it.
  std::span<Resource* const> uses = {};
  // With Reach::until_dropped, the uses also cover what others go on queuing on the stream.
  Reach reach = Reach::operation;
  // If this is set, the stream declines the operation unless it is in that capture.
  const Capture* only_in = nullptr;
};

}  // namespace tenure::detail
