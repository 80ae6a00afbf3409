"""The kernel behind both gates: score the experts, choose among them, weigh the chosen and name their places."""

import math
from typing import Any, NamedTuple

import tilewright.language as T
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops._random import random_bits
from tilewright.ops._tiling import RowTiling, alloc_rows
from tilewright.ops.moe._indices import SMALLEST_SUM, local_expert
from tilewright.ops.moe._topk import TAKEN, group_keys, sort_key, take_best, take_best_of_many, tile_experts

_REPLICA_STRIDE = 23333  # Token t of rank r goes to replica (r + t * this) % count of its expert.
_LINEAR_SOFTPLUS = 20.0  # From here on, softplus(x) is x in float32.


class Gate(NamedTuple):
    experts: int
    count: int  # type: ignore[assignment]
    shared: int
    scoring: str
    groups: int  # Zero if every expert may be chosen.
    kept_groups: int
    is_tensor_parallel: bool
    given: frozenset[str]  # The optional tensors that are not None.


@T.macro
def _score(logit: Any, scoring: str, highest: Any) -> Any:
    """Softmax is left without its denominator, which cancels when the chosen scores are normalised."""
    if scoring == "sqrtsoftplus":
        return T.sqrt(T.Select(logit > _LINEAR_SOFTPLUS, logit, T.log1p(T.exp(logit))))
    return 1.0 / (1.0 + T.exp(-logit)) if scoring == "sigmoid" else T.exp(logit - highest)


@T.macro
def _drop_weak_groups(merits: Any, tiling: RowTiling, gate: Gate) -> None:
    size = gate.experts // gate.groups
    by_group = tiling.alongside(gate.groups)
    # The spare column keeps neighbouring groups in different banks.
    members = T.alloc_shared((tiling.rows, gate.groups, size + 1), T.float32)
    is_kept = T.alloc_shared(by_group.shape, T.bool)
    for i, j in T.Parallel(*tiling.shape):
        if j < gate.experts:
            members[i, j // size, j % size] = merits[i, j]
    keys = group_keys(lambda *index: members[index], by_group, gate.groups, size, 2)
    take_best(keys, by_group, gate.kept_groups, tiling.alongside(gate.kept_groups))
    for i, group in T.Parallel(*by_group.shape):
        is_kept[i, group] = keys[i, group] == TAKEN
    for i, j in T.Parallel(*tiling.shape):
        if j < gate.experts and not is_kept[i, j // size]:
            merits[i, j] = -math.inf


@T.macro
def _count_replicas(logical_count: Any) -> Any:
    counts, total = T.alloc_fragment(logical_count.shape, T.int32), T.alloc_fragment((1,), T.int32)
    T.copy(logical_count, counts)
    T.reduce_sum(counts, total, dim=0)
    return total[0]


@T.macro
def _random_route(token: Any, slot: Any, slots: int, places: Any, rank: Any) -> tuple[Any, Any]:
    """Equal steps from a random start, which are distinct because they add up to less than one turn."""
    key = random_bits(token, rank)
    start = T.int32(random_bits(0, key) >> 1) % places
    step = 1 + T.int32(random_bits(1, key) >> 1) % T.max(places // slots, 1)
    return (start + slot * step) % places, T.float32((random_bits(2 + slot, key) >> 8) + 1) * 2.0**-24


@kernel_factory
def gate_kernel(gate: Gate) -> Any:
    tokens, replicas = T.dynamic("tokens, replicas")
    experts, count, width, given = gate.experts, gate.count, gate.count + gate.shared, gate.given
    tiling = tile_experts(experts, 32 if gate.groups else 16)
    slots = tiling.alongside(width)
    Flags = T.Tensor((tokens,), T.bool)

    @T.prim_func
    def topk_routing(
        logits: strided("logits", (tokens, experts), T.float32),
        topk_idx: strided("topk_idx", (tokens, width), T.int64),
        topk_weights: strided("topk_weights", (tokens, width), T.float32),
        routed_scaling_factor: T.float32,
        ep_rank: T.int32,
        tp_rank: T.int32,
        num_tp_ranks: T.int32,
        per_rank: T.int32,
        mask: Flags,
        bias: T.Tensor((experts,), T.float32),
        image_bias: T.Tensor((experts,), T.float32),
        image_token_mask: Flags,
        fix_routing_mask: Flags,
        to_physical_map: T.Tensor((experts + gate.shared, replicas), T.int32),
        logical_count: T.Tensor((experts + gate.shared,), T.int32),
        unmapped_topk_idx: strided("unmapped_topk_idx", (tokens, count), T.int64),
        force_random: Flags,
        scores: T.Tensor((tokens, experts), T.float32),
    ) -> None:
        with T.Kernel(T.ceildiv(tokens, tiling.rows), threads=tiling.threads) as block:
            top = block * tiling.rows

            def is_skipped(i: Any) -> Any:
                return "mask" in given and T.Not(mask[top + i])

            def is_random(i: Any) -> Any:
                return "force_random" in given and force_random[top + i]

            merits, keys = alloc_rows(tiling, T.float32), alloc_rows(tiling, T.int32)
            highest, totals = T.alloc_fragment((tiling.rows,), T.float32), T.alloc_fragment((tiling.rows,), T.float32)
            is_softmax = gate.scoring == "softmax"
            T.copy(logits[top, 0], merits)
            if is_softmax:
                for i, j in T.Parallel(*tiling.shape):
                    merits[i, j] = T.Select(j < experts, merits[i, j], -math.inf)
                T.reduce_max(merits, highest, dim=1)
            for i, j in T.Parallel(*tiling.shape):
                score = merits[i, j] if is_softmax else _score(merits[i, j], gate.scoring, None)
                if "scores" in given:
                    scores[top + i, j] = T.Select(is_skipped(i) or is_random(i), 0.0, score)
                usual = bias[j] if "bias" in given else 0.0
                offset = T.Select(image_token_mask[top + i], image_bias[j], usual) if "image_bias" in given else usual
                merits[i, j] = score + offset
            if gate.groups:
                _drop_weak_groups(merits, tiling, gate)
            for i, j in T.Parallel(*tiling.shape):
                keys[i, j] = T.Select(j < experts, sort_key(merits[i, j]), TAKEN)
            chosen = take_best_of_many(keys, tiling, count, slots)

            weights = alloc_rows(slots, T.float32)
            for i, slot in T.Parallel(*slots.shape):
                if "fix_routing_mask" in given and fix_routing_mask[top + i] and slot < count:
                    chosen[i, slot] = unmapped_topk_idx[top + i, slot]
                score = _score(logits[top + i, T.max(chosen[i, slot], 0)], gate.scoring, is_softmax and highest[i])
                weights[i, slot] = T.Select(slot < count, score, 0.0)
            T.reduce_sum(weights, totals, dim=1)

            counts_places = "force_random" in given and "logical_count" in given
            places = _count_replicas(logical_count) if counts_places else experts + gate.shared
            for i, slot in T.Parallel(*slots.shape):
                token, is_routed = top + i, slot < count
                if "unmapped_topk_idx" in given:
                    unmapped_topk_idx[token, slot] = T.Select(is_skipped(i) or is_random(i), -1, chosen[i, slot])
                share = weights[i, slot] / (totals[i] + SMALLEST_SUM) * routed_scaling_factor
                expert = T.alloc_var(T.int32, init=T.Select(is_routed, chosen[i, slot], experts + slot - count))
                weight = T.alloc_var(T.float32, init=T.Select(is_routed, share, 1.0))
                if "to_physical_map" in given and expert >= 0:
                    replica = (ep_rank + T.int64(token) * _REPLICA_STRIDE) % T.max(logical_count[expert], 1)
                    expert = to_physical_map[expert, replica]
                if gate.is_tensor_parallel:
                    expert = local_expert(expert, per_rank, tp_rank, num_tp_ranks)
                if is_random(i):
                    expert, weight = _random_route(token, slot, width, places, ep_rank)
                topk_idx[token, slot] = T.Select(is_skipped(i), -1, expert)
                topk_weights[token, slot] = T.Select(is_skipped(i), 0.0, weight)

    return topk_routing
