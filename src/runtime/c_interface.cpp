#include "runtime/c_interface.h"

#include <algorithm>

#include "runtime/formals.h"
#include "runtime/size_limits.h"
#include "support/integer.h"
#include "support/names.h"

namespace tilewright::runtime {
namespace {

// Division by zero and a shift out of range give 0, as in HostExpression.
constexpr std::string_view c_arithmetic = R"(#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define TW_BINARY(name, value) static int64_t tw_##name(int64_t a, int64_t b) { return value; }
static int64_t tw_saturate(__int128 a) { return a > INT64_MAX ? INT64_MAX : a < INT64_MIN ? INT64_MIN : a; }
TW_BINARY(truncate_divide, b == 0 ? 0 : b == -1 ? -a : a / b)
TW_BINARY(truncate_modulo, b == 0 || b == -1 ? 0 : a % b)
TW_BINARY(floor_divide, tw_truncate_divide(a, b) - (tw_truncate_modulo(a, b) != 0 && (a < 0) != (b < 0)))
TW_BINARY(floor_modulo, b == 0 ? 0 : a - tw_floor_divide(a, b) * b)
TW_BINARY(minimum, a < b ? a : b)
TW_BINARY(maximum, a < b ? b : a)
static int64_t tw_shift_left(int64_t a, int64_t b, int bits) { return b < 0 || b >= bits ? 0 : (uint64_t)a << b; }
static int64_t tw_shift_right(int64_t a, int64_t b, int bits) { return b < 0 || b >= bits ? 0 : a >> b; }
)";

// {0} and {1} are the operands, and {2} is the width that a shift must stay under.
std::string_view c_pattern(ir::ExprKind kind, bool saturates) {
  using enum ir::ExprKind;
  switch (kind) {
    case cast:
    case reinterpret: return "{0}";
    case negate: return saturates ? "tw_saturate(-(__int128){0})" : "-{0}";
    case logical_not: return "{0} == 0";
    case bit_not: return "~{0}";
    case add: return saturates ? "tw_saturate((__int128){0} + {1})" : "{0} + {1}";
    case subtract: return saturates ? "tw_saturate((__int128){0} - {1})" : "{0} - {1}";
    case multiply: return saturates ? "tw_saturate((__int128){0} * {1})" : "{0} * {1}";
    case floor_divide: return "tw_floor_divide({0}, {1})";
    case floor_modulo: return "tw_floor_modulo({0}, {1})";
    case truncate_divide: return "tw_truncate_divide({0}, {1})";
    case truncate_modulo: return "tw_truncate_modulo({0}, {1})";
    case minimum: return "tw_minimum({0}, {1})";
    case maximum: return "tw_maximum({0}, {1})";
    case equal: return "{0} == {1}";
    case not_equal: return "{0} != {1}";
    case less: return "{0} < {1}";
    case less_equal: return "{0} <= {1}";
    case logical_and:
    case bit_and: return "{0} & {1}";
    case logical_or:
    case bit_or: return "{0} | {1}";
    case bit_xor: return "{0} ^ {1}";
    case shift_left: return "tw_shift_left({0}, {1}, {2})";
    case shift_right: return "tw_shift_right({0}, {1}, {2})";
    default: return {};
  }
}

// Empty if C has no such type.
std::string native_type(ir::Type type) {
  if (type.lanes != 1 || type.bits() < 8) return {};
  if (type.is_boolean()) return "bool";
  if (type.is_integer()) return format("{}_t", type);
  return type == ir::Scalar::float32 ? "float" : type == ir::Scalar::float64 ? "double" : "";
}

// It ends where the name starts.
std::string c_parameter_type(const Formal& formal) {
  const std::string native = native_type(formal.type);
  if (formal.is_tensor() || formal.type == ir::Scalar::pointer) {
    return format("{}{} *", formal.is_written ? "" : "const ", native.empty() ? "void" : native);
  }
  if (formal.type.bits() < 8) {
    throw ir::CompileError(formal.parameter.span, "C has no type for the {} `{}`", formal.type, formal.name())
        .hint("pass a wider scalar, and cast it in the kernel");
  }
  return native.empty() ? format("uint{}_t ", formal.type.bits()) : native + " ";
}

std::string declared_as(const Formal& formal) {
  constexpr std::array roles{"", ", an output", ", scratch memory", ", a dynamic size"};
  std::string text = to_string(formal.type);
  if (formal.is_tensor()) {
    text += format("[{}]", join(formal.parameter.buffer->shape));
    if (!formal.strides.empty()) text += format(" with strides ({})", join(formal.parameter.buffer->strides));
  } else if (formal.type.is_float() && native_type(formal.type).empty()) {
    text += ", as its bits";
  }
  return text + roles.at(static_cast<size_t>(formal.parameter.role));
}

// The binder's checks, less those that need a tensor's own description.
std::string c_checks(const ir::Program& program, const std::vector<Formal>& formals) {
  std::string text;
  const auto refuse_if = [&](const std::string& condition, const std::string& problem) {
    text += format("  if ({}) return {};\n", condition, string_literal(problem));
  };
  const auto check_size = [&](const Formal& tensor, const ir::Expr& size) {
    if (size.is(ir::ExprKind::constant)) return;
    const int bits = std::min(63, size.type().bits() - (size.type().is_signed() ? 1 : 0));
    refuse_if(format("(uint64_t){} >> {}", c_expression(size, program), bits),
              format("the size `{}` of `{}` is negative, or does not fit in {}", size, tensor.name(), size.type()));
  };
  for (size_t slot = 0; slot < formals.size(); ++slot) {
    const Formal& formal = formals[slot];
    if (formal.parameter.role == ir::Role::symbol) {
      refuse_if(format("tw_{} < 0", slot), format("`{}` is negative", formal.name()));
    }
  }
  for (const ir::Expr& assumption : program.assumptions) {
    refuse_if("!" + c_expression(assumption, program), format("the assumption `{}` is false", assumption));
  }
  for (size_t slot = 0; slot < formals.size(); ++slot) {
    const Formal& formal = formals[slot];
    if (!formal.is_tensor() || !formal.is_used) continue;
    std::string is_missing = format("!tw_{}", slot);
    for (const Formula& extent : formal.shape) {
      check_size(formal, extent.source);
      is_missing += " && " + c_expression(extent.source, program);
    }
    for (const Formula& stride : formal.strides) check_size(formal, stride.source);
    refuse_if(is_missing, format("`{}` is null", formal.name()));
    if (formal.type.bits() > 8 && is_power_of_two(formal.type.bits())) {
      refuse_if(format("tw_slots[{}] % {}", slot, formal.type.bits() / 8),
                format("`{}` starts at an address that is not a multiple of its element size", formal.name()));
    }
  }
  for (const auto& [size, is_reached, span] : size_limits_of(program)) {
    refuse_if(format("{0} && {1} != (int32_t){1}", c_expression(is_reached, program), c_expression(size, program)),
              format("`{}` at {} does not fit in int32", size, span));
  }
  return text;
}

}  // namespace

std::string c_expression(const ir::Expr& value, const ir::Program& program) {
  const ir::Type type = value.type();
  const auto refusal = [&] {
    return ir::CompileError(program.span, "an exported library cannot compute `{}` before the launch", value)
        .hint("use only integers other than uint64 in grid extents, shapes and promises about arguments");
  };
  if ((!type.is_integer() && !type.is_boolean()) || type.scalar == ir::Scalar::uint64) throw refusal();
  if (value.is(ir::ExprKind::constant)) return format("((int64_t){}ULL)", static_cast<uint64_t>(value->integer));
  if (value.is(ir::ExprKind::variable)) {
    for (size_t slot = 0; slot < program.parameters.size(); ++slot) {
      const ir::Expr& parameter = program.parameters[slot].variable;
      if (parameter.defined() && parameter->id == value->id) return format("((int64_t)tw_slots[{}])", slot);
    }
    if (!program.processor_count.defined() || program.processor_count->id != value->id) throw refusal();
    return "((int64_t)tw_processors)";
  }
  const auto operand = [&](size_t index) {
    return index < value->operands.size() ? c_expression(value.operand(index), program) : "";
  };
  if (value.is(ir::ExprKind::select)) return format("({} ? {} : {})", operand(0), operand(1), operand(2));
  const std::string_view pattern = c_pattern(value->kind, type.is_signed());
  if (pattern.empty()) throw refusal();
  const std::string text = format(pattern, operand(0), operand(1), type.is_signed() ? 64 : type.bits());
  const bool wraps = !type.is_signed() || value.is(ir::ExprKind::cast) || value.is(ir::ExprKind::reinterpret) ||
                     value.is(ir::ExprKind::bit_not);
  if (!wraps) return format("({})", text);
  if (native_type(type).empty()) throw refusal();
  return format("((int64_t)({})({}))", native_type(type), text);
}

std::string c_header(const ir::Program& program, const std::string& name, const CLauncher& launcher) {
  Names names;
  for (const char* taken : {"stream", "threads"}) names.reserve(taken);
  std::string parameters;
  for (const Formal& formal : formals_of(program)) {
    const std::string wanted = formal.name().ends_with("_t") ? formal.name() + "_value" : formal.name();
    parameters += format("    {:<28} /* {} */\n", c_parameter_type(formal) + names.claim(wanted) + ",",
                         comment_text(declared_as(formal)));
  }
  return format(R"(/* Generated by Tilewright. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* {}
 *
 * Tensors are dense and row-major unless strides are given, in elements. The caller provides all of them.
 * It returns NULL, or a message that is not to be freed. Any number of threads may call it at once. */
const char *{}_launch(
{}    {});

#ifdef __cplusplus
}}
#endif
)",
                launcher.description, name, parameters, launcher.last_parameter);
}

std::string c_source(const ir::Program& program, const std::string& name, const CLauncher& launcher) {
  const std::vector<Formal> formals = formals_of(program);
  std::string parameters;
  std::string packing;
  for (size_t slot = 0; slot < formals.size(); ++slot) {
    const bool is_float = !formals[slot].is_tensor() && formals[slot].type.is_float();
    parameters += format("{}tw_{}, ", c_parameter_type(formals[slot]), slot);
    packing += format(
        is_float ? "  memcpy(&tw_slots[{0}], &tw_{0}, sizeof tw_{0});\n" : "  tw_slots[{0}] = (uint64_t)tw_{0};\n",
        slot);
  }
  const std::string& last = launcher.last_parameter;
  return format(R"({}
{}
__attribute__((visibility("default"))) const char *{}_launch({}{}) {{
  uint64_t tw_slots[{}] = {{0}};
{}{}  return tw_launch(tw_slots, {});
}}
)",
                c_arithmetic, launcher.source, name, parameters, last, formals.size() + 1, packing,
                c_checks(program, formals), last.substr(last.find_last_of(" *") + 1));
}

}  // namespace tilewright::runtime
