// Gives each statement to the core that can run it, and then makes a program for each kind of core.
//
// Tile work and flags go by their pipes and memories. Scalar code runs on both, since each needs the same loops and
// addresses, unless it depends on UB, which only a vector core can read. A store to SS, or of a value
// from there, is the cube's, unless it differs between the vector cores.
#include <algorithm>
#include <set>

#include "ir/make.h"
#include "ir/traverse.h"
#include "passes/passes.h"
#include "targets/ascend/divergence.h"
#include "targets/ascend/passes.h"
#include "targets/ascend/uses.h"

namespace tilewright::ascend {
namespace {

using ir::Block;
using ir::Expr;
using ir::Op;

std::optional<Core> core_with(Pipe pipe) {
  if (has_pipe(Core::cube, pipe) == has_pipe(Core::vector, pipe)) return std::nullopt;
  return has_pipe(Core::cube, pipe) ? Core::cube : Core::vector;
}

bool is_synchronisation(const Op& op) {
  return op.info->name.ends_with("_flag") || op.is(fence) || (op.is(ops::barrier) && op.attributes.has("pipe"));
}

class CoreAssigner {
 public:
  explicit CoreAssigner(LoweredKernel& kernel) : kernel_(kernel) {}

  void run() {
    Block& body = kernel_.kernel.body;
    body = without_scopes(std::move(body), std::nullopt);
    for (size_t count = SIZE_MAX; count != from_ub_.size();) {
      count = from_ub_.size();
      follow_ub(body);
    }
    place_shared_stores(body, Divergence(kernel_),
                        ir::any_op(body, [](const Op& op) { return core_of(op) == Core::cube; }));
    place_other_flags(body);
    ir::for_each_op(body, [&](const Op& op) { check(op); });
  }

 private:
  std::optional<Core> needed_by(const Op& op) const {
    for (const std::string_view end : {"from", "to"}) {
      if (const auto core = core_with(pipe_named(op, end))) return core;
    }
    if (const auto core = core_with(pipe_of(op, kernel_))) return core;
    for (const ir::Region& region : op.regions) {
      const Memory memory = kernel_.memory_of(region.buffer);
      if (memory != Memory::global && memory != Memory::ss) return memory == Memory::ub ? Core::vector : Core::cube;
    }
    return std::nullopt;
  }

  Block without_scopes(Block block, std::optional<Core> scope) {
    Block result;
    for (Op& op : block) {
      if (op.is(ops::scope)) {
        const Core core = op.attributes.text("core") == "cube" ? Core::cube : Core::vector;
        if (scope && scope != core)
          throw ir::CompileError(op.span, "the {} core's code cannot be inside the {} core's", core, *scope);
        ir::append(result, without_scopes(std::move(op.body()), core));
        continue;
      }
      std::optional<Core> core = needed_by(op);
      if (core && scope && core != scope) {
        throw ir::CompileError(op.span, "this needs the {} core, but it stands in the code of the {} core", *core,
                               *scope);
      }
      if (!core) core = scope;
      if (op.is(ir::ops::let) && reads_ss(op)) from_ss_.insert(op.results[0]->id);
      const bool is_for_either = op.is(ir::ops::bind_pointer) || (op.is(ir::ops::store) && reads_ss(op));
      if (!core && !is_for_either && !op.regions.empty() && op.regions[0].buffer->space == ir::Space::global)
        core = Core::vector;
      if (core) set_core(op, *core);
      if (!op.is(ops::vector_function)) {
        for (Block& inner : op.blocks) inner = without_scopes(std::move(inner), core);
      }
      result.push_back(std::move(op));
    }
    return result;
  }

  bool depends_on_ub(const Op& op) const {
    bool depends = false;
    ir::for_each_expr(op, [&](const Expr& value) {
      depends =
          depends || ir::any_node(value, [&](const Expr& node) {
            if (!node->buffer) return node.is(ir::ExprKind::variable) && from_ub_.contains(node->id);
            return kernel_.memory_of(node->buffer) == Memory::ub || from_ub_.contains(ir::storage_of(node->buffer)->id);
          });
    });
    return depends;
  }

  void follow_ub(Block& block) {
    for (Op& op : block) {
      if (core_of(op)) continue;
      if (!depends_on_ub(op)) {
        for (Block& inner : op.blocks) follow_ub(inner);
        continue;
      }
      set_core(op, Core::vector);
      ir::for_each_op_within(op, [&](const Op& inner) {
        if (core_of(inner) == Core::cube) refuse_ub(inner);
        for (const Expr& result : inner.results) from_ub_.insert(result->id);
        if (inner.is(ir::ops::bind_pointer) || (inner.is(ir::ops::store) && !is_shared_store(inner)))
          from_ub_.insert(ir::storage_of(inner.regions[0].buffer)->id);
      });
    }
  }

  bool is_shared_store(const Op& op) const {
    return op.is(ir::ops::store) && kernel_.memory_of(op.regions[0].buffer) == Memory::ss;
  }

  void place_shared_stores(Block& block, const Divergence& divergence, bool is_for_cube) {
    for (Op& op : block) {
      if (core_of(op)) continue;
      const bool is_uniform = is_for_cube && !divergence.differs(op);
      if (op.is(ir::ops::store) && op.regions[0].buffer->space != ir::Space::local) {
        set_core(op, is_uniform ? Core::cube : Core::vector);
      }
      for (Block& inner : op.blocks) place_shared_stores(inner, divergence, is_uniform);
    }
  }

  bool reads_ss(const Op& op) const {
    bool reads = false;
    ir::for_each_expr(op, [&](const Expr& value) {
      reads = reads || ir::any_node(value, [&](const Expr& node) {
                if (!node->buffer) return node.is(ir::ExprKind::variable) && from_ss_.contains(node->id);
                return kernel_.memory_of(node->buffer) == Memory::ss;
              });
    });
    return reads;
  }

  [[noreturn]] static void refuse_ub(const Op& op) {
    throw ir::CompileError(op.span, "this work of the cube core depends on a value in UB, which it cannot read")
        .hint("read the value from global memory");
  }

  // A wait for the other core belongs opposite its sets. Any other flag goes with the work that it is next to.
  void place_other_flags(Block& body) {
    std::vector<Op*> order;
    ir::edit_each_op(body, [&](Op& op) { order.push_back(&op); });
    for (size_t index = 0; index < order.size(); ++index) {
      Op& op = *order[index];
      if (core_of(op) || !is_synchronisation(op)) continue;
      const auto is_its_set = [&](const Op* other) {
        return op.is(ops::wait_cross_flag) && other->is(ops::set_cross_flag) && core_of(*other) &&
               ir::same(other->operands[0], op.operands[0]);
      };
      const auto has_core = [](const Op* other) { return core_of(*other).has_value(); };
      const auto here = order.begin() + static_cast<ptrdiff_t>(index);
      const auto set = std::ranges::find_if(order, is_its_set);
      const auto next = std::find_if(here, order.end(), has_core);
      const auto previous = std::find_if(std::make_reverse_iterator(here), order.rend(), has_core);
      if (set != order.end()) {
        const bool crosses = (*set)->attributes.integer("reach") >= 2;
        set_core(op, (core_of(**set) == Core::cube) == crosses ? Core::vector : Core::cube);
      } else if (previous != order.rend() && (next == order.end() || !op.is(ops::wait_cross_flag))) {
        set_core(op, core_of(**previous).value());
      } else {
        set_core(op, next == order.end() ? Core::vector : core_of(**next).value());
      }
    }
  }

  void check(const Op& op) const {
    if (core_of(op) == Core::cube && depends_on_ub(op)) refuse_ub(op);
    if (is_loop(op) && !core_of(op) &&
        ir::any_op(op.body(), [](const Op& inner) { return core_of(inner) == Core::cube; })) {
      for (const Op& inner : op.body()) {
        if (core_of(inner) == Core::vector && jumps_out(inner) && depends_on_ub(inner)) refuse_ub(op);
      }
    }
    for (const Use& use : own_uses(op, kernel_)) {
      const Memory memory = kernel_.memory_of(use.region.buffer);
      const bool is_tile_work = use.pipe != Pipe::s && use.pipe != Pipe::v;
      if (memory == Memory::ss && use.pipe != Pipe::s) {
        throw ir::CompileError(op.span, "`{}` is in SS, which only scalar code can reach", use.region.buffer->name)
            .hint("read it into a name first");
      }
      if (is_tile_work || memory == Memory::ss || memory == Memory::ub || memory == Memory::global || op.is(ops::dump))
        continue;
      throw ir::CompileError(op.span, "`{}` is in {}, whose elements only copies and products can reach",
                             use.region.buffer->name, memory)
          .hint(memory == Memory::l0c ? "have the first product clear it, or copy it out" : "prepare the values in UB");
    }
    if (!is_synchronisation(op) || !core_of(op)) return;
    for (const std::string_view end : {"from", "to", "pipe"}) {
      if (has_pipe(core_of(op).value(), pipe_named(op, end))) continue;
      throw ir::CompileError(op.span, "the {} core has no pipe {}", core_of(op).value(), pipe_named(op, end));
    }
    if (op.attributes.has("from") && pipe_named(op, "from") == Pipe::v && pipe_named(op, "to") == Pipe::v &&
        kernel_.chip == Chip::a5) {
      throw ir::CompileError(op.span, "a flag from V to V can hang the 950")
          .hint("leave it out: there V keeps its order");
    }
  }

  LoweredKernel& kernel_;
  std::set<uint64_t> from_ub_;  // The ids of variables and locals.
  std::set<uint64_t> from_ss_;
};

Block part_for(const Block& block, Core core) {
  Block part;
  for (const Op& op : block) {
    if (core_of(op).value_or(core) != core) continue;
    Op own = op;
    own.attributes.erase("on");
    if (!op.is(ops::vector_function)) {
      for (Block& inner : own.blocks) inner = part_for(inner, core);
    }
    if (own.is(turn))
      std::erase_if(own.regions, [&](const ir::Region& region) { return !touches(own, region.buffer); });
    own.is(turn) && own.regions.empty() ? ir::append(part, std::move(own.body())) : part.push_back(std::move(own));
  }
  return part;
}

// Most variables serve one core, and the other need not keep them up.
void drop_unread_locals(Block& body) {
  std::set<ir::Buffer, ir::BufferOrder> read;
  for (const Op& op : body) {
    ir::for_each_access(op, [&](const ir::Region& region, ir::Access access, const Op&) {
      if (access != ir::Access::write) read.insert(ir::storage_of(region.buffer));
    });
  }
  ir::rewrite_ops(body, [&](Op op, Block& result) {
    const bool is_local = op.is(ir::ops::store) && op.regions[0].buffer->space == ir::Space::local;
    if (!is_local || read.contains(ir::storage_of(op.regions[0].buffer))) result.push_back(std::move(op));
  });
}

}  // namespace

std::optional<Core> core_of(const Op& op) {
  return op.attributes.has("on") ? std::optional(static_cast<Core>(op.attributes.integer("on"))) : std::nullopt;
}

void set_core(Op& op, Core core) { op.attributes.set("on", static_cast<int64_t>(core)); }

void assign_cores(LoweredKernel& kernel) { CoreAssigner(kernel).run(); }

void split_cores(LoweredKernel& kernel, const ir::Program& program) {
  const Block whole = std::exchange(kernel.kernel.body, {});
  const auto has_work = [&](Core core) {
    return ir::any_op(whole, [&](const Op& op) { return core_of(op) == core && op.info->name != "let"; });
  };
  for (const Core core : {Core::cube, Core::vector}) {
    if (!has_work(core) && (core == Core::cube || has_work(Core::cube))) continue;
    ir::Kernel part = kernel.kernel;
    part.body = part_for(whole, core);
    if (core == Core::cube) ir::substitute(part.body, {{part.block_index[1], 0}});
    drop_unread_locals(part.body);
    passes::simplify(part, program);
    (core == Core::cube ? kernel.cube : kernel.vector) = std::move(part.body);
  }
}

}  // namespace tilewright::ascend
