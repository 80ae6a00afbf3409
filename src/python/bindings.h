// One function per area, each defined in the file of that name.
#pragma once

#include <nanobind/nanobind.h>

namespace tilewright::python {

using WithoutGil = nanobind::call_guard<nanobind::gil_scoped_release>;

void bind_ascend(nanobind::module_& module);
void bind_builder(nanobind::module_& module);
void bind_explain(nanobind::module_& module);
void bind_kernel(nanobind::module_& module);
void bind_machine(nanobind::module_& module);
void bind_operations(nanobind::module_& module);
void bind_program(nanobind::module_& module);
void bind_shortcuts(nanobind::module_& module);
void bind_values(nanobind::module_& module);

}  // namespace tilewright::python
