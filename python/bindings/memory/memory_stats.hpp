#pragma once

#include <nanobind/nanobind.h>

namespace tenure::python {

void bind_memory_stats(nanobind::module_& module);

}  // namespace tenure::python
