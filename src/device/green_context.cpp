#include "device/context.hpp"
#include "device/resources.hpp"
#include "lifetime/context_owner.hpp"
#include "lifetime/memory_hooks.hpp"
#include "stream/stream.hpp"

namespace tenure {

using namespace detail;

namespace {

// Whatever is made in the context keeps this, and work on the streams that nobody owns stamps it. So when it
// dies, all that is left of ours in there is what the context's state holds. The driver may wait for other
// libraries' work when it destroys a context, so the release is a stalling one.
class GreenContext final : public ContextImpl {
 public:
  GreenContext(ContextState& state, ContextState& primary, CUgreenCtx handle)
      : ContextImpl(state, Release::stalling), primary_(primary), handle_(handle) {}

  std::string name() const override { return "green"; }

 private:
  void release() override {
    const bool exists = primary_.alive();
    if (!exists) state.mark_lost();
    StreamImpl::forget_shared(state);
    if (!exists) return;

    std::exception_ptr failure;
    try {
      vacate();
    } catch (...) {
      failure = std::current_exception();
    }
    state.mark_lost();
    cu::GreenCtxDestroy(handle_);
    if (failure) std::rethrow_exception(failure);
  }

  void vacate() {
    // Somebody has made it current behind our back.
    CUcontext current = nullptr;
    cu::CtxGetCurrent(&current);
    if (current == state.handle()) cu::CtxSetCurrent(primary_.handle());

    const DriverScope scope(&state);
    state.vacate();
  }

  ContextState& primary_;
  CUgreenCtx handle_;
};

std::vector<Hold<DevicePart>> parts_of(const ContextOptions& options) {
  if (options.resources.empty()) throw std::invalid_argument("a green context needs at least one resource");
  std::vector<Hold<DevicePart>> parts;
  for (const auto& resource : options.resources) {
    auto part = std::visit([](const Handle& handle) { return acquire<DevicePart>(handle); }, resource);
    if (part->is_dry_run) throw std::invalid_argument("the results of a dry run cannot make a context");
    if (part->context() != nullptr && !part->context()->alive()) part->context()->throw_lost();
    parts.push_back(std::move(part));
  }
  return parts;
}

Hold<GreenContext> create(ContextState& primary, std::vector<CUdevResource> resources) {
  const DriverScope scope(&primary);
  CUdevResourceDesc description = nullptr;
  CUgreenCtx handle = nullptr;
  cu::DevResourceGenerateDesc(&description, resources.data(), resources.size());
  cu::GreenCtxCreate(&handle, description, primary.device(), CU_GREEN_CTX_DEFAULT_STREAM);
  // The record needs the context's state, so it cannot come first.
  try {
    CUcontext context = nullptr;
    cu::CtxFromGreenCtx(&context, handle);
    return make<GreenContext>(ContextState::of(context), primary, handle);
  } catch (...) {
    (void)cu::GreenCtxDestroy.attempt(handle);
    throw;
  }
}

}  // namespace

Context Device::create_context(const ContextOptions& options) const {
  const auto parts = parts_of(options);
  std::vector<CUdevResource> resources;
  resources.reserve(parts.size());
  for (const auto& part : parts) resources.push_back(part->value());
  // Dropped contexts count no bytes against the cache's limit, though each takes some of the device's.
  MemoryHooks::get().release_if_idle();

  auto green = create(ContextState::primary(id_), std::move(resources));
  for (const auto& part : parts) green->keep(*part);
  set_owning_resource(green->state, *green);
  return to_handle<Context>(std::move(green));
}

Stream Context::create_stream() const { return create_stream({}); }

Stream Context::create_stream(const StreamOptions& options) const {
  const auto context = acquire<ContextImpl>(*this);
  if (context->state.green_handle() == nullptr)
    throw Error("only a green context has create_stream(); for any other, use the Device's");
  return to_handle<Stream>(StreamImpl::create(context->state, options));
}

}  // namespace tenure
