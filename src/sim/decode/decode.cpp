// Lays statements out in source order, with jumps for control flow and a model for everything else.
#include "sim/decode/decode.h"

#include <algorithm>

#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/foreign_calls.h"
#include "sim/cuda/models.h"
#include "sim/decode/expand.h"
#include "sim/decode/values.h"
#include "sim/machine/arithmetic.h"
#include "sim/models/tiles.h"
#include "targets/cuda/ops.h"

namespace tilewright::sim {
namespace {

namespace ops = ir::ops;
using ir::Op;

Model find_model(const ir::OpInfo* info) {
  for (const ModelTable table :
       {access_models(), warp_models(), gate_models(), phase_barrier_models(), queue_models(), report_models(),
        tile_models(), tensor_core_models(), tensor_copy_models(), register_models()}) {
    const auto entry = std::ranges::find(table, info, &ModelEntry::info);
    if (entry != table.end()) return entry->model;
  }
  return nullptr;
}

// Launches never overlap here.
bool has_no_effect(const Op& op) {
  return op.is(ops::annotate_layout) || op.is(ops::annotate_safe_value) || op.is(ops::launch_wait) ||
         op.is(ops::launch_release);
}

// A fence lets relaxed atomics order other accesses. Rather than pair the two up, all atomics then do.
void take_memory_fences(ir::Kernel& kernel, Code& code) {
  ir::rewrite_ops(kernel.body, [&](Op op, ir::Block& block) {
    if (op.is(ops::call_foreign) && op.results.empty() && op.attributes.text("function").starts_with("__threadfence")) {
      code.has_memory_fence = code.has_ordered_atomics = true;
    } else {
      block.push_back(std::move(op));
    }
  });
}

class Decoder {
 public:
  Decoder(Code& code, const ir::Program& program)
      : code_(code), values_(code, program), team_{0, static_cast<int>(code.kernel.threads)} {}

  void run() {
    block(code_.kernel.body, code_.kernel.span);
    emit({.run = exit_lanes});
  }

 private:
  // The jumps that wait for a loop's labels.
  struct Loop {
    std::vector<uint32_t> breaks;
    std::vector<uint32_t> continues;
  };

  uint32_t here() const { return static_cast<uint32_t>(code_.instructions.size()); }
  uint32_t emit(const Instruction& instruction) {
    code_.instructions.push_back(instruction);
    return here() - 1;
  }
  void land(uint32_t jump) { code_.instructions[jump].immediate = here(); }

  void block(std::span<const Op> body, const ir::Span& outer) {
    const size_t mark = values_.variable_mark();
    for (const Op& op : body) {
      Statement& statement = code_.statements.emplace_back(
          Statement{.op = &op, .start = here(), .team = team_, .span = op.span.file ? op.span : outer});
      values_.begin_statement(statement.span);
      decode(op, statement);
    }
    values_.free_variables(mark);
  }

  void decode(const Op& op, Statement& statement) {
    if (op.is(ops::let)) return values_.bind(op.results[0], keep(op.operands[0]));
    if (op.is(ops::group)) return block(op.body(), statement.span);
    if (op.is(ops::branch)) return branch(op, statement);
    if (op.is(ops::team)) return team(op, statement);
    if (op.is(ops::loop)) return counted_loop(op, statement);
    if (op.is(ops::while_loop)) return while_loop(op, statement);

    if (ir::is_loop_jump(op)) {
      if (loops_.empty()) ir::internal_error("{} is outside any loop", op.info->name);
      (op.is(ops::break_loop) ? loops_.back().breaks : loops_.back().continues).push_back(emit({.run = jump_always}));
    } else if (op.is(ops::exit_thread)) {
      emit({.run = exit_lanes});
    } else if (!has_no_effect(op)) {
      modelled(op, statement);
    }
  }

  Value keep(const ir::Expr& expr) {
    Value value = values_.value(expr);
    if (expr.is(ir::ExprKind::constant) || expr.is(ir::ExprKind::variable)) return value;
    Value variable = values_.allocate_variable(expr.type());
    for (size_t lane = 0; lane < variable.size(); ++lane) {
      emit({.run = move_active, .out = variable[lane], .in = {value[lane]}});
    }
    return variable;
  }

  uint32_t jump_if_false(const Op& op, const Statement& statement) {
    return emit({.run = jump_unless, .in = {values_.value(op.operands[0])[0]}, .statement = &statement});
  }

  void branch(const Op& op, const Statement& statement) {
    uint32_t jump = jump_if_false(op, statement);
    block(op.blocks[0], statement.span);
    if (!op.blocks[1].empty()) {
      const uint32_t skip = emit({.run = jump_always});
      land(std::exchange(jump, skip));
      block(op.blocks[1], statement.span);
    }
    land(jump);
  }

  void team(const Op& op, Statement& statement) {
    statement.team = team_of(op);
    const Team outer = std::exchange(team_, statement.team);
    const uint32_t jump = emit({.run = jump_unless_in_team, .statement = &statement});
    block(op.body(), statement.span);
    land(jump);
    team_ = outer;
  }

  // A step that ends the body keeps the team's trips together, so `continue` must not skip it.
  void loop_body(const Op& op, const Statement& statement, uint32_t exit, const Instruction& repeat) {
    const std::span<const Op> body = op.body();
    const size_t tail = !body.empty() && body.back().is(step) ? 1 : 0;
    loops_.push_back({.breaks = {exit}});
    block(body.first(body.size() - tail), statement.span);
    for (const uint32_t jump : loops_.back().continues) land(jump);
    block(body.last(tail), statement.span);
    emit(repeat);
    for (const uint32_t jump : loops_.back().breaks) land(jump);
    loops_.pop_back();
  }

  void counted_loop(const Op& op, const Statement& statement) {
    const size_t mark = values_.variable_mark();
    const RegisterId extent = keep(op.operands[0])[0];
    const RegisterId index = values_.allocate_variable(op.results[0].type())[0];
    values_.bind(op.results[0], {index});
    emit({.run = move_active, .out = index, .in = {values_.constant(0)}});
    const uint32_t test = emit({.run = jump_unless_below, .in = {index, extent}, .statement = &statement});
    loop_body(op, statement, test, {.run = repeat_counted, .out = index, .immediate = test});
    values_.free_variables(mark);
  }

  void while_loop(const Op& op, const Statement& statement) {
    loop_body(op, statement, jump_if_false(op, statement),
              {.run = repeat_while, .immediate = statement.start, .statement = &statement});
  }

  void modelled(const Op& op, Statement& statement) {
    statement.model = find_model(op.info);
    if (statement.model == nullptr)
      throw ir::CompileError(statement.span, "the simulator cannot run {}", op.info->name);
    for (const ir::Expr& operand : op.operands) statement.operands.push_back(values_.value(operand));
    for (int index = 0; index < op.info->regions; ++index) {
      const ir::Region& region = op.regions.at(index);
      statement.places.push_back(values_.place(region.buffer, region.starts, op.info->access[index]));
    }
    for (const ir::Region& region : std::span(op.regions).subspan(op.info->regions)) {
      if (op.is(ops::gemm_wait) && region.buffer->space == ir::Space::local) {
        statement.places.push_back(values_.place(region.buffer, {}, ir::Access::none));
      }
    }
    for (const ir::Expr& result : op.results) {
      statement.results.push_back(values_.allocate_variable(result.type()));
      values_.bind(result, statement.results.back());
    }
    if (!op.operands.empty() || !op.results.empty()) {
      statement.type = (op.operands.empty() ? op.results : op.operands)[0].type();
      statement.width = Width(statement.type);
    }
    emit({.run = run_model, .statement = &statement});
    note_effects(op, statement);
  }

  void note_effects(const Op& op, const Statement& statement) {
    const bool is_atomic = op.is(ops::atomic) || op.is(ops::atomic_load) || op.is(ops::atomic_store);
    const bool is_global = !statement.places.empty() && statement.places.back()->storage->memory == Memory::global;
    const bool shares_bytes = op.is(ops::store) && statement.type.scalar_bits() < 8;
    if (op.is(ops::print) || op.is(ops::sync_grid) ||
        (is_global && (is_atomic || shares_bytes || op.attributes.has("combiner")))) {
      code_.has_independent_blocks = false;
    }
    if (op.is(ops::async_load)) code_.has_async_loads = true;
    if (is_atomic && op.attributes.text("order", "relaxed") != "relaxed") code_.has_ordered_atomics = true;
    if ((op.is(ops::barrier_init) || op.is(cuda::ops::mbarrier_init)) &&
        std::ranges::count(barrier_storages_, statement.places[0]->storage) == 0) {
      barrier_storages_.push_back(statement.places[0]->storage);
      code_.phase_barriers += statement.places[0]->storage->bytes / 8;
    }
  }

  Code& code_;
  ValueDecoder values_;
  Team team_;
  std::vector<Loop> loops_;
  std::vector<const Storage*> barrier_storages_;
};

}  // namespace

std::unique_ptr<const Code> decode_kernel(ir::Kernel kernel, const ir::Program& program) {
  constexpr int64_t thread_limit = 1024;
  constexpr int64_t cluster_limit = 16;
  if (kernel.threads < 1 || kernel.threads > thread_limit) {
    throw ir::CompileError(kernel.span, "a block has 1 to {} threads, not {}", thread_limit, kernel.threads);
  }
  const auto [x, y, z] = kernel.cluster;
  if (std::min({x, y, z}) < 1 || std::max({x, y, z}) > cluster_limit || x * y * z > cluster_limit) {
    throw ir::CompileError(kernel.span, "a cluster has 1 to {} blocks, not {} x {} x {}", cluster_limit, x, y, z);
  }
  auto code = std::make_unique<Code>();
  code->is_lowered = kernel.attributes.has("shared_bytes");
  take_memory_fences(kernel, *code);
  passes::resolve_foreign_calls(kernel, program);
  if (!code->is_lowered) expand_tiles(kernel, program);
  code->kernel = std::move(kernel);
  Decoder(*code, program).run();
  return code;
}

}  // namespace tilewright::sim
