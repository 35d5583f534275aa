// Other libraries' arrays as the operands of our work.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.hpp"
#include "bindings/base/errors.hpp"
#include "stream/stream.hpp"
#include "tenure/strided_view.hpp"

struct DLPackExchangeAPI;

namespace tenure::python {

// Takes the arrays of one operation, each as a Buffer that owns it.
//
// Work on a stream is ordered after the producer's current stream. Where that is the same stream, and it is
// not capturing, the producer's allocator keeps the memory in order, and nothing is held.
class Operands {
 public:
  // How it learns that the stream is not capturing.
  enum class Capturing : std::uint8_t { ask, assume_none };

  // For a node of a graph: nothing is ordered, and every array is held.
  Operands() = default;
  explicit Operands(const Stream& stream, Capturing capturing = Capturing::ask)
      : stream_(&stream), capturing_(capturing) {}
  // Whether some array is not held that a capture would need to be.
  bool has_assumed() const noexcept { return has_assumed_; }
  // For the arrays that it takes from now on.
  void stop_assuming() noexcept {
    if (std::exchange(capturing_, Capturing::ask) != Capturing::ask) asked_ = nullptr;
  }

  // The two ends of a copy or a fill: a Buffer, or a dense array on a device or on the host. `what` names the
  // object in errors.
  Buffer source(nb::handle object, const char* what) { return to_buffer(object, what, false); }
  Buffer destination(nb::handle object, const char* what) { return to_buffer(object, what, true); }

  // A kernel's pointer, valid while this object lives. Nothing if `object` is no array. `takes` describes the
  // parameter.
  std::optional<Argument> argument(nb::handle object, detail::FunctionRef<std::string()> takes);
  // The same without any allocation, where nothing need be held and the object's type has been seen before.
  // Otherwise null.
  const void* borrow(nb::handle object);
  void hold(Handle handle) { held_.push_back(std::move(handle)); }

 private:
  Buffer to_buffer(nb::handle object, const char* what, bool written);
  std::optional<StridedView> take(nb::handle object);
  bool shares_stream_with(const DLPackExchangeAPI& producer);
  const detail::StreamImpl& target();
  // The context that the work runs in. Null for a node, where the thread has none.
  detail::ContextState* context();

  const Stream* stream_ = nullptr;
  detail::Hold<detail::StreamImpl> resolved_;
  const DLPackExchangeAPI* asked_ = nullptr;  // The producer that shares_stream_ is about.
  bool shares_stream_ = false;
  Capturing capturing_ = Capturing::ask;
  bool has_assumed_ = false;
  const DLPackExchangeAPI* followed_ = nullptr;  // The stream waits already for this one's, on that device.
  int followed_device_ = -1;
  std::vector<Handle> held_;
};

}  // namespace tenure::python
