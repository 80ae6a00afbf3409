// A traced program, as Python holds it. It never changes: whoever needs another makes a copy.
#include "ir/program.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "ir/text/printer.h"
#include "python/bindings.h"
#include "runtime/formals.h"

namespace nb = nanobind;

namespace tilewright::python {

void bind_program(nb::module_& module) {
  nb::class_<ir::Program>(module, "Program")
      .def_ro("name", &ir::Program::name)
      .def_prop_ro("parameter_names",
                   [](const ir::Program& self) {
                     std::vector<std::string> names;
                     for (const ir::Parameter& parameter : self.parameters) names.push_back(parameter.name());
                     return names;
                   })
      .def("without_unused_tensors", [](const ir::Program& self) { return runtime::without_unused_tensors(self); })
      .def("__str__", [](const ir::Program& self) { return to_string(self); });
}

}  // namespace tilewright::python
