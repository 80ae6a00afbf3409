// The extension module. Each area's bindings are in a file of their own.
#include <nanobind/nanobind.h>

#include "ir/diagnostic.h"
#include "python/bindings.h"

namespace nb = nanobind;

NB_MODULE(_core, module) {
  using namespace tilewright;
  // Kernels and symbols live in module globals and caches, which Python need not free at exit.
  nb::set_leak_warnings(false);
  // TileLang raises either for the same kinds of fault, and programs catch whichever they have met.
  const nb::tuple refusal = nb::make_tuple(nb::handle(PyExc_ValueError), nb::handle(PyExc_RuntimeError));
  // NOLINTBEGIN(bugprone-unused-raii,bugprone-throw-keyword-missing): making one registers it.
  nb::exception<ir::CompileError>(module, "CompileError", refusal);
  nb::exception<ir::ArgumentError>(module, "ArgumentError", refusal);
  nb::exception<ir::CheckError>(module, "CheckError", PyExc_RuntimeError);
  nb::exception<ir::DeviceError>(module, "DeviceError", PyExc_RuntimeError);
  nb::exception<ir::InternalError>(module, "InternalError", PyExc_RuntimeError);
  // NOLINTEND(bugprone-unused-raii,bugprone-throw-keyword-missing)
  python::bind_program(module);
  python::bind_values(module);
  python::bind_builder(module);
  python::bind_operations(module);
  python::bind_ascend(module);
  python::bind_kernel(module);
  python::bind_shortcuts(module);
  python::bind_machine(module);
  python::bind_explain(module);
}
