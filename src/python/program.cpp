// A traced program, as Python holds it. It never changes: whoever needs another makes a copy.
#include "ir/program.h"

#include <nanobind/stl/string.h>

#include "ir/text/printer.h"
#include "python/bindings.h"

namespace nb = nanobind;

namespace tilewright::python {

void bind_program(nb::module_& module) {
  nb::class_<ir::Program>(module, "Program")
      .def_ro("name", &ir::Program::name)
      .def("__str__", [](const ir::Program& self) { return to_string(self); });
}

}  // namespace tilewright::python
