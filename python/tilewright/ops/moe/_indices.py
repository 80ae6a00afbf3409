"""Small operators on a gate's results."""

from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._checks import INDICES, check_integer, check_tensor, require
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops.utils import next_power_of_two

SMALLEST_SUM = 1e-20  # Added to a sum of weights before dividing by it.
_MOST_SLOTS = 128
_THREADS = 128


def _sum_by_halves(terms: list[Any]) -> Any:
    """The order of a warp's butterfly: the upper half is added to the lower, again and again."""
    while len(terms) > 1:
        half = next_power_of_two(len(terms)) // 2
        terms = [term + terms[half + i] if half + i < len(terms) else term for i, term in enumerate(terms[:half])]
    return terms[0]


@kernel_factory
def _normalize_kernel(slots: int) -> Any:
    tokens = T.dynamic("tokens")

    @T.prim_func
    def normalize_weight(
        topk_weights: T.Tensor((tokens, slots), T.float32),
        denominator: T.Tensor((tokens,), T.float32),
        out: T.Tensor((tokens, slots), T.float32),
    ) -> None:
        run = 2 - slots % 2
        rows = 2 * _THREADS * run // slots
        with T.Kernel(T.ceildiv(tokens, rows), threads=2 * _THREADS) as block:
            for i, part in T.Parallel(rows, slots // run, coalesced_width=1):
                token, row, own = block * rows + i, T.alloc_local((slots,), T.float32), T.alloc_local((run,), T.float32)
                for j in T.vectorized(slots):
                    row[j] = topk_weights[token, j]
                for j in T.vectorized(run):
                    own[j] = topk_weights[token, part * run + j]
                total = _sum_by_halves([row[slot] for slot in range(slots)]) + SMALLEST_SUM
                for j in T.vectorized(run):
                    out[token, part * run + j] = own[j] / total
                if part == 0:
                    denominator[token] = total

    return normalize_weight


def normalize_weight(topk_weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's sum plus 1e-20, and the row divided by that."""
    tokens, slots = check_tensor("topk_weights", topk_weights, (2,))
    kernel = _normalize_kernel(check_integer("topk_weights.shape[1]", slots, 1, _MOST_SLOTS))
    denominator, out = topk_weights.new_empty((tokens,)), topk_weights.new_empty((tokens, slots))
    kernel(topk_weights, denominator, out)
    return denominator, out


@kernel_factory
def _unique_kernel(slots: int, dtype: torch.dtype) -> Any:
    tokens = T.dynamic("tokens")
    rows = max(1, _THREADS // slots)

    @T.prim_func
    def unique_group_indices(group_indices: strided("group_indices", (tokens, slots), dtype)) -> None:
        with T.Kernel(T.ceildiv(tokens, rows), threads=_THREADS) as block:
            groups = T.alloc_shared((rows, slots), group_indices.dtype)
            T.copy(group_indices[block * rows, 0], groups)
            for i, j in T.Parallel(rows, slots):
                is_repeat = T.alloc_var(T.bool, init=False)
                for earlier in T.unroll(slots):
                    is_repeat = is_repeat or (earlier < j and groups[i, earlier] == groups[i, j])
                if is_repeat:
                    group_indices[block * rows + i, j] = -1

    return unique_group_indices


def inplace_unique_group_indices(group_indices: torch.Tensor, num_groups: int) -> None:
    """Within each row, replace all but the first of equal indices by -1."""
    _, slots = check_tensor("group_indices", group_indices, (2,), INDICES)
    check_integer("num_groups", num_groups)
    _unique_kernel(check_integer("group_indices.shape[1]", slots, 1, _MOST_SLOTS), group_indices.dtype)(group_indices)


@T.macro
def local_expert(expert: Any, per_rank: Any, rank: Any, ranks: Any) -> Any:
    """Runs of `per_rank` experts are dealt to the ranks in turn. This numbers one rank's, and gives -1 for the rest."""
    run = expert // per_rank
    return T.Select(expert >= 0 and run % ranks == rank, run // ranks * per_rank + expert % per_rank, -1)


def check_ranks(experts: int, num_ep_ranks: int, tp_rank: int, num_tp_ranks: int) -> tuple[int, int, int]:
    """The rank, the number of ranks, and the experts in a run."""
    ranks = check_integer("num_tp_ranks", num_tp_ranks)
    per_rank = experts // check_integer("num_ep_ranks", num_ep_ranks, 1, experts)
    return check_integer("tp_rank", tp_rank, 0, ranks - 1), ranks, per_rank


@kernel_factory
def _mask_kernel(dtype: torch.dtype) -> Any:
    count = T.dynamic("count", T.int64)
    Indices = T.Tensor((count,), T.dtype(dtype))

    @T.prim_func
    def mask_indices_by_tp(indices: Indices, out: Indices, rank: T.int32, ranks: T.int32, per_rank: T.int32) -> None:
        with T.Kernel(T.ceildiv(count, _THREADS), threads=_THREADS) as block:
            for i in T.Parallel(_THREADS):
                index = T.int64(block) * _THREADS + i
                out[index] = local_expert(T.int32(indices[index]), per_rank, rank, ranks)

    return mask_indices_by_tp


def mask_indices_by_tp(
    indices: torch.Tensor, n: int, num_ep_ranks: int, tp_rank: int, num_tp_ranks: int
) -> torch.Tensor:
    """Of `n` experts spread over `num_ep_ranks`, renumber those of this tensor-parallel rank. The rest become -1."""
    shape = check_tensor("indices", indices, dtypes=INDICES)
    out = indices.new_empty(shape)
    require(indices.is_contiguous(), "`indices` must be contiguous")
    split = check_ranks(check_integer("n", n), num_ep_ranks, tp_rank, num_tp_ranks)
    _mask_kernel(indices.dtype)(indices.view(-1), out.view(-1), *split)
    return out
