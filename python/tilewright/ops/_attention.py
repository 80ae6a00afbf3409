"""Attention with grouped heads, and its gradients. Scores never leave the chip.

Queries are the last positions of the keys' sequence, so a causal query `i` sees the keys up to `i + keys - queries`.
"""

import math
from typing import Any, NamedTuple

import torch
from torch.autograd.function import once_differentiable

import tilewright
import tilewright.language as T
from tilewright.ops import config
from tilewright.ops._autograd import wants_gradient, with_dense_rows
from tilewright.ops._checks import check_integer, check_number, check_tensor, require
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops.utils import align, ceil_div

_FAST_MATH = {tilewright.PassConfigKey.TL_ENABLE_FAST_MATH: True}
_BY_ROWS = T.GemmWarpPolicy.FullRow
_LOG2_E = math.log2(math.e)
_ROWS = 32  # To a block, in the kernels that only stream.


class _Variant(NamedTuple):
    dtype: torch.dtype
    heads: int
    key_heads: int
    width: int
    scale: float
    is_causal: bool

    @property
    def group(self) -> int:
        return self.heads // self.key_heads

    @property
    def padded(self) -> int:
        return align(self.width, 32)

    @property
    def key_rows(self) -> int:
        """The keys whose gradients one block finds."""
        return 128 if self.padded <= 128 else 64

    def is_better_split(self, batches: int, keys: int) -> bool:
        """Whether there are too few keys to keep every processor busy, unless each head of a group has its blocks."""
        return self.group > 1 and batches * self.key_heads * ceil_div(keys, self.key_rows) < 2 * config.get_num_sms()

    def declare(self) -> tuple[Any, Any, Any]:
        """By name, the types of a tensor like the queries and of one like the keys. Then that of the rows' sums."""
        batches, queries, keys = T.dynamic("batches, queries, keys")
        return (
            lambda name: strided(name, (batches, self.heads, queries, self.width), self.dtype),
            lambda name: strided(name, (batches, self.key_heads, keys, self.width), self.dtype),
            T.Tensor((batches, self.heads, queries), T.float32),
        )

    def last_seen(self, query: Any, q: Any, k: Any) -> Any:
        return query + (k.shape[2] - q.shape[2]) if self.is_causal else k.shape[2] - 1

    def keys_seen(self, end: Any, q: Any, k: Any) -> Any:
        """By the queries before `end`."""
        return self.last_seen(T.min(end, q.shape[2]), q, k) if self.is_causal else k.shape[2]


@kernel_factory
def _forward_kernel(variant: _Variant, saves: bool) -> Any:
    like_q, like_k, Sums = variant.declare()
    rows, columns, width = 128, 128 if variant.padded <= 128 else 64, variant.padded

    @T.prim_func
    def attention(q: like_q("q"), k: like_k("k"), v: like_k("v"), out: like_q("out"), log_mass: Sums) -> None:
        T.annotate_pass_configs(_FAST_MATH)
        with T.Kernel(T.ceildiv(q.shape[2], rows), variant.heads, q.shape[0], threads=256) as (block, head, batch):
            top = block * rows
            queries = T.alloc_shared((rows, width), q.dtype)
            keys, values = (T.alloc_shared((columns, width), q.dtype) for _ in range(2))
            logits, weights = T.alloc_fragment((rows, columns), T.float32), T.alloc_fragment((rows, columns), q.dtype)
            mixed = T.alloc_fragment((rows, width), T.float32)
            peak, decay, mass = (T.alloc_fragment((rows,), T.float32) for _ in range(3))
            T.copy(q[batch, head, top, 0], queries)
            T.clear(mixed)
            T.clear(mass)
            T.fill(peak, -math.inf)
            for step in T.Pipelined(T.ceildiv(variant.keys_seen(top + rows, q, k), columns), num_stages=2):
                T.copy(k[batch, head // variant.group, step * columns, 0], keys)
                T.copy(v[batch, head // variant.group, step * columns, 0], values)
                T.gemm(queries, keys, logits, transpose_B=True, clear_accum=True, policy=_BY_ROWS)
                for i, j in T.Parallel(rows, columns):
                    is_seen = step * columns + j <= variant.last_seen(top + i, q, k)
                    logits[i, j] = T.if_then_else(is_seen, logits[i, j] * (variant.scale * _LOG2_E), -math.inf)
                T.copy(peak, decay)
                T.reduce_max(logits, peak, dim=1, clear=False)
                for i in T.Parallel(rows):
                    decay[i] = T.exp2(decay[i] - peak[i])
                    mass[i] *= decay[i]
                for i, j in T.Parallel(rows, columns):
                    logits[i, j] = T.exp2(logits[i, j] - peak[i])
                T.reduce_sum(logits, mass, dim=1, clear=False)
                T.copy(logits, weights)
                for i, j in T.Parallel(rows, width):
                    mixed[i, j] *= decay[i]
                T.gemm(weights, values, mixed, policy=_BY_ROWS)
            for i, j in T.Parallel(rows, width):
                mixed[i, j] /= mass[i]
            T.copy(mixed, out[batch, head, top, 0])
            if saves:
                for i in T.Parallel(rows):
                    log_mass[batch, head, top + i] = peak[i] + T.log2(mass[i])

    return attention


@T.macro
def _summarize(out: Any, out_grad: Any, log_mass: Any, q_sums: Any, width: int) -> Any:
    """A whole kernel. For each query, its log-sum-exp and the weighted mean of its weights' gradients."""
    batches, heads, queries, _ = out.shape
    summary = T.alloc_global((batches, heads, 2, T.ceildiv(queries, _ROWS) * _ROWS), T.float32)
    with T.Kernel(T.ceildiv(queries, _ROWS), heads, batches, threads=128) as (block, head, batch):
        top = block * _ROWS
        terms, means = T.alloc_fragment((_ROWS, width), T.float32), T.alloc_fragment((_ROWS,), T.float32)
        for i, j in T.Parallel(_ROWS, width):
            terms[i, j] = T.float32(out[batch, head, top + i, j]) * T.float32(out_grad[batch, head, top + i, j])
        T.reduce_sum(terms, means, dim=1)
        for i in T.Parallel(_ROWS):
            summary[batch, head, 0, top + i] = log_mass[batch, head, top + i]
            summary[batch, head, 1, top + i] = means[i]
        if q_sums is not None:
            for i, j in T.Parallel(_ROWS, width):
                q_sums[batch, head, top + i, j] = 0.0
    return summary


@T.macro
def _key_gradients(inputs: tuple[Any, ...], outputs: tuple[Any, ...], batches: Any, variant: _Variant) -> None:
    """A whole kernel. Logits are keys by queries, so that the weights and their gradient stay in registers.

    The gradients have either the heads of the keys, or those of the queries, which are still to be added.
    """
    (q, k, v, out_grad, summary), (k_grad, v_grad, q_sums), width = inputs, outputs, variant.padded
    rows, columns, served = variant.key_rows, 128 if width <= 64 else 64, variant.heads // int(k_grad.shape[1])
    with T.Kernel(T.ceildiv(k.shape[2], rows), k_grad.shape[1], batches, threads=256) as (block, part, batch):
        top, key_head = block * rows, part // (variant.group // served)
        keys, values = (T.alloc_shared((rows, width), q.dtype) for _ in range(2))
        queries, incoming = (T.alloc_shared((columns, width), q.dtype) for _ in range(2))
        totals = T.alloc_shared((2, columns), T.float32)
        logits, weights_grad = (T.alloc_fragment((rows, columns), T.float32) for _ in range(2))
        weights, logits_grad = (T.alloc_fragment((rows, columns), q.dtype) for _ in range(2))
        keys_grad, values_grad = (T.alloc_fragment((rows, width), T.float32) for _ in range(2))
        skipped = T.max(top - (k.shape[2] - q.shape[2]), 0) // columns if variant.is_causal else 0
        T.copy(k[batch, key_head, top, 0], keys)
        T.copy(v[batch, key_head, top, 0], values)
        T.clear(keys_grad)
        T.clear(values_grad)
        for step in T.Pipelined((T.ceildiv(q.shape[2], columns) - skipped) * served, num_stages=2):
            head, left = part * served + step % served, (skipped + step // served) * columns
            T.copy(q[batch, head, left, 0], queries)
            T.copy(summary[batch, head, 0, left], totals)
            T.copy(out_grad[batch, head, left, 0], incoming)
            T.gemm(keys, queries, logits, transpose_B=True, clear_accum=True)
            T.gemm(values, incoming, weights_grad, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(rows, columns):
                weight = T.exp2(logits[i, j] * (variant.scale * _LOG2_E) - totals[0, j])
                logits[i, j] = T.if_then_else(top + i <= variant.last_seen(left + j, q, k), weight, 0.0)
            for i, j in T.Parallel(rows, columns):
                logits_grad[i, j] = logits[i, j] * (weights_grad[i, j] - totals[1, j])
            T.copy(logits, weights)
            if q_sums is not None:
                staged, share = T.alloc_shared((rows, columns), q.dtype), T.alloc_fragment((columns, width), T.float32)
                T.copy(logits_grad, staged)
            T.gemm(weights, incoming, values_grad)
            if q_sums is not None:
                T.gemm(staged, keys, share, transpose_A=True, clear_accum=True)
            T.gemm(logits_grad, queries, keys_grad)
            if q_sums is not None:
                T.atomic_add(q_sums[batch, head, left : left + columns, :], share)
        for i, j in T.Parallel(rows, width):
            keys_grad[i, j] *= variant.scale
        T.copy(values_grad, v_grad[batch, part, top, 0])
        T.copy(keys_grad, k_grad[batch, part, top, 0])


@T.macro
def _add_groups(parts: tuple[Any, Any], gradients: tuple[Any, Any], variant: _Variant) -> None:
    """A whole kernel."""
    batches, _, keys, _ = parts[0].shape
    with T.Kernel(T.ceildiv(keys, _ROWS), variant.key_heads, batches, threads=128) as (block, key_head, batch):
        for part, gradient in zip(parts, gradients, strict=True):
            total = T.alloc_fragment((_ROWS, variant.padded), T.float32)
            T.clear(total)
            for head in T.serial(key_head * variant.group, (key_head + 1) * variant.group):
                for i, j in T.Parallel(*total.shape):
                    total[i, j] += part[batch, head, block * _ROWS + i, j]
            T.copy(total, gradient[batch, key_head, block * _ROWS, 0])


@T.macro
def _query_gradients(inputs: tuple[Any, ...], q_grad: Any, variant: _Variant) -> None:
    """A whole kernel, which computes the weights once more so that it can sum in a fixed order."""
    (q, k, v, out_grad, summary), width = inputs, variant.padded
    rows, columns = 128 if width <= 128 else 64, 64
    with T.Kernel(T.ceildiv(q.shape[2], rows), variant.heads, q.shape[0], threads=2 * rows) as (block, head, batch):
        top = block * rows
        queries, incoming = (T.alloc_shared((rows, width), q.dtype) for _ in range(2))
        keys, values = (T.alloc_shared((columns, width), q.dtype) for _ in range(2))
        logits, weights_grad = (T.alloc_fragment((rows, columns), T.float32) for _ in range(2))
        logits_grad, total = T.alloc_fragment((rows, columns), q.dtype), T.alloc_fragment((rows, width), T.float32)
        log_mass, means = (T.alloc_fragment((rows,), T.float32) for _ in range(2))
        T.copy(q[batch, head, top, 0], queries)
        T.copy(out_grad[batch, head, top, 0], incoming)
        T.copy(summary[batch, head, 0, top], log_mass)
        T.copy(summary[batch, head, 1, top], means)
        T.clear(total)
        for step in T.Pipelined(T.ceildiv(variant.keys_seen(top + rows, q, k), columns), num_stages=2):
            T.copy(k[batch, head // variant.group, step * columns, 0], keys)
            T.copy(v[batch, head // variant.group, step * columns, 0], values)
            T.gemm(queries, keys, logits, transpose_B=True, clear_accum=True, policy=_BY_ROWS)
            T.gemm(incoming, values, weights_grad, transpose_B=True, clear_accum=True, policy=_BY_ROWS)
            for i, j in T.Parallel(rows, columns):
                weight = T.exp2(logits[i, j] * (variant.scale * _LOG2_E) - log_mass[i])
                is_seen = step * columns + j <= variant.last_seen(top + i, q, k)
                logits_grad[i, j] = T.if_then_else(is_seen, weight, 0.0) * (weights_grad[i, j] - means[i])
            T.gemm(logits_grad, keys, total, policy=_BY_ROWS)
        for i, j in T.Parallel(rows, width):
            total[i, j] *= variant.scale
        T.copy(total, q_grad[batch, head, top, 0])


@kernel_factory
def _backward_kernel(variant: _Variant, uses_atomics: bool) -> Any:
    like_q, like_k, Sums = variant.declare()

    @T.prim_func
    def attention_backward(
        q: like_q("q"),
        k: like_k("k"),
        v: like_k("v"),
        out: like_q("out"),
        log_mass: Sums,
        out_grad: like_q("out_grad"),
        q_grad: like_q("q_grad"),
        k_grad: like_k("k_grad"),
        v_grad: like_k("v_grad"),
        split_batches: T.int32,
    ) -> None:
        T.annotate_pass_configs(_FAST_MATH)
        batches, heads, queries, width = q.shape
        q_sums = T.alloc_global((batches, heads, queries, variant.padded), T.float32) if uses_atomics else None
        inputs = q, k, v, out_grad, _summarize(out, out_grad, log_mass, q_sums, variant.padded)
        # All batches go one way, and the other's kernels have no blocks. So no length compiles anything new.
        _key_gradients(inputs, (k_grad, v_grad, q_sums), batches - split_batches, variant)
        if variant.group > 1:
            shape = split_batches, heads, k.shape[2], variant.padded
            parts = T.alloc_global(shape, T.float32), T.alloc_global(shape, T.float32)
            _key_gradients(inputs, (*parts, q_sums), split_batches, variant)
            _add_groups(parts, (k_grad, v_grad), variant)
        if uses_atomics:
            with T.Kernel(T.ceildiv(queries, _ROWS), heads, batches, threads=128) as (block, head, batch):
                for i, j in T.Parallel(_ROWS, width):
                    index = batch, head, block * _ROWS + i, j
                    q_grad[index] = q_sums[index] * variant.scale
        else:
            _query_gradients(inputs, q_grad, variant)

    return attention_backward


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, variant: _Variant) -> torch.Tensor:
        out, log_mass = torch.empty_like(q), q.new_empty(q.shape[:3], dtype=torch.float32)
        _forward_kernel(variant, True)(q, k, v, out, log_mass)
        context.save_for_backward(q, k, v, out, log_mass)
        context.variant = variant
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, incoming: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        saved, variant = context.saved_tensors, context.variant
        gradients = [torch.empty_like(x) for x in saved[:3]]
        # The widest heads leave no room for a third accumulator.
        uses_atomics = variant.padded <= 128 and not config.get_deterministic_algorithms()
        batches, _, keys, _ = saved[1].shape
        # A split changes the order of a sum, and depends on the batch and the device.
        is_split = variant.is_better_split(batches, keys) and not config.get_deterministic_algorithms()
        _backward_kernel(variant, bool(uses_atomics))(*saved, with_dense_rows(incoming), *gradients, batches * is_split)
        return *gradients, None


def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool = False, scale: float | None = None
) -> torch.Tensor:
    """`softmax(scale * q @ k.mT) @ v`, in the layout of `q`. Only the last dimension of each has to be dense.

    Args:
        q: bfloat16 or float16 (batch, heads, queries, width), with a width of at most 256.
        k: (batch, key_heads, keys, width). Each of its heads serves `heads / key_heads` neighbouring ones of `q`.
        v: Like `k`.
        causal: Each query sees the keys up to its own position, and the last query sees all.
        scale: By default `1 / sqrt(width)`. It is compiled in.
    """
    _, heads, queries, width = check_tensor("q", q, (4,), (torch.bfloat16, torch.float16))
    _, key_heads, keys, _ = check_tensor("k", k, (4,))
    width, heads = check_integer("q.shape[3]", width, 1, 256), check_integer("q.shape[1]", heads, 1, 65535)
    key_heads = check_integer("k.shape[1]", key_heads)
    require(heads % key_heads == 0, "the heads of `k` must divide those of `q`")
    require(keys >= queries if causal else keys > 0 or queries == 0, "`k` is too short for every query to see a key")
    variant = _Variant(q.dtype, heads, key_heads, width, check_number("scale", scale, width**-0.5), bool(causal))
    if wants_gradient(q, k, v):
        return _Attention.apply(q, k, v, variant)
    out = torch.empty_like(q)
    _forward_kernel(variant, False)(q, k, v, out, None)
    return out
