#include "sim/decode/values.h"

#include <cmath>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "sim/machine/arithmetic.h"
#include "sim/machine/numbers.h"
#include "sim/models/models.h"
#include "support/integer.h"

namespace tilewright::sim {
namespace {

using ir::Expr;
using ir::ExprKind;
using Preset = Code::Preset;

constexpr int64_t shared_limit = int64_t{1} << 26;
constexpr int64_t local_limit = int64_t{512} * 1024;  // As on the GPU.

// An operand with one lane goes with every lane of the others.
RegisterId element_of(const Value& value, int lane) { return value.at(value.size() == 1 ? 0 : lane); }

uint64_t bits_of_constant(const Expr& constant) {
  const Scalar type = constant.type().scalar;
  if (!constant.type().is_float()) return constant->integer;
  // e5m2 has an infinity, but conversion saturates to the pattern before it.
  return encode(type, constant->real) + (type == Scalar::float8_e5m2 && std::isinf(constant->real) ? 1 : 0);
}

Expr expand_dot4(const Expr& call) {
  Expr sum = call.operand(2);
  for (int lane = 0; lane < 4; ++lane) {
    sum = sum +
          ir::cast(sum.type(), ir::lane(call.operand(0), lane)) * ir::cast(sum.type(), ir::lane(call.operand(1), lane));
  }
  return sum;
}

// Integer division is by far the slowest arithmetic, and most divisors are powers of two.
std::optional<Expr> without_division(const Expr& expr) {
  if (!expr.is(ExprKind::floor_divide) && !expr.is(ExprKind::floor_modulo)) return std::nullopt;
  const int64_t divisor = ir::as_integer(expr.operand(1)).value_or(0);
  if (!is_power_of_two(divisor)) return std::nullopt;
  const bool is_quotient = expr.is(ExprKind::floor_divide);
  const int64_t operand = is_quotient ? std::countr_zero(static_cast<uint64_t>(divisor)) : divisor - 1;
  return Expr(ir::ExprNode{.kind = is_quotient ? ExprKind::shift_right : ExprKind::bit_and,
                           .type = expr.type(),
                           .operands = {expr.operand(0), ir::integer(expr.type(), operand)}});
}

}  // namespace

ValueDecoder::ValueDecoder(Code& code, const ir::Program& program) : code_(code), program_(program) {
  const ir::Kernel& kernel = code.kernel;
  const auto bind_preset = [&](const Expr& variable, Preset::Kind kind, uint64_t value) {
    if (variable.defined()) bind(variable, {preset({.kind = kind, .value = value, .type = variable.type()})});
  };
  for (size_t index = 0; index < program.parameters.size(); ++index) {
    bind_preset(program.parameters[index].variable, Preset::Kind::parameter, index);
  }
  for (size_t axis = 0; axis < kernel.block_index.size(); ++axis) {
    bind_preset(kernel.block_index[axis], Preset::Kind::block_index, axis);
  }
  bind_preset(kernel.thread_index, Preset::Kind::thread_index, 0);
  bind_preset(program.processor_count, Preset::Kind::processor_count, 0);
  code.shared_bytes = kernel.attributes.integer("shared_bytes");
  if (code.shared_bytes < 0 || code.shared_bytes > shared_limit) {
    throw ir::CompileError(kernel.span, "the simulator cannot give a block {} bytes of shared memory",
                           code.shared_bytes);
  }
  ir::for_each_op(kernel.body, [&](const ir::Op& op) {
    if (op.is(ir::ops::annotate_safe_value)) safe_values_[op.regions[0].buffer->id] = op.operands[0];
  });
}

void ValueDecoder::begin_statement(const ir::Span& span) {
  span_ = span;
  result_pool_.used = 0;
  known_.clear();
  loaded_.clear();
}

RegisterId ValueDecoder::take(Pool& pool) {
  if (pool.used == pool.registers.size()) pool.registers.push_back(code_.register_count++);
  return pool.registers[pool.used++];
}

Value ValueDecoder::allocate_variable(ir::Type type) {
  Value registers(type.lanes);
  for (RegisterId& id : registers) id = take(variable_pool_);
  return registers;
}

RegisterId ValueDecoder::preset(Preset preset) {
  preset.id = code_.register_count++;
  code_.presets.push_back(preset);
  return preset.id;
}

RegisterId ValueDecoder::constant(uint64_t bits) {
  const auto [entry, is_new] = constants_.try_emplace(bits);
  if (is_new) entry->second = preset({.value = bits});
  return entry->second;
}

Storage& ValueDecoder::storage(const ir::Buffer& buffer) {
  Storage*& known = storages_[buffer->id];
  if (known != nullptr) return *known;
  known =
      &code_.storages.emplace_back(Storage{.buffer = buffer, .index = static_cast<uint32_t>(code_.storages.size())});
  Storage& storage = *known;
  if (buffer->space == ir::Space::global) {
    for (size_t index = 0; index < program_.parameters.size(); ++index) {
      if (program_.parameters[index].buffer == buffer) storage.parameter = index;
    }
    if (!storage.parameter) storage.pointer = preset({});
    return storage;
  }
  storage.memory = buffer->space == ir::Space::local ? Memory::local : Memory::shared;
  storage.bytes = ir::byte_count(buffer);
  if (buffer->address && code_.is_lowered && storage.memory == Memory::shared) {
    storage.address = *buffer->address;
    const int64_t planned = code_.kernel.attributes.integer("shared_bytes");
    if (storage.address >= 0 && storage.address <= planned - storage.bytes) return storage;
    throw ir::CompileError(buffer->span, "`{}` lies outside the block's {} bytes of shared memory", buffer->name,
                           planned);
  }
  const bool is_local = storage.memory == Memory::local;
  int64_t& used = is_local ? code_.local_bytes : code_.shared_bytes;
  const int64_t limit = is_local ? local_limit : shared_limit;
  storage.address = round_up(used, is_local ? 8 : 128);
  if (storage.bytes > limit - storage.address) {
    throw ir::CompileError(buffer->span, "`{}` does not fit in the simulator", buffer->name)
        .note("it gives each {} {} bytes", is_local ? "thread" : "block", limit);
  }
  used = storage.address + storage.bytes;
  return storage;
}

const Place* ValueDecoder::place(const ir::Buffer& buffer, const std::vector<Expr>& indices, ir::Access access) {
  Storage& base = storage(ir::storage_of(buffer));
  base.is_read = base.is_read || access == ir::Access::read || access == ir::Access::update;
  base.is_written = base.is_written || access == ir::Access::write || access == ir::Access::update;
  Place place{.buffer = buffer,
              .storage = &base,
              .element_bits = buffer->element.bits(),
              .is_guarded = base.memory == Memory::global && !code_.is_lowered && program_.options.bounds_guards,
              .span = span_};
  const std::vector<Expr> strides = ir::strides_of(buffer);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    place.axes.push_back({value(indices[axis])[0], value(buffer->shape.at(axis))[0], value(strides.at(axis))[0]});
  }
  place.index = static_cast<uint32_t>(code_.places.size());
  return &code_.places.emplace_back(std::move(place));
}

RegisterId ValueDecoder::emit(Instruction instruction, const std::vector<RegisterId>& inputs) {
  instruction.out = take(result_pool_);
  for (size_t index = 0; index < instruction.in.size(); ++index) {
    instruction.in[index] = inputs.at(index < inputs.size() ? index : 0);
  }
  code_.instructions.push_back(instruction);
  return instruction.out;
}

RegisterId ValueDecoder::cast(Scalar to, Scalar from, RegisterId input) {
  return to == from ? input : emit({.run = cast_handler(to, from), .type = to, .source = from}, {input});
}

RegisterId ValueDecoder::arithmetic(ExprKind kind, ir::Type type, ir::Type source, std::vector<RegisterId> inputs) {
  if (!ir::is_narrow_float(source)) {
    return emit({.run = arithmetic_handler(kind, source), .type = type.scalar, .source = source.scalar}, inputs);
  }
  for (RegisterId& input : inputs) input = cast(Scalar::float32, source.scalar, input);
  const Scalar wide = type.is_boolean() ? Scalar::boolean : Scalar::float32;
  return cast(type.scalar, wide, arithmetic(kind, wide, Scalar::float32, std::move(inputs)));
}

Value ValueDecoder::value(const Expr& expr) {
  Known& known = expr->reads_memory ? loaded_ : known_;
  if (const auto found = known.find(expr); found != known.end()) return found->second;
  Value result = decode(expr);
  known.emplace(expr, result);
  return result;
}

Value ValueDecoder::value_where(const Expr& expr, const Value& condition, bool wanted) {
  if (!expr->reads_memory || condition.size() != 1) return value(expr);
  const std::optional<RegisterId> outer_guard = guard_;
  Known outer_loaded = loaded_;
  guard_ = emit({.run = narrow_guard, .immediate = wanted ? 1U : 0U}, {guard_.value_or(constant(1)), condition[0]});
  Value result = value(expr);
  guard_ = outer_guard;
  loaded_ = std::move(outer_loaded);
  return result;
}

Value ValueDecoder::decode(const Expr& expr) {
  switch (expr->kind) {
    case ExprKind::constant: return {constant(bits_of_constant(expr))};
    case ExprKind::variable: {
      const auto found = variables_.find(expr->id);
      if (found == variables_.end()) ir::internal_error("the variable {} is used but not defined", expr->name);
      return found->second;
    }
    case ExprKind::load:
    case ExprKind::address: return memory_access(expr);
    case ExprKind::reinterpret: return reinterpret(expr);
    case ExprKind::call: return call(expr);
    case ExprKind::lane: return {value(expr.operand(0)).at(expr.operand(1)->integer)};
    case ExprKind::vector: {
      Value result;
      for (const Expr& operand : expr->operands) result.push_back(value(operand)[0]);
      return result;
    }
    default: return elementwise(without_division(expr).value_or(expr));
  }
}

Value ValueDecoder::memory_access(const Expr& expr) {
  const bool is_load = expr.is(ExprKind::load);
  Statement statement{
      .model = is_load ? load_elements : take_address, .type = expr.type(), .guard = guard_, .span = span_};
  statement.places = {place(expr->buffer, expr->operands, is_load ? ir::Access::read : ir::Access::update)};
  auto safe = safe_values_.find(expr->buffer->id);
  if (safe == safe_values_.end()) safe = safe_values_.find(ir::storage_of(expr->buffer)->id);
  const bool has_safe_value = safe != safe_values_.end() && safe->second.type().scalar == expr.type().scalar;
  statement.operands = {has_safe_value ? value(safe->second) : Value{constant(0)}};
  Value result(expr.type().lanes);
  for (RegisterId& id : result) id = take(result_pool_);
  statement.results = {result};
  code_.instructions.push_back({.run = run_model, .statement = &code_.statements.emplace_back(std::move(statement))});
  return result;
}

Value ValueDecoder::reinterpret(const Expr& expr) {
  const Value source = value(expr.operand(0));
  const int from = expr.operand(0).type().scalar_bits();
  const int to = expr.type().scalar_bits();
  Value result;
  for (int lane = 0; lane < expr.type().lanes; ++lane) {
    const int first = lane * to / from;
    RegisterId bits = source.at(first);
    for (int part = 1; part < to / from; ++part) {
      bits =
          emit({.run = append_bits, .immediate = static_cast<uint32_t>(part * from)}, {bits, source.at(first + part)});
    }
    const Scalar holder = expr.type().is_boolean() ? Scalar::uint8 : expr.type().scalar;
    bits = emit({.run = extract_bits, .immediate = static_cast<uint32_t>(lane * to % from), .type = holder}, {bits});
    result.push_back(cast(expr.type().scalar, holder, bits));
  }
  return result;
}

Value ValueDecoder::call(const Expr& expr) {
  if (expr->name == "dot4") return value(expand_dot4(expr));
  Instruction instruction{.type = expr.type().scalar, .source = expr.operand(0).type().scalar};
  if (!choose_function(instruction, expr->name)) {
    throw ir::CompileError(span_, "the simulator does not know the function {}", expr->name);
  }
  std::span<const Expr> arguments = expr->operands;
  if (expr->name.starts_with("ieee_")) {
    instruction.rounding = static_cast<Rounding>(arguments.back()->integer & 3);
    arguments = arguments.first(arguments.size() - 1);
  }
  Value result;
  for (int lane = 0; lane < expr.type().lanes; ++lane) {
    std::vector<RegisterId> inputs;
    for (const Expr& argument : arguments) inputs.push_back(element_of(value(argument), lane));
    result.push_back(emit(instruction, inputs));
  }
  return result;
}

Value ValueDecoder::elementwise(const Expr& expr) {
  const ExprKind kind = expr->kind;
  const bool is_lazy = kind == ExprKind::select || kind == ExprKind::logical_and || kind == ExprKind::logical_or;
  std::vector<Value> operands;
  for (const Expr& operand : expr->operands) {
    const bool wanted = operands.size() == 1 && kind != ExprKind::logical_or;
    operands.push_back(is_lazy && !operands.empty() ? value_where(operand, operands[0], wanted) : value(operand));
  }
  const ir::Type source = expr.operand(0).type().element();
  Value result;
  for (int lane = 0; lane < expr.type().lanes; ++lane) {
    std::vector<RegisterId> inputs;
    inputs.reserve(operands.size());
    for (const Value& operand : operands) inputs.push_back(element_of(operand, lane));
    if (kind == ExprKind::select) {
      result.push_back(emit({.run = select_lanes}, inputs));
    } else if (kind == ExprKind::cast) {
      result.push_back(cast(expr.type().scalar, source.scalar, inputs[0]));
    } else {
      result.push_back(arithmetic(kind, expr.type().element(), source, std::move(inputs)));
    }
  }
  return result;
}

}  // namespace tilewright::sim
