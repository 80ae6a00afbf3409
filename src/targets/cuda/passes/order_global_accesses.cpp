// Puts a barrier between two parallel loops of which one writes a tensor and the other uses it.
//
// The language orders no global accesses between threads, but which thread runs an iteration is the
// compiler's choice. `copy x -> tile; ...; copy tile -> x` must not go wrong because the first copy
// was replicated, or laid out differently. No barrier is needed if each element stays with one thread.
//
// Two loops that both write a tensor usually fill different parts of it. They get a barrier only if they
// start at the same element, as when a tile is cleared and then added to.
#include <algorithm>
#include <numeric>

#include "arith/linear.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

struct TensorAccess {
  ir::Buffer tensor;
  ir::Access access = ir::Access::read;
  const layout::FragmentLayout* layout = nullptr;
  Indices element;        // Over the shared index variables, so that two loops' can be compared.
  bool has_slid = false;  // It is an earlier trip's, when those indices may have meant an overlapping window.
};
using Pending = std::vector<TensorAccess>;

class Ordering {
 public:
  Ordering(const ir::Program& program, const Plan& plan) : program_(program), plan_(plan) {}

  void order(ir::Block& block, Pending& pending) {
    for (size_t index = 0; index < block.size(); ++index) {
      ir::Op& op = block[index];
      if (op.is(ir::ops::sync_grid) || (op.is(ir::ops::sync_threads) && op.operands.empty())) pending.clear();
      if (op.is(ir::ops::let) && !op.operands[0]->reads_memory) define(op, definitions_);
      if (op.is(ir::ops::parallel)) {
        const Pending accesses = accesses_of(op);
        if (any_conflict(pending, accesses)) {
          block.insert(block.begin() + static_cast<ptrdiff_t>(index++),
                       ir::Op(ir::ops::sync_threads, {}, {}, {}, op.span));
          pending.clear();
        }
        merge(pending, accesses);
      } else if (!op.is(ir::ops::group)) {
        order_inside(op, pending);
      }
    }
  }

 private:
  void order_inside(ir::Op& op, Pending& pending) {
    const bool is_loop = ir::is_serial_loop(op);
    const Pending at_entry = op.is(ir::ops::team) ? Pending{} : pending;
    for (ir::Block& block : op.blocks) {
      Pending inner = at_entry;
      order(block, inner);
      // A second pass sees what the last trip left. Nests of loops would repeat it exponentially.
      if (is_loop && !std::ranges::equal(inner, at_entry, is_same_access)) {
        for (TensorAccess& access : inner) access.has_slid = access.has_slid || slides(access, op);
        order(block, inner);
      }
      merge(pending, inner);
    }
  }

  // Whether the loop moves the access along an axis in steps that may be shorter than its window.
  bool slides(const TensorAccess& access, const ir::Op& loop) const {
    return std::ranges::any_of(access.element, [&](const ir::Expr& index) {
      const auto is_spread = [&](const ir::Expr& value) {
        return std::ranges::any_of(indices_, [&](const ir::Expr& variable) { return ir::uses(value, variable); });
      };
      int64_t window = 1;
      int64_t step = 0;
      bool is_irregular = false;
      for (const auto& [atom, coefficient] : arith::linear_form(index).terms) {
        const ir::Expr& bare = atom.is(ir::ExprKind::cast) ? atom.operand(0) : atom;
        const auto axis = std::ranges::find(indices_, bare.get(), &ir::Expr::get) - indices_.begin();
        if (axis < std::ssize(indices_)) {
          window += std::abs(coefficient) * (access.layout->shape[axis] - 1);
          continue;
        }
        is_irregular = is_irregular || is_spread(atom);
        if (is_defined_within(atom, loop) || atom->reads_memory) step = std::gcd(step, coefficient);
      }
      return step != 0 && (is_irregular || step < window);
    });
  }

  static void define(const ir::Op& let, ir::Substitution& definitions) {
    constexpr int shallow = 16;
    const ir::Expr value = ir::substitute(let.operands[0], definitions);
    if (value->depth < shallow) definitions[let.results[0]] = value;
  }

  Pending accesses_of(const ir::Op& loop) {
    ir::Substitution shared_names = definitions_;
    for (size_t axis = 0; axis < loop.results.size(); ++axis) {
      if (axis == indices_.size()) indices_.push_back(ir::variable("index"));
      shared_names[loop.results[axis]] = ir::cast(loop.results[axis].type(), indices_[axis]);
    }
    ir::for_each_op(loop.body(), [&](const ir::Op& op) {
      if (op.is(ir::ops::let)) define(op, shared_names);
    });
    Pending accesses;
    ir::for_each_access(loop, [&](const ir::Region& region, ir::Access access, const ir::Op& op) {
      if (region.buffer->space != ir::Space::global || op.is(ir::ops::atomic_store)) return;
      TensorAccess& added = accesses.emplace_back(region.buffer, access, &plan_.layouts.at(loop.regions[0].buffer));
      for (const ir::Expr& index : region.starts) added.element.push_back(ir::substitute(index, shared_names));
    });
    return accesses;
  }

  static bool is_same_place(const TensorAccess& first, const TensorAccess& second) {
    return first.tensor == second.tensor && *first.layout == *second.layout &&
           std::ranges::equal(first.element, second.element, ir::ExprSame{});
  }

  static bool is_same_access(const TensorAccess& first, const TensorAccess& second) {
    return first.access == second.access && first.has_slid == second.has_slid && is_same_place(first, second);
  }

  static void merge(Pending& pending, const Pending& more) {
    for (const TensorAccess& access : more) {
      const auto is_known = [&](const TensorAccess& known) { return is_same_access(known, access); };
      if (std::ranges::none_of(pending, is_known)) pending.push_back(access);
    }
  }

  bool start_alike(const TensorAccess& first, const TensorAccess& second) const {
    ir::Substitution corner;
    for (const ir::Expr& index : indices_) corner[index] = 0;
    return first.tensor == second.tensor &&
           std::ranges::equal(first.element, second.element, [&](const ir::Expr& left, const ir::Expr& right) {
             return ir::same(ir::substitute(left, corner), ir::substitute(right, corner));
           });
  }

  bool conflict(const TensorAccess& first, const TensorAccess& second) const {
    if (first.access != ir::Access::write && second.access != ir::Access::write) return false;
    const TensorAccess& other = first.access == ir::Access::write ? second : first;
    const bool changes_hands = program_.options.implicit_barriers && !is_same_place(first, second);
    const bool has_slid = program_.options.implicit_barriers && first.has_slid;
    if (other.access == ir::Access::read) return changes_hands || has_slid || other.layout->has_replicas();
    return changes_hands && start_alike(first, second);
  }

  bool any_conflict(const Pending& earlier, const Pending& later) const {
    for (const TensorAccess& first : earlier) {
      for (const TensorAccess& second : later) {
        if (ir::storage_of(first.tensor) == ir::storage_of(second.tensor) && conflict(first, second)) return true;
      }
    }
    return false;
  }

  const ir::Program& program_;
  const Plan& plan_;
  Indices indices_;
  ir::Substitution definitions_;  // Of the names outside parallel loops.
};

}  // namespace

void order_global_accesses(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  Pending pending;
  Ordering(program, plan).order(kernel.body, pending);
}

}  // namespace tilewright::cuda
