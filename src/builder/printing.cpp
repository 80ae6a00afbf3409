#include "builder/printing.h"

#include "builder/control.h"
#include "builder/copies.h"
#include "builder/memory.h"
#include "builder/program.h"
#include "builder/scalars.h"
#include "ir/queries.h"

namespace tilewright::builder {
namespace {

// The user's text must not make a placeholder.
std::string as_text(std::string text) {
  for (size_t place = text.find("{}"); place != std::string::npos; place = text.find("{}", place))
    text.insert(place + 1, " ");
  return text;
}

void print_line(Builder& builder, const std::string& message, const std::string& pattern, const Exprs& values) {
  Exprs operands;
  for (int axis = 0; axis < 3; ++axis) operands.push_back(block_index(builder, axis));
  for (int axis = 0; axis < 3; ++axis) operands.push_back(thread_index(builder, axis));
  operands.insert(operands.end(), values.begin(), values.end());
  const std::string text = "msg='" + as_text(message) + "' BlockIdx=({}, {}, {}), ThreadIdx=({}, {}, {})" + pattern;
  builder.emit(Op(ops::print, {}, std::move(operands), {{"message", text}}));
}

void print_typed(Builder& builder, const std::string& message, const std::string& prefix, Exprs values,
                 const Expr& value) {
  const Expr fixed = builder.snapshot(value);
  const int lanes = value.type().lanes;
  for (int lane = 0; lane < lanes; ++lane) values.push_back(ir::lane(fixed, lane));
  const std::string places = join(std::vector<std::string>(lanes, "{}"));
  print_line(builder, message, format(": {}dtype={} value={}", prefix, value.type(), places), values);
}

}  // namespace

void print_value(Builder& builder, const std::string& message, const std::optional<Expr>& value) {
  if (!value) return print_line(builder, message, "", {});
  print_typed(builder, message.empty() ? format("expr<{}>", *value) : message, "", {}, *value);
}

void print_region(Builder& builder, const std::string& message, const Region& region, const Expr& thread) {
  const Buffer& buffer = region.buffer;
  Region box = builder.snapshot(as_box(region));
  if (buffer->space == Space::fragment) {
    const Region staged =
        ir::whole(allocate_named(builder, buffer->name + "_printed", Space::shared, buffer->element, box.extents));
    copy(builder, box, staged, false, 0, {});
    box = staged;
  }
  const bool is_shared = box.buffer->space == Space::shared;
  const Expr prints =
      is_shared ? apply_binary(builder, ExprKind::equal, linear_thread_index(builder), thread) : ir::boolean(true);
  const std::string title = message.empty() ? format("buffer<{}, {}>", buffer->name, buffer->element) : message;
  const Exprs extents = ir::long_extents(box);
  when(builder, prints, [&] {
    for_each_index(builder, extents, "serial", [&](const Exprs& offsets) {
      Expr index = 0;
      for (size_t axis = 0; axis < extents.size(); ++axis) index = index * extents[axis] + offsets[axis];
      print_typed(builder, title, "buffer=" + buffer->name + ", index={}, ", {index},
                  load(builder, offset_into(box, offsets)));
    });
  });
}

}  // namespace tilewright::builder
