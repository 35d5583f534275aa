// Mapped buffers, and how they go back to OpenGL. See Note [Graphics].
#include <algorithm>

#include "base/text.hpp"
#include "driver/bookkeeping.hpp"
#include "driver/fault.hpp"
#include "interop/export_record.hpp"
#include "interop/graphics.hpp"
#include "lifetime/indirect_uses.hpp"
#include "lifetime/pinned_records.hpp"
#include "lifetime/registry.hpp"

namespace tenure::detail {
namespace {

constexpr const char* kUnmapInCapture =
    "a GraphicsResource cannot be unmapped on a stream that is capturing; end the capture first";

bool is_capturing(StreamImpl& stream) {
  const DriverScope scope(stream.context());
  return stream.timeline().is_capturing();
}

// Whoever knows the address can wrap it, as an import of another library's array does. Work stamps only the
// wrapper, which may be dead by now, and need not hold `memory` in any way that we can see.
void add_uses_of_wrappers(const BufferImpl& memory, Uses& uses) {
  PinnedRecords all;
  all.records = ResourceRegistry::pin_all();
  for (const Resource* resource : all.records) {
    // Only these kinds of buffer have their address from the start.
    const Release policy = resource->release_policy();
    if (policy != Release::plain && policy != Release::user_code) continue;
    const auto* wrapper = dynamic_cast<const BufferImpl*>(resource);
    if (wrapper == nullptr || wrapper->address - memory.address >= memory.size) continue;
    for (const Use use : wrapper->uses()) uses.push_back(use);
    for (const Use use : IndirectUses::of(*wrapper)) uses.push_back(use);
  }
}

// Work is stamped before the driver has it, and no stream can wait for it in between.
void wait_for_submission(Use use) {
  Timeline& timeline = *use.timeline;
  if (use.number <= timeline.issued() || use.number > timeline.numbered()) return;
  const GilRelease gil_release;
  const std::lock_guard lock(timeline.submission_mutex);
}

}  // namespace

MappedBuffer::MappedBuffer(Registration& registration, StreamImpl& stream)
    : BufferImpl(registration.context(), Release::driver, 0, 0),
      registration_(registration),
      stream_slot_(keep(stream)) {
  keep(registration);
}

MappedBuffer::~MappedBuffer() {
  for (Resource* slice : slices_) Access::unpin(*slice);
}

void MappedBuffer::set_deallocation_stream(const Stream& stream) {
  const auto next = StreamImpl::resolve(stream);
  if (is_capturing(*next)) throw Error(kUnmapInCapture);
  if (!is_closed()) record_unseen_use(*next, *this);
  Hold<Resource> previous;
  const std::lock_guard lock(parts_mutex_);
  previous = replace(stream_slot_, next.get());
}

void MappedBuffer::note_slice(BufferImpl& slice) {
  PinnedRecords released;
  const std::lock_guard lock(parts_mutex_);
  if (slices_.size() == slices_.capacity()) {
    const auto gone = std::ranges::partition(slices_, [](Resource* part) { return !part->is_released(); });
    released.records.assign(gone.begin(), gone.end());
    slices_.erase(gone.begin(), gone.end());
    slices_.reserve(2 * slices_.size());
  }
  slices_.push_back(&slice);
  Access::pin(slice);
}

void MappedBuffer::close_with_slices() noexcept {
  Access::close_quietly(*this);
  PinnedRecords slices;
  {
    const std::lock_guard lock(parts_mutex_);
    slices.records.swap(slices_);
  }
  for (Resource* slice : slices.records) {
    Access::close_quietly(*slice);
    // This waits for a thread that has found the slice open, and has yet to pass its stamp on to the whole.
    (void)slice->uses();
  }
}

// A bare stream may be gone by now. The legacy stream stands in, and waits for the fences of its work.
Hold<StreamImpl> MappedBuffer::unmapping_stream() {
  {
    const std::lock_guard lock(parts_mutex_);
    auto& chosen = static_cast<StreamImpl&>(*kept(stream_slot_));
    if (chosen.origin != StreamImpl::Origin::bare) return Hold<StreamImpl>(chosen);
  }
  const DriverScope scope(context());
  return StreamImpl::shared(CU_STREAM_LEGACY);
}

void MappedBuffer::order_after_work(StreamImpl& stream) {
  // For all that others can tell, the memory ends here.
  if (const Exposure before = exposure.exchange(Exposure::none); before != Exposure::none) {
    retire_address(*this, before);
    was_exposed_ = true;
  }
  Uses all = uses();
  if (was_exposed_) add_uses_of_wrappers(*this, all);
  Uses known = IndirectUses::of(*this);
  for (const Use use : all) {
    Timeline* const real = use.timeline->real();
    if (real == nullptr) {
      known.push_back(use);
    } else if (std::ranges::any_of(
                   all, [&](Use other) { return other.timeline == real && !real->has_ended(other); })) {
      known.push_back({real, use.number});
    } else if (real != &stream.timeline()) {
      // A stream's wait has no bound, which a mere guess must have.
      use.timeline->wait(use.number);
    }
  }
  for (const Use use : known) wait_for_submission(use);
  const DriverScope scope(stream.context());
  order_after(known, stream, "unmap");
  reveal_bookkeeping();
}

bool MappedBuffer::unmap() {
  require_cuda_usable();
  if (!registration_.gl.is_any_current()) {
    throw_cuda_error(CUDA_ERROR_INVALID_GRAPHICS_CONTEXT, "cuGraphicsUnmapResources",
                     cat("make the context of ", registration_.name(), " current on this thread first"));
  }
  const auto stream = unmapping_stream();
  if (is_capturing(*stream)) throw Error(kUnmapInCapture);
  if (!needs_unmap_.exchange(false)) return false;
  try {
    close_with_slices();
    order_after_work(*stream);
    const Receipt receipt = stream->queue().submit({op::UnmapGraphics{registration_.handle}});
    if (receipt.is_declined()) throw Error(kUnmapInCapture);
    // The registration may be closed, so it cannot be among the operation's uses.
    registration_.stamp({&stream->timeline(), receipt.number});
  } catch (...) {
    needs_unmap_.store(true);
    throw;
  }
  registration_.set_mapping({});
  registration_.is_mapped.store(false);
  return true;
}

bool MappedBuffer::can_release_here() const noexcept {
  return !needs_unmap_.load() || context()->known_lost() || registration_.gl.is_current();
}

void MappedBuffer::release() {
  if (!needs_unmap_.load()) return;
  const CUresult code = context()->unmap_idle(registration_.handle);
  if (code != CUDA_ERROR_NOT_MAPPED) cu::GraphicsUnmapResources.check(code);
  registration_.is_mapped.store(false);
}

std::exception_ptr MappedBuffer::on_close() noexcept {
  close_with_slices();
  if (!needs_unmap_.load() || must_avoid_driver() || !registration_.gl.is_any_current()) return nullptr;
  const bool fault_is_known = fault_was_raised();
  try {
    if (context()->alive() && !is_capturing(*unmapping_stream())) unmap();
  } catch (const CudaError& error) {
    if (!fault_is_known || !is_fault(static_cast<CUresult>(error.code()))) return std::current_exception();
  } catch (...) {
    return std::current_exception();
  }
  return nullptr;
}

}  // namespace tenure::detail
