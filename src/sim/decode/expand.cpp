#include "sim/decode/expand.h"

#include <algorithm>
#include <set>

#include "ir/combiner.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/passes.h"
#include "sim/decode/tile_loops.h"
#include "sim/models/tiles.h"

namespace tilewright::sim {
namespace {

namespace ops = ir::ops;
using ir::Access;
using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Op;
using ir::Region;
using ir::Space;
using BufferSet = std::set<Buffer, ir::BufferOrder>;

bool is_block_wide(const Buffer& buffer) { return buffer->space != Space::global && buffer->space != Space::local; }
bool writes(Access access) { return access == Access::write || access == Access::update; }

// Leaves out the statement's blocks.
bool touches_block_memory(const Op& op) {
  bool touches = false;
  for (int index = 0; index < op.info->regions; ++index) {
    touches = touches || (op.info->access[index] != Access::none && is_block_wide(op.regions[index].buffer));
  }
  ir::for_each_expr(op, [&](const Expr& expr) {
    touches = touches || (expr->reads_memory && ir::any_node(expr, [](const Expr& node) {
                            return node.is(ir::ExprKind::load) && is_block_wide(node->buffer);
                          }));
  });
  return touches;
}

bool updates_block_memory(const Op& op) {
  if (!op.is(ops::store) || !is_block_wide(op.regions[0].buffer)) return false;
  return ir::any_node(op.operands[0], [&](const Expr& node) {
    return node.is(ir::ExprKind::load) && ir::storage_of(node->buffer) == ir::storage_of(op.regions[0].buffer);
  });
}

void add_step(Block& block, const ir::Span& span, bool is_required) {
  if (block.empty() || !block.back().is(step)) block.emplace_back(step).span = span;
  if (is_required) block.back().attributes.set("required", 1);
}

// Steps of an inner team do not count.
bool has_step(const Block& block) {
  return std::ranges::any_of(block, [](const Op& op) {
    return op.is(step) || (!op.is(ops::team) && std::ranges::any_of(op.blocks, has_step));
  });
}

// Every thread then contributes to the one array.
void make_reducers_atomic(Block& block) {
  ir::edit_each_op(block, [](Op& op) {
    if (!op.is(ops::reducer_update)) return;
    op.info = &ops::atomic;
    op.operands[0] = ir::contribution(ir::combiner_of(op), op.operands[0]);
  });
}

class Expander {
 public:
  explicit Expander(const ir::Kernel& kernel) : thread_(kernel.thread_index) {
    find_replicated(kernel.body);
    ir::for_each_op(kernel.body, [&](const Op& op) {
      if (op.is(ops::annotate_layout) && op.attributes.text("kind") == "fragment") layouts_[op.regions[0].buffer] = op;
    });
  }

  Block expand(Block block, Team team) {
    Block result;
    for (Op& op : block) {
      if (op.info->scope == ir::Scope::team && op.blocks.empty()) bind_loaded_corners(op, team, result);
      if (!expand_team_wide(op, team, result)) expand_per_thread(std::move(op), team, result);
    }
    return result;
  }

 private:
  // A fragment that plain statements write has a copy in every thread. The block's array is brought
  // up to date only around the team-wide statements that need it.
  void find_replicated(const Block& block) {
    for (const Op& op : block) {
      if (op.is(ops::store) && op.regions[0].buffer->space == Space::fragment) {
        replicated_.insert(ir::storage_of(op.regions[0].buffer));
      }
      if (op.is(ops::parallel)) continue;
      for (const Block& inner : op.blocks) find_replicated(inner);
    }
  }

  Buffer own_copy(const Buffer& buffer) {
    if (const auto found = copies_.find(buffer); found != copies_.end()) return found->second;
    ir::BufferNode node = *buffer;
    node.space = Space::local;
    if (node.base) node.base = own_copy(node.base);
    return copies_[buffer] = ir::make_buffer(std::move(node));
  }

  void use_own_copies(Block& block, const BufferSet& except) {
    if (replicated_.empty()) return;
    ir::rewrite_accesses(block, [&](Region region) {
      const Buffer storage = ir::storage_of(region.buffer);
      if (replicated_.contains(storage) && !except.contains(storage)) region.buffer = own_copy(region.buffer);
      return region;
    });
  }

  void expand_per_thread(Op op, Team team, Block& result) {
    std::vector<Block> blocks = std::exchange(op.blocks, std::vector<Block>(op.blocks.size()));
    Block alone{std::move(op)};
    use_own_copies(alone, {});
    op = std::move(alone[0]);
    const bool touches = touches_block_memory(op);
    const bool is_loop = ir::is_serial_loop(op);
    for (size_t index = 0; index < blocks.size(); ++index) {
      Block& inner = op.blocks[index] = expand(std::move(blocks[index]), op.is(ops::team) ? team_of(op) : team);
      if (is_loop && (touches || has_step(inner))) add_step(inner, op.span, false);
    }
    const ir::Span span = op.span;
    // All threads read before any writes, so `tile[0] += total` adds once, as it does on the GPU.
    if (updates_block_memory(op)) {
      const Expr value = ir::variable("value", op.operands[0].type());
      add_step(result, span, false);
      result.push_back(ir::make_let(value, std::exchange(op.operands[0], value), span));
    }
    // What a narrower team did before is finished for those who do not take this branch or loop, too.
    if (touches || (!op.is(ops::team) && std::ranges::any_of(op.blocks, has_step))) add_step(result, span, false);
    result.push_back(std::move(op));
    if (touches) add_step(result, span, false);
  }

  // A tile statement finds its regions before it writes anything that their corners might read.
  void bind_loaded_corners(Op& op, Team team, Block& result) {
    for (Region& region : op.regions) {
      for (Expr& start : region.starts) {
        if (!start->reads_memory) continue;
        const Expr corner = ir::variable("corner", start.type());
        expand_per_thread(ir::make_let(corner, std::exchange(start, corner), op.span), team, result);
      }
    }
  }

  std::optional<Block> loops_of(const Op& op, const Workers& workers) const {
    if (op.is(ops::parallel)) return parallel(op, workers);
    if (op.is(ops::barrier_init)) return Block{op};
    if (op.is(ops::sync_threads) && op.operands.empty()) return Block{};
    return spell_out(op, workers);
  }

  bool expand_team_wide(const Op& op, Team team, Block& result) {
    const bool is_private = !op.is(ops::parallel) && std::ranges::any_of(op.regions, [](const Region& region) {
      return region.buffer->space == Space::local;
    });
    const Workers workers = is_private ? Workers::each_thread() : Workers{thread_ - team.first, team.count};
    std::optional<Block> loops = loops_of(op, workers);
    if (!loops) return false;

    BufferSet gathered;
    bool touches = false;
    ir::for_each_access(op, [&](const Region& region, Access access, const Op&) {
      const Buffer& storage = ir::storage_of(region.buffer);
      touches = touches || is_block_wide(storage);
      if (!is_private && replicated_.contains(storage) && (writes(access) || op.is(ops::gemm)))
        gathered.insert(storage);
    });
    use_own_copies(*loops, gathered);
    const auto order = [&] {
      if (touches || !is_private) add_step(result, op.span, !is_private);
    };
    const auto copy = [&](const Buffer& from, const Buffer& to, const Workers& copiers) {
      ir::append(result, spell_out_copy(Op(ops::copy, {ir::whole(from), ir::whole(to)}, {}, {}, op.span), copiers));
      order();
    };
    order();
    for (const Buffer& storage : gathered) copy(own_copy(storage), storage, workers);
    ir::append(result, std::move(*loops));
    order();
    for (const Buffer& storage : gathered) copy(storage, own_copy(storage), Workers::each_thread());
    return true;
  }

  // The annotation that says which thread runs each iteration, if there is one and the body can tell.
  const Op* binding_layout(const Op& loop) const {
    const Op* layout = nullptr;
    const auto consider = [&](const Buffer& buffer) {
      const auto found = layouts_.find(buffer);
      if (layout == nullptr && found != layouts_.end() && found->second.results.size() == loop.results.size() + 1) {
        layout = &found->second;
      }
    };
    if (!loop.regions.empty()) consider(loop.regions[0].buffer);
    bool can_tell = ir::uses(loop, thread_);
    ir::for_each_access(loop, [&](const Region& region, Access, const Op&) {
      can_tell = can_tell || region.buffer->space == Space::local;
      if (std::ranges::equal(region.starts, loop.results, ir::ExprSame{})) consider(region.buffer);
    });
    const auto is_warp_wide = [](const Op& op) { return op.info->scope == ir::Scope::warp; };
    return can_tell || ir::any_op(loop.body(), is_warp_wide) ? layout : nullptr;
  }

  Block parallel(const Op& loop, const Workers& workers) const {
    const Op* layout = binding_layout(loop);
    if (layout == nullptr) return share_out(workers, loop.results, loop.operands, loop.body(), loop.span);
    // Replicas repeat only the work that is their own.
    bool is_visible = false;
    ir::for_each_access(loop, [&](const Region& region, Access access, const Op&) {
      is_visible = is_visible || (writes(access) && region.buffer->space != Space::local);
    });
    Expr is_mine = ir::boolean(false);
    for (int64_t replica = 0; replica < (is_visible ? 1 : layout->attributes.integer("replicas", 1)); ++replica) {
      ir::Substitution values{{layout->results.back(), replica}};
      for (size_t axis = 0; axis < loop.results.size(); ++axis)
        values.emplace(layout->results[axis], loop.results[axis]);
      is_mine = is_mine || ir::equal(ir::substitute(layout->operands.at(0), values), workers.rank);
    }
    return share_out(Workers::each_thread(), loop.results, loop.operands, ir::guarded(is_mine, loop.body(), loop.span),
                     loop.span);
  }

  Expr thread_;
  BufferSet replicated_;
  std::map<Buffer, Buffer, ir::BufferOrder> copies_;
  std::map<Buffer, Op, ir::BufferOrder> layouts_;
};

}  // namespace

void expand_tiles(ir::Kernel& kernel, const ir::Program& program) {
  passes::resolve_teams(kernel, program);
  make_reducers_atomic(kernel.body);
  Expander expander(kernel);
  kernel.body = expander.expand(std::move(kernel.body), {0, static_cast<int>(kernel.threads)});
}

}  // namespace tilewright::sim
