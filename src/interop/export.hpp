// Note [Export]
// Another library's work on our memory is invisible to us. All we learn is the stream that it names when it
// takes the array, so that stream gets an open-ended use, as from record_use(). That needs a stream which we
// may touch later: one of ours, one that is wrapped with its owner, or the legacy default stream. Fencing the
// whole context would need none of this, but it invalidates every capture that is under way.
#pragma once

#include "tenure/strided_view.hpp"

namespace tenure::detail {

// Returns a handle that keeps the memory for a consumer of `protocol`, even after the buffer has been closed.
// `protocol` is the export's name in reports, and must last for good.
Handle make_export(const Buffer& memory, const char* protocol);

// Another library names a stream by its raw handle and a device. The handle of a default stream means that of
// the device, or that of the current context if the device is negative. This returns the device to give for
// the streams that work on memory of that residence.
inline int device_of(Residence residence) noexcept {
  return residence.kind == Residence::Kind::device ? residence.device_id : -1;
}
// Returns a handle that keeps our record of the named stream.
Stream alias_of_named_stream(CUstream handle, int device);
// True if the stream's context is known to have been reset or destroyed.
bool is_context_lost(const Stream& stream);
// True if nothing of ours keeps the named stream valid, so that it may be gone after the current call.
bool is_bare_stream(CUstream handle, int device);

// Orders `consumer` after the work that was given the memory, and keeps the memory for what follows there.
// Returns whether any such work is pending.
bool hand_over(const Buffer& memory, const Stream& consumer);
// Does what hand_over() does, for the legacy default stream of `device`.
bool hand_over_to_legacy_stream(const Buffer& memory, int device);

// Libraries copy from pinned memory on streams that they never name. This makes such memory, once it is
// dropped, outlast the work on the streams of watch_for_host_copies() too.
void expect_host_copies(const Buffer& memory);
// Adds another library's stream that is never destroyed to those streams.
void watch_for_host_copies(CUstream handle);

}  // namespace tenure::detail
