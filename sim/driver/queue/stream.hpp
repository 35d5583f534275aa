#pragma once

#include <deque>
#include <functional>

#include "driver/base/handles.hpp"
#include "driver/queue/task.hpp"

namespace sim {

struct Capture;
struct Node;

// One end of an edge in a graph.
struct Link {
  std::shared_ptr<Node> node;
  CUgraphEdgeData data{};
};

struct Operation {
  TaskPtr task;                  // Null for a marker, which needs no worker.
  std::function<void()> finish;  // Runs under the lock as the operation ends, even after a fault.
  std::shared_ptr<Conditions> conditions;
  bool counted = false;  // Whether it takes a place in the stream's bounded queue.
};

class Stream : public Object, public std::enable_shared_from_this<Stream> {
 public:
  using Handle = CUstream;
  static constexpr Kind kind = Kind::stream;
  enum class Role { created, legacy, per_thread, branch };

  Stream(std::shared_ptr<Context> context, Role role, unsigned flags, int priority = 0);
  void close() override;

  // Waits until the queue has room and nothing stalls the device.
  void admit();
  // Returns the operation's clock.
  const Clock& enqueue(Operation operation);
  // Puts the next operation after another stream's.
  void follow(const Clock& other);
  // The last operation's clock, and what the next will follow.
  const Clock& clock() const { return clock_; }
  // The same, with the order that the legacy stream imposes.
  Clock next_clock() const;
  // The work that the legacy stream's rules put before this stream's next.
  std::vector<Clock> implicit_predecessors() const;
  // Runs operations until none is ready. Only a worker runs tasks; another thread hands them to one.
  void pump(bool on_worker);

  Timeline& timeline() const { return *clock_.own.timeline; }
  Device& device() const;
  bool blocking() const { return role != Role::branch && !(flags & CU_STREAM_NON_BLOCKING); }

  const std::shared_ptr<Context> context;
  const Role role;
  const unsigned flags;
  int priority;
  std::map<int, CUstreamAttrValue> attributes;
  std::vector<std::shared_ptr<Stream>> branches;  // For the parallel parts of graphs launched here.
  std::shared_ptr<Capture> capture;
  std::vector<Link> frontier;                 // What the next captured node depends on.
  std::vector<CUgraphNode> frontier_handles;  // The arrays that cuStreamGetCaptureInfo lends out.
  std::vector<CUgraphEdgeData> frontier_data;

 private:
  struct Queued {
    Operation operation;
    std::vector<Stamp> awaits;
    Clock clock;
    std::uint64_t sequence;
  };

  void retire();

  Clock clock_;
  std::vector<Stamp> awaits_;
  std::deque<Queued> queue_;
  std::size_t counted_ = 0;
  bool busy_ = false;  // Being pumped, waiting for a worker, or blocked on another timeline.
};

// Resolves the default streams too.
std::shared_ptr<Stream> stream_of(CUstream handle);
// The same, for calls that fail after a fault.
std::shared_ptr<Stream> working_stream(CUstream handle);

// Captures the task or enqueues it.
void submit(Stream& stream, TaskPtr task);

// Blocks until the operation has ended. The checker learns nothing from this alone.
void await(const Stamp& stamp);
// Blocks until all have ended, notes that the host saw it, and raises the device's fault.
void synchronize(Device& device, const std::vector<Clock>& clocks);
void synchronize(Stream& stream);

// The last work of each stream, of a context and its green contexts or else of the whole device.
std::vector<Clock> outstanding_work(Device& device, const Context* context = nullptr);
// Waits for the whole device while holding up launches, and returns what it waited for.
std::vector<Clock> stall(Device& device);
// A stall that programs may rely on for order.
void stall_and_observe(Device& device);

// Whether a task that the host submitted between two points of the sequence has yet to end.
bool has_pending_task(std::uint64_t after, std::uint64_t before);
// The sequence of the first task that has yet to end, or the largest number if all have ended.
std::uint64_t oldest_pending_task();

}  // namespace sim
