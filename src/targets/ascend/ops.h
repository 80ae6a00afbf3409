// The statements of Ascend kernels. Each comment reads: results = name [regions] (operands) {attributes}.
//
// A kernel is Ascend's if it has the attribute `dialect`, "adapter" or "mainline". Its first block index is the
// group and its second the vector core of the group, whose extent is 1 or 2. Its other attributes:
//   chip            "a3" or "a5".
//   shares_rows     The source describes both vector cores as one; the compiler halves its UB buffers.
//   auto_flags, auto_cross_flags, reuse_memory      The compiler orders pipes, orders cores, overlaps dead buffers.
//   released_bytes  How much of the reserve of UB its compile flags give up.
//   scalar_flags    Even without `auto_flags`, it orders pipe V after itself, and the scalar unit with every pipe.
//
// On-chip buffers are shared buffers or fragments; `place` or their use says in which memory. Locals belong to the
// scalar unit, and fragments that only a `vector_function` names belong to that function. The portable `let`,
// `store`, `for`, `while`, `if`, jumps, `assert` and `print` run on the scalar pipe, as does every load in an operand.
//
// A tile operand is a box, seen as rows of its last axis (window.h). Tiles are modelled row-major in every memory.
#pragma once

#include "ir/ops.h"

namespace tilewright::ascend::ops {

using enum ir::Access;
using ir::OpInfo;
inline constexpr int any = OpInfo::any;

// ---- As traced. Lowering removes these, and the portable `copy`, `fill`, `reduce` and `parallel`. ----

// place [buffer, its scales?] {memory, address, versions, keeps_contents, block_columns}, each optional. Holds for the
// whole kernel.
inline constexpr OpInfo place{.name = "ascend.place", .regions = 1, .has_extra_regions = true};
// own [buffers]. Each trip of the loop that it stands in has the next version of these, with whatever that holds.
inline constexpr OpInfo own{.name = "ascend.own", .has_extra_regions = true};
// stage {number?} opens a stage, or with no number closes one. The builder sorts each block by them.
inline constexpr OpInfo stage{.name = "ascend.stage"};
// scope {core}: only the "cube" core or the "vector" cores run the body.
inline constexpr OpInfo scope{.name = "ascend.scope", .blocks = 1, .is_pure = true};
// copy [source, destination] (padding?) {`move`'s}. A point takes the other side's extents. What both boxes have,
// short of a tensor's far edges, moves. With `padding`, the rest of an on-chip destination is set to it.
// With {clears_tile}, a destination that is the first rows of a buffer in L1 stands for all of that matrix.
inline constexpr OpInfo copy{.name = "ascend.copy", .operands = any, .regions = 2, .access = {read, write}};
// set_atomic {combiner?}. Later copies into global memory have this combiner. The builder removes it.
inline constexpr OpInfo set_atomic{.name = "ascend.set_atomic"};

// ---- Tiles. With {unit_flag}, a product and a move from L0C are ordered even without `auto_flags`. ----

// move [source, destination] (rows, columns, source pitch, destination pitch, padded rows?, padded columns?,
// padding?) {relu, transpose, combiner, vector_core, rounding, l0_pitch}. Moves rows from the start of one box to the
// start of the other, converting the values; pitches count elements. The boxes only bound what is touched. With
// `transpose`, `rows` and `columns` are the destination's. With `combiner` it is atomic. `vector_core` says whose UB
// the cube writes. The memories give the pipe (`path_between`).
inline constexpr OpInfo move{.name = "ascend.move", .operands = any, .regions = 2, .access = {read, write}};
// matmul [a, b, c, scales of a?, scales of b?] (clear) {transpose_a, transpose_b}. c = (clear ? 0 : c) + a b, with c in
// L0C, on pipe M. Scales have a row for each row of a or column of b, whose bytes are powers of two in E8M0.
// Lowering stages operands that lie in L1 through L0A and L0B, and leaves transposes only on four-bit floats.
inline constexpr OpInfo matmul{.name = "ascend.matmul",
                               .operands = 1,
                               .regions = 3,
                               .access = {read, read, update},
                               .has_extra_regions = true,
                               .extra_access = read};
// vector [destination, sources...] (scalars) {function, ...}. One function of functions.h, in UB, on pipe V.
// With {scratch}, the last region is no source: the function may destroy its contents.
inline constexpr OpInfo vector{.name = "ascend.vector",
                               .operands = any,
                               .regions = 1,
                               .access = {write},
                               .has_extra_regions = true,
                               .extra_access = read};
// thread? = vector_function (threads?) {kind}. The body is one instruction of pipe V, and sees the variables and
// locals around it as they were when it was issued. `kind` is "simt", "simd", or "loop" for a T.Parallel that is
// no tile operation. The simulator runs the body in order, as one thread: scalar statements, `parallel` as nested
// loops, and whatever has a model (sim/ascend/work.h).
inline constexpr OpInfo vector_function{.name = "ascend.vector_function", .results = any, .operands = any, .blocks = 1};

// ---- Inside a "simd" function ----
//
// A register is a row of 256 bytes of a local buffer, and a predicate a row of 256 booleans, one for each byte.
// simd [result, sources..., mask?] (scalars) {instruction, masked, mode, bits, part, saturate, precision}, with the
// names and the meanings of T.simd. A region in UB is a whole buffer, of which the instruction touches only some bytes:
// those from the first operand on.
inline constexpr OpInfo simd{.name = "ascend.simd",
                             .operands = any,
                             .regions = 1,
                             .access = {write},
                             .has_extra_regions = true,
                             .extra_access = read};
// The same, with two results.
inline constexpr OpInfo simd_pair{.name = "ascend.simd_pair",
                                  .operands = any,
                                  .regions = 2,
                                  .access = {write, write},
                                  .has_extra_regions = true,
                                  .extra_access = read};
// simd_fence {mode}, such as "VST_VLD": the function's later loads see its earlier stores.
inline constexpr OpInfo simd_fence{.name = "ascend.simd_fence"};

// ---- Order. Pipes are named as in chip.h. The compiler's own statements carry {automatic}. ----

// set_flag (id) {from, to} fires once the earlier work of `from` is complete; wait_flag (id) {from, to} holds `to`.
inline constexpr OpInfo set_flag{.name = "ascend.set_flag", .operands = 1};
inline constexpr OpInfo wait_flag{.name = "ascend.wait_flag", .operands = 1};
// barrier {pipe}: the pipe finishes its earlier work first. With no pipe, the whole core does.
inline constexpr OpInfo barrier{.name = "ascend.barrier"};
// set_cross_flag (id) {pipe, reach}. `reach` is 0 for all cores of this kind, 1 for the vector cores of the group, 2
// between the cube and both vector cores, and 4 between the cube and one, which it names as id or id + 16.
inline constexpr OpInfo set_cross_flag{.name = "ascend.set_cross_flag", .operands = 1};
// wait_cross_flag (id) {pipe?, reach?}. With no pipe it holds the scalar unit, and so all later work.
inline constexpr OpInfo wait_cross_flag{.name = "ascend.wait_cross_flag", .operands = 1};
// Every core that has work in the kernel drains its pipes and waits for the others.
inline constexpr OpInfo sync_all{.name = "ascend.sync_all"};
// Writes this core's scalar stores back to global memory.
inline constexpr OpInfo flush{.name = "ascend.flush"};
// select_version [buffer] (index). Later statements of this core mean that version of the buffer.
inline constexpr OpInfo select_version{.name = "ascend.select_version", .operands = 1, .regions = 1};

// ---- Debugging ----

// printf (values) {message}, a C format. dump [tile] {message, count, columns} prints the elements.
inline constexpr OpInfo printf{.name = "ascend.printf", .operands = any};
inline constexpr OpInfo dump{.name = "ascend.dump", .regions = 1, .access = {read}};

inline constexpr std::array all{&place,
                                &own,
                                &stage,
                                &scope,
                                &copy,
                                &move,
                                &matmul,
                                &vector,
                                &vector_function,
                                &set_flag,
                                &wait_flag,
                                &barrier,
                                &set_cross_flag,
                                &wait_cross_flag,
                                &sync_all,
                                &flush,
                                &select_version,
                                &printf,
                                &dump,
                                &set_atomic,
                                &simd,
                                &simd_pair,
                                &simd_fence};

}  // namespace tilewright::ascend::ops
