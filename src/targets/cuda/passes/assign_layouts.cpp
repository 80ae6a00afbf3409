// Gives every fragment and parallel loop a layout, and mends the uses that the layouts do not serve.
//
// Where a loop's threads do not hold the elements that it reaches, the fragment goes through shared
// scratch for that loop:
//
//   parallel i: b[i] = a[99 - i]      =>      parallel i: scratch[i] = a[i]
//                                             parallel i: b[i] = scratch[99 - i]
//
// So no program is refused for its layouts. Each conversion leaves a remark, since it costs barriers.
// Where shared memory is short, the loop runs once for each slice of the fragment, through scratch of that size.
#include <algorithm>

#include "ir/combiner.h"
#include "ir/traverse.h"
#include "layout/distribute.h"
#include "passes/effects.h"
#include "support/integer.h"
#include "targets/cuda/passes/describe_loop.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"

namespace tilewright::cuda {
namespace {

// The weight and the extent of each thread digit along which a loop leaves partial results.
using PartialDigits = std::vector<int64_t>;

PartialDigits partial_digits(layout::Digits loop, layout::Digits fragment) {
  layout::align(loop, fragment);
  PartialDigits digits;
  int64_t weight = 1;
  for (size_t index = 0; index < fragment.size(); weight *= fragment[index++].extent) {
    if (!fragment[index].is_replica() || loop[index].is_replica()) continue;
    if (!digits.empty() && digits.end()[-2] * digits.back() == weight) {
      digits.back() *= fragment[index].extent;
    } else {
      digits.insert(digits.end(), {weight, fragment[index].extent});
    }
  }
  return digits;
}

ir::Combiner without_magnitude(ir::Combiner combiner) {
  if (combiner == ir::Combiner::abs_sum) return ir::Combiner::sum;
  if (combiner == ir::Combiner::abs_max) return ir::Combiner::max;
  return combiner == ir::Combiner::abs_max_nan ? ir::Combiner::max_nan : combiner;
}

// A cut across one axis of a fragment, such that each iteration of a loop stays within one slice.
struct Slices {
  size_t axis = 0;
  int64_t length = 0;
  int64_t count = 0;
  ir::Expr position;  // Of the iteration's accesses, along the axis.
  ir::Expr current = ir::variable("slice");
  ir::Block before;  // What surrounds the loop, for each slice.
  ir::Block after;

  // A position outside the fragment is never accessed, but its iteration must still run once.
  ir::Expr holds(const ir::Expr& index) const {
    return ir::equal(ir::minimum(ir::maximum(ir::cast(ir::Scalar::int32, index) / length, 0), count - 1), current);
  }
  Indices within(Indices element) const {
    element[axis] = element[axis] - current * length;
    return element;
  }
};

std::optional<Slices> find_slices(const ir::Op& loop, const ir::Buffer& fragment) {
  constexpr int64_t slice_bytes = 16384;
  constexpr int64_t swizzled_rows = 8;
  // Lanes that take part in a shuffle must not be parted.
  if (ir::any_op(loop.body(), [](const ir::Op& op) { return op.info->scope != ir::Scope::thread; })) return {};
  for (size_t axis = 0; axis < fragment->shape.size(); ++axis) {
    const int64_t extent = fragment->shape[axis]->integer;
    const int64_t wanted = ceil_divide(ir::byte_count(fragment), slice_bytes);
    Slices slices{.axis = axis, .length = round_up(ceil_divide(extent, wanted), swizzled_rows)};
    slices.count = ceil_divide(extent, slices.length);
    bool agree = true;
    ir::for_each_access(loop, [&](const ir::Region& element, ir::Access access, const ir::Op&) {
      if (element.buffer != fragment || access == ir::Access::none) return;
      if (!slices.position.defined()) slices.position = element.starts[axis];
      agree = agree && ir::same(slices.position, element.starts[axis]);
    });
    const auto defines_position = [&](const ir::Op& op) { return is_defined_within(slices.position, op); };
    if (slices.count > 1 && agree && !slices.position->reads_memory &&
        std::ranges::none_of(loop.body(), defines_position)) {
      return slices;
    }
  }
  return {};
}

class Assignment {
 public:
  Assignment(ir::Kernel& kernel, const ir::Program& program, Plan& plan)
      : kernel_(kernel), program_(program), plan_(plan) {}

  void run() {
    collect();
    layout::infer(loops_, homes_, plan_.layouts);
    for (size_t index = 0; index < loops_.size(); ++index) {
      convert_distant_uses(index);
      attach(*statements_[index].first, loops_[index].layout.value());
      repeat_for_slices(*statements_[index].first);
    }
    edits_.apply(kernel_.body);
    find_partial_results();
    unroll_for_constant_registers();
  }

 private:
  void collect() {
    walk(kernel_.body, Place(kernel_, program_), [&](ir::Op& op, const Place& place) {
      for_each_own_access(op, [&](const ir::Region& region, ir::Access) {
        if (region.buffer->space != ir::Space::fragment) return;
        ir::Team& home = homes_.try_emplace(region.buffer, place.team).first->second;
        if (home.contains(place.team)) home = place.team;
      });
      if (!op.is(ir::ops::parallel)) return;
      statements_.emplace_back(&op, place);
      layout::Loop& loop = loops_.emplace_back(describe_loop(op, place, program_));
      const auto given = op.regions.empty() ? plan_.layouts.end() : plan_.layouts.find(op.regions[0].buffer);
      if (given != plan_.layouts.end() && given->second.shape == loop.shape &&
          place.team.contains(given->second.team()))
        loop.layout = given->second;
    });
    for (auto& [fragment, home] : homes_) {
      if (plan_.layouts.contains(fragment)) home = plan_.layouts[fragment].team();
    }
  }

  void attach(ir::Op& loop, const layout::FragmentLayout& layout) {
    const ir::Buffer iterations =
        make_temporary("iterations", ir::Scalar::boolean, ir::Space::fragment, layout.shape, loop.span);
    plan_.layouts[iterations] = layout;
    loop.regions = {ir::whole(iterations)};
  }

  void convert_distant_uses(size_t index) {
    layout::Loop& loop = loops_[index];
    ir::Op& statement = *statements_[index].first;
    // A conversion makes the loop touch memory, which can rule out its replicas and so force more.
    while (true) {
      const auto distant = std::ranges::find_if(loop.uses, [&](const layout::FragmentUse& use) {
        return !layout::is_local(loop, *loop.layout, use, plan_.layouts.at(use.fragment));
      });
      if (distant == loop.uses.end()) return;
      const ir::Buffer fragment = distant->fragment;
      convert(fragment, distant->use == layout::Use::accumulate, statement, statements_[index].second);
      std::erase_if(loop.uses, [&](const layout::FragmentUse& use) { return use.fragment == fragment; });
      loop.must_run_once = must_run_once(statement);
    }
  }

  // A loop over the whole fragment, on the threads that hold each element.
  ir::Block on_owners(const ir::Buffer& fragment, const Place& place, const ir::Span& span,
                      FunctionRef<ir::Op(const Indices&)> statement, const Slices* slices = nullptr) {
    ir::Op loop =
        parallel_over(fragment->shape, "move " + fragment->name + " between threads", span, [&](const Indices& at) {
          return ir::guarded(slices != nullptr ? slices->holds(at[slices->axis]) : ir::boolean(true),
                             only(statement(at)), span);
        });
    attach(loop, layout::seen_by(place.team, plan_.layouts.at(fragment)));
    return only(std::move(loop));
  }

  void convert(const ir::Buffer& fragment, bool accumulates, ir::Op& loop, const Place& place) {
    const ir::Span& span = loop.span;
    std::optional<Slices> slices = accumulates ? std::nullopt : find_slices(loop, fragment);
    if (slices && program_.options.allows("whole_exchanges")) {
      plan_.memory_users.insert("whole_exchanges");
      slices.reset();
    }
    std::vector<int64_t> shape = ir::constant_shape(fragment);
    if (slices) shape[slices->axis] = slices->length;
    const ir::Buffer scratch =
        make_temporary(fragment->name + "_exchange", fragment->element, ir::Space::shared, shape, span);
    if (const auto panels = layout::panelled(scratch); panels.panel_bytes >= 32 && panels.rows == panels.padded_rows())
      plan_.storage[scratch] = panels;
    const auto has_stages = [](const auto& entry) { return entry.second.is_versioned; };
    if (std::ranges::any_of(plan_.storage, has_stages)) plan_.memory_users.insert("pipelining");
    kernel_.remarks.push_back(
        {span,
         format("{} goes through shared memory here: this loop's threads do not hold the elements that it reaches",
                fragment->name)});

    if (accumulates) {
      accumulate_through(scratch, fragment, loop, place);
    } else if (slices) {
      exchange_slices(scratch, fragment, loop, place, *slices);
    } else {
      if (!passes::overwrites(loop, fragment)) {
        edits_.insert_before(earliest_place_to_read(fragment, loop, place),
                             on_owners(fragment, place, span, [&](const Indices& at) {
                               return ir::make_store(scratch, at, ir::load(fragment, at), span);
                             }));
      }
      if (passes::effects_of(loop).writes.contains(fragment)) {
        converted_writes_.insert(fragment);
        edits_.insert_after(loop, on_owners(fragment, place, span, [&](const Indices& at) {
                              return ir::make_store(fragment, at, ir::load(scratch, at), span);
                            }));
      }
    }
    ir::rewrite_accesses(loop.body(), [&](ir::Region region) {
      if (region.buffer != fragment) return region;
      return ir::point(scratch, slices ? slices->within(region.starts) : region.starts);
    });
  }

  void exchange_slices(const ir::Buffer& scratch, const ir::Buffer& fragment, const ir::Op& loop, const Place& place,
                       Slices slices) {
    const auto send = [&](const Indices& at) {
      return ir::make_store(scratch, slices.within(at), ir::load(fragment, at), loop.span);
    };
    const auto receive = [&](const Indices& at) {
      return ir::make_store(fragment, at, ir::load(scratch, slices.within(at)), loop.span);
    };
    if (!passes::overwrites(loop, fragment)) slices.before = on_owners(fragment, place, loop.span, send, &slices);
    if (passes::effects_of(loop).writes.contains(fragment)) {
      converted_writes_.insert(fragment);
      slices.after = on_owners(fragment, place, loop.span, receive, &slices);
    }
    slices_.push_back(std::move(slices));
  }

  // The statement keeps its address, so the edits around it stay around the whole.
  void repeat_for_slices(ir::Op& statement) {
    const ir::Span span = statement.span;
    for (const Slices& slices : slices_)
      statement.body() = ir::guarded(slices.holds(slices.position), std::move(statement.body()), span);
    for (Slices& slices : std::exchange(slices_, {})) {
      ir::Block body = std::move(slices.before);
      body.push_back(std::move(statement));
      ir::append(body, std::move(slices.after));
      statement = ir::make_loop(slices.current, slices.count, std::move(body), "serial", span);
    }
  }

  // Outside the serial loops that leave the fragment alone. Writes that were converted still count, and so
  // does a wait for a product that may be writing it.
  const ir::Op& earliest_place_to_read(const ir::Buffer& fragment, const ir::Op& loop, const Place& place) const {
    const auto awaits_fragment = [&](const ir::Op& op) { return op.is(ir::ops::gemm_wait) && touches(op, fragment); };
    const ir::Op* earliest = &loop;
    for (auto outer = place.enclosing.rbegin(); outer != place.enclosing.rend() && (*outer)->is(ir::ops::loop);
         ++outer) {
      if (passes::effects_of(**outer).writes.contains(fragment) || converted_writes_.contains(fragment)) break;
      if (ir::any_op((*outer)->body(), awaits_fragment)) break;
      earliest = *outer;
    }
    return *earliest;
  }

  void accumulate_through(const ir::Buffer& scratch, const ir::Buffer& fragment, ir::Op& loop, const Place& place) {
    const ir::Span& span = loop.span;
    ir::Combiner combiner{};
    ir::edit_each_op(loop.body(), [&](ir::Op& op) {
      if (!op.is(planned::accumulate) || op.regions[0].buffer != fragment) return;
      combiner = without_magnitude(ir::combiner_of(op));
      op.info = &ir::ops::atomic;
      op.attributes = {{"combiner", to_string(combiner)}};
    });
    edits_.insert_before(loop, on_owners(fragment, place, span, [&](const Indices& at) {
                           return ir::make_store(scratch, at, ir::identity(combiner, scratch->element), span);
                         }));
    edits_.insert_after(loop, on_owners(fragment, place, span, [&](const Indices& at) {
                          return ir::Op(planned::accumulate, {ir::point(fragment, at)}, {ir::load(scratch, at)},
                                        {{"combiner", to_string(combiner)}}, span);
                        }));
  }

  // If all loops leave a fragment's partial results along the same digits, only those need joining,
  // and replicas of an iteration each add to their own. Otherwise each iteration adds once, and all
  // of the fragment's replicas are joined.
  void find_partial_results() {
    std::map<ir::Buffer, std::set<PartialDigits>, ir::BufferOrder> seen;
    const auto all_replicas = [](const layout::FragmentLayout& held) {
      return partial_digits({{held.team().count, 0, 1}}, held.threads);
    };
    walk(kernel_.body, Place(kernel_, program_), [&](ir::Op& op, const Place& place) {
      if (!op.is(planned::accumulate)) return;
      const layout::FragmentLayout& held = plan_.layouts.at(op.regions[0].buffer);
      const ir::Op* loop = place.innermost(ir::ops::parallel);
      const bool runs_once = loop == nullptr || must_run_once(*loop);
      seen[op.regions[0].buffer].insert(
          runs_once ? all_replicas(held)
                    : partial_digits(plan_.layouts.at(loop->regions[0].buffer).threads, held.threads));
    });
    ir::edit_each_op(kernel_.body, [&](ir::Op& op) {
      if (!op.is(planned::accumulate) && !op.is(planned::all_reduce)) return;
      const std::set<PartialDigits>& options = seen[op.regions[0].buffer];
      const PartialDigits everything = all_replicas(plan_.layouts.at(op.regions[0].buffer));
      const PartialDigits& partial = options.size() == 1 ? *options.begin() : everything;
      if (op.is(planned::all_reduce)) {
        op.attributes.set("partial", partial);
      } else if (partial == everything) {
        op.attributes.set("once", 1);
      }
    });
  }

  void unroll_for_constant_registers() {
    walk(kernel_.body, Place(kernel_, program_), [&](ir::Op& op, const Place& place) {
      for_each_own_access(op, [&](const ir::Region& region, ir::Access) {
        if (region.buffer->space != ir::Space::fragment) return;
        for (ir::Op* loop : loops_to_unroll(region.starts, place)) {
          if (!loop->attributes.has("kind")) loop->attributes.set("kind", "unrolled");
        }
      });
    });
  }

  ir::Kernel& kernel_;
  const ir::Program& program_;
  Plan& plan_;
  std::vector<layout::Loop> loops_;
  std::vector<std::pair<ir::Op*, Place>> statements_;  // Beside `loops_`.
  layout::FragmentHomes homes_;
  passes::BufferSet converted_writes_;
  std::vector<Slices> slices_;  // Of the loop that is being converted.
  Edits edits_;
};

}  // namespace

void assign_layouts(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  Assignment(kernel, program, plan).run();
}

}  // namespace tilewright::cuda
