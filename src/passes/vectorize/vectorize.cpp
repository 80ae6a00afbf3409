// Turns "vectorized" loops into vector accesses around scalar arithmetic, which is all that a GPU's
// threads have. A loop is cut into runs of lanes, each as long as its widest access could use. Then:
//
//   1. What is the same in every lane moves out, and so does a branch or a loop around the whole body.
//   2. Guards that differ only at a tensor's edge give two versions: vectors inside, scalars at the edge.
//   3. A plain move becomes vector moves. Any other body has its accesses staged in locals,
//   4. and its conversions done in pairs.
//
// Each step may decline, and what is left is always the same loop, unrolled.
#include <algorithm>
#include <bit>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/passes.h"
#include "passes/rewrite_with_facts.h"
#include "passes/vectorize/lanes.h"

namespace tilewright::passes {
namespace vectors {
namespace {

using arith::Facts;
using ir::Block;
using ir::Expr;
using ir::Op;
namespace ops = ir::ops;

// Whether memory accesses may move across the statement.
bool is_plain(const Op& op) {
  if (op.is(ops::atomic)) return op.attributes.text("order", "relaxed") == "relaxed";
  bool takes_address = false;
  ir::for_each_expr(op, [&](const Expr& value) {
    takes_address |= ir::any_node(value, [](const Expr& node) { return node.is(ir::ExprKind::address); });
  });
  return !takes_address &&
         (op.is(ops::let) || op.is(ops::store) || op.is(ops::branch) || ir::is_serial_loop(op) || op.is(ops::group) ||
          op.is(ops::assume) || op.is(ops::print) || op.is(ops::shuffle) || op.is(ops::vote));
}

// The number of lanes that fills the widest access of the narrowest type in memory.
int64_t useful_lanes(const Op& loop) {
  int lanes = 2;
  ir::for_each_access(loop, [&](const ir::Region& place, ir::Access, const Op&) {
    if (place.buffer->space == ir::Space::local || place.starts.empty()) return;
    lanes = std::max(lanes, widest_access_bits / place.buffer->element.bits());
  });
  return lanes;
}

// A local stays in registers only if its indices become constants. Otherwise long loops stay loops.
std::string_view kind_for(int64_t trips, const Block& body) {
  const Effects effects = effects_of(body);
  const auto is_local = [](const ir::Buffer& buffer) { return buffer->space == ir::Space::local; };
  const bool has_locals = std::ranges::any_of(effects.reads, is_local) || std::ranges::any_of(effects.writes, is_local);
  return trips <= (has_locals ? 256 : 32) ? "unrolled" : "serial";
}

// Whether each lane writes only elements of its own, so that lanes may take turns in any way.
bool has_private_writes(const Lanes& lanes, const Op& loop) {
  return !ir::any_op_within(loop, [&](const Op& op) {
    if (op.regions.empty()) return !op.info->is_pure || op.info->scope != ir::Scope::thread;
    const ir::Region& place = op.regions[0];
    if (!op.is(ops::store) || place.starts.size() != 1 || op.operands[0].type() != place.buffer->element) return true;
    const Expr step = ir::substitute(place.starts[0], {{lanes.index, lanes.index + 1}}) - place.starts[0];
    return !ir::is_constant(lanes.outside.simplify(step), 1);
  });
}

// Whether `drain` writes out just what `fill` has put in a stage, so that the value can go straight there.
bool passes_on(const Op& fill, const Op& drain) {
  if (!fill.is(ops::store) || drain.regions.empty()) return false;
  const ir::Region& stage = fill.regions[0];
  return ir::same(drain.operands[0], ir::load(stage.buffer, stage.starts, fill.operands[0].type()));
}

class Vectorizer {
 public:
  Vectorizer(Memory& memory, const Op& loop) : memory_(memory), loop_(loop), is_async_(loop.attributes.flag("async")) {}

  // Nothing if that would gain nothing.
  std::optional<Block> run(int64_t extent, const Facts& facts) {
    const Expr& index = loop_.results[0];
    const ir::Type type = index.type();
    Block result;
    for (int64_t start = 0; start < extent;) {
      const auto count = static_cast<int>(std::bit_floor<uint64_t>(std::min(extent - start, useful_lanes(loop_))));
      const int64_t trips = (extent - start) / count;
      const Expr run = trips > 1 ? ir::variable(index->name + "_run", type) : ir::zero(type);
      const Expr lane = ir::variable(index->name, type);
      Facts in_run = facts;
      if (trips > 1) in_run.bind_index(run, trips);
      Block body = ir::clone(loop_.body(), {{index, run * count + lane + ir::integer(type, start)}});
      body = vectorize(lane, count, std::move(body), in_run, true);
      if (trips > 1) {
        const std::string_view kind = kind_for(trips, loop_.body());
        result.push_back(ir::make_loop(run, ir::integer(type, trips), std::move(body), kind, loop_.span));
      } else {
        ir::append(result, std::move(body));
      }
      start += trips * count;
    }
    return has_gained_ ? std::optional(std::move(result)) : std::nullopt;
  }

 private:
  Block vectorize(const Expr& index, int count, Block body, const Facts& facts, bool may_version) {
    Block result;
    Lanes lanes(memory_, facts, index, count, std::move(body), loop_.span);
    lanes.hoist_invariants(result);
    if (lanes.body.empty()) return result;
    has_gained_ =
        has_gained_ || std::ranges::any_of(result, [](const Op& let) { return let.operands[0]->reads_memory; });

    if (auto outer = turned_inside_out(lanes, may_version)) {
      ir::append(result, std::move(*outer));
    } else if (auto version = may_version ? unguarded_version(lanes) : std::nullopt) {
      Facts passing = lanes.outside;
      passing.assume(version->condition);
      Block inner = vectorize(index, count, ir::clone(version->body), passing, false);
      Block edge = vectorize(index, count, std::move(lanes.body), lanes.outside, false);
      result.push_back(ir::make_branch(version->condition, std::move(inner), std::move(edge), loop_.span));
    } else if (auto moves = as_moves(lanes, is_async_)) {
      has_gained_ = true;
      ir::append(result, std::move(*moves));
    } else {
      stage(lanes, result);
    }
    return result;
  }

  void stage(Lanes& lanes, Block& result) {
    Block after;
    const size_t stages = memory_.stage_count();
    stage_accesses(lanes, result, after);
    const Lanes staged(memory_, lanes.outside, lanes.index, lanes.count, std::move(lanes.body), loop_.span);
    auto pairs = in_pairs(staged);
    has_gained_ = has_gained_ || pairs || memory_.stage_count() > stages;
    if (pairs && pairs->size() == 1 && after.size() == 1 && passes_on(pairs->front(), after.front())) {
      after.front().operands[0] = pairs->front().operands[0];
      pairs->clear();
    }
    ir::append(result, pairs ? std::move(*pairs) : Block{staged.scalar_loop()});
    ir::append(result, std::move(after));
  }

  // Puts the lanes inside a branch or a loop that all of them go through alike.
  std::optional<Block> turned_inside_out(const Lanes& lanes, bool may_version) {
    const auto is_shared_loop = [&](const Op& op) { return op.is(ops::loop) && lanes.is_invariant(op.operands[0]); };
    const auto enter = [&](Op op) {
      for (size_t block = 0; block < op.blocks.size(); ++block) {
        op.blocks[block] =
            vectorize(lanes.index, lanes.count, op.blocks[block], lanes.outside.inside(op, block), may_version);
      }
      return op;
    };
    const Op& first = lanes.body.front();
    if (lanes.body.size() == 1 &&
        (first.is(ops::group) || (first.is(ops::branch) && lanes.is_invariant(first.operands[0])))) {
      return Block{enter(first)};
    }

    // A variable of the lane cannot be carried from one piece to the next.
    const auto defines = [](const Op& op) { return op.blocks.empty() && !op.results.empty(); };
    if (std::ranges::none_of(lanes.body, is_shared_loop) || std::ranges::any_of(lanes.body, defines) ||
        !has_private_writes(lanes, lanes.scalar_loop())) {
      return std::nullopt;
    }
    Block result;
    for (const Op& op : lanes.body) {
      if (is_shared_loop(op)) {
        result.push_back(enter(op));
      } else {
        ir::append(result, vectorize(lanes.index, lanes.count, {op}, lanes.outside, may_version));
      }
    }
    return result;
  }

  Memory& memory_;
  const Op& loop_;
  bool is_async_;
  bool has_gained_ = false;
};

bool is_vectorized(const Op& op) { return op.is(ops::loop) && op.attributes.text("kind") == "vectorized"; }

// The launcher checks the alignment of arguments. Where that of a tensor made from a pointer is not known, the loop
// gets a version for either answer. Nothing if the loop touches no such tensor, or would gain nothing.
std::optional<Op> with_pointers_checked(const Op& loop, int64_t extent, Memory& memory, const Facts& facts) {
  Expr is_aligned;
  BufferSet seen;
  ir::for_each_access(loop, [&](const ir::Region& place, ir::Access, const Op&) {
    const ir::Buffer& storage = ir::storage_of(place.buffer);
    if (!memory.has_unknown_alignment(storage) || seen.contains(storage)) return;
    seen.insert(storage);
    const Expr start = ir::address(place.buffer, std::vector<Expr>(place.starts.size(), 0));
    const Expr test = ir::equal(ir::cast(ir::Scalar::uint64, start) % (widest_access_bits / 8), 0);
    is_aligned = is_aligned.defined() ? is_aligned && test : test;
  });
  if (!is_aligned.defined() || extent < 2) return std::nullopt;
  Memory hopeful = memory.assuming_aligned_pointers();
  std::optional<Block> wide = Vectorizer(hopeful, loop).run(extent, facts);
  if (!wide) return std::nullopt;
  const Op plain =
      ir::make_loop(loop.results[0], loop.operands[0], loop.body(), kind_for(extent, loop.body()), loop.span);
  return ir::make_branch(is_aligned, std::move(*wide),
                         Vectorizer(memory, loop).run(extent, facts).value_or(Block{plain}), loop.span);
}

void vectorize_loop(Op loop, Memory& memory, const Facts& facts, Block& result) {
  const auto extent = ir::as_integer(facts.simplify(loop.operands[0]));
  const ir::Type type = loop.results[0].type();
  if (extent && (type == ir::Scalar::int32 || type == ir::Scalar::int64) &&
      !ir::any_op(loop.body(), [](const Op& op) { return !is_plain(op); })) {
    if (auto versions = with_pointers_checked(loop, *extent, memory, facts))
      return result.push_back(std::move(*versions));
    if (auto vectors = Vectorizer(memory, loop).run(*extent, facts)) return ir::append(result, std::move(*vectors));
  }
  const std::string_view kind = extent ? kind_for(*extent, loop.body()) : "serial";
  result.push_back(ir::make_loop(loop.results[0], loop.operands[0], std::move(loop.body()), kind, loop.span));
}

}  // namespace
}  // namespace vectors

void vectorize(ir::Kernel& kernel, const ir::Program& program) {
  if (!ir::any_op(kernel.body, [](const ir::Op& op) { return vectors::is_vectorized(op); })) return;
  vectors::Memory memory(kernel, program);
  rewrite_with_facts(kernel.body, arith::Facts(program, kernel),
                     [&](ir::Op op, const arith::Facts& facts, ir::Block& result) {
                       if (!vectors::is_vectorized(op)) return result.push_back(std::move(op));
                       vectors::vectorize_loop(std::move(op), memory, facts, result);
                     });
}

}  // namespace tilewright::passes
