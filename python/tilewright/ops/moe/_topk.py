"""Choosing the best few of each row, in the order of a stable descending sort."""

import functools
import math
from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._checks import FLOATS, check_choice, check_integer, check_tensor
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops._sums import sum_in_order
from tilewright.ops._tiling import WARP, RowTiling, alloc_rows, tile_rows
from tilewright.ops.utils import ceil_div

MOST_EXPERTS = 1 << 13
TAKEN = -(2**31)  # Below the key of every number.
_HIGHEST = 2**31 - 1
_GROUP = 8


def tile_experts(experts: int, per_thread: int, run: int = _GROUP) -> RowTiling:
    """A row stays within a warp for as long as it fits in the registers."""
    return tile_rows(experts, min(64, max(per_thread, ceil_div(experts, WARP))), run)


@T.macro
def sort_key(score: Any) -> Any:
    """Integers in the order of the floats, with both zeros equal and NaN above all, as `torch.sort` has them."""
    bits = T.reinterpret(T.float32(score), T.int32)
    return T.Select(T.isnan(score), _HIGHEST, T.Select(bits < 0, -(bits & _HIGHEST), bits))


@T.macro
def take_best(keys: Any, tiling: RowTiling, count: int, slots: RowTiling) -> Any:
    """The columns of each row's `count` largest keys, with ties to the lower column. Those keys become `TAKEN`."""
    chosen = alloc_rows(slots, T.int32)
    candidates = T.alloc_fragment(tiling.shape, T.int32)
    best, first = T.alloc_fragment((tiling.rows,), T.int32), T.alloc_fragment((tiling.rows,), T.int32)
    T.fill(chosen, -1)
    for place in T.serial(count):
        T.reduce_max(keys, best, dim=1)
        for i, j in T.Parallel(*tiling.shape):
            candidates[i, j] = T.Select(keys[i, j] == best[i], j, _HIGHEST)
        T.reduce_min(candidates, first, dim=1)
        for i, j in T.Parallel(*tiling.shape):
            keys[i, j] = T.Select(j == first[i], TAKEN, keys[i, j])
        for i, slot in T.Parallel(*slots.shape):
            chosen[i, slot] = T.Select(slot == place, first[i], chosen[i, slot])
    return chosen


@T.macro
def take_best_of_many(keys: Any, tiling: RowTiling, count: int, slots: RowTiling) -> Any:
    """What `take_best` returns, with less work: a round looks only at each group's top, and into one group.

    Nothing is struck out. A group's next top is its largest key below this one, once its ties are used up.
    """
    rows, groups = tiling.rows, tiling._replace(columns=tiling.columns // _GROUP, run=1)
    members, chosen = T.alloc_shared(tiling.shape, T.int32), alloc_rows(slots, T.int32)
    partial, tops = T.alloc_reducer(groups.shape, T.int32, op="max"), alloc_rows(groups, T.int32)
    candidates = T.alloc_fragment(groups.shape, T.int32)
    best, first, ties, column = (T.alloc_fragment((rows,), T.int32) for _ in range(4))
    T.copy(keys, members)
    T.reducer_init(partial)
    for i, j in T.Parallel(*tiling.shape):
        T.reducer_update(partial[i, j // _GROUP], keys[i, j])
    T.finalize_reducer(partial, tops)
    T.fill(chosen, -1)
    T.clear(ties)
    for place in T.serial(count):
        T.reduce_max(tops, best, dim=1)
        for i, group in T.Parallel(*groups.shape):
            candidates[i, group] = T.Select(tops[i, group] == best[i], group, groups.columns - 1)
        T.reduce_min(candidates, first, dim=1)
        for i in T.Parallel(rows):
            left, found = T.min(T.max(first[i], 0), groups.columns - 1) * _GROUP, T.alloc_local((_GROUP,), T.int32)
            for member in T.vectorized(_GROUP):
                found[member] = members[i, left + member]
            # Differences wrap, so the keys below the best come after all others.
            gaps = [T.uint32(found[member]) - T.uint32(best[i]) for member in range(_GROUP)]
            below = best[i] + T.int32(functools.reduce(T.max, gaps, T.uint32(2**31) - T.uint32(best[i])))
            equal = sum_in_order([T.Select(found[member] == best[i], 1 << member, 0) for member in range(_GROUP)])
            unused = T.Select(ties[i] != 0, ties[i], equal)
            column[i], ties[i] = left + 31 - T.clz(unused & -unused), unused & (unused - 1)
            best[i] = T.Select(ties[i] != 0, best[i], below)
        for i, group in T.Parallel(*groups.shape):
            tops[i, group] = T.Select(group == first[i], best[i], tops[i, group])
        for i, slot in T.Parallel(*slots.shape):
            chosen[i, slot] = T.Select(slot == place, column[i], chosen[i, slot])
    return chosen


@T.macro
def group_keys(score: Any, tiling: RowTiling, groups: int, size: int, summed: int) -> Any:
    """Keys for the sum of each group's best one or two. `score(row, group, member)` is an expert's."""
    keys = alloc_rows(tiling, T.int32)
    for i, group in T.Parallel(*tiling.shape):
        keys[i, group] = TAKEN
        if group < groups:
            best, second = T.alloc_var(T.float32, init=-math.inf), T.alloc_var(T.float32, init=-math.inf)
            for member in T.serial(size):
                value = T.float32(score(i, group, member))
                second = T.Select(value > best, best, T.Select(value <= second, second, value))
                best = T.Select(value > best or T.isnan(value), value, best)
            keys[i, group] = sort_key(best + second if summed == 2 else best)
    return keys


@kernel_factory
def _experts_kernel(experts: int, count: int, dtype: torch.dtype) -> Any:
    tokens = T.dynamic("tokens")
    tiling = tile_experts(experts, 32)

    @T.prim_func
    def topk_gate(scores: strided("scores", (tokens, experts), dtype), out: T.Tensor((tokens, count), T.int64)) -> None:
        with T.Kernel(T.ceildiv(tokens, tiling.rows), threads=tiling.threads) as block:
            top = block * tiling.rows
            values, keys = alloc_rows(tiling, scores.dtype), alloc_rows(tiling, T.int32)
            T.copy(scores[top, 0], values)
            for i, j in T.Parallel(*tiling.shape):
                keys[i, j] = T.Select(j < experts, sort_key(values[i, j]), TAKEN)
            T.copy(take_best_of_many(keys, tiling, count, tiling.alongside(count)), out[top, 0])

    return topk_gate


def topk_gate(scores: torch.Tensor, num_topk: int) -> torch.Tensor:
    """The int64 indices of each row's `num_topk` highest scores, best first. Ties go to the lower index."""
    tokens, experts = check_tensor("scores", scores, (2,), FLOATS)
    count = check_integer("num_topk", num_topk, 1, check_integer("scores.shape[1]", experts, 1, MOST_EXPERTS))
    out = scores.new_empty((tokens, count), dtype=torch.int64)
    _experts_kernel(experts, count, scores.dtype)(scores, out)
    return out


@kernel_factory
def _groups_kernel(groups: int, size: int, summed: int, count: int, dtype: torch.dtype) -> Any:
    tokens = T.dynamic("tokens")
    tiling = tile_rows(groups, ceil_div(groups, WARP), run=1)

    @T.prim_func
    def topk_groups(
        scores: strided("scores", (tokens, groups, size), dtype), out: T.Tensor((tokens, count), T.int64)
    ) -> None:
        with T.Kernel(T.ceildiv(tokens, tiling.rows), threads=tiling.threads) as block:
            top = block * tiling.rows
            keys = group_keys(lambda i, group, member: scores[top + i, group, member], tiling, groups, size, summed)
            T.copy(take_best(keys, tiling, count, tiling.alongside(count)), out[top, 0])

    return topk_groups


def topk_sum_and_topk_group_idx(scores: torch.Tensor, num_topk_sum: int, num_topk_groups: int) -> torch.Tensor:
    """`topk_gate` over the groups of (tokens, groups, experts), each scored by the sum of its best one or two."""
    tokens, groups, size = check_tensor("scores", scores, (3,), FLOATS)
    check_choice("num_topk_sum", num_topk_sum, (1, 2))
    summed = check_integer("num_topk_sum", num_topk_sum, 1, size)
    count = check_integer("num_topk_groups", num_topk_groups, 1, check_integer("scores.shape[1]", groups, 1, 1024))
    out = scores.new_empty((tokens, count), dtype=torch.int64)
    _groups_kernel(groups, size, summed, count, scores.dtype)(scores, out)
    return out
