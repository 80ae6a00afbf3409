"""Rotary position embedding."""

import math
from typing import Any, NamedTuple

import torch
from torch.autograd.function import once_differentiable

import tilewright.language as T
from tilewright.ops._autograd import wants_gradient
from tilewright.ops._checks import FLOATS, INDICES, OperatorError, check_integer, check_tensor, require
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops.utils import ceil_div, next_power_of_two

__all__ = ["apply_rotary"]

_TILE = 4096
_WIDEST_HEAD = 4096


class _Variant(NamedTuple):
    dtype: torch.dtype
    position_dtype: torch.dtype | None
    is_batched: bool
    query_heads: int
    key_heads: int
    width: int
    is_interleaved: bool
    is_conjugate: bool


@T.macro
def _load_pairs(x: Any, corner: tuple[Any, ...], shape: tuple[int, int], variant: _Variant) -> list[tuple[Any, int]]:
    """Fragments for (tokens, heads) from the corner on, each with its first channel: one if interleaved, or two."""
    length = variant.width if variant.is_interleaved else variant.width // 2
    parts = [(T.alloc_fragment((*shape, length), x.dtype), start) for start in range(0, variant.width, length)]
    for part, start in parts:
        T.copy(x[(*corner, start)], part)
    return parts


@T.macro
def _rotate(firsts: Any, seconds: Any, cache: Any, rows: Any, variant: _Variant) -> None:
    """`rows(i)` is the row of the cache for token `i` of the tile."""
    (tokens, heads, _), half = firsts.shape, variant.width // 2
    cosines, sines = T.alloc_fragment((tokens, half), T.float32), T.alloc_fragment((tokens, half), T.float32)
    for i, j in T.Parallel(tokens, half):
        row = rows(i)
        cosines[i, j] = cache[row, j]
        sines[i, j] = -cache[row, half + j] if variant.is_conjugate else cache[row, half + j]
    for i, head, j in T.Parallel(tokens, heads, half):
        first, second = (2 * j, 2 * j + 1) if variant.is_interleaved else (j, j)
        a, b = T.float32(firsts[i, head, first]), T.float32(seconds[i, head, second])
        # Products are rounded before they are added, so that every target gives the same bits.
        firsts[i, head, first] = T.ieee_mul(a, cosines[i, j]) - T.ieee_mul(b, sines[i, j])
        seconds[i, head, second] = T.ieee_mul(a, sines[i, j]) + T.ieee_mul(b, cosines[i, j])


@kernel_factory
def _kernel(variant: _Variant) -> Any:
    batches, tokens, cached = T.dynamic("batches, tokens, cached")
    leading = (batches, tokens) if variant.is_batched else (tokens,)
    width, most_heads = variant.width, max(variant.query_heads, variant.key_heads, 1)
    per_tile = next_power_of_two(ceil_div(_TILE, width))
    parts = ceil_div(most_heads, per_tile)
    rows = max(1, per_tile // next_power_of_two(most_heads))

    @T.prim_func
    def apply_rotary(
        query: strided("query", (*leading, variant.query_heads, width), variant.dtype),
        key: strided("key", (*leading, variant.key_heads, width), variant.dtype),
        cos_sin_cache: strided("cos_sin_cache", (cached, width), T.float32),
        positions: strided("positions", leading, variant.position_dtype or T.int32),
        seqlen_offset: T.int32,
    ) -> None:
        tiles = T.ceildiv(tokens, rows)
        with T.Kernel((tiles * batches if variant.is_batched else tiles) * parts, threads=128) as block:
            T.annotate_safe_value({cos_sin_cache: math.nan})
            tile, part = block // parts, block % parts
            batch = (tile // tiles,) if variant.is_batched else ()
            top = (tile % tiles if variant.is_batched else tile) * rows

            def cache_row(i: Any) -> Any:
                return seqlen_offset + (positions[(*batch, top + i)] if variant.position_dtype else top + i)

            # All loads come before any store, so that those of both tensors are in flight together.
            loaded = []
            for x, count in ((query, variant.query_heads), (key, variant.key_heads)):
                if count:
                    heads = ceil_div(count, parts)
                    corner = (*batch, top, part * heads)
                    loaded.append((x, corner, _load_pairs(x, corner, (rows, heads), variant)))
            for _, _, halves in loaded:
                _rotate(halves[0][0], halves[-1][0], cos_sin_cache, cache_row, variant)
            for x, corner, halves in loaded:
                for half, start in halves:
                    T.copy(half, x[(*corner, start)])

    return apply_rotary


class _Rotated(torch.autograd.Function):
    """Records a rotation that has been done. A function that changes a view may return nothing else, hence one each."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, cache: torch.Tensor, positions: Any, *settings: Any) -> torch.Tensor:
        context.mark_dirty(x)
        context.save_for_backward(cache, positions)
        context.settings = settings
        return x

    @staticmethod
    @once_differentiable
    def backward(context: Any, incoming: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (cache, positions), (interleaved, conjugate, offset) = context.saved_tensors, context.settings
        gradient = incoming.clone(memory_format=torch.contiguous_format)
        apply_rotary(gradient, cache, None, positions, interleaved, not conjugate, offset)
        return gradient, None, None, None, None, None


def _tracked(**tensors: torch.Tensor | None) -> list[torch.Tensor]:
    tracked = {name: x for name, x in tensors.items() if x is not None and x.requires_grad}
    for name, x in tracked.items():
        is_leaf = (x if x._base is None else x._base).is_leaf
        require(not is_leaf, f"`{name}` is a leaf that requires a gradient, or a view of one, so it cannot be changed")
    return list(tracked.values())


def apply_rotary(
    query: torch.Tensor,
    cos_sin_cache: torch.Tensor,
    key: torch.Tensor | None = None,
    positions: torch.Tensor | None = None,
    interleaved: bool = False,
    conjugate: bool = False,
    seqlen_offset: int = 0,
) -> None:
    """Rotate `query` and `key` in place: a pair `(a, b)` becomes `(a cos - b sin, a sin + b cos)`.

    Args:
        query: (tokens, heads, d) or (batch, tokens, heads, d). Only the last dimension has to be dense.
        cos_sin_cache: float32 (rows, d). A row is d / 2 cosines and then d / 2 sines.
        key: Like `query`, with any number of heads.
        positions: int32 or int64, each token's row of the cache. By default it is the token's index. A token whose
            row is outside the cache becomes NaN.
        interleaved: Pairs are (2i, 2i + 1) rather than (i, i + d / 2).
        conjugate: Rotate the other way.
        seqlen_offset: Added to every position.
    """
    shape = check_tensor("query", query, (3, 4), FLOATS)
    cached, _ = check_tensor("cos_sin_cache", cos_sin_cache, (2,))
    tokens, heads, width = shape[-3:]
    require(width % 2 == 0, "the last dimension of `query` must be even")
    check_integer("query.shape[-1]", width, 2, _WIDEST_HEAD)
    offset = seqlen_offset  # It changes from call to call, so torch must be able to keep it symbolic.
    if not isinstance(offset, torch.SymInt):
        offset = check_integer("seqlen_offset", offset, 0 if positions is None else -(2**31))
    if positions is not None:
        check_tensor("positions", positions, dtypes=INDICES)
    elif offset + tokens > cached:
        raise OperatorError(f"`cos_sin_cache` has {cached} rows, but the tokens need {offset + tokens}")
    key_heads = 0 if key is None else check_tensor("key", key, (len(shape),))[-2]
    position_dtype = None if positions is None else positions.dtype
    flags = bool(interleaved), bool(conjugate)
    variant = _Variant(query.dtype, position_dtype, len(shape) == 4, heads, key_heads, width, *flags)
    tracked = _tracked(query=query, key=key) if wants_gradient(query, key) else ()
    _kernel(variant)(query, key, cos_sin_cache, positions, offset)
    for x in tracked:
        _Rotated.apply(x, cos_sin_cache, positions, *flags, offset)
