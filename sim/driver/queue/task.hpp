#pragma once

#include <set>
#include <unordered_map>

#include "driver/base/device.hpp"
#include "driver/queue/clock.hpp"

namespace sim {

// The values of an executable graph's conditional handles.
using Conditions = std::unordered_map<CUgraphConditionalHandle, unsigned>;

// One run of a task.
struct Execution {
  Device& device;
  const Clock& clock;
  std::uint64_t sequence;                // When the host submitted it.
  Conditions* conditions;                // Null outside a graph.
  std::set<std::shared_ptr<void>> held;  // What it reaches without the lock.
};

// What a stream does, or a graph's node. Immutable, so graphs, their clones and launches share it.
class Task {
 public:
  virtual ~Task() = default;
  // Called on a worker, with the lock, which it lets go of for anything slow.
  virtual void run(Execution&) const {}
  virtual bool runs_after_fault() const { return false; }
  // Its parameters as a node. Pointers in them live as long as the task.
  virtual CUgraphNodeParams describe() const { return {.type = CU_GRAPH_NODE_TYPE_EMPTY}; }
  virtual std::string summary() const { return {}; }
};

using TaskPtr = std::shared_ptr<const Task>;

TaskPtr make_host_task(CUhostFn function, void* data);

}  // namespace sim
