// The builder's operations for Ascend kernels.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "driver/compiled_program.h"
#include "python/bindings.h"
#include "targets/ascend/build.h"
#include "targets/ascend/build_mainline.h"
#include "targets/ascend/chip.h"

namespace nb = nanobind;

namespace tilewright::python {
namespace {

using builder::Builder;
using builder::Exprs;
using Settings = std::map<std::string, std::variant<int64_t, std::string>>;

ir::Attributes attributes_of(const Settings& settings) {
  ir::Attributes attributes;
  for (const auto& [name, value] : settings) {
    const int64_t* number = std::get_if<int64_t>(&value);
    attributes.set(name, number != nullptr ? ir::Attributes::Value(*number) : std::get<std::string>(value));
  }
  return attributes;
}

}  // namespace

void bind_ascend(nb::module_& module) {
  nb::borrow<nb::class_<Builder>>(module.attr("Builder"))
      .def("ascend_kernel",
           [](Builder& self, const Settings& settings) { ascend::describe_kernel(self, attributes_of(settings)); })
      .def("ascend_dialect",
           [](const Builder& self) {
             return std::string(self.is_in_kernel() ? self.open_kernel()->kernel.attributes.text("dialect") : "");
           })
      .def("ascend_emit",
           [](Builder& self, const std::string& name, const std::vector<ir::Region>& regions, const Exprs& operands,
              const Settings& settings) {
             ascend::emit_statement(self, name, regions, operands, attributes_of(settings));
           })
      .def("ascend_open",
           [](Builder& self, const std::string& name, const Exprs& extents, const Settings& settings) {
             return ascend::begin_statement(self, name, extents, attributes_of(settings));
           })
      .def("begin_vector_function", &ascend::begin_vector_function)
      .def("end_vector_function", &ascend::end_vector_function)
      .def("end_mainline_kernel", &ascend::end_mainline_kernel)
      .def("ascend_run", &ascend::run_from)
      .def("ascend_tensor_over", &ascend::tensor_over)
      .def("ascend_alias", &ascend::alias);
  // Its groups of cores, and the usable bytes of each memory.
  module.def("ascend_chip", [](bool is_950) {
    const ascend::Chip chip = is_950 ? ascend::Chip::a5 : ascend::Chip::a3;
    std::vector<int64_t> capacities;
    for (const ascend::Memory memory : ascend::on_chip_memories) {
      capacities.push_back(ascend::capacity_of(chip, memory, false).usable);
    }
    return std::pair(ascend::group_count(chip), capacities);
  });
  // Empty for a program that is not Ascend's.
  module.def("ascend_dialect", [](const ir::Program& program) {
    return std::string(program.kernels.empty() ? "" : program.kernels.front().attributes.text("dialect"));
  });
  module.def("ascend_configure", [](const ir::Program& program, const Settings& settings,
                                    const std::vector<int64_t>& outputs, const std::vector<int64_t>& workspaces) {
    return ascend::configure(driver::with_outputs(program, outputs), attributes_of(settings), workspaces);
  });
}

}  // namespace tilewright::python
