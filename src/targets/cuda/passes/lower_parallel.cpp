// A parallel loop becomes a nest with one loop for each register digit of its layout.
//
//   parallel i, j in 64 x 128:          for row in 8: for column in 8 (vectorized):
//     y[i, j] = x[i, j]           =>      y[thread / 16 + row * 8, thread % 16 * 8 + column] = x[row * 8 + column]
//
// Padding is masked. Every replica of an iteration runs if the loop writes a fragment, since each has
// its own copy to keep, but only the first touches memory.
#include <algorithm>

#include "ir/traverse.h"
#include "targets/cuda/passes/describe_loop.h"
#include "targets/cuda/passes/lowering.h"

namespace tilewright::cuda {
namespace {

// Of vectors in a loop that touches no fragment: enough to keep memory busy. More would only grow the code.
constexpr int64_t most_unrolled = 16;
// No thread has registers for more elements than this, so constant indices would only cost NVRTC its time.
constexpr int64_t most_in_registers = 1024;

bool has_outside_effect(const ir::Op& op) {
  if (op.is(planned::accumulate)) return op.attributes.flag("once");
  if (op.is(ir::ops::store))
    return op.regions[0].buffer->space == ir::Space::global || op.regions[0].buffer->space == ir::Space::shared;
  const bool is_effect = op.is(ir::ops::atomic) || op.is(ir::ops::atomic_store) || op.is(ir::ops::print) ||
                         op.is(ir::ops::async_load) || op.is(ir::ops::barrier_arrive);
  return is_effect && op.results.empty();
}

bool keeps_replicas_in_step(const ir::Op& op) {
  if (op.is(planned::accumulate)) return !op.attributes.flag("once");
  return op.is(ir::ops::store) && op.regions[0].buffer->space == ir::Space::fragment;
}

void confine_effects(ir::Block& body, const ir::Expr& is_first, const ir::Span& span) {
  if (!ir::any_op(body, &keeps_replicas_in_step)) {
    body = ir::guarded(is_first, std::move(body), span);
    return;
  }
  ir::rewrite_ops(body, [&](ir::Op op, ir::Block& block) {
    const ir::Expr condition = has_outside_effect(op) ? is_first : ir::boolean(true);
    ir::append(block, ir::guarded(condition, only(std::move(op)), span));
  });
}

// Locality was proved, so the thread digits of the iteration land on the fragment's own and can be left out.
void address_registers(ir::Op& loop, const Indices& within_thread, Lowering& lowering) {
  ir::rewrite_accesses(loop.body(), [&](ir::Region region) {
    if (region.buffer->space != ir::Space::fragment) return region;
    if (lowering.layout_of(region.buffer).is_fully_replicated())
      return lowering.register_at(region.buffer, region.starts);
    return lowering.register_at(region.buffer,
                                layout::apply(layout::make_index_map(region.starts, loop.results), within_thread));
  });
}

bool touches_fragment(const ir::Op& loop) {
  bool found = false;
  ir::for_each_access(loop, [&](const ir::Region& region, ir::Access access, const ir::Op&) {
    found = found || (region.buffer->space == ir::Space::fragment && access != ir::Access::none);
  });
  return found;
}

// Splits a register digit if that helps, and returns how many of the fastest ones to unroll.
size_t limit_unrolling(layout::Digits& registers) {
  const bool has_vector =
      !registers.empty() && registers.front().stride == 1 && registers.front().extent <= most_unrolled;
  int64_t room = most_unrolled;
  for (size_t index = has_vector ? 1 : 0; index < registers.size(); room /= registers[index++].extent) {
    if (registers[index].extent <= room) continue;
    while (registers[index].extent % room != 0) --room;
    const auto [unrolled, serial] = layout::split(registers[index], room);
    registers[index] = serial;
    registers.insert(registers.begin() + static_cast<ptrdiff_t>(index), unrolled);
    return index + 1;
  }
  return registers.size();
}

// Whether its memory accesses may be gathered into vectors around the scalar work.
bool can_vectorize(const ir::Op& loop) {
  return !ir::any_op(loop.body(), [](const ir::Op& op) {
    return op.info->scope != ir::Scope::thread || op.is(ir::ops::call_foreign);
  });
}

// A thread that holds a square of a fragment has a run along either axis, and memory decides which is the vector.
size_t innermost_digit(ir::Op& loop, const layout::Digits& registers, const Place& place, const ir::Program& program) {
  const auto is_run = [](const layout::Digit& digit) { return digit.stride == 1; };
  if (std::ranges::count_if(registers, is_run) < 2 || !touches_fragment(loop)) return 0;
  const int axis = describe_loop(loop, place, program).memory.axis;
  const auto run =
      std::ranges::find_if(registers, [&](const layout::Digit& digit) { return is_run(digit) && digit.axis == axis; });
  return run == registers.end() ? 0 : run - registers.begin();
}

}  // namespace

ir::Block lower_parallel(const ir::Op& source, const Place& place, Lowering& lowering) {
  ir::Op loop = source;
  const ir::Span& span = source.span;
  layout::FragmentLayout layout = lowering.layout_of(loop.regions[0].buffer);
  const size_t rank = layout.shape.size();
  const ir::Expr thread = lowering.thread - layout.first_thread;
  const bool uses_registers = touches_fragment(loop) && layout.register_count() <= most_in_registers;
  const size_t unrolled = uses_registers ? layout.registers.size() : limit_unrolling(layout.registers);
  const size_t innermost = innermost_digit(loop, layout.registers, place, lowering.program);

  Indices digits;
  ir::Expr register_index = 0;
  int64_t weight = 1;
  for (const layout::Digit& digit : layout.registers) {
    digits.push_back(ir::variable(loop.results[digit.axis]->name));
    register_index = digits.back() * weight + register_index;
    weight *= digit.extent;
  }
  MatrixMoves moves = extract_matrix_moves(loop, register_index, place, lowering);
  if (layout.has_replicas()) confine_effects(loop.body(), layout::is_first_replica(layout, thread), span);
  const Indices within_thread = layout::displacement(layout.registers, digits, rank);
  address_registers(loop, within_thread, lowering);

  const Indices origin = layout::displacement(layout.threads, layout::digit_values(layout.threads, thread), rank);
  ir::Substitution iteration;
  ir::Expr is_real = ir::boolean(true);
  for (size_t axis = 0; axis < rank; ++axis) {
    const ir::Expr index = origin[axis] + within_thread[axis];
    iteration[loop.results[axis]] = ir::cast(loop.results[axis].type(), index);
    if (layout.padded_extent(static_cast<int>(axis)) > layout.shape[axis])
      is_real = is_real && index < layout.shape[axis];
  }
  ir::substitute(loop.body(), iteration);

  ir::Block nest = ir::guarded(is_real, std::move(loop.body()), span);
  for (size_t depth = 0; depth < digits.size(); ++depth) {
    const size_t index = depth == 0 ? innermost : depth - (depth <= innermost ? 1 : 0);
    const layout::Digit& digit = layout.registers[index];
    const bool is_vector = depth == 0 && digit.stride == 1 && can_vectorize(source);
    const bool is_unrolled = index < unrolled || !moves.loads.empty() || !moves.stores.empty();
    nest = only(ir::make_loop(digits[index], digit.extent, std::move(nest),
                              is_vector     ? "vectorized"
                              : is_unrolled ? "unrolled"
                                            : "serial",
                              span));
    if (is_vector && source.attributes.flag("async")) nest.front().attributes.set("async", 1);
  }

  ir::Block block = std::move(moves.loads);
  ir::append(block, std::move(nest));
  ir::append(block, std::move(moves.stores));
  block = ir::guarded(lowering.is_in(layout.team(), place), std::move(block), span);
  return only(ir::make_group(std::string(source.attributes.text("note", "parallel")), std::move(block), span));
}

}  // namespace tilewright::cuda
