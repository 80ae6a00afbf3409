#include "ir/ops.h"

namespace tilewright::ir {

std::span<const OpInfo* const> ops::all() {
  static constexpr std::array table{&let,
                                    &store,
                                    &loop,
                                    &while_loop,
                                    &branch,
                                    &break_loop,
                                    &continue_loop,
                                    &exit_thread,
                                    &team,
                                    &group,
                                    &parallel,
                                    &copy,
                                    &fill,
                                    &gemm,
                                    &reduce,
                                    &scan,
                                    &reducer_init,
                                    &reducer_update,
                                    &reducer_finish,
                                    &atomic,
                                    &atomic_load,
                                    &atomic_store,
                                    &shuffle,
                                    &vote,
                                    &sync_threads,
                                    &sync_warp,
                                    &sync_grid,
                                    &sync_cluster,
                                    &barrier_init,
                                    &barrier_arrive,
                                    &barrier_expect,
                                    &barrier_wait,
                                    &async_copy,
                                    &async_load,
                                    &async_commit,
                                    &async_wait,
                                    &async_arrive,
                                    &bulk_copy,
                                    &bulk_store_commit,
                                    &gemm_commit,
                                    &bulk_store_wait,
                                    &gemm_wait,
                                    &fence_async,
                                    &assume,
                                    &assertion,
                                    &print,
                                    &annotate_layout,
                                    &annotate_safe_value,
                                    &bind_pointer,
                                    &call_foreign,
                                    &set_register_limit,
                                    &launch_wait,
                                    &launch_release};
  return table;
}

Op make_let(Expr variable, Expr value, Span span) {
  Op op(ops::let, {}, {std::move(value)}, {}, std::move(span));
  op.results = {std::move(variable)};
  return op;
}

Op make_store(Buffer buffer, std::vector<Expr> indices, Expr value, Span span) {
  return Op(ops::store, {point(std::move(buffer), std::move(indices))}, {std::move(value)}, {}, std::move(span));
}

Op make_loop(Expr index, Expr extent, Block body, std::string_view kind, Span span) {
  Op op(ops::loop, {}, {std::move(extent)}, {}, std::move(span));
  if (kind != "serial") op.attributes.set("kind", std::string(kind));
  op.results = {std::move(index)};
  op.body() = std::move(body);
  return op;
}

Op make_parallel(std::vector<Expr> indices, std::vector<Expr> extents, Block body, Span span) {
  Op op(ops::parallel, {}, std::move(extents), {}, std::move(span));
  op.results = std::move(indices);
  op.body() = std::move(body);
  return op;
}

Op make_branch(Expr condition, Block if_true, Block if_false, Span span) {
  Op op(ops::branch, {}, {std::move(condition)}, {}, std::move(span));
  op.blocks[0] = std::move(if_true);
  op.blocks[1] = std::move(if_false);
  return op;
}

Op make_team(int64_t first, int64_t count, Block body, Span span) {
  Op op(ops::team, {}, {}, {{"first", first}, {"count", count}}, std::move(span));
  op.body() = std::move(body);
  return op;
}

Op make_group(std::string note, Block body, Span span) {
  Op op(ops::group, {}, {}, {{"note", std::move(note)}}, std::move(span));
  op.body() = std::move(body);
  return op;
}

Block guarded(const Expr& condition, Block body, const Span& span) {
  if (body.empty() || is_constant(condition, 1)) return body;
  Block block;
  if (!is_constant(condition, 0)) block.push_back(make_branch(condition, std::move(body), {}, span));
  return block;
}

}  // namespace tilewright::ir
