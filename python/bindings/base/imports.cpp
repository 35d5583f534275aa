#include "bindings/base/imports.hpp"

#include <atomic>

#include "base/process.hpp"
#include "bindings/base/interpreter.hpp"
#include "lifetime/embedding.hpp"

namespace tenure::python {
namespace {

// A dict from a module's name to a dict of its attributes. It is null until the exit, and never released.
constinit std::atomic<PyObject*> g_kept{nullptr};
constinit std::atomic<bool> g_anything_was_imported{false};

// Returns an invalid object if the attribute has not been kept.
nb::object find_kept(const char* module, const char* name) {
  PyObject* kept = g_kept.load(std::memory_order_acquire);
  PyObject* attributes = kept != nullptr ? PyDict_GetItemString(kept, module) : nullptr;
  return nb::borrow(attributes != nullptr ? PyDict_GetItemString(attributes, name) : nullptr);
}

}  // namespace

nb::object import_from(const char* module, const char* name) {
  if (nb::object kept = find_kept(module, name); kept.is_valid()) return kept;
  if (!g_anything_was_imported.load(std::memory_order_relaxed)) g_anything_was_imported.store(true);
  return nb::module_::import_(module).attr(name);
}

nb::object find_imported(const char* module, const char* name) {
  if (nb::object kept = find_kept(module, name); kept.is_valid()) return kept;
  // Late in teardown, even asking for sys.modules is a fatal error.
  if (is_finalizing()) return nb::none();
  const nb::object loaded = nb::borrow<nb::dict>(PyImport_GetModuleDict()).get(module, nb::none());
  return loaded.is_none() ? loaded : nb::object(loaded.attr(name));
}

void keep_imports_for_teardown() noexcept {
  if (detail::phase() == detail::Phase::forked || is_finalizing()) return;
  try {
    // Loading the rest takes tens of milliseconds, which a program that has only imported Tenure is spared.
    if (!g_anything_was_imported.load() && !detail::is_runtime_in_use()) return;
    with_python([] {
      g_kept.store(nb::module_::import_("tenure._teardown").attr("keep_imports")().release().ptr());
    });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a call that needs the table then raises.
  }
}

}  // namespace tenure::python
