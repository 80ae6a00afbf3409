// Atomics, and exchanges between the lanes of a warp.
#include "ir/combiner.h"
#include "ir/make.h"
#include "targets/cuda/emit/statements.h"
#include "targets/cuda/ops.h"

namespace tilewright::cuda {
namespace {

using ir::Combiner;
using ir::Expr;
using ir::Op;
using ir::Scalar;
using ir::Type;

bool is_shared(const Op& op) { return op.regions[0].buffer->space == ir::Space::shared; }
std::string_view order_of(const Op& op) { return op.attributes.text("order", "relaxed"); }
const char* address_parameter(const Op& op) { return is_shared(op) ? "u32 address" : "const void* address"; }
const char* address_operand(const Op& op) { return is_shared(op) ? "\"r\"(address)" : "\"l\"(address)"; }

// PTX's order, scope and state space. `strongest` is the order that this kind of access takes after a full fence.
std::string qualifiers(const Op& op, std::string_view strongest) {
  const std::string_view order = order_of(op);
  const bool is_named = order == "relaxed" || (strongest == "acq_rel" && order != "seq_cst");
  return format("{}.{}", is_named ? order : strongest, is_shared(op) ? "cta.shared" : "gpu.global");
}

// Empty unless the hardware has this atomic. A vector is of pairs of halves, or of float32.
std::string native_operation(Combiner combiner, Type type, const Target& target) {
  const bool is_word = type.is_integer() && type.bits() >= 32;
  switch (combiner) {
    case Combiner::sum:
      if (is_word) return format("add.u{}", type.bits());
      if (type.is_float() && type.scalar_bits() >= 32) {
        return format("add{}.f{}", type.lanes > 1 ? format(".v{}", type.lanes) : "", type.scalar_bits());
      }
      if (!is_half(type) || (type.scalar == Scalar::bfloat16 && target.architecture < 90)) return "";
      return format("add.noftz{}.{}", type.lanes > 2 ? format(".v{}", type.lanes / 2) : "",
                    ptx_type_name(type.with_lanes(std::min(type.lanes, 2))));
    case Combiner::min:
    case Combiner::max: return is_word ? format("{}.{}", combiner, ptx_type_name(type)) : "";
    case Combiner::bit_and:
    case Combiner::bit_or:
    case Combiner::bit_xor: return is_word ? format("{}.b{}", to_string(combiner).substr(4), type.bits()) : "";
    default: return "";
  }
}

// The value's bits, in the low end of a register.
Expr as_word(const Expr& value) {
  const int bits = value.type().bits();
  return ir::cast(unsigned_type(std::max(bits, 32)), ir::reinterpret(unsigned_type(bits), value));
}

Expr from_word(Type type, const Expr& word) {
  return ir::reinterpret(type, ir::cast(unsigned_type(type.bits()), word));
}

}  // namespace

bool StatementPrinter::exchange(const Op& op) {
  if (op.is(ir::ops::atomic)) {
    atomic(op);
  } else if (op.is(ir::ops::atomic_load) || op.is(ir::ops::atomic_store)) {
    atomic_move(op);
  } else if (op.is(ir::ops::shuffle)) {
    shuffle(op);
  } else if (op.is(ir::ops::vote)) {
    vote(op);
  } else {
    return false;
  }
  return true;
}

// How many lanes one instruction can take, given what is known of the address.
int StatementPrinter::atomic_lanes(const Op& op) const {
  const Type type = op.operands[0].type();
  const ir::Region& place = op.regions[0];
  if (ir::combiner_of(op) != Combiner::sum || (!is_half(type) && type.scalar != Scalar::float32)) return 1;
  const bool has_vectors =
      target_.architecture >= 90 && !is_shared(op) && op.results.empty() && order_of(op) == "relaxed";
  int64_t bits = has_vectors ? 128 : 32;
  if (!is_shared(op))
    bits = std::min(bits, std::max<int64_t>(8 * program_.tensor_alignment, place.buffer->element.bits()));
  int lanes = type.lanes;
  while (lanes > 1 && (type.with_lanes(lanes).bits() > bits ||
                       !values_.is_aligned(place.buffer, place.starts[0], type.with_lanes(lanes)))) {
    lanes /= 2;
  }
  return lanes;
}

void StatementPrinter::atomic(const Op& op) {
  const Type type = op.operands[0].type();
  if (const int lanes = atomic_lanes(op); lanes < type.lanes) return atomic_in_pieces(op, lanes);
  const std::string operation = native_operation(ir::combiner_of(op), type, target_);
  if (operation.empty()) return emulated_atomic(op);
  if (order_of(op) == "seq_cst") assembly("fence.sc.gpu");
  const Code call = native_atomic(op, operation);
  op.results.empty() ? line("{};", call) : define(op.results[0], call);
}

void StatementPrinter::atomic_in_pieces(const Op& op, int lanes) {
  const Expr value = evaluate_once("lanes", op.operands[0]);
  const ir::Region first = as_scalars(op.regions[0].buffer, evaluate_once("first", op.regions[0].starts[0]));
  std::vector<Expr> previous;
  for (int start = 0; start < value.type().lanes; start += lanes) {
    Op piece = op;
    piece.regions[0] = ir::point(first.buffer, {first.starts[0] + start});
    std::vector<Expr> members;
    for (int number = 0; number < lanes; ++number) members.push_back(ir::lane(value, start + number));
    piece.operands[0] = ir::make_vector(members);
    if (!op.results.empty()) {
      piece.results[0] = ir::variable("previous", piece.operands[0].type());
      for (int number = 0; number < lanes; ++number) previous.push_back(ir::lane(piece.results[0], number));
    }
    atomic(piece);
  }
  if (!op.results.empty()) define(op.results[0], values_.print(ir::make_vector(previous)));
}

Code StatementPrinter::native_atomic(const Op& op, const std::string& operation) {
  const Type type = op.operands[0].type();
  // A reduction returns nothing, so the thread does not wait for it. It cannot acquire.
  const bool reduces = op.results.empty() && (order_of(op) == "relaxed" || order_of(op) == "release");
  const std::string opcode = format("{}.{}.{}", reduces ? "red" : "atom", qualifiers(op, "acq_rel"), operation);
  const std::string name = helper_name(opcode) + (type.is_signed() ? "_signed" : "");
  prelude_.define(name, [&] {
    const std::string head = format("TW_DEVICE {} {}({}, {} value) {{\n", reduces ? "void" : type_name(type), name,
                                    address_parameter(op), type_name(type));
    if (!reduces) {
      return head + format(
                        "  asm volatile(\"{0} %0, [%1], %2;\" : \"={1}\"(value) : {2}, \"{1}\"(value) : \"memory\");\n "
                        " return value;\n}}",
                        opcode, register_constraint(type), address_operand(op));
    }
    const int pieces = piece_count(type);
    std::vector<std::string> numbers;
    std::vector<std::string> inputs;
    for (int piece = 0; piece < pieces; ++piece) {
      numbers.push_back(format("%{}", piece + 1));
      inputs.push_back(pieces == 1 ? format("\"{}\"(value)", register_constraint(type))
                                   : format("\"{}\"(value.at[{}])", register_constraint(piece_type(type)), piece));
    }
    return head + format("  asm volatile(\"{} [%0], {};\" ::{}, {} : \"memory\");\n}}", opcode,
                         format(pieces == 1 ? "{}" : "{{{}}}", join(numbers)), address_operand(op), join(inputs));
  });
  return primary("{}({}, {})", name, address_of(op.regions[0]), values_.print(op.operands[0]));
}

void StatementPrinter::emulated_atomic(const Op& op) {
  const Type type = op.operands[0].type();
  const Combiner combiner = ir::combiner_of(op);
  const Expr word = as_word(op.operands[0]);
  const std::string combine =
      values_.outline(format("tw_{}_bits_{}", combiner, type_name(type)), {word.type(), word.type()},
                      [&](const std::vector<Expr>& sides) {
                        return as_word(ir::combine(combiner, from_word(type, sides[0]),
                                                   ir::contribution(combiner, from_word(type, sides[1]))));
                      });
  const ir::Region& place = op.regions[0];
  const Expr shift = type.bits() == 4 ? place.starts[0] % 2 * 4 : Expr(0);
  const Code call = primary("tw_atomic_update<{}, {}, {}>({}, {}, {})", type_name(word.type()), type.bits(), combine,
                            values_.pointer(place.buffer, place.starts[0]), values_.print(shift), values_.print(word));
  const bool is_ordered = order_of(op) != "relaxed";
  if (is_ordered) assembly("fence.sc.gpu");
  if (op.results.empty()) {
    line("{};", call);
  } else {
    const Expr old = ir::variable("old", word.type());
    define(old, call);
    define(op.results[0], values_.print(from_word(type, old)));
  }
  if (is_ordered) assembly("fence.acq_rel.gpu");
}

void StatementPrinter::atomic_move(const Op& op) {
  const bool is_load = op.is(ir::ops::atomic_load);
  const Type type = (is_load ? op.results[0] : op.operands[0]).type();
  if (type.bits() < 8 || type.bits() > 64) {
    throw ir::CompileError(op.span, "{} cannot be loaded or stored atomically", type)
        .hint("use a type of 8 to 64 bits");
  }
  const Type word = unsigned_type(std::max(type.bits(), 32));
  const std::string opcode =
      format("{}.{}.u{}", is_load ? "ld" : "st", qualifiers(op, is_load ? "acquire" : "release"), type.bits());
  const std::string name = helper_name(opcode);
  prelude_.define(name, [&] {
    return format(is_load
                      ? "TW_DEVICE {0} {1}({2}) {{\n  {0} value;\n"
                        "  asm volatile(\"{3} %0, [%1];\" : \"={4}\"(value) : {5} : \"memory\");\n  return value;\n}}"
                      : "TW_DEVICE void {1}({2}, {0} value) {{\n"
                        "  asm volatile(\"{3} [%1], %0;\" ::\"{4}\"(value), {5} : \"memory\");\n}}",
                  type_name(word), name, address_parameter(op), opcode, register_constraint(word), address_operand(op));
  });
  if (order_of(op) == "seq_cst") assembly("fence.sc.gpu");
  if (!is_load) return line("{}({}, {});", name, address_of(op.regions[0]), values_.print(as_word(op.operands[0])));
  const Expr bits = ir::variable("bits", word);
  define(bits, primary("{}({})", name, address_of(op.regions[0])));
  define(op.results[0], values_.print(from_word(type, bits)));
}

void StatementPrinter::shuffle(const Op& op) {
  const Type type = op.operands[0].type();
  const std::string_view mode = op.attributes.text("mode");
  const auto shuffled = [&](const Code& word) {
    return primary("__shfl{}{}_sync({}, {}, {}{})", mode == "index" ? "" : "_", mode == "index" ? "" : mode,
                   values_.print(op.operands[3]), word, values_.print(op.operands[1]),
                   ir::is_constant(op.operands[2], 32) ? "" : format(", {}", values_.print(op.operands[2])));
  };
  if (type.lanes == 1 || piece_count(type) == 1) {
    const Code value = values_.print(op.operands[0]);
    if (type == Scalar::pointer)
      return define(op.results[0], primary("pointer({})", shuffled(primary("u64({})", value))));
    return define(op.results[0], shuffled(type.bits() < 32 ? primary("int({})", value) : value));
  }
  const Code vector = values_.print(evaluate_once("lanes", op.operands[0]));
  std::vector<Code> pieces;
  for (int piece = 0; piece < piece_count(type); ++piece)
    pieces.push_back(shuffled(primary("{}.at[{}]", vector, piece)));
  define(op.results[0], primary("{{{}}}", join(pieces)));
}

void StatementPrinter::vote(const Op& op) {
  const std::string_view mode = op.attributes.text("mode");
  if (mode == "active") return define(op.results[0], {"__activemask()"});
  const Expr value = mode.starts_with("match") ? as_word(op.operands[0]) : ir::cast(Scalar::boolean, op.operands[0]);
  const std::string function = mode == "match_all" ? "tw_match_all" : format("__{}_sync", mode);
  define(op.results[0], primary("{}({}, {})", function, values_.print(op.operands[1]), values_.print(value)));
}

}  // namespace tilewright::cuda
