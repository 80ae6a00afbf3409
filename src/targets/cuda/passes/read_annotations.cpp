// Moves the user's layout annotations out of the body and into the plan.
//
// A layout changes no result unless the program can see it: a fragment's through per-thread state in
// a parallel loop, a shared buffer's through a raw pointer. So one that digits cannot express is
// refused only if it could be seen.
#include <algorithm>

#include "ir/ops.h"
#include "ir/traverse.h"
#include "layout/fit.h"
#include "passes/effects.h"
#include "targets/cuda/passes/live_ranges.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

// Whether each iteration writes the local before it reads it, and nothing outside the loop reads it.
bool is_temporary_of(ir::Op loop, const ir::Buffer& local, const ir::Kernel& kernel) {
  int64_t reads_outside = 0;
  const auto count_reads = [&](const ir::Op& statement, int64_t weight) {
    ir::for_each_access(statement, [&](const ir::Region& region, ir::Access access, const ir::Op&) {
      if (ir::storage_of(region.buffer) == local && access != ir::Access::write) reads_outside += weight;
    });
  };
  for (const ir::Op& statement : kernel.body) count_reads(statement, 1);
  count_reads(loop, -1);
  return reads_outside == 0 && !find_live_ranges(loop.body(), local).empty();
}

bool observes_threads(const ir::Op& loop, const ir::Kernel& kernel) {
  const auto is_carried = [&](const ir::Buffer& storage) {
    return storage->space == ir::Space::local && !is_temporary_of(loop, storage, kernel);
  };
  return std::ranges::any_of(passes::effects_of(loop).writes, is_carried) || ir::uses(loop, kernel.thread_index) ||
         ir::any_op(loop.body(), [](const ir::Op& op) { return op.info->scope == ir::Scope::warp; });
}

// The narrowest team that uses the buffer: the annotation's threads count from its first.
ir::Team team_using(const ir::Buffer& storage, ir::Kernel& kernel, const ir::Program& program) {
  ir::Team team{0, kernel.threads};
  walk(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) {
    if (!op.is(ir::ops::annotate_layout) && place.team.count < team.count && touches(op, storage)) team = place.team;
  });
  return team;
}

void read_fragment_layout(const ir::Op& annotation, ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  const ir::Buffer& fragment = annotation.regions[0].buffer;
  const ir::Buffer& storage = ir::storage_of(fragment);
  const ir::Team team = team_using(storage, kernel, program);
  auto fitted = layout::fit_annotation(annotation, 0);
  if (fitted && !team.contains(fitted->team())) fitted->first_thread += team.first;
  if (fitted && fragment != storage) {
    std::vector<ir::Expr> indices(annotation.results.begin(), annotation.results.end() - 1);
    arith::Facts facts;
    for (size_t axis = 0; axis < indices.size(); ++axis) facts.bind_index(indices[axis], fragment->shape[axis]);
    auto element =
        layout::row_major_indices(ir::constant_shape(storage), layout::row_major_offset(fitted->shape, indices));
    for (ir::Expr& index : element) index = facts.simplify(index);
    const bool is_same_width = fragment->element.bits() == storage->element.bits();
    fitted = is_same_width
                 ? layout::push_forward(*fitted, layout::make_index_map(element, indices), ir::constant_shape(storage))
                 : std::nullopt;
  }
  if (fitted && team.contains(fitted->team())) {
    plan.layouts[storage] = *fitted;
    return;
  }

  const bool is_observable = ir::any_op(kernel.body, [&](const ir::Op& op) {
    return op.is(ir::ops::parallel) && touches(op, storage) && observes_threads(op, kernel);
  });
  if (is_observable && fitted) {
    throw ir::CompileError(annotation.span, "this layout of {} needs {} threads, but only {} use it", fragment->name,
                           fitted->team().count, team.count)
        .hint("map the elements to fewer threads, or launch more");
  }
  if (is_observable) {
    throw ir::CompileError(annotation.span, "this layout of {} is not supported, and a parallel loop depends on it",
                           fragment->name)
        .hint("build the thread from multiples of terms like `i // a % b`, and use no part of an index twice");
  }
  kernel.remarks.push_back(
      {annotation.span, format("the layout given for {} was replaced: nothing can observe it", fragment->name)});
}

// An access that spans several elements finds them side by side only in the compiler's own layouts.
bool has_wider_view(const ir::Buffer& annotated, const ir::Kernel& kernel) {
  return std::ranges::any_of(kernel.buffers, [&](const ir::Buffer& view) {
    return ir::storage_of(view) == ir::storage_of(annotated) && view->element.bits() > annotated->element.bits();
  });
}

}  // namespace

void read_annotations(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  ir::Block annotations;
  ir::rewrite_ops(kernel.body, [&](ir::Op op, ir::Block& block) {
    (op.is(ir::ops::annotate_layout) ? annotations : block).push_back(std::move(op));
  });
  for (const ir::Op& annotation : annotations) {
    const ir::Buffer& buffer = annotation.regions[0].buffer;
    const std::string_view kind = annotation.attributes.text("kind");
    if (kind == "fragment") {
      read_fragment_layout(annotation, kernel, program, plan);
    } else if (kind == "storage" && has_wider_view(buffer, kernel) &&
               !has_address_taken(kernel, ir::storage_of(buffer))) {
      kernel.remarks.push_back(
          {annotation.span,
           format("the layout given for {} was replaced: a view reads it in wider elements", buffer->name)});
    } else if (buffer->space == ir::Space::shared) {
      plan.storage[ir::storage_of(buffer)] =
          kind == "swizzled" ? layout::panelled(buffer) : layout::StorageLayout{.annotation = annotation};
    }
  }
}

}  // namespace tilewright::cuda
