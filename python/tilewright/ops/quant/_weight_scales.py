"""A weight's block scales, as the packed exponents for each row that a GEMM reads, for the weight and its transpose."""

from collections.abc import Sequence
from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._checks import check_integer, check_pair, check_tensor, require
from tilewright.ops._launch import kernel_factory, upload
from tilewright.ops.quant._scaling import EXPONENTS_PER_WORD, PACKED, QuantTensor
from tilewright.ops.quant._tile_scales import exponent_of
from tilewright.ops.utils import ceil_div

_TILE = 2048
_JOB_FIELDS = 8


@kernel_factory
def _kernel(block_size: int) -> Any:
    """A job is one output: (source, target, groups, rows, columns, row stride, column stride, first block)."""
    count = T.dynamic("count")

    @T.prim_func
    def transpose_weight_sf(jobs: T.Tensor((count, _JOB_FIELDS), T.int64), blocks: T.int32) -> None:
        with T.Kernel(blocks, threads=256) as block:
            job, end = T.alloc_var(T.int32, init=0), T.alloc_var(T.int32, init=count)
            while end - job > 1:
                middle = (job + end) // 2
                if jobs[middle, 7] <= block:
                    job = middle
                else:
                    end = middle
            source, target = jobs[job, 0], jobs[job, 1]
            groups, rows = T.int32(jobs[job, 2]), T.int32(jobs[job, 3])
            columns, first = T.int32(jobs[job, 4]), T.int32(jobs[job, 7])
            row_stride, column_stride = T.int32(jobs[job, 5]), T.int32(jobs[job, 6])
            words = T.ceildiv(columns, EXPONENTS_PER_WORD)
            scales = T.make_tensor(
                source,
                (groups, rows, columns),
                T.float32,
                (T.int32(T.int64(rows) * columns), row_stride, column_stride),
            )  # One weight's scales are few, so their stride need not be widened.
            out = T.make_tensor(target, (groups * words * rows, block_size), T.int32)
            per_block = ceil_div(_TILE, block_size)
            packed = T.alloc_fragment((per_block,), T.int32)
            for i in T.Parallel(per_block):
                index = (block - first) * per_block + i
                group, word, row = index // rows // words, index // rows % words, index % rows
                packed[i] = 0
                for byte in T.unroll(EXPONENTS_PER_WORD):
                    packed[i] |= (exponent_of(scales[group, row, word * EXPONENTS_PER_WORD + byte]) & 255) << 8 * byte
            for i, j in T.Parallel(per_block, block_size):
                out[(block - first) * per_block + i, j] = packed[i]

    return transpose_weight_sf


def _output(
    name: str, given: torch.Tensor | None, like: torch.Tensor, shape: tuple[int, ...], is_column_major: bool
) -> torch.Tensor:
    """`shape` is that of the memory: (groups, words, rows)."""
    if given is None:
        memory = like.new_empty(shape, dtype=PACKED)
        return memory.mT if is_column_major else memory
    check_tensor(name, given, (len(shape),), (PACKED,))
    memory = given.mT if is_column_major else given
    is_right = memory.shape == shape and memory.is_contiguous() and memory.device == like.device
    require(is_right and memory.data_ptr() % 16 == 0, f"`{name}` must be laid out like the result of an earlier call")
    return given


def batched_transpose_weight_sf(
    sf: Sequence[torch.Tensor],
    block_size: int,
    transpose_sf1s: Sequence[bool],
    outs: Sequence[QuantTensor | None],
) -> list[QuantTensor]:
    """For each weight of (n, k) or (groups, n, k), packed column-major exponents for its n rows and for its k columns.

    Args:
        sf: Each weight's float32 scales, one for each square of side `block_size`.
        transpose_sf1s: For each weight, whether its second result is returned transposed.
        outs: For each weight, None or an earlier result to overwrite.
    """
    block_size = check_integer("block_size", block_size, 1, _TILE)
    require(len(sf) == len(transpose_sf1s) == len(outs), "`sf`, `transpose_sf1s` and `outs` must be of one length")
    results, jobs, blocks = [], [], 0
    for index, (scales, transposes, given) in enumerate(zip(sf, transpose_sf1s, outs, strict=True)):
        *batch, down, across = check_tensor(f"sf[{index}]", scales, (2, 3), (torch.float32,))
        require(scales.is_contiguous() and scales.device == sf[0].device, "`sf` must be contiguous, on one device")
        groups = batch[0] if batch else 1
        olds = (None, None) if given is None else check_pair(f"outs[{index}]", given)
        views = ((down, across, across, 1), True), ((across, down, 1, across), not transposes)
        pair = []
        for old, (view, is_column_major) in zip(olds, views, strict=True):
            rows, words = view[0], ceil_div(view[1], EXPONENTS_PER_WORD)
            pair.append(_output(f"outs[{index}]", old, scales, (*batch, words, rows * block_size), is_column_major))
            jobs.append((scales.data_ptr(), pair[-1].data_ptr(), groups, *view, blocks))
            blocks += ceil_div(groups * words * rows, ceil_div(_TILE, block_size))
        results.append((pair[0], pair[1]))
    if blocks:
        _kernel(block_size)(upload(jobs, sf[0].device), blocks)
    return results
