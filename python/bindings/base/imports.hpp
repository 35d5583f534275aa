// Note [Imports]
// Objects must work in a __del__ during module teardown, when Python can no longer import anything, not even
// a module that is loaded. But most of the package is loaded on first use, to keep `import tenure` quick. So
// the bindings reach other modules only through this file. Once the last atexit hook has run,
// tenure._teardown loads what is still missing, and its table answers in the place of the import system.
#pragma once

#include <nanobind/nanobind.h>

namespace tenure::python {

// Does `from module import name`. tenure._teardown must list the module, which a test checks.
nanobind::object import_from(const char* module, const char* name);

// The same for a module that the program has imported already. Returns None if it has not.
nanobind::object find_imported(const char* module, const char* name);

// Fills the table, unless the program has made no use of Tenure. Call it with the GIL, before teardown
// begins.
void keep_imports_for_teardown() noexcept;

}  // namespace tenure::python
