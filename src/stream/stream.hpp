#pragma once

#include <optional>

#include "lifetime/access.hpp"
#include "stream/queue.hpp"
#include "stream/reuse_barrier.hpp"
#include "tenure/stream.hpp"

namespace tenure::detail {

// The record behind a Stream. Work goes to a resolved one, which is neither an alias nor a token, and has a
// queue.
class StreamImpl final : public Resource {
 public:
  enum class Origin : std::uint8_t {
    created,   // Ours to destroy.
    borrowed,  // Another library's, kept valid by its owner; or one context's legacy stream.
    bare,      // Valid only during a call that is given it.
    alias,     // Another record's stream, with a closed state of its own.
    token,     // Means the legacy or the per-thread stream of whichever context is current. Has no context.
  };

  StreamImpl(Origin origin, ContextState* context, CUstream handle, Visibility visibility,
             std::string name = {});
  // Makes an alias. `handle` is another name for the original's handle, as null is for the legacy stream's.
  StreamImpl(StreamImpl& original, CUstream handle);
  explicit StreamImpl(StreamImpl& original) : StreamImpl(original, original.handle_) {}
  ~StreamImpl() override;

  static Hold<StreamImpl> create(ContextState& context, const StreamOptions& options);
  // The stream that work on `stream` goes to. Throws if it is closed.
  static Hold<StreamImpl> resolve(const Stream& stream);
  // A record for a foreign handle that is given anew with each call. Recent ones are reused.
  static Hold<StreamImpl> shared(CUstream handle);
  // A record for a foreign stream that is never destroyed. The caller keeps it for good.
  static Hold<StreamImpl> permanent(CUstream handle);
  // The record that keeps that stream valid, if there is one, and otherwise that of shared().
  static Hold<StreamImpl> find(CUstream handle);
  // A new record for another library's stream, or for a default stream.
  static Hold<StreamImpl> foreign(Origin origin, ContextState& context, CUstream handle,
                                  Visibility visibility);
  // Lets go of the shared records, the legacy stream's too, for a context that is about to be destroyed.
  static void forget_shared(ContextState& context);

  const char* kind() const noexcept override { return "Stream"; }
  std::string name() const override { return name_; }
  // The handle as a number, to compare or to show.
  std::uintptr_t id() const noexcept { return reinterpret_cast<std::uintptr_t>(handle_); }
  bool has_handle(CUstream handle) const noexcept { return handle_ == handle; }
  // The raw handle for the user or another library. It works on a record that is not resolved too.
  CUstream expose() noexcept;

  // The record that an alias stands for. For any other record, that record itself.
  StreamImpl& original() noexcept { return original_ != nullptr ? *original_ : *this; }

  // The next three are only for a resolved stream. A stream cannot batch if it may be gone after a call, or
  // if work on the legacy default stream has to follow its own.
  bool can_batch();
  StreamQueue& queue() noexcept { return *queue_; }
  Timeline& timeline() const noexcept { return queue_->timeline; }

  const Origin origin;
  std::optional<bool> nonblocking;  // Known where we chose it.
  // Set once another library may use the raw handle at any later time, so that it is never destroyed.
  std::atomic<bool> keeps_handle_for_good{false};
  ReuseBarrier reuse_barrier;

 private:
  void release() override;
  void release_without_context() override;
  void on_last_handle() noexcept override;
  void on_death() noexcept override;

  CUstream handle_;
  const std::string name_;
  std::optional<StreamQueue> queue_;
  StreamImpl* original_ = nullptr;  // What an alias stands for.
};

// Submits an operation to the stream behind a public handle.
inline Receipt submit(const Stream& stream, const Operation& operation) {
  return StreamImpl::resolve(stream)->queue().submit(operation);
}

// Keeps `resource` for work that we cannot see: all that is on the stream by the time that the resource dies.
inline void record_unseen_use(StreamImpl& stream, Resource& resource) {
  Resource* const use = &resource;
  stream.queue().submit({op::Nothing{}, {&use, 1}, Reach::until_dropped});
}

// A handle of its own to the same stream, which works even if the user has closed theirs. The caller holds
// `stream`.
Stream alias_of(StreamImpl& stream);

}  // namespace tenure::detail
