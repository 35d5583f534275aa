#pragma once

#include <optional>

#include "lifetime/access.hpp"
#include "lifetime/cache.hpp"
#include "lifetime/timeline.hpp"
#include "tenure/stream.hpp"

namespace tenure::detail {

class StreamImpl final : public Resource {
 public:
  enum class Origin : std::uint8_t {
    created,   // Ours to destroy.
    borrowed,  // Another library's, kept valid by its owner; or one context's legacy stream.
    bare,      // Valid only during a call that is given it.
    alias,     // Another record's stream, with a closed state of its own.
    token,     // Means the legacy or the per-thread stream of the context that is current. Has no timeline.
  };

  StreamImpl(Origin origin, ContextState* context, CUstream handle, unsigned traits = 0);
  explicit StreamImpl(StreamImpl& original);
  ~StreamImpl() override;
  static Hold<StreamImpl> create(ContextState& context, const StreamOptions& options);
  // Takes over a stream that the caller has created in `context`, with `create_handle`, under a DriverScope.
  static Hold<StreamImpl> create(ContextState& context, FunctionRef<void(CUstream&)> create_handle);
  // The stream that work goes to: never a token or an alias. Throws if it is closed.
  static Hold<StreamImpl> resolve(const Stream& stream);
  // A record for a foreign handle that is given anew with each call. Recent ones are reused.
  static Hold<StreamImpl> shared(CUstream handle);
  // A record for a foreign stream that is never destroyed. The caller keeps it for good.
  static Hold<StreamImpl> permanent(CUstream handle);
  // The record that keeps that stream valid, if there is one, and otherwise the same as shared().
  static Hold<StreamImpl> find(CUstream handle);
  // Lets go of the shared records, the legacy stream's too, for a context that is about to be destroyed.
  static void forget_shared(ContextState& context);

  const char* kind() const noexcept override { return "Stream"; }
  // Whether we have created it, and nobody else knows its handle. Once it is closed, that means nothing.
  bool is_private() const noexcept { return timeline != nullptr && !timeline->is_exposed(); }

  const Origin origin;
  ContextState* const home;  // Null for a token.
  CUstream handle;
  Timeline* timeline = nullptr;
  std::optional<bool> nonblocking;  // Known where we chose it.
  // Blocks of pool memory that were dropped here, which later work on this stream may use at once.
  Cache blocks;

 private:
  void release() override;
  void release_without_context() override;
  void abandoned() noexcept override { blocks.evict(); }

  StreamImpl* original_ = nullptr;
};

// A handle of its own to the same stream, which works even if the user has closed theirs. The caller holds
// `stream`.
Stream alias_of(StreamImpl& stream);

}  // namespace tenure::detail
