// Makes streams and events awaitable. The part that speaks to asyncio is in tenure/_awaiting.py.
#include <nanobind/stl/vector.h>

#include "bindings/base/imports.hpp"
#include "bindings/lifetime/resource.hpp"
#include "stream/event_watcher.hpp"
#include "tenure/stream.hpp"

namespace tenure::python {

void bind_awaiting(nb::module_& module) {
  using detail::EventWatcher;
  // The watcher is never destroyed, because its thread is still waiting at exit.
  const auto watcher = detail::immortal<EventWatcher>;
  module.def(
      "_watch_event", [=](EventWatcher::Key key, const Event& event) { watcher().add(key, event); },
      "Have _next_watched_events() return the key once the event is done.");
  module.def(
      "_unwatch_event", [=](EventWatcher::Key key) { watcher().remove(key); },
      "Stop watching the event with that key.");
  module.def(
      "_next_watched_events", [=] { return watcher().wait(); },
      "Wait until some watched events are done or have failed, and return their keys.");

  const auto wait_for = [](nb::handle event) { return import_from("tenure._awaiting", "wait_for")(event); };
  constexpr const char* kSignature =
      "def __await__(self) -> collections.abc.Generator[typing.Any, None, None]";
  extend<Event>().def("__await__", wait_for, nb::sig(kSignature),
                      "As sync(), but asyncio's loop runs meanwhile.");
  extend<Stream>().def(
      "__await__", [=](const Stream& self) { return wait_for(nb::cast(self.record())); }, nb::sig(kSignature),
      "Wait for the work that is queued by now, while asyncio's loop runs.");
}

}  // namespace tenure::python
