// Batching: a stream holds small operations back, and hands them to the driver as graphs, which is quicker.
#pragma once

#include <cstdint>

#include "tenure/stream.hpp"

namespace tenure {

struct BatchOptions {
  // Batch even though others can reach the stream, because its handle was read or it is theirs. This is a
  // promise to call Stream::flush() or Buffer::address_on() before each call of another library on the
  // stream.
  bool will_flush = false;
};

// While this object lives, the stream batches the launches, fills and device copies of every thread. Scopes
// nest, and the end of each hands the held work over.
class [[nodiscard]] BatchScope {
 public:
  explicit BatchScope(const Stream& stream, BatchOptions options = {});
  BatchScope(const BatchScope&) = delete;
  BatchScope& operator=(const BatchScope&) = delete;
  ~BatchScope();

 private:
  Stream stream_;
  BatchOptions options_;
};

// What became of one stream's launches, fills and copies while it was asked to batch.
struct BatchCounters {
  // Why an operation was given to the driver by itself.
  struct Direct {
    std::uint64_t stream = 0;         // The stream is exposed, blocking or a default one.
    std::uint64_t unsuitable = 0;     // A graph cannot stand in for it, as for a cooperative launch.
    std::uint64_t first_of_kind = 0;  // The driver had not yet accepted a launch like it.
    std::uint64_t too_few = 0;        // Something needed the held work when there was only this operation.
    std::uint64_t no_graph = 0;  // Nothing like its sequence had recurred, or there was no room for a graph.
    std::uint64_t refused = 0;   // The driver refused the graph, or a change to it.
  };

  std::uint64_t batched = 0;  // The operations that ran in a graph.
  std::uint64_t patched = 0;  // Those of them whose node had to be changed first.
  Direct direct;
  std::uint64_t graphs_built = 0;
  std::uint64_t graphs_launched = 0;
  std::uint64_t cached_nodes = 0;  // The nodes of the graphs that the stream remembers now.
};

}  // namespace tenure
