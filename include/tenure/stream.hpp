#pragma once

#include <optional>
#include <string>

#include "tenure/cuda_types.hpp"
#include "tenure/event.hpp"
#include "tenure/handle.hpp"
#include "tenure/host_function.hpp"

namespace tenure {

class BatchScope;
class GraphBuilder;
struct BatchCounters;
struct BatchOptions;

struct StreamOptions {
  bool nonblocking = true;      // Whether it runs independently of the legacy default stream.
  std::optional<int> priority;  // A lower number goes first. The default is the last.
  bool batch = false;           // Whether it batches for its whole life, as it does in a BatchScope.
  std::string name = {};        // What reports, errors and NVIDIA's profilers call it.
};

// A queue of work.
class Stream : public Handle {
 public:
  // These stand for a stream of whichever context is current at each call. Closing them does nothing.
  static Stream legacy_default();
  static Stream per_thread_default();
  // The former, unless CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM is set to something other than 0.
  static Stream default_stream();

  // Another library's stream. With an `owner` that keeps it valid, it is almost as fast as ours. Without one,
  // it only has to be valid during each call, at the price of an event for each operation.
  static Stream from_handle(CUstream handle, Owner owner = {});

  // Others can capture a stream whose handle they know, so from here on each operation asks whether they do.
  CUstream handle() const;
  Context context() const;
  Device device() const;
  DeviceResources resources() const;
  bool is_nonblocking() const;
  int priority() const;
  // Empty unless it was created with a name.
  std::string name() const;

  // Waits for the stream's work, and releases what was waiting for it.
  void sync() const;
  Event record(const EventOptions& options = {}) const;
  void record(const Event& event) const;
  // Later work waits for the event, or for what is on the other stream now.
  void wait(const Event& event) const;
  void wait(const Stream& other) const;
  void callback(HostFunction function) const;
  // A scope in which the stream batches. The types are in tenure/stream_batch.hpp.
  BatchScope batch() const;
  BatchScope batch(const BatchOptions& options) const;
  // Hands the work that batching holds back to the driver, without waiting for it.
  void flush() const;
  BatchCounters batch_counters() const;
  // A builder that captures this stream.
  GraphBuilder create_graph_builder() const;

  bool operator==(const Stream& other) const;
};

}  // namespace tenure
