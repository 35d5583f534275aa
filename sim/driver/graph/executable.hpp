#pragma once

#include "driver/graph/plan.hpp"

namespace sim {

// A launch replays the plan into the stream and its branches, so later updates don't touch it.
struct Executable : Object {
  using Handle = CUgraphExec;
  static constexpr Kind kind = Kind::executable;

  // Takes the graph's user objects and conditional handles, in place of those that it has or beside them.
  void adopt(const Graph& graph, bool keep);
  void launch(Stream& stream);

  const unsigned id = next_sequence();
  Plan plan;
  cuuint64_t flags = 0;
  std::unordered_map<std::uint64_t, std::size_t> step_of;  // By the id of the node that it was made from.
  std::unordered_map<std::size_t, TaskPtr> conditionals;   // By step; each a copy of its stretch of the plan.

 private:
  void prepare() const;
  void enqueue(std::size_t index, Stream& stream);

  std::shared_ptr<Holdings> holdings_;
  std::shared_ptr<Conditions> conditions_;
  std::shared_ptr<Conditions> resets_;
  Clock last_launch_;
};

}  // namespace sim
