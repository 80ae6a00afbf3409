// Vectors. An operation on one becomes a helper function that works on pairs where the hardware has an
// instruction for a pair, and otherwise on single lanes.
#include <algorithm>

#include "ir/make.h"
#include "ir/queries.h"
#include "targets/cuda/emit/expressions.h"

namespace tilewright::cuda {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Scalar;
using ir::Type;

// In the order of `ExprKind`, from `cast` on.
constexpr auto kind_names = std::to_array<std::string_view>(
    {"cast",       "reinterpret", "negate", "not",     "invert",  "add",     "subtract",   "multiply",    "divide",
     "floor_div",  "floor_mod",   "div",    "mod",     "minimum", "maximum", "equal",      "unequal",     "less",
     "less_equal", "and",         "or",     "bit_and", "bit_or",  "bit_xor", "shift_left", "shift_right", "select"});
static_assert(kind_names.size() == static_cast<size_t>(ExprKind::call) - static_cast<size_t>(ExprKind::cast));

// It tells apart any two operations that need different code.
std::string operation_name(const Expr& value) {
  const size_t kind = static_cast<size_t>(value->kind) - static_cast<size_t>(ExprKind::cast);
  std::string name =
      format("tw_{}_{}", value.is(ExprKind::call) ? value->name : kind_names[kind], type_name(value.type()));
  for (const Expr& operand : value->operands) {
    if (operand.is(ExprKind::constant)) {
      name += format("_{}", static_cast<uint64_t>(operand->integer));
    } else if (operand.type() != value.type()) {
      name += "_" + type_name(operand.type());
    }
  }
  return name;
}

// `value`'s operation on other operands, with this many lanes.
Expr with_lanes(const Expr& value, int lanes, std::vector<Expr> operands) {
  return Expr(ir::ExprNode{.kind = value->kind,
                           .type = value.type().with_lanes(lanes),
                           .operands = std::move(operands),
                           .name = value->name});
}

Expr pair_of(const Expr& vector, int number) {
  const Type type = vector.type();
  if (type.lanes <= 2) return vector;
  if (type.scalar_bits() >= 32)
    return ir::make_vector({ir::lane(vector, 2 * number), ir::lane(vector, 2 * number + 1)});
  const Expr words = ir::reinterpret(unsigned_type(2 * type.scalar_bits()).with_lanes(type.lanes / 2), vector);
  return ir::reinterpret(type.with_lanes(2), ir::lane(words, number));
}

Expr join_pairs(Type type, const std::vector<Expr>& pairs) {
  std::vector<Expr> parts;
  for (const Expr& pair : pairs) {
    if (type.scalar_bits() >= 32) {
      parts.insert(parts.end(), {ir::lane(pair, 0), ir::lane(pair, 1)});
    } else {
      parts.push_back(ir::reinterpret(unsigned_type(pair.type().bits()), pair));
    }
  }
  return ir::reinterpret(type, ir::make_vector(parts));
}

// Part `number` of the operation, of one or two lanes. A scalar operand serves every lane.
Expr part_of(const Expr& value, const std::vector<Expr>& operands, int lanes, int number) {
  std::vector<Expr> parts;
  parts.reserve(operands.size());
  for (const Expr& operand : operands)
    parts.push_back(lanes == 2 ? pair_of(operand, number) : ir::lane(operand, number));
  return with_lanes(value, lanes, parts);
}

}  // namespace

Code ExpressionPrinter::make_vector(const Expr& value) {
  const Type type = value.type();
  const std::vector<Expr>& lanes = value->operands;
  const auto is_first = [&](const Expr& other) { return ir::same(other, lanes[0]); };
  if (lanes[0]->depth > 1 && std::ranges::all_of(lanes, is_first)) {
    return call_outlined("tw_broadcast_" + type_name(type), {lanes[0]},
                         [&](const std::vector<Expr>& operands) { return ir::broadcast(operands[0], type.lanes); });
  }
  const int bits = type.scalar_bits();
  const int per_piece = type.lanes / piece_count(type);
  std::vector<Code> pieces;
  for (auto first = lanes.begin(); first != lanes.end(); first += per_piece) {
    const std::vector<Expr> members(first, first + per_piece);
    if (per_piece == 1) {
      pieces.push_back(print(*first));
    } else if (std::ranges::all_of(members, [](const Expr& member) { return member.is(ExprKind::constant); })) {
      uint64_t word = 0;
      for (int number = 0; number < per_piece; ++number) {
        const Expr& member = members[number];
        const uint64_t pattern = type.is_float() ? narrow_float_bits(member) : member->integer;
        word |= (pattern & ((1U << bits) - 1)) << (number * bits);
      }
      pieces.push_back(print(ir::integer(Scalar::uint32, static_cast<int64_t>(word))));
    } else {
      pieces.push_back(call(format("tw_pack<{}>", bits), members));
    }
  }
  return primary(pieces.size() == 1 ? "{}({})" : "{}{{{}}}", type_name(type), join(pieces));
}

Code ExpressionPrinter::lane(const Expr& vector, int number) {
  const Type type = vector.type();
  const int per_piece = type.lanes / piece_count(type);
  Code piece = print(vector);
  if (piece_count(type) > 1) piece = primary("{}.at[{}]", piece.at_least(Binding::primary), number / per_piece);
  if (per_piece == 1) return piece;
  const int shift = number % per_piece * type.scalar_bits();
  return wrap_to(type.element(), shift == 0 ? piece : infix(piece, ">>", print(shift)));
}

std::optional<Code> ExpressionPrinter::pair_instruction(const Expr& value) {
  return value.is(ExprKind::cast) ? pair_cast(value.type(), value.operand(0)) : half_instruction(value);
}

Code ExpressionPrinter::lane_by_lane(const Expr& value) {
  const Type type = value.type();
  if (type.lanes == 2) {
    if (const auto code = pair_instruction(value)) return *code;
  }
  const bool is_lazy = value.is(ExprKind::select) || value.is(ExprKind::logical_and) || value.is(ExprKind::logical_or);
  const auto split = [&](const std::vector<Expr>& operands, int lanes) {
    std::vector<Expr> parts;
    for (int number = 0; number < type.lanes / lanes; ++number)
      parts.push_back(part_of(value, operands, lanes, number));
    return lanes == 2 ? join_pairs(type, parts) : ir::make_vector(parts);
  };
  // A call would evaluate all its arguments, guarded loads among them.
  if (is_lazy && value->reads_memory) return print(split(value->operands, 1));

  const auto is_setting = [](const Expr& operand) { return ir::as_integer(operand).has_value(); };
  std::vector<Expr> arguments = value->operands;
  std::erase_if(arguments, is_setting);
  return call_outlined(operation_name(value), arguments, [&](const std::vector<Expr>& parameters) {
    std::vector<Expr> operands;
    auto next = parameters.begin();
    for (const Expr& operand : value->operands) operands.push_back(is_setting(operand) ? operand : *next++);
    const bool may_pair =
        ir::is_narrow_float(type) || (value.is(ExprKind::cast) && ir::is_narrow_float(operands[0].type()));
    return split(operands, may_pair && type.lanes > 2 ? 2 : 1);
  });
}

}  // namespace tilewright::cuda
