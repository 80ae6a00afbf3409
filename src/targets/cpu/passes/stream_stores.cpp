// An ordinary store first reads its cache line from memory. Long rows of a large tensor that is only written go past
// the caches instead, a few lines at a time, and meanwhile the next block's inputs are asked for.
//
//   for j in 0..4096:              if y is large and y[row, 0] is aligned:
//     y[row, j] = f(j)      =>       for chunk in 0..64:
//                                      for lane in 0..64: staged[lane] = f(chunk * 64 + lane)
//                                      cpu.stream [y[row, chunk * 64], staged[0], x[row + 1, chunk * 64]]
//                                  else:
//                                    (the loop as it was)
//
// Other threads see such stores in no fixed order until the launch ends, so a kernel with atomics is left alone. The
// inputs are a guess, since a prefetch changes no value: they are those with the output's shape.
#include <algorithm>

#include "ir/make.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cpu/ops.h"
#include "targets/cpu/passes/definitions.h"
#include "targets/cpu/passes/lowering.h"

namespace tilewright::cpu {
namespace {

constexpr int64_t shortest_streamed_row = 2048;                 // Bytes. A line that is written in part is slow.
constexpr int64_t smallest_streamed_tensor = int64_t{8} << 20;  // More than one core's share of the last cache.

class Streamer {
 public:
  explicit Streamer(ir::Kernel& kernel) : kernel_(kernel), effects_(passes::effects_of(kernel.body)) {
    // A product's inputs have other rows than its output, and it fetches them itself.
    guesses_inputs_ = !ir::any_op(kernel.body, [](const ir::Op& op) { return op.is(ops::gemm); });
  }

  ir::Op stream(ir::Op loop) {
    const std::optional<size_t> position = streamed_store(loop);
    if (!position) return loop;
    const ir::Region place = loop.body()[*position].regions[0];
    const ir::Expr& index = loop.results[0];
    const int bytes = place.buffer->element.bits() / 8;
    const auto at = [&](const ir::Expr& trip) {
      Exprs starts = place.starts;
      starts.back() = ir::substitute(starts.back(), {{index, trip}});
      return starts;
    };
    ir::Expr size = ir::integer(ir::Scalar::int64, bytes);
    for (const ir::Expr& extent : place.buffer->shape) size = size * ir::cast(ir::Scalar::int64, extent);
    if (ir::as_integer(size).value_or(smallest_streamed_tensor) < smallest_streamed_tensor) return loop;
    const ir::Expr start = ir::reinterpret(ir::Scalar::uint64, ir::address(place.buffer, at(0)));
    const ir::Expr suits = size >= smallest_streamed_tensor && ir::equal(start % ops::stream_alignment, 0);

    const int64_t lanes = ops::stream_bytes / bytes;
    const int64_t trips = loop.operands[0]->integer;
    const ir::Buffer staged = add_buffer(kernel_, "staged", place.buffer->element, ir::Space::local, {lanes});
    const ir::Expr chunk = ir::variable("chunk");
    const ir::Expr lane = ir::variable("lane");
    ir::Block part = ir::clone(loop.body(), {{index, chunk * lanes + lane}});
    part[*position].regions[0] = ir::point(staged, {lane});
    ir::Op send(ops::stream, {ir::point(place.buffer, at(chunk * lanes)), ir::point(staged, {0})}, {}, {}, loop.span);
    add_next_inputs(send);
    ir::Block streamed{ir::make_loop(chunk, trips / lanes, {ir::make_loop(lane, lanes, std::move(part)), send})};
    if (trips % lanes != 0) {
      const ir::Expr rest = ir::variable("rest");
      streamed.push_back(
          ir::make_loop(rest, trips % lanes, ir::clone(loop.body(), {{index, rest + trips / lanes * lanes}})));
    }
    const ir::Span span = loop.span;
    return ir::make_branch(suits, std::move(streamed), {std::move(loop)}, span);
  }

 private:
  // The position of the loop's only store to a tensor, if that suits.
  std::optional<size_t> streamed_store(const ir::Op& loop) const {
    if (!is_innermost_loop(loop) || loop.results[0].type() != ir::Scalar::int32 || !stores_along_its_index(loop))
      return std::nullopt;
    const auto writes_a_tensor = [](const ir::Op& op) {
      return op.is(ir::ops::store) && op.regions[0].buffer->space == ir::Space::global;
    };
    if (std::ranges::count_if(loop.body(), writes_a_tensor) != 1) return std::nullopt;
    const auto store = std::ranges::find_if(loop.body(), writes_a_tensor);
    const ir::Region& place = store->regions[0];
    const auto is_known_outside = [&](const ir::Expr& start) {
      return !start->reads_memory && std::none_of(loop.body().begin(), store, [&](const ir::Op& op) {
        return op.is(ir::ops::let) && ir::uses(start, op.results[0]);
      });
    };
    const bool suits =
        place.buffer->element.bits() >= 8 && !effects_.reads.contains(ir::storage_of(place.buffer)) &&
        ir::as_integer(loop.operands[0]).value_or(0) * place.buffer->element.bits() >= 8 * shortest_streamed_row &&
        ir::is_constant(ir::strides_of(place.buffer).back(), 1) && walks_along_row(place.starts, loop.results[0]) &&
        std::ranges::all_of(place.starts, is_known_outside);
    return suits ? std::optional<size_t>(store - loop.body().begin()) : std::nullopt;
  }

  void add_next_inputs(ir::Op& send) const {
    const ir::Region output = send.regions[0];
    const ir::Expr& block = kernel_.block_index[0];
    Exprs next = output.starts;
    for (ir::Expr& start : next) start = ir::substitute(start, {{block, block + 1}});
    if (!guesses_inputs_ || std::ranges::equal(next, output.starts, ir::ExprSame{})) return;
    for (const ir::Buffer& input : effects_.reads) {
      if (input->space == ir::Space::global && input->element.lanes == 1 && input->element.bits() >= 8 &&
          std::ranges::equal(input->shape, output.buffer->shape, ir::ExprSame{})) {
        send.regions.push_back(ir::point(input, next));
      }
    }
  }

  ir::Kernel& kernel_;
  passes::Effects effects_;
  bool guesses_inputs_ = false;
};

}  // namespace

void stream_stores(ir::Kernel& kernel, const ir::Program& program) {
  const auto is_atomic = [](const ir::Op& op) {
    return op.is(ir::ops::atomic) || op.is(ir::ops::atomic_load) || op.is(ir::ops::atomic_store);
  };
  if (tensors_may_overlap(kernel, program) || ir::any_op(kernel.body, is_atomic)) return;
  Streamer streamer(kernel);
  ir::rewrite_ops(kernel.body, [&](ir::Op op, ir::Block& out) { out.push_back(streamer.stream(std::move(op))); });
}

}  // namespace tilewright::cpu
