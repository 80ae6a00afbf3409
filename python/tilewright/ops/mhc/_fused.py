"""All that comes before a layer, in one call. It uses the single passes' macros, and gives the same bits."""

from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._checks import check_integer, check_number
from tilewright.ops._launch import kernel_factory
from tilewright.ops.mhc._mixes import count_projections, logits, store_gates
from tilewright.ops.mhc._norm import MOST_SPLITS, reciprocal_rms, sum_splits
from tilewright.ops.mhc._sinkhorn import TOKENS, Balancing, alloc_matrices, balance, read_balancing
from tilewright.ops.mhc._streams import (
    Streams,
    apply_mix,
    read_streams,
)


@kernel_factory
def _pre_kernel(streams: Streams, splits: int, balancing: Balancing) -> Any:
    tokens, size, count = T.dynamic("tokens"), streams.count, count_projections(streams.count)
    Residual, Layer = streams.declare(tokens)

    @T.prim_func
    def mhc_pre_big_fuse(
        gemm_out_mul: T.Tensor((splits, tokens, count), T.float32),
        gemm_out_sqrsum: T.Tensor((splits, tokens), T.float32),
        mhc_scale: T.Tensor((3,), T.float32),
        mhc_base: T.Tensor((count,), T.float32),
        residual: Residual,
        post_mix: T.Tensor((tokens, size), T.float32),
        comb_mix: T.Tensor((tokens, size * size), T.float32),
        layer_input: Layer,
        rms_eps: T.float32,
        pre_eps: T.float32,
        post_factor: T.float32,
    ) -> None:
        pre_mix = T.alloc_global((tokens, size), T.float32)
        with T.Kernel(T.ceildiv(tokens, TOKENS), threads=1024) as block:
            T.annotate_min_blocks_per_sm(1)  # That leaves registers for all of a thread's loads to be in flight.
            top = block * TOKENS
            projections = T.alloc_shared((TOKENS, count), T.float32)
            for i, j in T.Parallel(TOKENS, count):
                factor = reciprocal_rms(sum_splits(gemm_out_sqrsum, top + i), float(size * streams.hidden), rms_eps)
                projections[i, j] = T.ieee_mul(sum_splits(gemm_out_mul, top + i, j), factor)
            pre, post, comb = (
                logits(lambda token, j: projections[token - top, j], mhc_scale, mhc_base, kind, size)
                for kind in range(3)
            )
            store_gates(pre, pre_mix, top, TOKENS, 1.0, pre_eps)
            store_gates(post, post_mix, top, TOKENS, post_factor, 0.0)
            matrices = alloc_matrices(size)
            for i, j, k in T.Parallel(TOKENS, size, size):
                matrices[i, j, k] = comb(top + i, j * size + k)
            balance(matrices, balancing)
            for i, j, k in T.Parallel(TOKENS, size, size):
                comb_mix[top + i, j * size + k] = matrices[i, j, k]
        apply_mix(residual, pre_mix, layer_input)

    return mhc_pre_big_fuse


def mhc_pre_big_fuse_fwd(
    gemm_out_mul: torch.Tensor,
    gemm_out_sqrsum: torch.Tensor,
    mhc_scale: torch.Tensor,
    mhc_base: torch.Tensor,
    residual: torch.Tensor,
    post_mix: torch.Tensor,
    comb_mix: torch.Tensor,
    layer_input: torch.Tensor,
    rms_eps: float,
    mhc_pre_eps: float,
    mhc_sinkhorn_eps: float,
    mhc_post_mult_value: float,
    sinkhorn_repeat: int,
    n_splits: int = 16,
) -> None:
    """From a split projection of `residual`, fill the two mixes for `mhc_post_fwd` and the layer's input.

    This is `mhc_reduce_partials_and_rmsnorm_fwd` with one group, `mhc_pre_split_mixes_fwd`, `mhc_sinkhorn_fwd` and
    `mhc_pre_apply_mix_fwd`.
    """
    balancing = read_balancing(("sinkhorn_repeat", "mhc_sinkhorn_eps"), sinkhorn_repeat, mhc_sinkhorn_eps)
    kernel = _pre_kernel(
        read_streams("residual", residual)[1], check_integer("n_splits", n_splits, 1, MOST_SPLITS), balancing
    )
    numbers = (
        check_number("rms_eps", rms_eps),
        check_number("mhc_pre_eps", mhc_pre_eps),
        check_number("mhc_post_mult_value", mhc_post_mult_value),
    )
    kernel(gemm_out_mul, gemm_out_sqrsum, mhc_scale, mhc_base, residual, post_mix, comb_mix, layer_input, *numbers)
