// The ways out of the language: pasted source and calls into it, raw pointers, printing and assertions.
#include <algorithm>
#include <utility>

#include "ir/make.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "targets/cuda/emit/statements.h"
#include "targets/cuda/ops.h"

namespace tilewright::cuda {
namespace {

using ir::Expr;
using ir::Op;
using ir::Scalar;
using ir::Type;

// The names that TileLang's own headers give to pasted source.
constexpr std::string_view plain_declarations = R"(#define TL_DEVICE __forceinline__ __device__
#define TL_DEVICE_NOINLINE __noinline__ __device__
#define __asm__ asm
#define __volatile__ volatile
using int4_t = int4;
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using intptr_t = long;
using uintptr_t = unsigned long;
using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned;
)";

constexpr std::string_view header_declarations = R"(#include <cuda_fp16.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>
using half_t = __half;
using bfloat16_t = __nv_bfloat16;
using fp8_e4_t = __nv_fp8_e4m3;
using fp8_e5_t = __nv_fp8_e5m2;
)";

// The type that CUDA code expects. Empty if it has none, and the value passes as its bits.
std::string foreign_type_name(Type type) {
  if (type.lanes > 1) {
    if (is_half(type) && type.lanes == 2) return type.scalar == Scalar::float16 ? "__half2" : "__nv_bfloat162";
    if (type.scalar_bits() != 32 || type.lanes > 4) return "";
    return format("{}{}", type.is_float() ? "float" : type.is_signed() ? "int" : "uint", type.lanes);
  }
  switch (type.scalar) {
    case Scalar::float16: return "half_t";
    case Scalar::bfloat16: return "bfloat16_t";
    case Scalar::float8_e4m3fn: return "fp8_e4_t";
    case Scalar::float8_e5m2: return "fp8_e5_t";
    default: return "";
  }
}

bool comes_from_header(Type type) { return ir::is_narrow_float(type) && !foreign_type_name(type).empty(); }

void for_each_foreign_call(const ir::Program& program, FunctionRef<void(const Op&)> visit) {
  for (const ir::Kernel& kernel : program.kernels) {
    ir::for_each_op(kernel.body, [&](const Op& op) {
      if (op.is(ir::ops::call_foreign)) visit(op);
    });
  }
}

// A name, perhaps with scopes and template arguments.
bool is_function_name(std::string_view text) {
  return is_identifier(text.substr(0, 1)) && std::ranges::all_of(text, [](char letter) {
           return is_identifier(std::string{'_', letter}) ||
                  std::string_view(":<>, -*").find(letter) != std::string_view::npos;
         });
}

}  // namespace

bool has_foreign_code(const ir::Program& program) {
  bool has_call = false;
  for_each_foreign_call(program, [&](const Op&) { has_call = true; });
  return has_call || !program.foreign_source.empty();
}

ForeignEnvironment foreign_environment(const ir::Program& program) {
  if (!has_foreign_code(program)) return {};
  bool needs_headers = false;
  const auto inspect = [&](std::string_view text) {
    for (const char* clue : {"half", "bfloat", "fp8", "#include"})
      needs_headers |= text.find(clue) != std::string_view::npos;
  };
  inspect(program.foreign_source);
  for_each_foreign_call(program, [&](const Op& op) {
    inspect(op.attributes.text("function"));
    for (const Expr& result : op.results) needs_headers |= comes_from_header(result.type());
    for (const Expr& argument : op.operands) {
      needs_headers |=
          comes_from_header(argument.is(ir::ExprKind::address) ? argument->buffer->element : argument.type());
    }
  });
  return {format("{}{}", needs_headers ? header_declarations : "", plain_declarations), needs_headers};
}

void reserve_foreign_names(const ir::Program& program, Names& names) {
  if (!has_foreign_code(program)) return;
  const auto reserve = [&](std::string_view name) { names.reserve(name); };
  for_each_identifier(format("{}{} float2 float4 int2 int4 uint2 uint4", header_declarations, plain_declarations),
                      reserve);
  for_each_foreign_call(program, [&](const Op& op) { for_each_identifier(op.attributes.text("function"), reserve); });
  std::string_view previous;
  for_each_identifier(program.foreign_source, [&](std::string_view name) {
    if (std::exchange(previous, name) == "define") reserve(name);
  });
}

bool StatementPrinter::escape_hatch(const Op& op) {
  if (op.is(ir::ops::call_foreign)) {
    call_foreign(op);
  } else if (op.is(ir::ops::bind_pointer)) {
    const ir::Buffer& storage = ir::storage_of(op.regions[0].buffer);
    line("{} = ({}*){};", values_.base(storage), memory_type_name(storage->element),
         values_.print(op.operands[0]).at_least(Binding::unary));
  } else if (op.is(ir::ops::print)) {
    print_values(op);
  } else if (op.is(ir::ops::assertion)) {
    const std::string path = op.span.file ? op.span.file->path : "";
    line("if ({}) __assertfail({}, {}, {}, {}, 1);", values_.print(!op.operands[0]),
         string_literal(op.attributes.text("message")), string_literal(path.substr(path.rfind('/') + 1)), op.span.line,
         string_literal(kernel_.name));
  } else {
    return false;
  }
  return true;
}

void StatementPrinter::call_foreign(const Op& op) {
  const std::string_view function = op.attributes.text("function");
  if (!is_function_name(function)) {
    throw ir::CompileError(op.span, "{} is not the name of a function", string_literal(function))
        .hint("put the code in T.import_source, and call it by name");
  }
  std::vector<Code> arguments;
  for (const Expr& argument : op.operands) {
    const bool is_address = argument.is(ir::ExprKind::address);
    const Type type = is_address ? argument->buffer->element : argument.type();
    const std::string foreign = foreign_type_name(type);
    if (is_address) {
      const Code pointer = values_.pointer(argument->buffer, argument.operand(0));
      arguments.push_back(foreign.empty() ? pointer : primary("({}*){}", foreign, pointer));
      continue;
    }
    Code value = values_.print(argument);
    if (type.bits() < 32) value = primary("{}({})", type_name(type), value);
    arguments.push_back(foreign.empty() ? value : primary("tw_bits<{}>({})", foreign, value));
  }
  const Code call = primary("{}({})", function, join(arguments));
  // Programs give a type to calls of functions that return nothing, too.
  const auto uses_result = [&](const Op& other) { return ir::uses(other, op.results[0]); };
  if (op.results.empty() || std::ranges::none_of(kernel_.body, uses_result)) return line("{};", call);
  const Type type = op.results[0].type();
  const std::string foreign = foreign_type_name(type);
  if (type.lanes > 1) return define(op.results[0], primary("tw_bits<{}>({})", type_name(type), call));
  define(op.results[0], foreign.empty() ? primary("{}({})", type_name(type), call)
                                        : primary("tw_bits<{}>({}({}))", type_name(type), foreign, call));
}

void StatementPrinter::print_values(const Op& op) {
  constexpr size_t most_arguments = 32;  // Of the device's printf.
  std::string pattern;
  std::vector<Code> arguments;
  const auto flush = [&] {
    line("printf({}{}{});", string_literal(std::exchange(pattern, "")), arguments.empty() ? "" : ", ", join(arguments));
    arguments.clear();
  };
  const auto add = [&](const Expr& scalar) {
    if (arguments.size() == most_arguments) flush();
    const Type type = scalar.type();
    if (type.is_boolean()) {
      pattern += "%s";
      arguments.push_back(primary(R"({} ? "true" : "false")", values_.print(scalar).at_least(Binding::logical)));
    } else {
      pattern += type.is_float() ? "%g" : type.is_signed() ? "%lld" : type.is_unsigned() ? "%llu" : "%#llx";
      const Scalar widest = type.is_float() ? Scalar::float64 : type.is_signed() ? Scalar::int64 : Scalar::uint64;
      arguments.push_back(values_.print(ir::cast(widest, scalar)));
    }
  };
  std::string_view rest = op.attributes.text("message");
  for (const Expr& operand : op.operands) {
    const size_t hole = std::min(rest.find("{}"), rest.size());
    pattern += printf_text(rest.substr(0, hole));
    rest.remove_prefix(std::min(hole + 2, rest.size()));
    const int lanes = operand.type().lanes;
    const Expr value = lanes > 1 ? evaluate_once("lanes", operand) : operand;
    for (int number = 0; number < lanes; ++number) {
      if (lanes > 1) pattern += number == 0 ? "(" : ", ";
      add(ir::lane(value, number));
    }
    if (lanes > 1) pattern += ')';
  }
  pattern += printf_text(rest) + "\n";
  flush();
}

}  // namespace tilewright::cuda
