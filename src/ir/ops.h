// The portable statements, and what each means.
//
// Every statement has a team: the block's threads, narrowed by any enclosing `team`. A team finishes
// one statement before it starts the next, as seen through shared memory and fragments. Disjoint
// teams run concurrently. Global memory is ordered between threads only by explicit barriers.
//
// Each comment reads: results = name [regions] (operands) {attributes}.
#pragma once

#include <span>

#include "ir/op.h"

namespace tilewright::ir::ops {

inline constexpr int any = OpInfo::any;
using enum Access;

// ---- Values and control flow ----

// value = let (expression). Evaluated once, here.
inline constexpr OpInfo let{.name = "let", .results = 1, .operands = 1, .is_pure = true};
// store [point] (value). The value has the buffer's scalar type; more lanes write on along the last
// axis. Until guard_accesses has run, a global store out of range is skipped.
inline constexpr OpInfo store{.name = "store", .operands = 1, .regions = 1, .access = {write}, .is_pure = true};
// index = for (extent) {kind, stages}. Counts from 0; an extent under 1 runs nothing. `kind` is
// "serial" (the default), "unrolled" or "vectorized", whose iterations are independent. `stages`
// lets copies run that many iterations ahead, and changes speed only. With {async}, a vectorized loop
// that only moves global elements to shared memory may use `async_load`: a commit and a wait follow.
inline constexpr OpInfo loop{.name = "for", .results = 1, .operands = 1, .blocks = 1, .is_pure = true};
// while (condition). The condition is evaluated before each trip.
inline constexpr OpInfo while_loop{.name = "while", .operands = 1, .blocks = 1};
// if (condition), with a block for each outcome.
inline constexpr OpInfo branch{.name = "if", .operands = 1, .blocks = 2, .is_pure = true};
inline constexpr OpInfo break_loop{.name = "break"};  // Of the innermost `for` or `while`.
inline constexpr OpInfo continue_loop{.name = "continue"};
inline constexpr OpInfo exit_thread{.name = "exit"};
// team {first, count, producer}. Threads first to first + count - 1 of the block run the body, as a team.
// A `producer` was added by the compiler: it fills rings for the team beside it, and may run ahead at will.
inline constexpr OpInfo team{.name = "team", .blocks = 1, .is_pure = true};
// group {note, ordered}. What one tile statement was lowered to. Its threads do not race with each other, so
// it needs no barrier inside. `note` names the statement for readers of the generated code.
// With `ordered`, a pipeline has already ordered it against other accesses to the buffers that it writes.
inline constexpr OpInfo group{.name = "group", .blocks = 1, .is_pure = true};

// ---- Tile statements ----

// indices = parallel [layout source?] (extents) {coalesced_width}. Each iteration takes effect once,
// in any order, on some thread. If a fragment is given, iterations follow its annotated layout.
inline constexpr OpInfo parallel{.name = "parallel",
                                 .scope = Scope::team,
                                 .results = any,
                                 .operands = any,
                                 .has_extra_regions = true,
                                 .blocks = 1,
                                 .is_pure = true};
// copy [source, destination] {disable_tma, coalesced_width}. With their extents of constant 1 left
// out, the two regions have the same extents. Values convert. Each side is tested against its
// buffer's shape: a source element outside is the safe value, a destination outside is skipped.
// If either side is local, every thread makes the whole copy for itself.
inline constexpr OpInfo copy{
    .name = "copy", .scope = Scope::team, .regions = 2, .access = {read, write}, .is_pure = true};
// fill [destination] (value). Every thread fills its own local.
inline constexpr OpInfo fill{
    .name = "fill", .scope = Scope::team, .operands = 1, .regions = 1, .access = {write}, .is_pure = true};
// gemm [a, b, c] (clear) {transpose_a, transpose_b, policy, async}. c = (clear ? 0 : c) + a b over the
// last two axes, whose extents are constant. `policy` is "square", "full_row" or "full_column".
// With `async`, nothing may touch the operands until a `gemm_wait` has covered this product.
inline constexpr OpInfo gemm{
    .name = "gemm", .scope = Scope::team, .operands = 1, .regions = 3, .access = {read, read, update}, .is_pure = true};
// reduce [source, destination] {combiner, axis, clear}. See combiner.h. `axis` counts the source's
// axes. With extents of 1 left out, the destination has the source's other extents. Elements convert
// to the destination's type. Unless `clear`, its old value counts once. Locals reduce in each thread.
inline constexpr OpInfo reduce{
    .name = "reduce", .scope = Scope::team, .regions = 2, .access = {read, update}, .is_pure = true};
// scan [source, destination] {combiner, axis, reverse}. Inclusive. The two may be one region.
inline constexpr OpInfo scan{
    .name = "scan", .scope = Scope::team, .regions = 2, .access = {read, write}, .is_pure = true};
// reducer_init [reducer] {combiner}. Sets it to the combiner's identity.
inline constexpr OpInfo reducer_init{
    .name = "reducer_init", .scope = Scope::team, .regions = 1, .access = {write}, .is_pure = true};
// reducer_update [point] (value) {combiner}. Inside `parallel` each iteration contributes once;
// outside, each thread does.
inline constexpr OpInfo reducer_update{
    .name = "reducer_update", .operands = 1, .regions = 1, .access = {update}, .is_pure = true};
// reducer_finish [reducer, destination] (initial) {combiner}. The destination, of the same shape,
// gets `initial` combined with every contribution.
inline constexpr OpInfo reducer_finish{.name = "reducer_finish",
                                       .scope = Scope::team,
                                       .operands = 1,
                                       .regions = 2,
                                       .access = {update, write},
                                       .is_pure = true};

// ---- Atomics and warps ----

// previous? = atomic [point] (value) {combiner, order}. On global or shared memory; a vector value
// is atomic lane by lane. `order` is C++'s: "relaxed" (the default), "acquire", "release", "acq_rel"
// or "seq_cst". Until guard_accesses has run, a global one out of range is skipped and gives zero.
inline constexpr OpInfo atomic{.name = "atomic", .results = any, .operands = 1, .regions = 1, .access = {update}};
// value = atomic_load [point] {order}, and atomic_store [point] (value) {order}.
inline constexpr OpInfo atomic_load{.name = "atomic_load", .results = 1, .regions = 1, .access = {read}};
inline constexpr OpInfo atomic_store{.name = "atomic_store", .operands = 1, .regions = 1, .access = {write}};
// received = shuffle (value, lane or distance, width, uint32 mask) {mode}: "index", "xor", "up", "down".
inline constexpr OpInfo shuffle{.name = "shuffle", .scope = Scope::warp, .results = 1, .operands = 4, .is_pure = true};
// outcome = vote (value, uint32 mask) {mode}. "any" and "all" give a boolean; "ballot", "match_any",
// "match_all" and "active" give a uint32 of lanes.
inline constexpr OpInfo vote{.name = "vote", .scope = Scope::warp, .results = 1, .operands = 2, .is_pure = true};

// ---- Barriers ----

// sync_threads (), for the team, or sync_threads (id, thread count) {arrive_only}.
inline constexpr OpInfo sync_threads{.name = "sync_threads", .scope = Scope::team, .operands = any};
inline constexpr OpInfo sync_warp{.name = "sync_warp", .scope = Scope::warp, .operands = 1};  // (uint32 mask)
inline constexpr OpInfo sync_grid{.name = "sync_grid", .scope = Scope::team};
inline constexpr OpInfo sync_cluster{.name = "sync_cluster", .scope = Scope::team};
// A phase barrier is an element of a shared uint64 buffer. A phase ends when the expected threads
// have arrived and the expected bytes have landed.
// barrier_init [buffer] {counts}. One count of arrivals per element. The team sees them on return.
inline constexpr OpInfo barrier_init{.name = "barrier_init", .scope = Scope::team, .regions = 1};
// barrier_arrive [point] (bytes), or (bytes, rank of the block in its cluster). Expects that many
// more bytes, which may be 0, then arrives.
inline constexpr OpInfo barrier_arrive{.name = "barrier_arrive", .operands = any, .regions = 1};
inline constexpr OpInfo barrier_expect{.name = "barrier_expect", .operands = 1, .regions = 1};  // [point] (bytes)
// barrier_wait [point, guarded...] (parity). Returns once the phase of that parity has ended. On a
// fresh barrier, parity 1 passes at once. Guarded regions are only kept alive up to here.
inline constexpr OpInfo barrier_wait{.name = "barrier_wait", .operands = 1, .regions = 1, .has_extra_regions = true};

// ---- Asynchronous work. The waits may list the regions whose access they complete. ----

// async_copy [source, destination]. A `copy` from global to shared that ends with an `async_commit`.
inline constexpr OpInfo async_copy{.name = "async_copy", .scope = Scope::team, .regions = 2, .access = {read, write}};
// async_load [global point, shared point] (valid) {bytes}. 4, 8 or 16 bytes; zeros unless `valid`.
inline constexpr OpInfo async_load{.name = "async_load", .operands = 1, .regions = 2, .access = {read, write}};
inline constexpr OpInfo async_commit{.name = "async_commit"};
// async_wait [written...] {pending}. All but this thread's last `pending` commits have landed.
inline constexpr OpInfo async_wait{.name = "async_wait", .has_extra_regions = true, .extra_access = write};
// async_arrive [point]. Arrives once this thread's asynchronous loads have landed.
inline constexpr OpInfo async_arrive{.name = "async_arrive", .regions = 1};
// bulk_copy [source, destination, barrier point?]. A `copy` between global and shared, started once
// for the team. A load makes its barrier expect the bytes, and neither arrives nor waits.
inline constexpr OpInfo bulk_copy{
    .name = "bulk_copy", .scope = Scope::team, .regions = 2, .access = {read, write}, .has_extra_regions = true};
// These close a group, which their wait counts as one even if it is empty. Each tile's store or product is a group.
inline constexpr OpInfo bulk_store_commit{.name = "bulk_store_commit"};
inline constexpr OpInfo gemm_commit{.name = "gemm_commit", .scope = Scope::warp};
// bulk_store_wait [read...] {pending, source_only}. All but the last `pending` bulk stores that this
// thread started are complete or, with `source_only`, have read their source.
inline constexpr OpInfo bulk_store_wait{.name = "bulk_store_wait", .has_extra_regions = true, .extra_access = read};
// gemm_wait [operands...] {pending}. All but the last `pending` asynchronous products are complete.
inline constexpr OpInfo gemm_wait{
    .name = "gemm_wait", .scope = Scope::warp, .has_extra_regions = true, .extra_access = read};
// Orders this thread's plain shared accesses before later bulk copies and asynchronous products.
inline constexpr OpInfo fence_async{.name = "fence_async"};

// ---- Promises, annotations and escape hatches ----

inline constexpr OpInfo assume{.name = "assume", .operands = 1};     // (condition)
inline constexpr OpInfo assertion{.name = "assert", .operands = 1};  // (condition) {message}
inline constexpr OpInfo print{.name = "print", .operands = any};     // (values) {message}, with a {} for each
// indices = annotate_layout [buffer] (outputs) {kind, replicas}. Holds for the whole kernel.
//   "fragment": one more index, the replica, and the outputs (thread) or (thread, register).
//   "storage":  the outputs are the element's coordinates in a row-major array.
//   "swizzled": no indices and no outputs; the compiler picks a swizzle.
// The empty block only keeps the indices out of the enclosing scope.
inline constexpr OpInfo annotate_layout{
    .name = "annotate_layout", .results = any, .operands = any, .regions = 1, .blocks = 1};
// annotate_safe_value [buffer] (constant). What loads outside it give, in the whole kernel.
inline constexpr OpInfo annotate_safe_value{.name = "annotate_safe_value", .operands = 1, .regions = 1};
// bind_pointer [buffer] (pointer). From here on, this global buffer of the kernel lies at that address.
inline constexpr OpInfo bind_pointer{.name = "bind_pointer", .operands = 1, .regions = 1};
// value? = call_foreign (arguments) {function}. Calls device code that the user supplies.
inline constexpr OpInfo call_foreign{.name = "call_foreign", .results = any, .operands = any};
inline constexpr OpInfo set_register_limit{.name = "set_register_limit", .scope = Scope::warp};  // {count, increase}
// Dependent launch: wait for the previous kernel of the stream, and let the next one start.
inline constexpr OpInfo launch_wait{.name = "launch_wait"};
inline constexpr OpInfo launch_release{.name = "launch_release"};

std::span<const OpInfo* const> all();

}  // namespace tilewright::ir::ops

namespace tilewright::ir {

Op make_let(Expr variable, Expr value, Span span = {});
Op make_store(Buffer buffer, std::vector<Expr> indices, Expr value, Span span = {});
Op make_loop(Expr index, Expr extent, Block body, std::string_view kind = "serial", Span span = {});
Op make_parallel(std::vector<Expr> indices, std::vector<Expr> extents, Block body, Span span = {});
Op make_branch(Expr condition, Block if_true, Block if_false = {}, Span span = {});
Op make_team(int64_t first, int64_t count, Block body, Span span = {});
Op make_group(std::string note, Block body, Span span = {});
// `body` under `condition`, with no branch if the condition is a constant.
Block guarded(const Expr& condition, Block body, const Span& span = {});

}  // namespace tilewright::ir
