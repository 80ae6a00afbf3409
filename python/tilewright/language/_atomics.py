"""Atomics on global and shared memory. `memory_order` is C++'s."""

from __future__ import annotations

from typing import Any

from tilewright.language._buffers import Buffer, BufferRegion, Tile, buffer_of, region
from tilewright.language._context import program
from tilewright.language._hints import Annotations, read_annotations
from tilewright.language._tiles import sides
from tilewright.language._values import PrimExpr, Value, node, wrap

__all__ = [
    "atomic_add", "atomic_addx2", "atomic_addx4", "atomic_load", "atomic_max", "atomic_min", "atomic_or",
    "atomic_store",
]  # fmt: skip


def _update(
    combiner: str, dst: Tile, value: Value, memory_order: str | None, return_prev: bool, annotations: Annotations = None
) -> Any:
    read_annotations(annotations)
    order = memory_order or "relaxed"
    if return_prev:
        return wrap(program().atomic_fetch(region(dst), node(value), combiner, order))
    if isinstance(value, Buffer | BufferRegion):
        source, destination = sides(value, dst)
        program().atomic_update_from(destination, source, combiner, order)
    else:
        program().atomic_update(region(dst), node(value), combiner, order)
    return None


def atomic_add(
    dst: Tile,
    value: Value,
    memory_order: str | None = None,
    return_prev: bool = False,
    use_tma: bool = False,
    annotations: Annotations = None,
) -> Any:
    """Add to an element in each thread or, if either side is a buffer or slice, to a tile by the rules of T.copy."""
    return _update("sum", dst, value, memory_order, return_prev, annotations)


def atomic_max(
    dst: Tile, value: Value, memory_order: str | None = None, return_prev: bool = False, annotations: Annotations = None
) -> Any:
    """As T.atomic_add, keeping the larger value."""
    return _update("max", dst, value, memory_order, return_prev, annotations)


def atomic_min(
    dst: Tile, value: Value, memory_order: str | None = None, return_prev: bool = False, annotations: Annotations = None
) -> Any:
    """As T.atomic_add, keeping the smaller value."""
    return _update("min", dst, value, memory_order, return_prev, annotations)


def atomic_or(dst: Tile, value: Value, memory_order: str | None = None) -> None:
    """Set bits of an element."""
    _update("bit_or", dst, value, memory_order, False)


def _add_lanes(dst: Tile, value: Tile, lanes: int, return_prev: bool) -> Any:
    first = buffer_of(dst)[[wrap(start) for start in region(dst).starts]]
    return _update("sum", first, wrap(program().consecutive(region(value), lanes)), None, return_prev)


def atomic_addx2(dst: Tile, value: Tile, return_prev: bool = False) -> Any:
    """Add the two elements that start at `value` to those that start at `dst`."""
    return _add_lanes(dst, value, 2, return_prev)


def atomic_addx4(dst: Tile, value: Tile, return_prev: bool = False) -> Any:
    """Add the four elements that start at `value` to those that start at `dst`."""
    return _add_lanes(dst, value, 4, return_prev)


def atomic_load(src: Tile, memory_order: str = "seq_cst") -> PrimExpr:
    return wrap(program().atomic_load(region(src), memory_order))


def atomic_store(dst: Tile, src: Value, memory_order: str = "seq_cst") -> None:
    program().atomic_store(region(dst), node(src), memory_order)
