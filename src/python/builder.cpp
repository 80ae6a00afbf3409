// The builder: its state, structure, scalars and memory. operations.cpp adds the rest.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "builder/control.h"
#include "builder/layouts.h"
#include "builder/memory.h"
#include "builder/program.h"
#include "builder/scalars.h"
#include "python/bindings.h"

namespace nb = nanobind;

namespace tilewright::python {

void bind_builder(nb::module_& module) {
  using builder::Builder;
  nb::class_<Builder> type(module, "Builder");
  type.def(nb::init<std::string, ir::Span>())
      .def("move_to", &Builder::move_to)
      .def("fail",
           [](const Builder& self, const std::string& message, const std::string& hint) {
             ir::CompileError error = self.error("{}", message);
             throw hint.empty() ? error : error.hint("{}", hint);
           })
      .def("postpone_refusal", &Builder::postpone_refusal)
      .def("is_refusal_postponed", &Builder::is_refusal_postponed)
      .def("flatten", nb::overload_cast<const ir::Expr&>(&Builder::flatten))
      .def("is_in_kernel", &Builder::is_in_kernel)
      .def("scope", &Builder::scope)
      .def("is_open", &Builder::is_open)
      .def("begin_optional", &Builder::begin_optional)
      .def("end_optional", &Builder::end_optional)
      .def("require_unconditional", &Builder::require_unconditional)
      .def("bind", &Builder::bind)
      .def("evaluate", nb::overload_cast<const ir::Expr&>(&Builder::flatten))
      .def("snapshot", nb::overload_cast<ir::Region>(&Builder::snapshot));
  type.def("add_argument", &builder::add_argument)
      .def("make_tensor", &builder::make_tensor)
      .def("define_symbol", &builder::define_symbol)
      .def("add_output", &builder::add_output)
      .def("add_scratch", &builder::add_scratch)
      .def("begin_kernel", &builder::begin_kernel)
      .def("end_kernel", &builder::end_kernel)
      .def("thread_index", &builder::thread_index)
      .def("thread_extent", &builder::thread_extent)
      .def("block_index", &builder::block_index)
      .def("block_extent", &builder::block_extent)
      .def("cluster_extent", &builder::cluster_extent)
      .def("linear_thread_index", &builder::linear_thread_index)
      .def("grid_rank", &builder::grid_rank)
      .def("set_block_order", &builder::set_block_order)
      .def("set_min_blocks", &builder::set_min_blocks)
      .def("allow_overlap", &builder::allow_overlap)
      .def("assume", &builder::assume)
      .def("require", &builder::require)
      .def("finish", &builder::finish);
  type.def("begin_branch", &builder::begin_branch)
      .def("begin_otherwise", &builder::begin_otherwise)
      .def("begin_loop", &builder::begin_loop)
      .def("begin_parallel", &builder::begin_parallel)
      .def("begin_persistent", &builder::begin_persistent)
      .def("begin_while", &builder::begin_while)
      .def("continue_while", &builder::continue_while)
      .def("begin_warp_groups", &builder::begin_warp_groups)
      .def("end_statement", &builder::end_statement)
      .def("break_loop", &builder::break_loop)
      .def("continue_loop", &builder::continue_loop)
      .def("exit_thread", &builder::exit_thread)
      .def("control_depth", &builder::control_depth);
  type.def("convert", &builder::convert)
      .def("convert_rounding", &builder::convert_rounding)
      .def("reinterpret_bits", &builder::reinterpret_bits)
      .def("apply_unary", &builder::apply_unary)
      .def("apply_binary", &builder::apply_binary)
      .def("apply_with_literal", &builder::apply_with_literal)
      .def("ceiling_divide", &builder::ceiling_divide)
      .def("choose", &builder::choose)
      .def("choose_from_both", &builder::choose_from_both)
      .def("pack_lanes", &builder::pack_lanes)
      .def("extract_lane", &builder::extract_lane)
      .def("apply_function", &builder::apply_function)
      .def("extreme_value", &builder::extreme_value)
      .def("infinity", &builder::infinity);
  type.def("allocate", &builder::allocate)
      .def("allocate_variable", &builder::allocate_variable)
      .def("make_view", &builder::make_view)
      .def("whole_buffer", &builder::whole_buffer)
      .def("element_at", &builder::element_at)
      .def("slice", &builder::slice)
      .def("load", &builder::load)
      .def("store", &builder::store)
      .def("load_wrapping", &builder::load_wrapping)
      .def("store_wrapping", &builder::store_wrapping)
      .def("consecutive", &builder::consecutive)
      .def("address_of", &builder::address_of)
      .def("load_words", &builder::load_words)
      .def("store_words", &builder::store_words);
  type.def("annotate_layout", &builder::annotate_layout)
      .def("output_extents", &builder::output_extents)
      .def("map_indices", &builder::map_indices)
      .def("annotate_safe_value", &builder::annotate_safe_value);
}

}  // namespace tilewright::python
