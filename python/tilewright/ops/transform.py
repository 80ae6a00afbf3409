"""Rotary position embedding."""

import math
from typing import Any, NamedTuple

import torch
from torch.autograd.function import once_differentiable

import tilewright.language as T
from tilewright.ops._autograd import wants_gradient
from tilewright.ops._checks import FLOATS, INDICES, OperatorError, check_integer, check_tensor, require
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops.utils import align, ceil_div, next_power_of_two

__all__ = ["apply_rotary"]

_THREADS = 128
_HEADS = 2  # Of each tensor, to a thread.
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


class _Tile(NamedTuple):
    """A thread has one run of a token's pairs, in every `slots`-th head, so one set of cosines serves all of them."""

    tokens: int
    slots: int
    lanes: int
    run: int

    def layout(self, heads: int, per_pair: int) -> T.Fragment:
        run = self.run * per_pair

        def place(i: Any, head: Any, j: Any) -> tuple[Any, Any]:
            return (i * self.slots + head % self.slots) * self.lanes + j // run, head // self.slots * run + j % run

        return T.Fragment((self.tokens, heads, self.lanes * run), forward_fn=place)


def _choose_tile(variant: _Variant, most_heads: int) -> _Tile:
    run = max(16 // variant.dtype.itemsize // (1 + variant.is_interleaved), next_power_of_two(variant.width) // 256)
    lanes = next_power_of_two(ceil_div(variant.width // 2, run))
    slots = min(_THREADS // lanes, next_power_of_two(ceil_div(most_heads, _HEADS)))
    return _Tile(_THREADS // (lanes * slots), slots, lanes, run)


@T.macro
def _load_pairs(x: Any, corner: tuple[Any, ...], heads: int, tile: _Tile, variant: _Variant) -> list[tuple[Any, Any]]:
    """Fragments for `heads` from the corner on, each with its channels: one if interleaved, or two."""
    per_pair, half = 1 + variant.is_interleaved, variant.width // 2
    channels = [range(variant.width)] if variant.is_interleaved else [range(half), range(half, variant.width)]
    parts = [
        (T.alloc_fragment((tile.tokens, heads, tile.lanes * tile.run * per_pair), x.dtype), each) for each in channels
    ]
    *batch, top, first = corner
    for part, each in parts:
        T.annotate_layout({part: tile.layout(heads, per_pair)})
        for i, head, j in T.Parallel(*part.shape):
            part[i, head, j] = x[(*batch, top + i, first + head, each.start + j)]
    return parts


@T.macro
def _store_pairs(parts: list[tuple[Any, Any]], x: Any, corner: tuple[Any, ...]) -> None:
    *batch, top, first = corner
    for part, channels in parts:
        for i, head, j in T.Parallel(*part.shape):
            if j < len(channels):
                x[(*batch, top + i, first + head, channels.start + j)] = part[i, head, j]


@T.macro
def _rotate(firsts: Any, seconds: Any, cosines: Any, sines: Any, is_interleaved: bool) -> None:
    for i, head, j in T.Parallel(*firsts.shape[:2], cosines.shape[1]):
        first, second = (2 * j, 2 * j + 1) if is_interleaved else (j, j)
        a, b = T.float32(firsts[i, head, first]), T.float32(seconds[i, head, second])
        # Products are rounded before they are added, so that every target gives the same bits.
        firsts[i, head, first] = T.ieee_mul(a, cosines[i, j]) - T.ieee_mul(b, sines[i, j])
        seconds[i, head, second] = T.ieee_mul(a, sines[i, j]) + T.ieee_mul(b, cosines[i, j])


@kernel_factory
def _kernel(variant: _Variant) -> Any:
    batches, tokens, cached = T.dynamic("batches, tokens, cached")
    leading = (batches, tokens) if variant.is_batched else (tokens,)
    width, most_heads = variant.width, max(variant.query_heads, variant.key_heads, 1)
    tiling = _choose_tile(variant, most_heads)
    rows, parts = tiling.tokens, ceil_div(most_heads, _HEADS * tiling.slots)

    @T.prim_func
    def apply_rotary(
        query: strided("query", (*leading, variant.query_heads, width), variant.dtype),
        key: strided("key", (*leading, variant.key_heads, width), variant.dtype),
        cos_sin_cache: strided("cos_sin_cache", (cached, width), T.float32),
        positions: strided("positions", leading, variant.position_dtype or T.int32),
        seqlen_offset: T.int32,
    ) -> None:
        tiles = T.ceildiv(tokens, rows)
        with T.Kernel((tiles * batches if variant.is_batched else tiles) * parts, threads=_THREADS) as block:
            T.annotate_safe_value({cos_sin_cache: math.nan})
            tile, part = block // parts, block % parts
            batch = (tile // tiles,) if variant.is_batched else ()
            top = (tile % tiles if variant.is_batched else tile) * rows

            cosines, sines = (T.alloc_fragment((rows, tiling.lanes * tiling.run), T.float32) for _ in range(2))
            # All loads come before any store, so that those of both tensors are in flight together.
            loaded = []
            for x, count in ((query, variant.query_heads), (key, variant.key_heads)):
                if count:
                    heads = align(ceil_div(count, parts), tiling.slots)
                    corner = (*batch, top, part * heads)
                    loaded.append((x, corner, _load_pairs(x, corner, heads, tiling, variant)))
            for i, j in T.Parallel(*cosines.shape):
                row = seqlen_offset + (positions[(*batch, top + i)] if variant.position_dtype else top + i)
                sine = cos_sin_cache[row, width // 2 + j]
                cosines[i, j], sines[i, j] = cos_sin_cache[row, j], -sine if variant.is_conjugate else sine
            for _, _, halves in loaded:
                _rotate(halves[0][0], halves[-1][0], cosines, sines, variant.is_interleaved)
            for x, corner, halves in loaded:
                _store_pairs(halves, x, corner)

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
