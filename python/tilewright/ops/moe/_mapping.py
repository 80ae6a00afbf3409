"""Counting each expert's tokens, and sorting tokens by expert."""

from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._checks import INDICES, check_integer, check_tensor, require
from tilewright.ops._launch import kernel_factory
from tilewright.ops._sums import sum_in_order
from tilewright.ops.moe._topk import MOST_EXPERTS
from tilewright.ops.utils import ceil_div

_THREADS = 256
_COUNTED = 1024  # The slots that a block counts...
_SORTED = 256  # ...and that it sorts.
_RUN = 16  # The slots that a thread compares at once.


def _read_indices(name: str, indices: torch.Tensor) -> tuple[int, int]:
    tokens, slots = check_tensor(name, indices, (2,), INDICES)
    require(indices.is_contiguous(), f"`{name}` must be contiguous")
    check_integer(f"{name}.numel()", tokens * slots, 0, 2**30)
    return tokens, slots


@T.macro
def _histogram(indices: Any, first: Any, length: int, bins: int) -> Any:
    counts = T.alloc_shared((bins,), T.int32)
    T.clear(counts)
    for i in T.Parallel(length):
        index = indices[first + i]
        if first + i < indices.shape[0] and 0 <= index < bins:
            T.atomic_add(counts[index], 1)
    return counts


@kernel_factory
def _count_kernel(bins: int, dtype: torch.dtype, gives_shares: bool) -> Any:
    length = T.dynamic("length")

    @T.prim_func
    def group_count(
        indices: T.Tensor((length,), T.dtype(dtype)),
        totals: T.Tensor((bins,), T.int32),
        shares: T.Tensor((bins,), T.float32),
        divisor: T.float32,
    ) -> None:
        with T.Kernel(T.ceildiv(length, _COUNTED), threads=_THREADS) as block:
            counts = _histogram(indices, block * _COUNTED, _COUNTED, bins)
            for j in T.Parallel(bins):
                if counts[j] != 0:
                    T.atomic_add(totals[j], counts[j])
        if gives_shares:
            with T.Kernel(1, threads=_THREADS):
                for j in T.Parallel(bins):
                    shares[j] = T.float32(totals[j]) * bins / divisor

    return group_count


def group_count(group_idx: torch.Tensor, num_groups: int) -> torch.Tensor:
    """How often each group is named, as int32. Indices outside the range are not counted."""
    _read_indices("group_idx", group_idx)
    bins = check_integer("num_groups", num_groups, 1, MOST_EXPERTS)
    totals = group_idx.new_zeros((bins,), dtype=torch.int32)
    _count_kernel(bins, group_idx.dtype, False)(group_idx.view(-1), totals, None, 1.0)
    return totals


def aux_fi(topk_idx: torch.Tensor, num_experts: int, num_aux_topk: int) -> torch.Tensor:
    """Each expert's load, where 1 is an equal share: its count times `num_experts / (tokens * num_aux_topk)`."""
    tokens, _ = _read_indices("topk_idx", topk_idx)
    bins = check_integer("num_experts", num_experts, 1, MOST_EXPERTS)
    divisor = float(max(tokens, 1) * check_integer("num_aux_topk", num_aux_topk))
    totals, shares = topk_idx.new_zeros((bins,), dtype=torch.int32), topk_idx.new_empty((bins,), dtype=torch.float32)
    _count_kernel(bins, topk_idx.dtype, True)(topk_idx.view(-1), totals, shares, divisor)
    return shares


@T.macro
def _scan_chunks(counts: Any, totals: Any, alignment: Any) -> None:
    """Turns each expert's count in each chunk into its count in the chunks before."""
    experts, chunks = counts.shape
    with T.Kernel(experts, threads=_THREADS) as expert:
        running = T.alloc_shared((_THREADS,), T.int32)
        before = T.alloc_var(T.int32, init=0)
        for step in T.serial(T.ceildiv(chunks, _THREADS)):
            T.copy(counts[expert, step * _THREADS], running)
            T.cumsum(running)
            for i in T.Parallel(_THREADS):
                counts[expert, step * _THREADS + i] = before + T.if_then_else(i > 0, running[i - 1], 0)
            before += running[_THREADS - 1]
        for _ in T.Parallel(1):
            totals[expert] = T.align_up(before, alignment)


@T.macro
def _count_earlier(named: Any, end: Any, expert: Any) -> Any:
    """How often `named[:end]` holds the expert."""
    found, run = T.alloc_var(T.int32, init=0), T.alloc_local((_RUN,), T.int32)
    for step in T.serial(end // _RUN):
        for j in T.vectorized(_RUN):
            run[j] = named[step * _RUN + j]
        found += sum_in_order(T.int32(run[j] == expert) for j in range(_RUN))
    for j in T.unroll(_RUN):
        found += j < end % _RUN and named[end // _RUN * _RUN + j] == expert
    return found


@kernel_factory
def _sort_kernel(experts: int, slots: int, dtype: torch.dtype) -> Any:
    """A counting sort over chunks of slots. It is stable, so the result is the same on every run."""
    length, positions, chunks = T.dynamic("length, positions, chunks")
    ByPosition, ByExpert = T.Tensor((positions,), T.int32), T.Tensor((experts,), T.int32)

    @T.prim_func
    def fused_mapping(
        topk_idx: T.Tensor((length,), T.dtype(dtype)),
        counts: T.Tensor((experts, chunks), T.int32),
        pos_to_expert: ByPosition,
        pos_to_token: ByPosition,
        pos_to_slot: ByPosition,
        slot_to_pos: T.Tensor((length,), T.int32),
        starts: ByExpert,
        ends: ByExpert,
        totals: ByExpert,
        alignment: T.int32,
    ) -> None:
        with T.Kernel(T.max(chunks, T.ceildiv(positions, _SORTED)), threads=_THREADS) as chunk:
            histogram = _histogram(topk_idx, chunk * _SORTED, _SORTED, experts)
            for j in T.Parallel(experts):
                counts[j, chunk] = histogram[j]
            for i in T.Parallel(_SORTED):
                for table in (pos_to_expert, pos_to_token, pos_to_slot):
                    table[chunk * _SORTED + i] = -1

        _scan_chunks(counts, totals, alignment)

        with T.Kernel(chunks, threads=_THREADS) as chunk:
            limits, named = T.alloc_shared((experts,), T.int32), T.alloc_shared((_SORTED,), T.int32)
            before = T.alloc_fragment((_SORTED,), T.int32)
            T.copy(totals, limits)
            for i in T.Parallel(_SORTED):
                index = topk_idx[chunk * _SORTED + i]
                expert = T.int32(T.Select(chunk * _SORTED + i < length and 0 <= index < experts, index, -1))
                named[i], before[i] = expert, counts[expert, chunk] - totals[expert]
            T.cumsum(limits)
            if chunk == 0:
                for j in T.Parallel(experts):
                    starts[j], ends[j] = limits[j] - totals[j], limits[j]
            for i in T.Parallel(_SORTED):
                slot, expert = chunk * _SORTED + i, named[i]
                position = T.alloc_var(T.int32, init=-1)
                if expert >= 0:
                    position = limits[expert] + before[i] + _count_earlier(named, i, expert)
                    T.device_assert(position < positions, "num_expanded_tokens is too small")
                    pos_to_expert[position], pos_to_token[position], pos_to_slot[position] = expert, slot // slots, slot
                slot_to_pos[slot] = position

    return fused_mapping


def get_fused_mapping(
    topk_idx: torch.Tensor, num_experts: int, num_expanded_tokens: int, alignment: int, force_no_sync: bool = False
) -> tuple[Any, ...]:
    """Give each (token, slot) a position, sorted by expert and then by token, with each expert's padded to `alignment`.

    If `num_expanded_tokens` is 0, the call waits for the device and returns exactly as many positions as are used.
    With `force_no_sync` it returns as many as could be needed instead.

    Returns:
        For each position its expert, its token and its `token * num_topk + slot`, which are -1 in padding; for each
        (token, slot) its position; for each expert its start, end and padded count; and those counts as a list, which
        is empty unless the call waited.
    """
    tokens, slots = _read_indices("topk_idx", topk_idx)
    experts = check_integer("num_experts", num_experts, 1, MOST_EXPERTS)
    alignment = check_integer("alignment", alignment, 1, 2**29 // experts)
    given = check_integer("num_expanded_tokens", num_expanded_tokens, 0, 2**30)
    positions = given or (tokens * slots + (alignment - 1) * experts) // alignment * alignment

    def new(*shape: int) -> torch.Tensor:
        return topk_idx.new_empty(shape, dtype=torch.int32)

    by_position, slot_to_pos, by_expert = (
        [new(positions) for _ in range(3)],
        new(tokens, slots),
        [new(experts) for _ in range(3)],
    )
    counts = new(experts, max(1, ceil_div(tokens * slots, _SORTED)))
    kernel = _sort_kernel(experts, max(slots, 1), topk_idx.dtype)
    kernel(topk_idx.view(-1), counts, *by_position, slot_to_pos.view(-1), *by_expert, alignment)
    listed = []
    if not given and not force_no_sync:
        listed = by_expert[2].tolist()
        by_position = [table[: sum(listed)] for table in by_position]
    return *by_position, slot_to_pos, *by_expert, listed
