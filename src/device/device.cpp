#include "tenure/device.hpp"

#include <array>

#include "base/text.hpp"
#include "base/warning.hpp"
#include "device/context.hpp"
#include "lifetime/held_work.hpp"
#include "lifetime/memory_hooks.hpp"
#include "stream/event.hpp"
#include "stream/stream.hpp"
#include "stream/synchronize.hpp"

namespace tenure {

using namespace detail;

namespace {

int device_count() {
  int count = 0;
  cu::DeviceGetCount(&count);
  return count;
}

void require_device(int device_id) {
  if (device_id < 0) throw std::invalid_argument(cat("device_id must not be negative, got ", device_id));
  if (const int count = device_count(); device_id >= count) {
    throw std::invalid_argument(cat("there is no device ", device_id, ": the driver has ", count));
  }
}

// The driver's own wait is deaf to signals.
void wait_interruptibly(ContextState& context) {
  if (!cu::CtxRecordEvent.available()) {
    Timeline::wait_for_all(Clock::duration::max());
    return;
  }
  const auto event = EventImpl::take_spare(context);
  cu::CtxRecordEvent(context.handle(), event->handle);
  poll_event(event->handle, pause_in(context));
}

}  // namespace

Device::Device() {
  CUcontext context = nullptr;
  cu::CtxGetCurrent(&context);
  if (context != nullptr && cu::CtxGetDevice.attempt(&id_) == CUDA_SUCCESS) return;
  id_ = 0;
  require_device(id_);
}

Device::Device(int device_id) : id_(device_id) {
  require_device(id_);
  ContextState::note_named_device(id_);
}

std::vector<Device> Device::get_all_devices() {
  std::vector<Device> devices;
  for (int id = 0, count = device_count(); id < count; ++id) devices.emplace_back().id_ = id;
  return devices;
}

Device Device::from_uuid(std::string_view uuid) {
  for (const Device& device : get_all_devices()) {
    if (device.uuid() == uuid) return device;
  }
  throw Error(cat("this process does not see the device with UUID ", uuid, ". Check CUDA_VISIBLE_DEVICES"));
}

std::string Device::name() const {
  std::array<char, 256> text{};
  cu::DeviceGetName(text.data(), text.size() - 1, id_);
  return text.data();
}

std::string Device::uuid() const {
  CUuuid uuid{};
  cu::DeviceGetUuid(&uuid, id_);
  std::string text;
  for (const unsigned char byte : uuid.bytes) {
    if (text.size() == 8 || text.size() == 13 || text.size() == 18 || text.size() == 23) text += '-';
    text += hex(0x100 + byte).substr(3);
  }
  return text;
}

std::string Device::pci_bus_id() const {
  std::array<char, 32> text{};
  cu::DeviceGetPCIBusId(text.data(), text.size() - 1, id_);
  return text.data();
}

ComputeCapability Device::compute_capability() const {
  return {properties().compute_capability_major(), properties().compute_capability_minor()};
}

std::string Device::arch() const {
  const auto [major, minor] = compute_capability();
  return cat(major, minor);
}

std::size_t Device::total_memory() const {
  std::size_t bytes = 0;
  cu::DeviceTotalMem(&bytes, id_);
  return bytes;
}

bool Device::can_access_peer(const Device& peer) const {
  int can = peer == *this;
  if (can == 0) cu::DeviceCanAccessPeer(&can, id_, peer.id_);
  return can != 0;
}

void Device::set_current() const { make_current(&ContextState::primary(id_)); }

std::optional<Context> Device::set_current(const Context& context) const {
  const auto next = acquire<ContextImpl>(context);
  if (next->state.device() != id_ && next->displaced_by != id_) {
    throw Error(cat("the context belongs to device ", next->state.device(), ", not to device ", id_));
  }
  if (!next->state.alive()) next->state.throw_lost();
  std::optional<Context> previous;
  if (ContextState* state = ContextState::current()) {
    auto displaced = make<ContextImpl>(*state);
    displaced->displaced_by = id_;
    previous = to_handle<Context>(std::move(displaced));
  }
  make_current(&next->state);
  return previous;
}

DeviceScope::DeviceScope(const Device& device) {
  cu::CtxGetCurrent(&previous_);
  if (previous_ != nullptr) kept_ = Device().context();
  device.set_current();
}

DeviceScope::~DeviceScope() {
  if (!may_release()) return;
  try {
    make_current(previous_ != nullptr ? &peek<ContextImpl>(kept_).state : nullptr);
  } catch (...) {
    warn("restoring the thread's context", std::current_exception());
  }
}

Context Device::context() const { return to_context(ContextState::on_device(id_)); }

Stream Device::create_stream(const StreamOptions& options) const {
  return to_handle<Stream>(StreamImpl::create(ContextState::on_device(id_), options));
}

Event Device::create_event(const EventOptions& options) const {
  return to_handle<Event>(EventImpl::create(ContextState::on_device(id_), options));
}

void Device::sync() const {
  ContextState& context = ContextState::on_device(id_);
  issue_all_held_work();
  std::vector<Use> issued;
  for (Timeline* timeline : Timeline::all()) {
    // The number comes first: a timeline that changes streams in between has ended all that it had counted.
    const std::uint64_t number = timeline->issued();
    if (timeline->context() == &context) issued.push_back({timeline, number});
  }
  synchronize(context, [&] {
    if (interpreter().handles_signals()) wait_interruptibly(context);
    cu::CtxSynchronize();
    for (const Use use : issued) use.timeline->mark_ended(use.number);
  });
  MemoryHooks::get().release_if_idle();
}

}  // namespace tenure
