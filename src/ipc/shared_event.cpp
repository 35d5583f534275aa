#include "ipc/shared_event.hpp"

#include "ipc/borrower.hpp"
#include "ipc/lender.hpp"
#include "stream/event.hpp"
#include "tenure/ipc.hpp"

namespace tenure {

using namespace detail;

namespace {

// The driver allows no use of it once the exporter's is destroyed, hence the lease.
class ImportedEvent final : public EventImpl {
 public:
  ImportedEvent(ContextState& context, const Name& name, const Grant& grant)
      : EventImpl(context, {.blocking_sync = grant.terms.blocking_sync != 0, .ipc_enabled = true}),
        descriptor(name) {
    descriptor.ticket = 0;
    keep(*grant.lease);
    share();
  }
  std::string name() const override { return "imported"; }

  Name descriptor;
};

constexpr const char* kNotShared = "this event is not IPC-enabled: create it with the option ipc_enabled";

Name name_of(EventImpl& event) {
  if (const auto* imported = dynamic_cast<ImportedEvent*>(&event)) return imported->descriptor;
  if (!event.options.ipc_enabled) throw Error(kNotShared);
  event.share();
  return offer(event, Shared::event, nullptr, [&](Terms& terms) {
    terms.place = PortableLocation({CU_MEM_LOCATION_TYPE_DEVICE, event.context()->device()});
    terms.blocking_sync = event.options.blocking_sync ? 1 : 0;
    const DriverScope scope(event.context());
    cu::IpcGetEventHandle(&terms.event, event.handle);
  });
}

}  // namespace

IpcEventDescriptor Event::ipc_descriptor() const {
  return IpcEventDescriptor(encode(name_of(*acquire<EventImpl>(*this))));
}

bool detail::is_imported(const Event& event) {
  return dynamic_cast<const ImportedEvent*>(&peek<EventImpl>(event)) != nullptr;
}

Event Event::from_ipc_descriptor(const IpcEventDescriptor& descriptor) {
  return deserialize<Event>(descriptor.bytes());
}

std::string serialize(const Event& event) {
  const auto held = acquire<EventImpl>(event);
  if (!held->options.ipc_enabled) throw ArgumentError(kNotShared);
  return encode_with_ticket(name_of(*held));
}

template <>
Event deserialize(std::string_view bytes) {
  const Name name = decode(bytes, Shared::event);
  const Grant grant = borrow(name);
  if (grant.own) return to_handle<Event>(acquire_record(*grant.own));

  // A new process gets its arguments before it can make a context current.
  ContextState* context = ContextState::current();
  if (context == nullptr) context = &ContextState::primary(grant.terms.place.here().id);
  auto event = make<ImportedEvent>(*context, name, grant);
  {
    const DriverScope scope(context);
    cu::IpcOpenEventHandle(&event->handle, grant.terms.event);
  }
  return to_handle<Event>(std::move(event));
}

}  // namespace tenure
