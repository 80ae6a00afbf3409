// Every kind of expression, on every type, goes through NVRTC.
#include "cuda_emit/compiled.h"
#include "ir/combiner.h"
#include "ir/make.h"
#include "ir/math_functions.h"

namespace tilewright::cuda {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Scalar;
using ir::Type;

std::vector<Type> types(int lanes) {
  std::vector<Type> all;
  for (int scalar = 0; scalar < static_cast<int>(Scalar::pointer); ++scalar)
    all.emplace_back(static_cast<Scalar>(scalar), lanes);
  return all;
}

// Gathers the statements that the verifier accepts.
class Sweep {
 public:
  Sweep() : program_(test::parse("kernel sweep(tx in 0..32):\n  pass")) {
    for (const Type type : types(1)) {
      tensors_.push_back(ir::make_buffer({.name = to_string(type), .element = type, .shape = {4096}}));
      program_.parameters.push_back({.buffer = tensors_.back()});
    }
    program_.tensor_alignment = 16;
  }

  ir::Region place(Type type, int slot) const {
    return ir::point(tensors_[static_cast<size_t>(type.scalar)], {program_.kernels[0].thread_index * 64 + slot * 16});
  }
  Expr input(Type type, int slot = 0) const {
    return ir::load(place(type, slot).buffer, place(type, slot).starts, type);
  }

  void add(ir::Op op) {
    ir::Kernel trial = program_.kernels[0];
    trial.body = {std::move(op)};
    try {
      ir::verify(trial, program_);
      body_.push_back(trial.body[0]);
    } catch (const ir::CompileError&) {
      // This operation does not take these types.
    }
  }
  void store(const Expr& value) { add(ir::Op(ir::ops::store, {place(value.type(), 3)}, {value})); }
  void store(ExprKind kind, Type type, std::vector<Expr> operands) {
    store(Expr(ir::ExprNode{.kind = kind, .type = type, .operands = std::move(operands)}));
  }

  // In small kernels, because the compilers' time grows faster than a function's length.
  void expect_compiles(int architecture, size_t at_least, bool fast_math = false) const {
    constexpr size_t per_kernel = 16;
    EXPECT_GE(body_.size(), at_least);
    ir::Program program = program_;
    program.options.fast_math = fast_math;
    for (size_t index = 0; index < body_.size(); ++index) {
      if (index % per_kernel == 0) program.kernels.push_back(program_.kernels[0]);
      program.kernels.back().body.push_back(body_[index]);
    }
    program.options.compile_flags = {"--diag-suppress=177"};  // Unused results.
    const Binary binary = compile_binary(emit(program, {architecture}), program.options, {architecture});
    EXPECT_EQ(binary.log.find("warning"), std::string::npos) << binary.log.substr(binary.log.find("warning"), 1000);
  }

 private:
  ir::Program program_;
  std::vector<ir::Buffer> tensors_;
  ir::Block body_;
};

std::vector<Type> scalars_and_some_vectors() {
  std::vector<Type> all = types(1);
  all.insert(all.end(), {{Scalar::boolean, 4},
                         {Scalar::int4, 2},
                         {Scalar::float16, 2},
                         {Scalar::bfloat16, 4},
                         {Scalar::float8_e4m3fn, 2},
                         {Scalar::float32, 2}});
  return all;
}

TEST_F(Compiled, Operators) {
  Sweep sweep;
  for (const Type type : scalars_and_some_vectors()) {
    const Type truth(Scalar::boolean, type.lanes);
    for (auto number = static_cast<int>(ExprKind::negate); number < static_cast<int>(ExprKind::select); ++number) {
      const auto kind = static_cast<ExprKind>(number);
      sweep.store(kind, type, {sweep.input(type)});
      sweep.store(kind, ir::is_comparison(kind) ? truth : type, {sweep.input(type), sweep.input(type, 1)});
    }
    sweep.store(ir::select(sweep.input(truth), sweep.input(type), ir::identity(ir::Combiner::max, type)));
    sweep.store(ir::select(sweep.input(Scalar::boolean), sweep.input(type), ir::zero(type)));
  }
  sweep.expect_compiles(80, 400);
}

TEST_F(Compiled, Conversions) {
  Sweep sweep;
  for (const Type from : types(1)) {
    for (const Type to : types(1)) {
      sweep.store(ir::cast(to, sweep.input(from)));
      sweep.store(ir::reinterpret(to, sweep.input(from)));
    }
    for (const Type other : {Scalar::float32, Scalar::float16}) {
      for (const int lanes : {2, 8}) {
        sweep.store(ir::cast(other.with_lanes(lanes), sweep.input(from.with_lanes(lanes))));
        sweep.store(ir::cast(from.with_lanes(lanes), sweep.input(other.with_lanes(lanes))));
      }
    }
    for (const Type wide : {Scalar::float32, Scalar::float64, Scalar::int64}) {
      for (const int rounding : {1, 2}) sweep.store(ir::call("ieee_cast", from, {sweep.input(wide), rounding}));
    }
    sweep.store(ir::call("stochastic_cast", from, {sweep.input(Scalar::float32), sweep.input(Scalar::uint32)}));
  }
  for (const int architecture : {80, 120}) sweep.expect_compiles(architecture, 600);
}

TEST_F(Compiled, MathFunctions) {
  Sweep sweep;
  for (const Type type : std::vector<Type>{
           Scalar::float32, Scalar::float64, {Scalar::bfloat16, 2}, Scalar::int8, Scalar::int32, Scalar::uint64}) {
    for (const auto& [name, arity] : ir::math_functions) {
      std::vector<Expr> arguments(arity, sweep.input(type));
      if (arity > 1) arguments[1] = sweep.input(name == "ldexp" ? Type(Scalar::int32, type.lanes) : type, 1);
      if (name.starts_with("ieee_")) arguments.back() = 3;
      const bool counts = name == "popcount" || name == "count_leading_zeros";
      const Scalar result = name.starts_with("is") ? Scalar::boolean : counts ? Scalar::int32 : type.scalar;
      sweep.store(ir::call(std::string(name), {result, type.lanes}, arguments));
    }
  }
  const Type bytes(Scalar::int8, 4);
  sweep.store(ir::call("dot4", Scalar::int32, {sweep.input(bytes), sweep.input(bytes, 1), sweep.input(Scalar::int32)}));
  sweep.expect_compiles(80, 200);
  sweep.expect_compiles(90, 200, true);
}

TEST_F(Compiled, AtomicsAndShuffles) {
  Sweep sweep;
  std::vector<Type> all = types(1);
  all.insert(all.end(), {{Scalar::float16, 2}, {Scalar::bfloat16, 8}, {Scalar::float32, 4}, {Scalar::int32, 2}});
  const auto with_result = [](ir::Op op, Type type) {
    op.results = {ir::variable("result", type)};
    return op;
  };
  for (const Type type : all) {
    for (const char* combiner : {"sum", "max", "bit_or"}) {
      if (type.is_float() && combiner[0] == 'b') continue;
      ir::Op atomic(ir::ops::atomic, {sweep.place(type, 0)}, {sweep.input(type, 1)}, {{"combiner", combiner}});
      sweep.add(atomic);
      atomic.attributes.set("order", "seq_cst");
      sweep.add(with_result(atomic, type));
    }
    const Expr everyone = ir::integer(Scalar::uint32, -1);
    sweep.add(with_result(ir::Op(ir::ops::shuffle, {}, {sweep.input(type), 1, 16, everyone}, {{"mode", "up"}}), type));
    if (type.bits() < 8 || type.lanes > 1) continue;
    sweep.add(
        with_result(ir::Op(ir::ops::vote, {}, {sweep.input(type), everyone}, {{"mode", "match_all"}}), Scalar::uint32));
    sweep.add(with_result(ir::Op(ir::ops::atomic_load, {sweep.place(type, 0)}, {}, {{"order", "acquire"}}), type));
    sweep.add(ir::Op(ir::ops::atomic_store, {sweep.place(type, 0)}, {sweep.input(type, 1)}, {{"order", "seq_cst"}}));
  }
  for (const int architecture : {80, 90}) sweep.expect_compiles(architecture, 150);
}

}  // namespace
}  // namespace tilewright::cuda
