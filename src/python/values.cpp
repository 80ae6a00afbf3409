// The IR's values, which Python holds and hands back to the builder.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "builder/floats.h"
#include "builder/layouts.h"
#include "ir/text/printer.h"
#include "ir/traverse.h"
#include "python/bindings.h"

namespace nb = nanobind;

namespace tilewright::python {
namespace {

using builder::Exprs;
using builder::Layout;
using namespace ir;

// Python's handle on a file that many spans share.
struct Source {
  std::shared_ptr<const SourceFile> file;
};

nb::object constant_value(const Expr& value) {
  if (!value.is(ExprKind::constant)) return nb::none();
  if (value.type().is_float()) return nb::float_(builder::settled(value)->real);
  if (value.type().is_boolean()) return nb::bool_(value->integer != 0);
  return value.type().is_signed() ? nb::int_(value->integer) : nb::int_(static_cast<uint64_t>(value->integer));
}

void bind_positions(nb::module_& module) {
  nb::class_<Span>(module, "Span").def(nb::init<>());
  nb::class_<Source>(module, "Source")
      .def("__init__",
           [](Source* self, std::string path, std::string text) {
             new (self) Source{std::make_shared<const SourceFile>(SourceFile{std::move(path), std::move(text)})};
           })
      .def("span", [](const Source& self, int line, int column, int end_column) {
        return Span{self.file, line, column, end_column};
      });
}

void bind_expressions(nb::module_& module) {
  nb::class_<Type>(module, "Type")
      .def_static("parse", &parse_type)
      .def_ro("lanes", &Type::lanes)
      .def(
          "__eq__", [](const Type& self, const Type& other) { return self == other; }, nb::is_operator())
      .def("__str__", [](const Type& self) { return to_string(self); });
  nb::enum_<ExprKind>(module, "Operator")
      .value("negate", ExprKind::negate)
      .value("logical_not", ExprKind::logical_not)
      .value("bit_not", ExprKind::bit_not)
      .value("add", ExprKind::add)
      .value("subtract", ExprKind::subtract)
      .value("multiply", ExprKind::multiply)
      .value("divide", ExprKind::divide)
      .value("floor_divide", ExprKind::floor_divide)
      .value("floor_modulo", ExprKind::floor_modulo)
      .value("truncate_divide", ExprKind::truncate_divide)
      .value("truncate_modulo", ExprKind::truncate_modulo)
      .value("minimum", ExprKind::minimum)
      .value("maximum", ExprKind::maximum)
      .value("equal", ExprKind::equal)
      .value("not_equal", ExprKind::not_equal)
      .value("less", ExprKind::less)
      .value("less_equal", ExprKind::less_equal)
      .value("logical_and", ExprKind::logical_and)
      .value("logical_or", ExprKind::logical_or)
      .value("bit_and", ExprKind::bit_and)
      .value("bit_or", ExprKind::bit_or)
      .value("bit_xor", ExprKind::bit_xor)
      .value("shift_left", ExprKind::shift_left)
      .value("shift_right", ExprKind::shift_right);
  nb::class_<Expr>(module, "Expr")
      .def_static("signed", [](int64_t value) { return Expr(value); })
      .def_static("unsigned", [](uint64_t value) { return integer(Scalar::uint64, static_cast<int64_t>(value)); })
      .def_static("boolean", &boolean)
      .def_static("real", &builder::float_literal)
      .def_static("variable", &variable)
      .def_prop_ro("type_name", [](const Expr& self) { return to_string(self.type()); })
      .def_prop_ro("value", &constant_value)
      .def_prop_ro("is_variable", [](const Expr& self) { return self.is(ExprKind::variable); })
      .def("variables",
           [](const Expr& self) {
             Exprs found;
             for_each_node(self, [&](const Expr& node) {
               if (node.is(ExprKind::variable)) found.push_back(node);
             });
             return found;
           })
      .def("is_same", [](const Expr& self, const Expr& other) { return same(self, other); })
      .def("__hash__", [](const Expr& self) { return self->hash >> 1; })
      .def("__str__", [](const Expr& self) { return to_string(self); });
}

void bind_memory(nb::module_& module) {
  nb::enum_<Space>(module, "Space")
      .value("GLOBAL", Space::global)
      .value("SHARED", Space::shared)
      .value("FRAGMENT", Space::fragment)
      .value("REDUCER", Space::reducer)
      .value("LOCAL", Space::local);
  nb::class_<Buffer>(module, "Buffer")
      .def_prop_ro("name", [](const Buffer& self) { return self->name; })
      .def_prop_ro("storage_id", [](const Buffer& self) { return storage_of(self)->id; })
      .def_prop_ro("space", [](const Buffer& self) { return self->space; })
      .def_prop_ro("shape", [](const Buffer& self) { return self->shape; })
      .def_prop_ro("strides", &strides_of);
  nb::class_<Region>(module, "Region")
      .def_prop_ro("starts", [](const Region& self) { return self.starts; })
      .def_prop_ro("extents", [](const Region& self) { return self.extents; })
      .def("__str__", [](const Region& self) { return to_string(self); });
  nb::class_<Layout>(module, "Layout").def(nb::init<std::string, Exprs, Exprs, Exprs, int64_t>());
}

}  // namespace

void bind_values(nb::module_& module) {
  bind_positions(module);
  bind_expressions(module);
  bind_memory(module);
}

}  // namespace tilewright::python
