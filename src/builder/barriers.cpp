#include "builder/barriers.h"

#include "builder/memory.h"
#include "builder/scalars.h"

namespace tilewright::builder {
namespace {

Expr int32(const Builder& builder, const Expr& value, std::string_view what) {
  return convert(builder, Scalar::int32, whole_number(builder, value, what));
}

}  // namespace

void simple_statement(Builder& builder, const std::string& name,
                      const std::vector<std::pair<std::string, Expr>>& attributes) {
  for (const ir::OpInfo* kind : ops::all()) {
    if (kind->name != name || kind->operands > 0 || kind->regions + kind->blocks > 0 || kind->results != 0) continue;
    Op op(*kind);
    for (const auto& [key, value] : attributes) {
      const int64_t number = constant_number(builder, value, "this count");
      if (number < 0) throw builder.error("this count cannot be negative, but it is {}", number);
      op.attributes.set(key, number);
    }
    return builder.emit(std::move(op));
  }
  ir::internal_error("{} is not a simple statement", name);
}

void named_barrier(Builder& builder, const Expr& id, const std::optional<Expr>& threads, bool is_arrive_only) {
  constexpr int64_t barrier_count = 16;
  const int64_t block = builder.kernel().kernel.threads;
  Op op(ops::sync_threads, {},
        {int32(builder, id, "a barrier id"), int32(builder, threads.value_or(block), "a thread count")});
  if (const auto number = ir::as_integer(op.operands[0]); number && (*number < 0 || *number >= barrier_count)) {
    throw builder.error("a barrier id must be from 0 to {}, but it is {}", barrier_count - 1, *number);
  }
  if (const auto count = ir::as_integer(op.operands[1]);
      count && *count != block && (*count < 1 || *count > block || *count % 32 != 0)) {
    throw builder.error("a barrier counts whole warps of the block's {} threads, but this counts {}", block, *count);
  }
  if (is_arrive_only) op.attributes.set("arrive_only", 1);
  builder.emit(std::move(op));
}

void sync_warp(Builder& builder, const Expr& mask) {
  builder.emit(Op(ops::sync_warp, {}, {convert(builder, Scalar::uint32, mask)}));
}

Buffer allocate_barriers(Builder& builder, const Exprs& counts, bool spans_cluster) {
  constexpr int64_t most_arrivals = (1 << 20) - 1;
  std::vector<int64_t> arrivals;
  for (const Expr& count : counts) {
    arrivals.push_back(constant_number(builder, count, "an arrival count"));
    if (arrivals.back() < 1 || arrivals.back() > most_arrivals) {
      throw builder.error("an arrival count must be from 1 to {}, but it is {}", most_arrivals, arrivals.back());
    }
  }
  Buffer barriers = allocate_named(builder, builder.take_name("barriers"), Space::shared, Scalar::uint64,
                                   {static_cast<int64_t>(counts.size())});
  ir::Block& prologue = builder.kernel().prologue;
  prologue.push_back(Op(ops::barrier_init, {ir::whole(barriers)}, {}, {{"counts", arrivals}}, builder.span()));
  if (spans_cluster) prologue.push_back(Op(ops::sync_cluster, {}, {}, {}, builder.span()));
  return barriers;
}

Region barrier_at(const Builder& builder, const Region& region) {
  if (region.buffer->space != Space::shared || region.buffer->element != Scalar::uint64) {
    throw builder.error("`{}` is not a barrier", region.buffer->name).hint("make one with T.alloc_barrier");
  }
  return ir::point(region.buffer, region.starts);
}

void barrier_arrive(Builder& builder, const Region& barrier, const Expr& bytes, const std::optional<Expr>& block_rank) {
  Op op(ops::barrier_arrive, {barrier_at(builder, barrier)}, {int32(builder, bytes, "a byte count")});
  if (block_rank) op.operands.push_back(int32(builder, *block_rank, "the rank of a block"));
  builder.emit(std::move(op));
}

void barrier_expect(Builder& builder, const Region& barrier, const Expr& bytes) {
  builder.emit(Op(ops::barrier_expect, {barrier_at(builder, barrier)}, {int32(builder, bytes, "a byte count")}));
}

void barrier_wait(Builder& builder, const Region& barrier, const Expr& parity) {
  builder.emit(Op(ops::barrier_wait, {barrier_at(builder, barrier)}, {int32(builder, parity, "a parity")}));
}

void async_arrive(Builder& builder, const Region& barrier) {
  builder.emit(Op(ops::async_arrive, {barrier_at(builder, barrier)}));
}

}  // namespace tilewright::builder
