// A traced program, as Python holds it. It never changes: whoever needs another makes a copy.
#include "ir/program.h"

#include <nanobind/stl/string.h>

#include "python/bindings.h"

namespace nb = nanobind;

namespace tilewright::python {

void bind_program(nb::module_& module) {
  nb::class_<ir::Program>(module, "Program").def_ro("name", &ir::Program::name);
}

}  // namespace tilewright::python
