// Note [Export]
// Another library's work on our memory is invisible to us. All we learn is the stream that it names when it
// takes the array, so that stream gets an open-ended use, as from record_use(). That needs a stream which we
// may touch later: one of ours, one that is wrapped with its owner, or the legacy default stream. Fencing the
// whole context would need none of this, but it invalidates every capture that is under way.
#pragma once

#include "memory/buffer.hpp"
#include "tenure/strided_view.hpp"

namespace tenure::detail {

// Stands for another library's claim on a buffer.
class Export : public Resource {
 public:
  // The caller holds `memory`.
  Export(BufferImpl& memory, const char* protocol) : Resource(nullptr, Release::plain), protocol_(protocol) {
    keep(memory.whole());
  }
  const char* kind() const noexcept final { return "export"; }
  std::string name() const final { return protocol_; }

 private:
  const char* protocol_;
};

// A stream that another library has named. The default streams are those of `device`, or of the current
// context if that is negative.
Hold<StreamImpl> named_stream(CUstream handle, int device);
// The `device` for that.
inline int device_of(Residence residence) noexcept {
  return residence.kind == Residence::Kind::device ? residence.device_id : -1;
}

// Orders `consumer` after the work that was given the memory, and keeps the memory for what follows there.
// Returns whether any such work is pending.
bool hand_over(const Buffer& memory, StreamImpl& consumer);

}  // namespace tenure::detail
