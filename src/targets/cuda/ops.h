// The statements of lowered CUDA code, each one PTX instruction.
//
// Lowered code has no tile statements and no fragments. Every access has one index, in elements, into
// a one-dimensional buffer; only the tensor operand of a TMA copy keeps its axes. Shared buffers have
// addresses, and every `sync_threads` has an id and a count. Register operands are points in locals:
// consecutive elements from there on, packed into 32-bit registers in PTX's order.
#pragma once

#include "ir/ops.h"

namespace tilewright::cuda::ops {

using enum ir::Access;
using ir::OpInfo;
using ir::Scope;

// ldmatrix [this lane's shared row, registers] {count, transpose}: `count` 8 x 8 matrices of 16 bits.
inline constexpr OpInfo load_matrix{
    .name = "cuda.load_matrix", .scope = Scope::warp, .regions = 2, .access = {read, write}, .is_pure = true};
// stmatrix [registers, this lane's shared row] {count, transpose}.
inline constexpr OpInfo store_matrix{
    .name = "cuda.store_matrix", .scope = Scope::warp, .regions = 2, .access = {read, write}, .is_pure = true};

// mma.sync.m16n8.row.col [a, b, c] over 32 bytes of K: c += a b. Types are the buffers'; float32
// operands are read as TF32.
inline constexpr OpInfo mma{
    .name = "cuda.mma", .scope = Scope::warp, .regions = 3, .access = {read, read, update}, .is_pure = true};

// wgmma.m64 [a, b, c] (accumulate) {n, and per shared operand: a_swizzle, a_leading, a_stride,
// a_transpose, and the same for b} over 32 bytes of K. A shared point is the descriptor's start
// address, before swizzling. `swizzle` is 16 (none), 32, 64 or 128 bytes; `leading` and `stride` are
// the descriptor's byte offsets. `a` may instead be registers.
inline constexpr OpInfo wgmma{.name = "cuda.wgmma",
                              .scope = Scope::warp,
                              .operands = 1,
                              .regions = 3,
                              .access = {read, read, update},
                              .is_async_proxy = true};
// wgmma.fence [registers...]. The registers' earlier writes stay above it.
inline constexpr OpInfo wgmma_fence{
    .name = "cuda.wgmma_fence", .scope = Scope::warp, .has_extra_regions = true, .extra_access = read};

// A TMA copy of a box whose corner is the tensor point. The tensor map follows from the tensor's
// shape and strides and from {box, swizzle}: `box` has one extent per axis, outermost first, and
// `swizzle` is as for wgmma. Loads fill with zeros outside the tensor; stores skip.
// tma_load [tensor point, shared point, barrier point].
inline constexpr OpInfo tma_load{
    .name = "cuda.tma_load", .regions = 3, .access = {read, write, none}, .is_async_proxy = true};
// tma_store [shared point, tensor point] {combiner?}. With a combiner it reduces into the tensor.
inline constexpr OpInfo tma_store{
    .name = "cuda.tma_store", .regions = 2, .access = {read, write}, .is_async_proxy = true};

// mbarrier.init [point] (count), and the fence that follows the last of them.
inline constexpr OpInfo mbarrier_init{.name = "cuda.mbarrier_init", .operands = 1, .regions = 1};
inline constexpr OpInfo mbarrier_init_fence{.name = "cuda.mbarrier_init_fence"};

inline constexpr std::array all{&load_matrix,   &store_matrix,       &mma, &wgmma, &wgmma_fence, &tma_load, &tma_store,
                                &mbarrier_init, &mbarrier_init_fence};

}  // namespace tilewright::cuda::ops
