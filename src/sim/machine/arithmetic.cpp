#include "sim/machine/arithmetic.h"

#include <cmath>

#include "sim/machine/state.h"

namespace tilewright::sim {
namespace {

using ir::ExprKind;

// A function of its own, so that the compiler knows the arrays apart and uses vector instructions.
template <typename Function>
void map_lanes(uint64_t* __restrict out, const uint64_t* left, const uint64_t* right, Function function) {
  for (int lane = 0; lane < warp_size; ++lane) out[lane] = function(left[lane], right[lane]);
}

// A unary instruction names its input twice.
template <typename Function>
void map(Warp& warp, const Instruction& instruction, Function function) {
  Register& out = warp[instruction.out];
  const Register& left = warp[instruction.in[0]];
  const Register& right = warp[instruction.in[1]];
  if (left.is_uniform && right.is_uniform) {
    out.fill(function(left.bits[0], right.bits[0]));
  } else {
    map_lanes(out.bits.data(), left.bits.data(), right.bits.data(), function);
    out.is_uniform = false;
  }
  out.undefined = 0;
  if ((left.undefined | right.undefined) != 0) inherit_undefined(warp, instruction, 2);
}

template <typename Number>
constexpr Number divide_integers(ExprKind kind, Number left, Number right) {
  const bool is_quotient = kind == ExprKind::floor_divide || kind == ExprKind::truncate_divide;
  if (right == 0) return 0;
  if (std::is_signed_v<Number> && right == static_cast<Number>(-1)) {
    return is_quotient ? static_cast<Number>(0 - static_cast<uint64_t>(left)) : 0;
  }
  const Number remainder = left % right;
  const bool rounds_down = std::is_signed_v<Number> && remainder != 0 && static_cast<int64_t>(remainder ^ right) < 0 &&
                           (kind == ExprKind::floor_divide || kind == ExprKind::floor_modulo);
  if (is_quotient) return left / right - (rounds_down ? 1 : 0);
  return remainder + (rounds_down ? right : 0);
}

// `Number` is int64_t or uint64_t: every narrower value is extended to one of them.
template <ExprKind kind, typename Number>
uint64_t compute_integers(uint64_t left, uint64_t right) {
  using enum ExprKind;
  const auto first = static_cast<Number>(left);
  const auto second = static_cast<Number>(right);
  switch (kind) {
    case negate: return 0 - left;
    case bit_not: return ~left;
    case add: return left + right;
    case subtract: return left - right;
    case multiply: return left * right;
    case minimum: return first < second ? left : right;
    case maximum: return first < second ? right : left;
    case equal: return left == right ? 1 : 0;
    case not_equal: return left != right ? 1 : 0;
    case less: return first < second ? 1 : 0;
    case less_equal: return first <= second ? 1 : 0;
    case bit_and: return left & right;
    case bit_or: return left | right;
    case bit_xor: return left ^ right;
    case shift_left: return left << (right & 63);
    case shift_right: return first >> (right & 63);
    default: return divide_integers(kind, first, second);
  }
}

template <ExprKind kind, typename Number>
void run_integers(Warp& warp, const Instruction& instruction) {
  const Width width = instruction.width;
  if (instruction.type == Scalar::boolean) {
    map(warp, instruction,
        [](uint64_t left, uint64_t right) { return uint64_t{compute_integers<kind, Number>(left, right) != 0}; });
  } else {
    map(warp, instruction,
        [width](uint64_t left, uint64_t right) { return width.wrap(compute_integers<kind, Number>(left, right)); });
  }
}

// As the hardware has it: NaN is ignored, and -0 is less than +0.
template <typename Real>
Real extreme(Real left, Real right, bool is_minimum) {
  if (std::isnan(left) || std::isnan(right)) return std::isnan(left) ? right : left;
  return (left == right ? std::signbit(left) : left < right) == is_minimum ? left : right;
}

template <ExprKind kind, typename Real>
uint64_t compute_reals(uint64_t left_bits, uint64_t right_bits) {
  using enum ExprKind;
  using Bits = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
  const auto left = std::bit_cast<Real>(static_cast<Bits>(left_bits));
  const auto right = std::bit_cast<Real>(static_cast<Bits>(right_bits));
  switch (kind) {
    case negate: return bits_of(-left);
    case add: return bits_of(left + right);
    case subtract: return bits_of(left - right);
    case multiply: return bits_of(left * right);
    case divide: return bits_of(left / right);
    case minimum:
    case maximum: return bits_of(extreme(left, right, kind == minimum));
    case equal: return left == right ? 1 : 0;
    case not_equal: return left != right ? 1 : 0;
    case less: return left < right ? 1 : 0;
    default: return left <= right ? 1 : 0;
  }
}

template <ExprKind kind, typename Real>
void run_reals(Warp& warp, const Instruction& instruction) {
  map(warp, instruction, [](uint64_t left, uint64_t right) { return compute_reals<kind, Real>(left, right); });
}

template <ExprKind kind>
Handler for_integers(ir::Type source) {
  return source.is_signed() ? run_integers<kind, int64_t> : run_integers<kind, uint64_t>;
}
template <ExprKind kind>
Handler for_reals(ir::Type source) {
  return source.scalar == Scalar::float32 ? run_reals<kind, float> : run_reals<kind, double>;
}
template <ExprKind kind>
Handler for_either(ir::Type source) {
  return source.is_float() ? for_reals<kind>(source) : for_integers<kind>(source);
}

void run_not(Warp& warp, const Instruction& instruction) {
  map(warp, instruction, [](uint64_t value, uint64_t) { return uint64_t{value == 0}; });
}

// A defined side that decides the outcome makes it defined.
template <bool is_and>
void run_logical(Warp& warp, const Instruction& instruction) {
  map(warp, instruction, [](uint64_t left, uint64_t right) { return is_and ? left & right : left | right; });
  Register& out = warp[instruction.out];
  if (out.undefined == 0) return;
  for (const RegisterId id : {instruction.in[0], instruction.in[1]}) {
    const Register& side = warp[id];
    out.undefined &= side.undefined | (is_and ? side.true_lanes() : ~side.true_lanes());
  }
}

void widen_float(Warp& warp, const Instruction& instruction) {
  const float* table = value_table(instruction.source);
  const uint64_t mask = Width(instruction.source).mask();
  map(warp, instruction, [=](uint64_t value, uint64_t) { return bits_of(table[value & mask]); });
}

void run_cast(Warp& warp, const Instruction& instruction) {
  map(warp, instruction,
      [&](uint64_t value, uint64_t) { return convert(instruction.type, instruction.source, value); });
}

}  // namespace

Handler arithmetic_handler(ExprKind kind, ir::Type source) {
  using enum ExprKind;
  switch (kind) {
    case negate: return for_either<negate>(source);
    case add: return for_either<add>(source);
    case subtract: return for_either<subtract>(source);
    case multiply: return for_either<multiply>(source);
    case minimum: return for_either<minimum>(source);
    case maximum: return for_either<maximum>(source);
    case equal: return for_either<equal>(source);
    case not_equal: return for_either<not_equal>(source);
    case less: return for_either<less>(source);
    case less_equal: return for_either<less_equal>(source);
    case divide: return for_reals<divide>(source);
    case floor_divide: return for_integers<floor_divide>(source);
    case floor_modulo: return for_integers<floor_modulo>(source);
    case truncate_divide: return for_integers<truncate_divide>(source);
    case truncate_modulo: return for_integers<truncate_modulo>(source);
    case bit_not: return source.is_boolean() ? run_not : for_integers<bit_not>(source);
    case bit_and: return source.is_boolean() ? run_logical<true> : for_integers<bit_and>(source);
    case bit_or: return source.is_boolean() ? run_logical<false> : for_integers<bit_or>(source);
    case bit_xor: return for_integers<bit_xor>(source);
    case shift_left: return for_integers<shift_left>(source);
    case shift_right: return for_integers<shift_right>(source);
    case logical_not: return run_not;
    case logical_and: return run_logical<true>;
    case logical_or: return run_logical<false>;
    default: ir::internal_error("expression kind {} is not arithmetic", static_cast<int>(kind));
  }
}

Handler cast_handler(ir::Type to, ir::Type from) {
  if (!from.is_float() && !to.is_float() && !to.is_boolean()) return extract_bits;
  return to.scalar == Scalar::float32 && value_table(from.scalar) != nullptr ? widen_float : run_cast;
}

void inherit_undefined(Warp& warp, const Instruction& instruction, int count) {
  Register& out = warp[instruction.out];
  out.undefined = 0;
  for (const RegisterId id : std::span(instruction.in).first(count)) {
    const Register& in = warp[id];
    for (const int lane : EachLane{in.undefined & warp.active & ~out.undefined}) {
      out.set(lane, out.bits[lane], in.origins[lane]);
    }
  }
}

void select_lanes(Warp& warp, const Instruction& instruction) {
  Register& out = warp[instruction.out];
  const Register& condition = warp[instruction.in[0]];
  const Register& if_true = warp[instruction.in[1]];
  const Register& if_false = warp[instruction.in[2]];
  for (int lane = 0; lane < warp_size; ++lane) {
    out.bits[lane] = condition.bits[lane] != 0 ? if_true.bits[lane] : if_false.bits[lane];
  }
  out.is_uniform = condition.is_uniform && (condition.bits[0] != 0 ? if_true : if_false).is_uniform;
  out.undefined = 0;
  for (const int lane : EachLane{(condition.undefined | if_true.undefined | if_false.undefined) & warp.active}) {
    const Register& chosen = condition.bits[lane] != 0 ? if_true : if_false;
    out.set(lane, out.bits[lane], condition.origin(lane) != 0 ? condition.origin(lane) : chosen.origin(lane));
  }
}

void narrow_guard(Warp& warp, const Instruction& instruction) {
  const uint64_t flip = instruction.immediate ^ 1;
  map(warp, instruction, [flip](uint64_t guard, uint64_t condition) { return guard & (condition ^ flip); });
  Register& out = warp[instruction.out];
  for (const int lane : EachLane{out.undefined}) out.set(lane, 0, 0);
}

void extract_bits(Warp& warp, const Instruction& instruction) {
  const Width width = instruction.width;
  const uint32_t shift = instruction.immediate;
  map(warp, instruction, [=](uint64_t value, uint64_t) { return width.wrap(value >> shift); });
}

void append_bits(Warp& warp, const Instruction& instruction) {
  const uint32_t shift = instruction.immediate;
  map(warp, instruction,
      [=](uint64_t low, uint64_t high) { return (low & ((uint64_t{1} << shift) - 1)) | high << shift; });
}

void move_active(Warp& warp, const Instruction& instruction) {
  Register& out = warp[instruction.out];
  const Register& in = warp[instruction.in[0]];
  if (warp.active == warp.live && in.undefined == 0) {
    out.bits = in.bits;
    out.is_uniform = in.is_uniform;
    out.undefined = 0;
    return;
  }
  for (const int lane : EachLane{warp.active}) out.set(lane, in.bits[lane], in.origin(lane));
}

}  // namespace tilewright::sim
