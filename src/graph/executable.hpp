#pragma once

#include "graph/shape.hpp"
#include "stream/operation.hpp"

namespace tenure::detail {

// An executable graph. It has a slot for each entry of the subtree that it was made from, in that order, and
// keeps there the NodeResources that its launches use now. See Note [Graphs] in table.hpp.
class Executable final : public Resource {
 public:
  // The NodeResources of an update, for the slots from `first` on.
  struct Update {
    std::size_t first = 0;
    std::vector<NodeResources*> node_resources;
  };

  Executable(ContextState& context, const GraphTable& table);
  const char* kind() const noexcept override { return "Graph"; }

  const std::uint64_t table_id;
  // A launch stamps the executable before it takes exec.mutex, so an update sees every launch of what it
  // replaces.
  op::GraphExec exec;

  // All that follows needs exec.mutex, and a TableLock for any table that it is given.

  void fill(const GraphTable& table, const Shape& shape);
  // Returns nothing for a node that the executable was not made from.
  std::optional<std::size_t> slot_of(std::uint64_t serial);
  // Works out an update from the subtree `top`. Slot zero stands for the whole executable, and any other for
  // that slot's child graph.
  Update prepare(std::size_t slot, GraphTable& table, GraphTable::Index top, Garbage& garbage) const;
  // Swaps the resources in, once the driver has made the update.
  void commit(const Update& update, Garbage& garbage);
  // A definition with allocations or conditionals has one executable at a time, so one that only waits for
  // its launches to end gives up its handle early. The driver lets those finish.
  void destroy_handle();
  // From now on its launches allocate what that table's do.
  void take_allocations_of(const GraphTable& table);

  std::atomic<std::size_t> allocation_bytes{0};  // May be read without the mutex.

 private:
  struct Slot {
    std::uint64_t serial;
    Color color;
    std::size_t end;  // Past the slots of the entries within it.
  };

  void release() override;
  void report_launches() noexcept;

  const std::size_t first_;  // The first of the Resource's slots that belongs to slots_.
  std::uint64_t revision_ = 0;
  std::shared_ptr<std::atomic<bool>> launched_;  // That of the table whose allocations it has.
  std::vector<Slot> slots_;
  std::unordered_map<std::uint64_t, std::size_t> by_serial_;  // Filled at the first update of a node.
};

}  // namespace tenure::detail
