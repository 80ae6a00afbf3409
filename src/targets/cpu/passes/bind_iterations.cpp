// Most `parallel` loops cannot tell which thread runs an iteration, and stay as they are. One that uses the
// thread index, a local of the surrounding code or a warp operation can, and becomes what a GPU would run:
//
//   parallel i in 0..300:            for turn in 0..3:
//     total[0] += a[i]         =>      let i = turn * 128 + thread
//                                      if i < 300: total[0] += a[i]
//
// Under an annotated layout, each thread walks a list of its own iterations instead. If several threads run one
// iteration, all update their own storage, and only the first has any other effect.
#include <algorithm>
#include <map>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/team.h"
#include "ir/traverse.h"
#include "targets/cpu/passes/lowering.h"
#include "targets/cpu/passes/tiles.h"
#include "targets/cpu/passes/variance.h"

namespace tilewright::cpu {
namespace {

using ir::Team;
using Layouts = std::map<ir::Buffer, ir::Op, ir::BufferOrder>;  // By storage.

// The threads that run an iteration, as a function of the loop's indices and of `replica`.
struct Owners {
  ir::Expr thread;
  ir::Expr replica;
  int64_t replicas = 1;
};

Layouts take_layouts(ir::Kernel& kernel) {
  Layouts layouts;
  ir::rewrite_ops(kernel.body, [&](ir::Op op, ir::Block& out) {
    if (!op.is(ir::ops::annotate_layout)) return out.push_back(std::move(op));
    if (op.attributes.text("kind") == "fragment") layouts[ir::storage_of(op.regions[0].buffer)] = op;
  });
  return layouts;
}

// A fragment that is spread over threads by an annotation stays one array.
passes::BufferSet replicable_fragments(const ir::Kernel& kernel, const Layouts& layouts) {
  passes::BufferSet fragments;
  for (const ir::Buffer& buffer : kernel.buffers) {
    if (buffer->space != ir::Space::fragment || buffer->base) continue;
    const auto layout = layouts.find(buffer);
    if (layout == layouts.end() || layout->second.attributes.integer("replicas", 1) == kernel.threads) {
      fragments.insert(buffer);
    }
  }
  return fragments;
}

Owners owners_of_element(const ir::Op& layout, const ir::Region& place) {
  const ir::Buffer& annotated = layout.regions[0].buffer;
  Exprs element = place.starts;
  if (place.buffer != annotated) {
    const ir::Expr position = flatten(element, place.buffer->shape, ir::Scalar::int32);
    element = unflatten(position * place.buffer->element.bits() / annotated->element.bits(), annotated->shape);
  }
  ir::Substitution values;
  for (size_t axis = 0; axis < element.size(); ++axis) {
    values[layout.results[axis]] = ir::cast(layout.results[axis].type(), element[axis]);
  }
  return {ir::substitute(layout.operands[0], values), layout.results.back(), layout.attributes.integer("replicas", 1)};
}

class IterationBinder {
 public:
  explicit IterationBinder(ir::Kernel& kernel)
      : kernel_(kernel), layouts_(take_layouts(kernel)), variance_(kernel, replicable_fragments(kernel, layouts_)) {}

  void run() {
    bind(kernel_.body, {0, kernel_.threads});
    make_replicated_fragments_local();
  }

 private:
  bool is_replicated(const ir::Buffer& buffer) const {
    return buffer->space == ir::Space::fragment && variance_.varies(buffer);
  }

  void bind(ir::Block& block, Team team) {
    ir::Block bound;
    for (ir::Op& op : block) {
      if (op.is(ir::ops::parallel)) {
        ir::append(bound, bind_loop(std::move(op), team));
        continue;
      }
      const Team inner = op.is(ir::ops::team) ? ir::threads_of(op) : team;
      for (ir::Block& body : op.blocks) bind(body, inner);
      bound.push_back(std::move(op));
    }
    block = std::move(bound);
  }

  ir::Block bind_loop(ir::Op loop, Team team) {
    const passes::BufferSet written = passes::effects_of(loop).writes;
    if (std::ranges::any_of(written, [&](const ir::Buffer& storage) { return is_replicated(storage); })) {
      keep_effects_to(ir::equal(kernel_.thread_index, team.first), 0, loop.body());
      return nest_loops(loop.results, loop.operands, std::move(loop.body()), loop.span);
    }
    const std::optional<Owners> owners = annotated_owners(loop);
    const auto carries_over = [&](const ir::Buffer& storage) {
      return storage->space == ir::Space::local && storage->origin == ir::Origin::user &&
             !starts_afresh(loop.body(), storage);
    };
    loop.regions.clear();
    if (!observes_thread(loop) && !(owners && std::ranges::any_of(written, carries_over))) return {std::move(loop)};

    // Iterations of different threads must not overtake the statements around the loop.
    ir::Block block{ir::Op(ir::ops::sync_threads)};
    ir::append(block, owners ? follow_lists(loop, *owners, team) : deal_in_turn(loop, team));
    block.emplace_back(ir::ops::sync_threads);
    return block;
  }

  bool observes_thread(const ir::Op& loop) const {
    return ir::any_op_within(loop, [&](const ir::Op& op) {
      return variance_.has_varying_operand(op) || op.info->scope == ir::Scope::warp || op.is(ir::ops::exit_thread);
    });
  }

  // From the loop's own layout, or else from an annotated fragment that it indexes, preferably to write it.
  std::optional<Owners> annotated_owners(const ir::Op& loop) const {
    if (layouts_.empty() || !std::ranges::all_of(loop.operands, [](const ir::Expr& extent) {
          return ir::as_integer(extent).has_value();
        })) {
      return std::nullopt;
    }
    for (const ir::Region& source : loop.regions) {
      const auto layout = layouts_.find(ir::storage_of(source.buffer));
      if (layout != layouts_.end()) return owners_of_element(layout->second, ir::point(source.buffer, loop.results));
    }
    // Ownership does not depend on an inner loop's index, so any value of that will do.
    ir::Substitution inner_values;
    ir::for_each_op(loop.body(), [&](const ir::Op& op) {
      for (const ir::Expr& result : op.results) {
        inner_values[result] =
            op.is(ir::ops::let) ? ir::substitute(op.operands[0], inner_values) : ir::zero(result.type());
      }
    });
    std::optional<Owners> found;
    ir::for_each_access(loop, [&](ir::Region place, ir::Access access, const ir::Op&) {
      const auto layout = layouts_.find(ir::storage_of(place.buffer));
      if (layout == layouts_.end() || !place.is_point() || (found && access == ir::Access::read)) return;
      for (ir::Expr& index : place.starts) index = ir::substitute(index, inner_values);
      if (tells_iterations_apart(place, loop)) found = owners_of_element(layout->second, place);
    });
    return found;
  }

  bool tells_iterations_apart(const ir::Region& place, const ir::Op& loop) const {
    for (size_t axis = 0; axis < loop.results.size(); ++axis) {
      const auto uses_axis = [&](const ir::Expr& index) { return ir::uses(index, loop.results[axis]); };
      if (!ir::is_constant(loop.operands[axis], 1) && std::ranges::none_of(place.starts, uses_axis)) return false;
    }
    return std::ranges::none_of(place.starts,
                                [&](const ir::Expr& index) { return index->reads_memory || variance_.varies(index); });
  }

  // The barriers make the other replicas wait: they may read the old value before, and the new one after.
  void keep_effects_to(const ir::Expr& is_first, const ir::Expr& first_thread, ir::Block& body) {
    ir::rewrite_ops(body, [&](ir::Op op, ir::Block& out) {
      const bool stores = op.is(ir::ops::store) || op.is(ir::ops::atomic_store);
      const bool is_private =
          stores && (op.regions[0].buffer->space == ir::Space::local || is_replicated(op.regions[0].buffer));
      const bool has_effect = stores || (counts_each_thread(op) && op.info->scope == ir::Scope::thread);
      if (is_private || !has_effect) return out.push_back(std::move(op));
      const Exprs results = op.results;
      ir::Block effect{std::move(op)};
      ir::Buffer outcome;
      if (!results.empty()) {
        outcome = add_buffer(kernel_, results[0]->name, results[0].type(), ir::Space::shared, {kernel_.threads});
        effect[0].results = {ir::variable(results[0]->name, results[0].type())};
        effect.push_back(ir::make_store(outcome, {first_thread}, effect[0].results[0]));
      }
      out.emplace_back(ir::ops::sync_threads);
      out.push_back(ir::make_branch(is_first, std::move(effect)));
      out.emplace_back(ir::ops::sync_threads);
      if (outcome) out.push_back(ir::make_let(results[0], ir::load(outcome, {first_thread})));
    });
  }

  static ir::Block define_indices(const ir::Op& loop, const ir::Expr& iteration) {
    ir::Block block;
    const Exprs indices = unflatten(iteration, loop.operands);
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      block.push_back(ir::make_let(loop.results[axis], ir::cast(loop.results[axis].type(), indices[axis])));
    }
    return block;
  }

  static ir::Expr count_iterations(const ir::Op& loop) {
    ir::Expr count = ir::integer(ir::Scalar::int64, 1);
    for (const ir::Expr& extent : loop.operands) count = count * ir::maximum(ir::cast(ir::Scalar::int64, extent), 0);
    return ir::as_integer(count) ? ir::Expr(count->integer) : count;
  }

  ir::Block deal_in_turn(ir::Op& loop, Team team) const {
    ir::Block block;
    evaluate_once(loop, block);
    const ir::Expr count = count_iterations(loop);
    const ir::Expr turn = ir::variable("turn", count.type());
    const ir::Expr iteration = turn * team.count + (kernel_.thread_index - team.first);
    ir::Block body = define_indices(loop, iteration);
    ir::append(body, std::move(loop.body()));
    const bool is_even = ir::is_constant(count % team.count, 0);
    block.push_back(ir::make_loop(turn, (count + (team.count - 1)) / team.count,
                                  ir::guarded(is_even ? ir::boolean(true) : iteration < count, std::move(body)),
                                  "serial", loop.span));
    return block;
  }

  // An entry is iteration * replicas + replica. Built backwards, each thread's list comes out in order.
  ir::Block follow_lists(ir::Op& loop, const Owners& owners, Team team) {
    const ir::Expr entries = count_iterations(loop) * owners.replicas;
    const ir::Buffer heads = add_buffer(kernel_, "first_entry", ir::Scalar::int32, ir::Space::shared, {team.count});
    const ir::Buffer links = add_buffer(kernel_, "next_entry", ir::Scalar::int32, ir::Space::shared, {entries});
    const auto thread_of = [&](const ir::Expr& entry, const ir::Expr& replica) {
      ir::Substitution values{{owners.replica, replica}};
      const Exprs indices = unflatten(entry / owners.replicas, loop.operands);
      for (size_t axis = 0; axis < indices.size(); ++axis) {
        values[loop.results[axis]] = ir::cast(loop.results[axis].type(), indices[axis]);
      }
      return ir::cast(ir::Scalar::int32, ir::substitute(owners.thread, values)) % team.count;
    };

    ir::Block block = serial_loops(
        {team.count}, [&](const Exprs& thread) -> ir::Block { return {ir::make_store(heads, thread, -1)}; });
    ir::append(block, serial_loops({entries}, [&](const Exprs& step) {
                 ir::Block link;
                 const ir::Expr entry = define(link, "entry", entries - 1 - step[0]);
                 const ir::Expr owner = define(link, "owner", thread_of(entry, entry % owners.replicas));
                 link.push_back(ir::make_store(links, {entry}, ir::load(heads, {owner})));
                 link.push_back(ir::make_store(heads, {owner}, entry));
                 return link;
               }));

    const ir::Buffer next = add_cell(kernel_, "next", ir::Scalar::int32);
    block.push_back(write_cell(next, ir::load(heads, {kernel_.thread_index - team.first})));
    ir::Op walk(ir::ops::while_loop, {}, {read_cell(next) >= 0}, {}, loop.span);
    const ir::Expr entry = define(walk.body(), "entry", read_cell(next));
    walk.body().push_back(write_cell(next, ir::load(links, {entry})));
    ir::append(walk.body(), define_indices(loop, entry / owners.replicas));
    if (owners.replicas > 1) keep_effects_to(ir::equal(entry % owners.replicas, 0), thread_of(entry, 0), loop.body());
    ir::append(walk.body(), std::move(loop.body()));
    block.push_back(std::move(walk));
    return block;
  }

  void make_replicated_fragments_local() {
    const auto make_local = [&](const ir::Buffer& buffer, ir::BufferNode& copy) {
      copy.space = ir::Space::local;
      return is_replicated(buffer);
    };
    edit_buffers(kernel_, make_local, [](ir::Region&) {});
  }

  ir::Kernel& kernel_;
  Layouts layouts_;
  Variance variance_;
};

}  // namespace

void bind_iterations(ir::Kernel& kernel, const ir::Program& /*program*/) { IterationBinder(kernel).run(); }

}  // namespace tilewright::cpu
