// The tensor cores' instructions. Each form becomes a helper function that takes pointers to registers,
// which NVRTC resolves once the loops around the call are unrolled.
#include <bit>
#include <utility>

#include "arith/linear.h"
#include "ir/make.h"
#include "ir/traverse.h"
#include "support/integer.h"
#include "targets/cuda/emit/statements.h"
#include "targets/cuda/ops.h"

namespace tilewright::cuda {
namespace {

using ir::Expr;
using ir::Op;
using ir::Scalar;
using ir::Type;

constexpr int depth_bits = 256;  // Of K, in one instruction.

// Gathers the operands of one asm statement, in the order of their numbers.
class Operands {
 public:
  // "%4" for a scalar.
  std::string scalar(std::string_view constraint, std::string_view value) {
    std::string& list = constraint.size() > 1 ? outputs_ : inputs_;
    const bool wraps = count_ % per_line == 0;
    if (!list.empty()) list += wraps ? ",\n        " : ", ";
    list += format("\"{}\"({})", constraint, value);
    return format("%{}", count_++);
  }

  // "{%4,%5}" for registers of an array.
  std::string array(std::string_view constraint, std::string_view name, int64_t count, int64_t first = 0) {
    std::string list;
    for (int64_t number = 0; number < count; ++number) {
      if (number > 0) list += number % (int64_t{2} * per_line) == 0 ? ",\"\n      \"" : ",";
      list += scalar(constraint, format("{}[{}]", name, first + number));
    }
    return "{" + list + "}";
  }

  std::string statement(std::string_view text, bool touches_memory = false) const {
    return format("  asm volatile(\n      \"{}\"\n      :{}: {}{});\n", text,
                  outputs_.empty() ? "" : " " + outputs_ + "\n      ", inputs_, touches_memory ? " : \"memory\"" : "");
  }

 private:
  static constexpr int per_line = 8;

  std::string outputs_;
  std::string inputs_;
  int count_ = 0;
};

Type register_type(const ir::Region& registers) {
  const Type element = registers.buffer->element.element();
  return element == Scalar::float32 || element == Scalar::float64 ? element : Type(Scalar::uint32);
}

std::string accumulator_constraint(const ir::Region& registers, char access) {
  return {access, register_constraint(register_type(registers))};
}

std::string operand_type_name(const ir::Region& operand) {
  const Type element = operand.buffer->element.element();
  return element == Scalar::float32 ? "tf32" : ptx_type_name(element);
}

int depth_of(const Op& op) { return depth_bits / op.regions[0].buffer->element.scalar_bits(); }

// Before Hopper, a product of doubles is eight rows at a time.
std::string double_mma_body() {
  std::string body;
  for (int64_t half = 0; half < 2; ++half) {
    Operands operands;
    const std::string c = operands.array("+d", "c", 2, 2 * half);
    const std::string a = operands.array("d", "a", 1, half);
    body += operands.statement(format("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {0}, {1}, {2}, {0};", c, a,
                                      operands.array("d", "b", 1)));
  }
  return body;
}

std::string wgmma_definition(const Op& op, const std::string& name, const std::string& opcode, bool clears) {
  const ir::Region& accumulator = op.regions[2];
  const Type input = op.regions[1].buffer->element;
  const bool has_a_in_registers = op.regions[0].buffer->space == ir::Space::local;
  const int64_t registers = op.attributes.integer("n") / 2 * accumulator.buffer->element.scalar_bits() / 32;
  Operands operands;
  const std::string c = operands.array(accumulator_constraint(accumulator, clears ? '=' : '+'), "c", registers);
  const std::string a = has_a_in_registers ? operands.array("r", "a", 4) : operands.scalar("l", "a");
  std::string text =
      format("{} \"\n      \"{}, {}, {}, {}", opcode, c, a, operands.scalar("l", "b"), clears ? "0" : "p");
  if (input.is_float()) text += ", 1, 1";
  if (is_half(input) && !has_a_in_registers) text += format(", {}", op.attributes.integer("a_transpose"));
  if (is_half(input)) text += format(", {}", op.attributes.integer("b_transpose"));
  text += ';';
  if (!clears)
    text = format("{{.reg .pred p; setp.ne.u32 p, {}, 0; {}}}", operands.scalar("r", "u32(accumulate)"), text);
  return format("TW_DEVICE void {}({}* c, {} a, u64 b{}) {{\n{}}}", name, type_name(register_type(accumulator)),
                has_a_in_registers ? "const u32*" : "u64", clears ? "" : ", bool accumulate = true",
                operands.statement(text));
}

}  // namespace

bool StatementPrinter::matrix_instruction(const Op& op) {
  if (op.is(ops::load_matrix) || op.is(ops::store_matrix)) {
    move_matrices(op);
  } else if (op.is(ops::mma)) {
    mma(op);
  } else if (op.is(ops::wgmma)) {
    wgmma(op);
  } else if (op.is(ops::wgmma_fence)) {
    pin(op);
    assembly("wgmma.fence.sync.aligned");
  } else if (op.is(ir::ops::gemm_commit)) {
    assembly("wgmma.commit_group.sync.aligned");
  } else if (op.is(ir::ops::gemm_wait)) {
    if (!target_.is_hopper()) return true;  // Elsewhere no product is asynchronous.
    assembly(format("wgmma.wait_group.sync.aligned {}", op.attributes.integer("pending")));
    pin(op);
  } else {
    return false;
  }
  return true;
}

Code StatementPrinter::words_of(const ir::Region& point) {
  const Code first = values_.pointer(point.buffer, point.starts[0]);
  return point.buffer->element == Scalar::uint32 ? first : Code{"(u32*)" + first.text, Binding::unary};
}

Code StatementPrinter::registers_of(const ir::Region& point) {
  return point.buffer->element == register_type(point) ? address_of(point) : words_of(point);
}

void StatementPrinter::pin(const Op& op) {
  for (const ir::Region& region : op.regions) {
    if (region.buffer->space != ir::Space::local) continue;
    const Type element = region.buffer->element;
    const auto extent = region.is_point() ? 1 : ir::as_integer(region.extents[0]);
    if (!extent)
      ir::internal_error("{} lists a part of {} whose size is not constant", op.info->name, region.buffer->name);
    line("tw_pin{}<{}>({});", element == Scalar::float32 ? "" : "_words", ceil_divide(*extent * element.bits(), 32),
         element == Scalar::float32 ? address_of(region) : words_of(region));
  }
}

// A loop may run no trip. NVRTC would then give the accumulator its first values on a path of its own, which joins
// the loop's while a product is still in flight, and ptxas answers that by serialising every wgmma.
void StatementPrinter::pin_before_loop(const Op& loop) {
  std::set<ir::Buffer, ir::BufferOrder> in_flight;
  ir::for_each_op(loop.body(), [&](const Op& op) {
    if (op.is(ops::wgmma)) in_flight.insert(ir::storage_of(op.regions[2].buffer));
    if (op.is(ir::ops::gemm_wait) && op.attributes.integer("pending") == 0) in_flight.clear();
  });
  Op fence(ops::wgmma_fence);
  for (const ir::Buffer& accumulator : in_flight) fence.regions.push_back(ir::whole(accumulator));
  pin(fence);
}

void StatementPrinter::move_matrices(const Op& op) {
  const bool is_load = op.is(ops::load_matrix);
  if (!is_load) require(90, op, "stmatrix");
  const int64_t count = op.attributes.integer("count");
  const char* transpose = op.attributes.flag("transpose") ? "trans" : "";
  const std::string_view stem = is_load ? "ldmatrix" : "stmatrix";
  const std::string name = helper_name(format("{} x{} {}", stem, count, transpose));
  prelude_.define(name, [&] {
    Operands operands;
    const std::string registers = operands.array(is_load ? "=r" : "r", "registers", count);
    const std::string text =
        format(is_load ? "{0}.sync.aligned.m8n8.x{1}{2}{3}.shared.b16 {4}, [{5}];"
                       : "{0}.sync.aligned.m8n8.x{1}{2}{3}.shared.b16 [{5}], {4};",
               stem, count, *transpose != 0 ? "." : "", transpose, registers, operands.scalar("r", "row"));
    return format("TW_DEVICE void {}(u32* registers, u32 row) {{\n{}}}", name, operands.statement(text, true));
  });
  line("{}({}, {});", name, words_of(op.regions[is_load ? 1 : 0]), address_of(op.regions[is_load ? 0 : 1]));
}

void StatementPrinter::mma(const Op& op) {
  const Type input = op.regions[0].buffer->element.element();
  const Type output = op.regions[2].buffer->element.element();
  if (input.is_float() && input.bits() == 8) require(89, op, "a product of 8-bit floats");
  const bool is_double = input == Scalar::float64;
  const std::string types =
      format("{}.{}.{}", ptx_type_name(output), operand_type_name(op.regions[0]), operand_type_name(op.regions[1]));
  const std::string name = helper_name("mma." + types);
  prelude_.define(name, [&] {
    Operands operands;
    const std::string c = operands.array(accumulator_constraint(op.regions[2], '+'), "c", is_half(output) ? 2 : 4);
    const std::string a = operands.array(is_double ? "d" : "r", "a", is_double ? 2 : 4);
    const std::string b = operands.array(is_double ? "d" : "r", "b", is_double ? 1 : 2);
    const std::string text = format("mma.sync.aligned.m16n8k{0}.row.col.{1}.{2} {3}, {4}, {5}, {3};", depth_of(op),
                                    types, ptx_type_name(output), c, a, b);
    return format("TW_DEVICE void {0}({1}* c, const {2}* a, const {2}* b) {{\n{3}}}", name,
                  type_name(register_type(op.regions[2])), is_double ? "double" : "u32",
                  is_double && target_.architecture < 90 ? double_mma_body() : operands.statement(text));
  });
  const auto operand = [&](size_t region) {
    return is_double ? address_of(op.regions[region]) : words_of(op.regions[region]);
  };
  line("{}({}, {}, {});", name, registers_of(op.regions[2]), operand(0), operand(1));
}

// The start is split into what varies at run time and what unrolling makes constant. All the instructions of
// a product then share the first part, and each adds its constant in a uniform register.
Code StatementPrinter::descriptor(const Op& op, size_t region) {
  const ir::Region& start = op.regions[region];
  const arith::Facts& facts = values_.facts;
  // All lanes give the same address, so the first one's will do. The compiler can see that it is uniform.
  const Expr at = ir::substitute(facts.expand(start.starts[0]), {{kernel_.thread_index, warp_index_ * warp_size}});
  const Expr units = facts.simplify(ir::cast(Scalar::int32, at) / (128 / start.buffer->element.bits()));
  arith::LinearForm varying = arith::linear_form(units);
  arith::LinearForm fixed{.constant =
                              std::exchange(varying.constant, 0) + ir::storage_of(start.buffer)->address.value() / 16};
  std::erase_if(varying.terms, [&](const arith::Term& term) {
    if (!is_constant_once_unrolled(term.atom)) return false;
    fixed.terms.push_back(term);
    return true;
  });
  uses_descriptors_ = true;
  Code first{"tw_arena_units"};
  if (!varying.terms.empty()) first = infix(first, "+", values_.index(arith::to_expr(varying, Scalar::int32)));

  const auto setting = [&](const char* name) {
    return op.attributes.integer(format("{}_{}", region == 0 ? 'a' : 'b', name));
  };
  const int mode =
      (8 - std::countr_zero(static_cast<uint64_t>(setting("swizzle")))) % 4;  // 128 bytes is 1, and 16 is 0.
  return primary("tw_descriptor<{}, {}, {}>({}, {})", mode, setting("leading"), setting("stride"), first,
                 values_.index(arith::to_expr(fixed, Scalar::int32)));
}

void StatementPrinter::wgmma(const Op& op) {
  const bool has_a_in_registers = op.regions[0].buffer->space == ir::Space::local;
  const std::string form = format("m64n{}k{}.{}.{}.{}", op.attributes.integer("n"), depth_of(op),
                                  ptx_type_name(op.regions[2].buffer->element.element()),
                                  operand_type_name(op.regions[0]), operand_type_name(op.regions[1]));
  const std::string arguments =
      format("{}, {}, {}", registers_of(op.regions[2]),
             has_a_in_registers ? words_of(op.regions[0]) : descriptor(op, 0), descriptor(op, 1));
  const auto helper = [&](bool clears) {
    const char* a_form = has_a_in_registers ? "r" : op.attributes.flag("a_transpose") ? "t" : "n";
    const std::string name = helper_name(
        format("wgmma.{}.{}{}.{}", form, a_form, op.attributes.flag("b_transpose") ? "t" : "n", clears ? "clear" : ""));
    return prelude_.define(name,
                           [&] { return wgmma_definition(op, name, "wgmma.mma_async.sync.aligned." + form, clears); });
  };
  // A product that clears has write-only outputs, so the old values need no registers up to there.
  const Expr& accumulates = op.operands[0];
  if (const auto decided = ir::as_integer(accumulates)) {
    line("{}({});", helper(*decided == 0), arguments);
  } else if (is_constant_once_unrolled(accumulates)) {
    line("if ({}) {}({});", values_.print(accumulates), helper(false), arguments);
    line("else {}({});", helper(true), arguments);
  } else {
    line("{}({}, {});", helper(false), arguments, values_.print(accumulates));
  }
}

}  // namespace tilewright::cuda
