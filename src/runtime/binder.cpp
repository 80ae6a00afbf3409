// Symbols are bound in three steps, from the surest evidence to the weakest:
//   1. an extent or a stride that is declared as the bare symbol;
//   2. a formula such as `m + n`, once it has a single unknown and is affine in it;
//   3. a stride that no index can use, such as that of an axis of extent 1. It is never compared.
#include "runtime/binder.h"

#include <algorithm>
#include <set>

#include "ir/traverse.h"
#include "runtime/float_bits.h"
#include "runtime/size_limits.h"
#include "support/integer.h"
#include "support/saturating.h"

namespace tilewright::runtime {
namespace {

using Kind = Argument::Kind;

constexpr int64_t largest_allocation = int64_t{1} << 46;

bool fits(__int128_t value, ir::Type type) {
  const int bits = type.is_boolean() ? 1 : type.scalar_bits();
  if (!type.is_signed()) return value >= 0 && value < __int128_t{1} << bits;
  return value >= -(__int128_t{1} << (bits - 1)) && value < __int128_t{1} << (bits - 1);
}

bool is_packed(ir::Type element) { return element.scalar_bits() == 4; }

bool accepts(ir::Type element, dlpack::DataType given) {
  const bool is_integer = given.code <= dlpack::TypeCode::unsigned_integer && given.lanes == 1;
  if (given == to_dlpack(element.scalar)) return true;
  if (is_packed(element)) return given.bits * given.lanes % 8 == 0 && given.bits != 0;
  if (element.is_boolean()) return is_integer && given.bits == 8;
  return element.scalar == ir::Scalar::pointer && is_integer && given.bits == 64;
}

// Counts the same memory in elements of another width. Fails unless the last axis is dense and divides evenly.
bool recount(Geometry& geometry, int64_t from_bits, int64_t to_bits) {
  if (geometry.rank == 0) return false;
  const size_t last = geometry.rank - 1;
  if (geometry.extents[last] > 1 && geometry.steps[last] != 1 && !geometry.is_empty()) return false;
  Geometry result = geometry;
  for (size_t axis = 0; axis <= last; ++axis) {
    int64_t& number = axis == last ? result.extents[axis] : result.steps[axis];
    number = saturating_multiply(number, from_bits);
    if (number % to_bits != 0 && (axis == last || geometry.extents[axis] > 1)) return false;
    number /= to_bits;
  }
  result.steps[last] = 1;
  geometry = result;
  return true;
}

int64_t bytes_of(int64_t elements, int64_t bits) { return saturating_add(saturating_multiply(elements, bits), 7) / 8; }

std::string describe(const std::vector<Formula>& formulas) {
  std::vector<ir::Expr> sources;
  sources.reserve(formulas.size());
  for (const Formula& formula : formulas) sources.push_back(formula.source);
  return join(sources);
}

}  // namespace

// One call, part of the way through being bound.
class Binder::Attempt {
 public:
  Attempt(const Binder& binder, std::span<Argument> arguments)
      : binder_(binder), formals_(binder.formals_), arguments_(arguments), origins_(formals_.size(), unbound) {
    binding_.slots.resize(formals_.size());
    binding_.bytes.resize(formals_.size());
  }

  Binding run() {
    // Scalars go first, because shapes may name them.
    for (size_t position = 0; position < arguments_.size(); ++position) {
      if (!binder_.argument(position).is_tensor()) bind_scalar(position);
    }
    for (size_t position = 0; position < arguments_.size(); ++position) {
      if (binder_.argument(position).is_tensor()) bind_tensor(position);
    }
    solve_postponed();
    for (const Observation& observation : unusable_strides_) {
      if (!is_known(*observation.formula)) bind_symbol(observation.formula->symbols[0], observation);
    }
    check_symbols();
    for (const size_t position : misshapen_) take_as_declared(position);
    for (size_t position = 0; position < arguments_.size(); ++position) {
      if (arguments_[position].kind == Kind::address) bind_address(position);
    }
    for (const Formula& assumption : binder_.assumptions_) check_assumption(assumption);
    for (size_t slot = 0; slot < formals_.size(); ++slot) {
      if (formals_[slot].is_allocated()) plan_allocation(slot);
    }
    for (const Limit& limit : binder_.limits_) check_limit(limit);
    return std::move(binding_);
  }

 private:
  static constexpr size_t unbound = SIZE_MAX;

  // One extent or stride of an argument, beside its declaration.
  struct Observation {
    const Formula* formula;
    int64_t value;
    size_t position;
    bool is_stride;
  };

  template <typename... Values>
  ir::ArgumentError error(size_t position, std::string_view pattern, const Values&... values) const {
    return binder_.error(binder_.argument(position), format(pattern, values...));
  }

  void bind_scalar(size_t position) {
    const Argument& argument = arguments_[position];
    const Formal& formal = binder_.argument(position);
    uint64_t& slot = binding_.slots[binder_.argument_slots_[position]];
    if (formal.type.scalar == ir::Scalar::pointer && argument.kind == Kind::tensor) {
      take_memory(position);
    } else if (argument.kind == Kind::none) {
      if (formal.is_used) throw error(position, "is None, but the kernel uses it");
    } else if (argument.kind == Kind::tensor) {
      throw error(position, "is a tensor, but it is declared as a scalar {}", formal.type);
    } else if (formal.type.is_float()) {
      slot = encode_float(argument.real, formal.type.scalar);
    } else if (argument.kind == Kind::real) {
      throw error(position, "is the float {}, but it is declared as {}", argument.real, formal.type);
    } else if (!fits(argument.integer, formal.type)) {
      throw error(position, "is {:.0f}, which does not fit in {}", argument.real, formal.type);
    } else {
      slot = static_cast<uint64_t>(argument.integer);
    }
  }

  void take_memory(size_t position) {
    const TensorView& tensor = arguments_[position].tensor;
    if (tensor.device != dlpack::Device{} && !tensor.device.is_cuda() && !tensor.device.is_npu()) {
      throw error(position, "is on {}, and kernels run on the host, an NVIDIA GPU or an Ascend NPU", tensor.device);
    }
    if (!binding_.first_tensor) {
      binding_.first_tensor = position;
      binding_.device = tensor.device;
    } else if (tensor.device != binding_.device) {
      throw error(position, "is on {}, but `{}` is on {}", tensor.device,
                  binder_.argument(*binding_.first_tensor).name(), binding_.device)
          .hint("move all the tensors of a call to one device");
    }
    if (tensor.is_read_only && binder_.argument(position).is_written) {
      throw error(position, "is read-only, but the kernel writes it");
    }
    const Geometry& geometry = tensor.geometry;
    for (size_t axis = 0; axis < geometry.rank; ++axis) {
      if (geometry.steps[axis] >= 0 || geometry.extents[axis] <= 1 || geometry.is_empty()) continue;
      throw error(position, "has a negative stride: its strides are ({})", join(geometry.strides()))
          .hint("pass a contiguous copy");
    }
    const size_t slot = binder_.argument_slots_[position];
    binding_.slots[slot] = tensor.address;
    binding_.bytes[slot] = bytes_of(geometry.reach(), tensor.element_bits());
    if (tensor.address == 0 && binding_.bytes[slot] != 0) throw error(position, "has a shape but no memory");
  }

  void bind_tensor(size_t position) {
    Argument& argument = arguments_[position];
    const Formal& formal = binder_.argument(position);
    if (argument.kind == Kind::none) {
      if (formal.is_used) throw error(position, "is None, but the kernel uses it");
      return;
    }
    if (argument.kind == Kind::address) return;  // Its size is known only when the symbols are.
    if (argument.kind != Kind::tensor) throw error(position, "is a number, but it is declared as a tensor");
    TensorView& tensor = argument.tensor;
    if (!accepts(formal.type, tensor.type)) {
      throw error(position, "has dtype {}, but it is declared as {}", tensor.type, formal.type);
    }
    take_memory(position);
    if (tensor.address % ceil_divide(formal.type.bits(), 8) != 0 && is_power_of_two(formal.type.bits())) {
      throw error(position, "starts at an address that is not a multiple of its element size")
          .hint("pass a contiguous copy");
    }
    if (tensor.element_bits() != formal.type.bits()) unpack(position);
    match_geometry(position);
  }

  // The adapter's kernels get bare pointers, and its programs count on that.
  bool may_be_misshapen(size_t position) const {
    return binder_.shape_rule_ == ShapeRule::bare_memory && binder_.argument(position).strides.empty() &&
           arguments_[position].tensor.geometry.is_dense();
  }

  // The same elements in another rank have one reading, and so has the leading part of a longer tensor. A shorter one
  // is safe only on the simulator, which tests each access against the memory that is really there.
  void take_as_declared(size_t position) {
    const Formal& formal = binder_.argument(position);
    if (!std::ranges::all_of(formal.shape, [&](const Formula& extent) { return is_known(extent); })) {
      throw mismatch({.position = position});
    }
    const Geometry declared = evaluate_geometry(formal);
    const Geometry& given = arguments_[position].tensor.geometry;
    if (given.count() < declared.count() && binding_.device.is_npu()) {
      throw mismatch({.position = position}).hint("declare the extent that varies with T.symbolic");
    }
    const bool has_one_reading = given.rank != declared.rank
                                     ? given.count() == declared.count()
                                     : given.count() > declared.count() &&
                                           std::ranges::equal(given.shape().subspan(1), declared.shape().subspan(1));
    if (has_one_reading) return;
    binding_.warnings.push_back(
        format("argument `{}` of `{}` has shape ({}), but its memory is read as the declared ({})", formal.name(),
               binder_.name_, join(given.shape()), join(declared.shape())));
  }

  void bind_address(size_t position) {
    const Formal& formal = binder_.argument(position);
    const __int128_t address = arguments_[position].integer;
    const size_t slot = binder_.argument_slots_[position];
    binding_.slots[slot] = static_cast<uint64_t>(address);
    binding_.bytes[slot] = bytes_of(evaluate_geometry(formal).reach(), formal.type.bits());
    const bool is_null = address == 0 && formal.is_used && binding_.bytes[slot] != 0;
    if (is_null || !fits(address, ir::Scalar::uint64) || address % ceil_divide(formal.type.scalar_bits(), 8) != 0) {
      throw error(position, "is {:.0f}, which is not the address of a {}", arguments_[position].real, formal.type);
    }
  }

  void unpack(size_t position) {
    const Formal& formal = binder_.argument(position);
    TensorView& tensor = arguments_[position].tensor;
    // Where the declared shape is known already, dense memory of the right size has only one reading.
    const auto is_known_formula = [&](const Formula& formula) { return is_known(formula); };
    if (is_packed(formal.type) && formal.strides.empty() && tensor.geometry.is_dense() &&
        std::ranges::all_of(formal.shape, is_known_formula)) {
      const Geometry declared = evaluate_geometry(formal);
      if (bytes_of(declared.count(), formal.type.bits()) == bytes_of(tensor.geometry.count(), tensor.element_bits())) {
        tensor.geometry = declared;
        return;
      }
    }
    if (!recount(tensor.geometry, tensor.element_bits(), formal.type.bits())) {
      throw error(position, "cannot be read as {}: its last dimension must be dense and hold whole elements",
                  formal.type);
    }
  }

  void match_geometry(size_t position) {
    const Formal& formal = binder_.argument(position);
    const Geometry& geometry = arguments_[position].tensor.geometry;
    size_t rank = geometry.rank;
    if (rank != formal.shape.size()) {
      if (!may_be_misshapen(position)) throw mismatch({.position = position});
      misshapen_.insert(position);
      while (rank > formal.shape.size() && geometry.extents[rank - 1] == 1) --rank;
      if (rank != formal.shape.size()) return;
    }
    for (size_t axis = 0; axis < rank; ++axis) {
      observe({&formal.shape[axis], geometry.extents[axis], position, false});
    }
    if (formal.strides.empty()) {
      if (geometry.is_dense()) return;
      throw error(position, "is not contiguous: it has shape ({}) and strides ({})", join(geometry.shape()),
                  join(geometry.strides()))
          .hint("pass a contiguous copy, or declare it as a T.StridedTensor");
    }
    const bool is_empty = geometry.is_empty();
    for (size_t axis = 0; axis < geometry.rank; ++axis) {
      const Formula& stride = formal.strides[axis];
      if (geometry.extents[axis] > 1 && !is_empty) {
        observe({&stride, geometry.steps[axis], position, true});
      } else if (stride.source.is(ir::ExprKind::variable)) {
        const int64_t step = geometry.steps[axis];
        unusable_strides_.push_back(
            {&stride, step >= 0 && fits(step, stride.source.type()) ? step : 0, position, true});
      }
    }
  }

  bool is_known(const Formula& formula) const {
    return std::ranges::all_of(formula.symbols, [&](size_t slot) { return origins_[slot] != unbound; });
  }

  void observe(const Observation& observation) {
    const Formula& formula = *observation.formula;
    if (is_known(formula)) {
      if (formula.value.evaluate(binding_.slots) == observation.value) return;
      if (!may_be_misshapen(observation.position)) throw mismatch(observation);
      misshapen_.insert(observation.position);
    } else if (formula.source.is(ir::ExprKind::variable)) {
      bind_symbol(formula.symbols[0], observation);
    } else {
      postponed_.push_back(observation);
    }
  }

  void bind_symbol(size_t slot, const Observation& observation) {
    const Formal& symbol = formals_[slot];
    if (!fits(observation.value, symbol.type)) {
      throw error(observation.position, "makes `{}` {}, which does not fit in {}", symbol.name(), observation.value,
                  symbol.type)
          .hint(R"(declare it as T.dynamic("{}", T.int64))", symbol.name());
    }
    binding_.slots[slot] = static_cast<uint64_t>(observation.value);
    origins_[slot] = observation.position;
  }

  void solve_postponed() {
    while (std::erase_if(postponed_, [&](const Observation& observation) { return solve(observation); }) > 0) {
    }
  }

  // Whether the observation is dealt with.
  bool solve(const Observation& observation) {
    const Formula& formula = *observation.formula;
    const auto is_unknown = [&](size_t slot) { return origins_[slot] == unbound; };
    const auto unknowns = std::ranges::count_if(formula.symbols, is_unknown);
    if (unknowns > 1) return false;
    if (unknowns == 1) {
      const size_t slot = *std::ranges::find_if(formula.symbols, is_unknown);
      if (!is_affine(formula.source, formals_[slot].parameter.variable)) return false;
      binding_.slots[slot] = 1;
      const int64_t at_one = formula.value.evaluate(binding_.slots);
      binding_.slots[slot] = 0;
      const int64_t at_zero = formula.value.evaluate(binding_.slots);
      if (at_one == at_zero) return false;
      Observation solution = observation;
      solution.value =
          floor_divide(saturating_subtract(observation.value, at_zero), saturating_subtract(at_one, at_zero));
      binding_.slots[slot] = static_cast<uint64_t>(solution.value);
      if (solution.value < 0 || formula.value.evaluate(binding_.slots) != observation.value) {
        throw mismatch(observation)
            .note("no size `{}` makes `{}` equal to {}", formals_[slot].name(), formula.source, observation.value);
      }
      bind_symbol(slot, solution);
    }
    observe(observation);
    return true;
  }

  bool is_size_of_one_absent_tensor(const ir::Expr& symbol) const {
    std::vector<Kind> owners;
    for (size_t position = 0; position < arguments_.size(); ++position) {
      const auto names_it = [&](const Formula& extent) { return ir::uses(extent.source, symbol); };
      if (std::ranges::any_of(binder_.argument(position).shape, names_it)) owners.push_back(arguments_[position].kind);
    }
    return owners == std::vector{Kind::none};
  }

  void check_symbols() {
    for (const Observation& observation : postponed_) {
      if (is_known(*observation.formula)) observe(observation);
    }
    for (size_t slot = 0; slot < formals_.size(); ++slot) {
      const Formal& formal = formals_[slot];
      if (formal.parameter.role != ir::Role::symbol || !formal.is_used || origins_[slot] != unbound) continue;
      if (is_size_of_one_absent_tensor(formal.parameter.variable)) continue;  // Its slot stays 0.
      throw binder_.error(format("cannot tell the value of `{}` from its arguments", formal.name()))
          .hint("pass a tensor that has `{}` as one of its dimensions or strides", formal.name());
    }
  }

  void check_assumption(const Formula& assumption) const {
    if (!is_known(assumption) || assumption.value.evaluate(binding_.slots) != 0) return;
    ir::ArgumentError problem = binder_.error(format("assumes `{}`, which is false for this call", assumption.source));
    explain(assumption, problem);
    throw ir::ArgumentError(problem);
  }

  void check_limit(const Limit& limit) const {
    const int64_t size = limit.size.value.evaluate(binding_.slots);
    if (size == static_cast<int32_t>(size) || limit.is_reached.evaluate(binding_.slots) == 0) return;
    ir::ArgumentError problem(limit.span, "`{}` is {} in this call of `{}`, which does not fit in int32",
                              limit.size.source, size, binder_.name_);
    explain(limit.size, problem);
    problem.hint(R"hint(give its terms 64 bits, as in T.dynamic("n", T.int64))hint");
    throw ir::ArgumentError(problem);
  }

  Geometry evaluate_geometry(const Formal& formal) const {
    Geometry geometry{.rank = formal.shape.size()};
    for (size_t axis = 0; axis < geometry.rank; ++axis) {
      geometry.extents[axis] = formal.shape[axis].value.evaluate(binding_.slots);
    }
    geometry.make_dense();
    for (size_t axis = 0; axis < formal.strides.size(); ++axis) {
      geometry.steps[axis] = formal.strides[axis].value.evaluate(binding_.slots);
    }
    return geometry;
  }

  void plan_allocation(size_t slot) {
    const Formal& formal = formals_[slot];
    Geometry geometry = evaluate_geometry(formal);
    const auto refuse = [&](std::string_view reason) {
      ir::ArgumentError problem = binder_.error(
          format("cannot allocate `{}` with shape ({}): {}", formal.name(), join(geometry.shape()), reason));
      for (const Formula& extent : formal.shape) explain(extent, problem);
      return problem;
    };
    for (size_t axis = 0; axis < geometry.rank; ++axis) {
      if (geometry.extents[axis] < 0) throw refuse("an extent is negative");
      if (!fits(geometry.extents[axis], formal.shape[axis].source.type())) throw refuse("an extent overflows its type");
      if (geometry.steps[axis] < 0) throw refuse("a stride is negative");
    }
    binding_.bytes[slot] = bytes_of(geometry.reach(), formal.type.bits());
    if (binding_.bytes[slot] > largest_allocation) throw refuse("it is too large");

    const int64_t allocated_bits = std::max(8, formal.type.scalar_bits());
    if (allocated_bits != formal.type.bits() && !recount(geometry, formal.type.bits(), allocated_bits)) {
      // Rows that do not end on a byte cannot be told apart in a tensor of bytes.
      geometry = {.rank = 1, .extents = {binding_.bytes[slot] * 8 / allocated_bits}, .steps = {1}};
    }
    binding_.allocations.push_back({slot, geometry});
  }

  ir::ArgumentError mismatch(const Observation& observation) const {
    const Formal& formal = binder_.argument(observation.position);
    const TensorView& tensor = arguments_[observation.position].tensor;
    ir::ArgumentError problem = observation.is_stride
                                    ? error(observation.position, "has strides ({}), but it is declared with ({})",
                                            join(tensor.geometry.strides()), describe(formal.strides))
                                    : error(observation.position, "has shape ({}), but it is declared with ({})",
                                            join(tensor.geometry.shape()), describe(formal.shape));
    if (tensor.element_bits() != formal.type.bits()) problem.note("both count {} elements", formal.type);
    if (observation.formula != nullptr) explain(*observation.formula, problem);
    return problem;
  }

  // Says what each scalar of the formula is in this call, and where that came from.
  void explain(const Formula& formula, ir::ArgumentError& problem) const {
    for (size_t slot = 0; slot < formals_.size(); ++slot) {
      const Formal& formal = formals_[slot];
      if (!formal.type.is_integer() || formal.is_tensor() || !ir::uses(formula.source, formal.parameter.variable))
        continue;
      const auto value = static_cast<int64_t>(binding_.slots[slot]);
      if (formal.parameter.role == ir::Role::argument) {
        problem.note("argument `{}` is {}", formal.name(), value);
      } else if (origins_[slot] != unbound) {
        problem.note("`{}` is {}, from `{}`", formal.name(), value, binder_.argument(origins_[slot]).name());
      }
    }
  }

  const Binder& binder_;
  const std::vector<Formal>& formals_;
  std::span<Argument> arguments_;
  std::vector<size_t> origins_;  // For each symbol's slot, the position of the argument that bound it.
  std::vector<Observation> postponed_;
  std::vector<Observation> unusable_strides_;
  std::set<size_t> misshapen_;  // Positions.
  Binding binding_;
};

std::string allocated_type(ir::Type element) {
  switch (element.scalar) {
    case ir::Scalar::float4_e2m1fn: return "float4_e2m1fn_x2";
    case ir::Scalar::int4: return "int8";
    case ir::Scalar::uint4: return "uint8";
    case ir::Scalar::pointer: return "int64";
    default: return to_string(element.element());
  }
}

Binder::Binder(const ir::Program& program, ShapeRule shape_rule)
    : name_(program.name), span_(program.span), shape_rule_(shape_rule), formals_(formals_of(program)) {
  for (size_t slot = 0; slot < formals_.size(); ++slot) {
    if (formals_[slot].parameter.role == ir::Role::argument) argument_slots_.push_back(slot);
  }
  for (const ir::Expr& assumption : program.assumptions) assumptions_.push_back(formula_of(assumption, program));
  for (const auto& [size, is_reached, span] : size_limits_of(program)) {
    limits_.push_back({formula_of(size, program), {is_reached, program}, span});
  }
}

Binding Binder::bind(std::span<Argument> arguments) const {
  check_count(arguments.size());
  return Attempt(*this, arguments).run();
}

std::optional<std::string> Binder::surplus(size_t count) const {
  if (shape_rule_ == ShapeRule::exact || count <= argument_count() || count > formals_.size()) return std::nullopt;
  std::vector<std::string> names;
  for (size_t slot = argument_count(); slot < count; ++slot) {
    if (!formals_[slot].is_allocated()) return std::nullopt;
    names.push_back(formals_[slot].name());
  }
  return format("`{}` allocates {} itself, so what is passed for that is not written", name_, join(names));
}

void Binder::check_count(size_t count) const {
  if (count == argument_count()) return;
  std::vector<std::string> arguments;
  std::vector<std::string> outputs;
  for (const Formal& formal : formals_) {
    if (formal.parameter.role == ir::Role::argument) arguments.push_back(formal.name());
    if (formal.parameter.role == ir::Role::output) outputs.push_back(formal.name());
  }
  ir::ArgumentError problem = error(format("takes {} argument{} ({}), but got {}", arguments.size(),
                                           arguments.size() == 1 ? "" : "s", join(arguments), count));
  if (count > arguments.size() && !outputs.empty()) problem.note("the call allocates and returns {}", join(outputs));
  throw ir::ArgumentError(problem);
}

ir::ArgumentError Binder::error(const Formal& formal, std::string_view problem) const {
  return {formal.parameter.span, "argument `{}` of `{}` {}", formal.name(), name_, problem};
}

ir::ArgumentError Binder::error(std::string_view problem) const { return {span_, "`{}` {}", name_, problem}; }

}  // namespace tilewright::runtime
