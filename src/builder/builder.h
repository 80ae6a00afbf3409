// Builds a program one statement at a time, in source order.
//
// This class keeps the position, the open scopes and the effects that have not happened yet. The
// language's operations are free functions over it, in the other headers of this folder. They throw
// a CompileError at the current position, after which the builder is not to be used again.
//
// An expression is only a description until a statement takes it. One that has an effect, such as
// an atomic that returns the old value, is a placeholder variable with a recipe. `flatten` runs the
// recipe, once, at the first statement that needs the value and under the guards around that use:
//
//   x = select(ready, atomic_add(a[0], 1), 0)   =>   if ready: chosen[0] = atomic [a[0]] (1)
//                                                    else:     chosen[0] = 0
//                                                    x = let chosen[0]
#pragma once

#include <functional>
#include <map>

#include "arith/facts.h"
#include "ir/combiner.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"

namespace tilewright::builder {

using ir::Buffer;
using ir::Expr;
using ir::ExprKind;
using ir::Op;
using ir::Region;
using ir::Scalar;
using ir::Space;
using ir::Type;
using Exprs = std::vector<Expr>;
namespace ops = ir::ops;

struct Reducer {
  ir::Combiner combiner = ir::Combiner::sum;
  Expr initial;       // Defined while contributions are being collected.
  int64_t scope = 0;  // Where the collecting started, and inside how many loops.
  size_t loops = 0;
  bool is_legacy = false;  // Started by a fill, and updated by stores.
  Buffer result;           // The fragment that a legacy reducer's name stands for once it is finalized.
  bool is_finalized = false;
};

// Where the elements of a global tensor really are.
struct TensorLayout {
  Buffer tensor;
  Exprs indices;
  Exprs outputs;
  Exprs extents;  // Of the outputs.
};

// What is known about the kernel being built, beyond its statements.
struct KernelState {
  ir::Kernel kernel;
  std::array<int64_t, 3> thread_extents{1, 1, 1};
  size_t grid_rank = 0;
  ir::Block prologue;  // Runs first, on the whole block.
  std::map<Buffer, Reducer, ir::BufferOrder> reducers;
  std::vector<TensorLayout> tensor_layouts;
  Buffer random_state;
  bool may_have_exited = false;
};

inline bool is_barrier(const Op& op) {
  return (op.is(ops::sync_threads) && op.operands.empty()) || op.is(ops::sync_grid);
}

class Builder {
 public:
  using Recipe = std::function<Expr(Builder&)>;

  explicit Builder(std::string name, ir::Span span = {});
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  // ---- Position ----

  // `names` are the targets of the source statement. What it creates takes them in order.
  void move_to(ir::Span span, std::vector<std::string> names = {});
  const ir::Span& span() const { return span_; }
  std::string take_name(std::string_view fallback);

  template <typename... Values>
  ir::CompileError error(std::string_view pattern, const Values&... values) const {
    return ir::CompileError(span_, pattern, values...);
  }

  // The next error is one that TileLang finds only when it compiles, so a program that is never compiled may have it.
  void postpone_refusal() { is_refusal_postponed_ = true; }
  bool is_refusal_postponed() const { return is_refusal_postponed_; }

  // ---- The program and the open kernel ----

  ir::Program& program() { return program_; }
  bool is_in_kernel() const { return kernel_ != nullptr; }
  KernelState& kernel();  // Refuses if none is open.
  const KernelState* open_kernel() const { return kernel_.get(); }
  void begin_kernel(KernelState state);
  KernelState end_kernel();
  // Makes an allocation or a view known. One made outside a kernel is visible in all of them.
  Buffer add_buffer(ir::BufferNode node);
  Buffer add_program_buffer(ir::BufferNode node);
  // From now on `variable` stands for `value`.
  void alias(const Expr& variable, Expr value) { deferred_[variable->id].value = std::move(value); }
  // Variables that statements used and no statement defines, each with its first use.
  const std::map<Expr, ir::Span, ir::ExprOrder>& free_variables() const { return free_variables_; }
  bool is_launch_constant(const Expr& value) const;  // It is made of the program's scalars alone.

  // ---- Scopes ----

  // Starts the first block of a statement whose operands are already flat.
  void open(Op op);
  void next_block();
  Op close();  // Returns the statement, for the caller to `append`.
  Op& innermost() { return scopes_.back().op; }
  // The open statements, innermost first.
  std::vector<const Op*> enclosing() const;
  bool is_inside(const ir::OpInfo& kind) const;
  // Names in the source live as long as a kernel, a loop or an arm. These identify that scope.
  int64_t scope() const;
  bool is_open(int64_t scope) const;
  // Loop ranges and named values, but never conditions: the meaning of a program must not depend on them.
  const arith::Facts& facts() const { return scopes_.back().facts; }

  // Between these the source is evaluating an operand that may be skipped, where no statement can stand.
  void begin_optional() { ++optional_depth_; }
  void end_optional() { --optional_depth_; }
  void require_unconditional() const;

  // ---- Statements and values ----

  void emit(Op op);                               // Flattens its operands, then appends it.
  Expr emit(Op op, std::string name, Type type);  // The same, with one result.
  void append(Op op);

  Expr defer(Type type, Recipe recipe);
  Expr defer_draw(Type type, Recipe recipe);  // Of a random number.
  bool has_draws(const Expr& value) const;    // That have not been made yet.
  // The value with a draw of its own in place of each of those.
  Expr redrawn(const Expr& value);
  bool has_effects(const Expr& value) const;
  // Runs the recipes in `value` and checks that all it names is in scope.
  Expr flatten(const Expr& value);
  Region flatten(Region region);
  // The value as it is now, under a name. Outside a kernel it stays symbolic.
  Expr bind(std::string name, const Expr& value);
  // The value as it is now. It gets a name only if a store could change it.
  Expr snapshot(const Expr& value);
  Region snapshot(Region region);

 private:
  struct Scope {
    Op op;  // Has no descriptor in the scopes of the program and of a kernel.
    size_t block = 0;
    int64_t id = 0;
    arith::Facts facts;
  };
  struct Deferred {
    Recipe recipe;
    Expr value;
    bool is_draw = false;
  };

  void push_scope(Op op);
  void define(const Expr& variable);
  void check_visible(const Buffer& buffer) const;
  Expr flatten_variable(const Expr& variable);
  Expr flatten_choice(const Expr& condition, const Expr& if_true, const Expr& if_false);

  ir::Program program_;
  std::unique_ptr<KernelState> kernel_;
  std::vector<Scope> scopes_;
  int64_t scope_count_ = 0;
  int64_t statement_count_ = 0;
  int optional_depth_ = 0;
  bool is_refusal_postponed_ = false;
  ir::Span span_;
  std::vector<std::string> names_;
  size_t names_taken_ = 0;
  std::map<uint64_t, int64_t> scope_of_;  // By the id of a variable or buffer.
  std::map<uint64_t, Deferred> deferred_;
  std::map<Expr, ir::Span, ir::ExprOrder> free_variables_;
};

}  // namespace tilewright::builder
