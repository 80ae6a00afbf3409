"""On-chip buffers: their memories, addresses, versions and layouts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilewright.ascend.language._structure import state
from tilewright.language import _annotations, _types
from tilewright.language._buffers import Buffer, Tile, buffer_of
from tilewright.language._context import fail
from tilewright.language._layouts import ColumnBlockedLayout, Fragment, linear_index
from tilewright.language._npu import allocate, emit
from tilewright.language._tensors import Shape

__all__ = [
    "alloc_l0a", "alloc_l0a_sf", "alloc_l0b", "alloc_l0b_sf", "alloc_l0c", "alloc_l1", "alloc_shared", "alloc_ss",
    "annotate_buffer_addresses", "annotate_buffer_versions", "annotate_layout", "annotate_manual_multi_buffer",
]  # fmt: skip

_MEMORIES = {"shared": "ub", "shared.dyn": "ub", **{f"shared.{name}": name for name in ("l1", "l0a", "l0b", "l0c")}}
_VERSION_MODES = ("auto", "iteration", "counter", "write_counter")
_DEPTH_OF_A_SCALE = 32


def _allocate(memory: str, shape: Shape, dtype: object) -> Buffer:
    buffer = allocate(memory, shape, dtype)
    state().memories[buffer._handle.storage_id] = memory
    return buffer


def memory_of(tile: Tile) -> str:
    buffer = buffer_of(tile)
    return state().memories.get(buffer._handle.storage_id) or buffer.scope()


def alloc_shared(shape: Shape, dtype: object, scope: str = "shared.dyn") -> Buffer:
    """A tile in the unified buffer (UB) of each vector core."""
    if scope not in _MEMORIES:
        fail(f"the scope {scope!r} is not on the chip", f"use one of {', '.join(map(repr, _MEMORIES))}")
    return _allocate(_MEMORIES[scope], shape, dtype)


def alloc_l1(shape: Shape, dtype: object, scope: str = "shared.l1") -> Buffer:
    """A tile in the cube core's L1."""
    return alloc_shared(shape, dtype, scope)


def alloc_l0a(shape: Shape, dtype: object, scope: str = "shared.l0a") -> Buffer:
    """The left operand of a product."""
    return alloc_shared(shape, dtype, scope)


def alloc_l0b(shape: Shape, dtype: object, scope: str = "shared.l0b") -> Buffer:
    """The right operand of a product."""
    return alloc_shared(shape, dtype, scope)


def alloc_l0c(shape: Shape, dtype: object, scope: str = "shared.l0c", layout: bool = True) -> Buffer:
    """The accumulator of a product."""
    return alloc_shared(shape, dtype, scope)


def alloc_ss(shape: Shape, dtype: object = "uint32") -> Buffer:
    """Scalars that the cube and the vector cores of a group share. The two vector cores must write different ones."""
    if _types.dtype(dtype) not in ("uint32", "uint64"):
        fail(f"SS holds uint32 or uint64, not {_types.dtype(dtype)}", "read it as another dtype through T.view")
    return _allocate("ss", shape, dtype)


def _allocate_scales(side: str, tile: Buffer, dtype: object, shape: Shape | None) -> Buffer:
    bits = _types.dtype(dtype).bits
    if not isinstance(tile, Buffer) or memory_of(tile) != f"l0{side}" or len(tile.shape) < 2:
        fail(f"these scales belong to a whole matrix from T.alloc_l0{side}, and `{tile}` is not one")
    if tile._handle.storage_id in (scaled._handle.storage_id for scaled in state().scaled_tiles.values()):
        fail(f"`{tile.name}` has its scales already", "use those")
    if bits not in (8, 16):
        fail(f"scales are held as bytes or as pairs of them, not as {_types.dtype(dtype)}")
    if shape is None:
        count, rest = divmod(int(tile.shape[-1]), _DEPTH_OF_A_SCALE * bits // 8)
        if rest:
            fail(f"the depth of `{tile.name}` is no whole number of scales", "if it is transposed, pass `sf_shape`")
        shape = (*tile.shape[:-1], count)
    scales = _allocate(f"scale_{side}", shape, dtype)
    if len(scales.shape) != len(tile.shape) or scales.shape[:-2] != tile.shape[:-2]:
        fail(f"the shape {scales.shape} must have the leading axes of `{tile.name}`, and then two more")
    state().scaled_tiles[scales._handle.storage_id] = tile
    emit("place", [tile, scales])
    return scales


def alloc_l0a_sf(buf: Buffer, sf_dtype: object = "uint16", sf_shape: Shape | None = None) -> Buffer:
    """The scales of a tile in L0A, for T.gemm_blockscaled. They are loaded from L1, and last until they are replaced.

    They have a row for each row of the product, with a byte for each 32 of its depth. The default shape is right
    unless the tile is transposed.
    """
    return _allocate_scales("a", buf, sf_dtype, sf_shape)


def alloc_l0b_sf(buf: Buffer, sf_dtype: object = "uint16", sf_shape: Shape | None = None) -> Buffer:
    """The same for L0B, with a row for each column of the product. The default shape is for a tile of (N, K)."""
    return _allocate_scales("b", buf, sf_dtype, sf_shape)


def annotate_buffer_versions(buffer_versions_map: Mapping[Buffer, int | str | tuple[int, str]]) -> None:
    """Keep several copies of each buffer, so that a later trip of a loop can fill one while another is in use.

    A value is a count, a mode, or both. The modes "auto", "iteration" and "counter" are alike here. With
    "write_counter", a trip that does not write the buffer reads what was written last.
    """
    for buffer, given in buffer_versions_map.items():
        count, mode = (
            given if isinstance(given, tuple) else (None, given) if isinstance(given, str) else (given, "auto")
        )
        if mode not in _VERSION_MODES:
            fail(f"{mode!r} is not a mode of buffer versions", f"use one of {', '.join(map(repr, _VERSION_MODES))}")
        if count is not None:
            if not isinstance(count, int) or not 1 <= count <= 64:
                fail(f"`{buffer.name}` can have from 1 to 64 versions, not {count!r}")
            tile = state().scaled_tiles.get(buffer._handle.storage_id, buffer)
            emit("place", [tile], versions=count, keeps_contents=mode == "write_counter")


def annotate_manual_multi_buffer(*items: Buffer | Mapping[Buffer, int]) -> None:
    """The kernel indexes the versions of these buffers itself, so the compiler adds none."""
    for item in items:
        annotate_buffer_versions(dict.fromkeys(item if isinstance(item, Mapping) else [item], 1))


def annotate_buffer_addresses(buffer_addresses: Mapping[Buffer, int]) -> None:
    """Put each buffer, with all its versions, at a byte of its memory. No two may overlap."""
    for buffer, address in buffer_addresses.items():
        if buffer._handle.storage_id in state().scaled_tiles:
            fail(f"the address of `{buffer.name}` follows from that of its tile", "place the tile")
        if isinstance(address, bool) or not isinstance(address, int) or not 0 <= address < 2**31:
            fail(f"{address!r} is not an address for `{buffer.name}`", "give a constant number of bytes")
        emit("place", [buffer], address=address)


def annotate_layout(layout_map: Mapping[Buffer, Any]) -> None:
    """Fix which threads hold a fragment, or say that a view of UB is stored in blocks of columns.

    In the cube's memories, the layouts of `tilewright.layout` for Ascend say only what holds anyway.
    """
    for buffer, layout in layout_map.items():
        if isinstance(layout, Fragment):
            _annotations.annotate_layout({buffer: layout})
        elif not isinstance(layout, ColumnBlockedLayout) or memory_of(buffer) not in _MEMORIES.values():
            fail(
                f"`{buffer.name}` cannot take this layout", "Ascend's memories have layouts of their own; leave it out"
            )
        elif memory_of(buffer) == "ub":
            if len(buffer.shape) < 2 or int(buffer.shape[-2]) % layout.rows or int(buffer.shape[-1]) % layout.columns:
                fail(f"`{buffer.name}` must be whole blocks of {layout.rows} by {layout.columns}", "pad its shape")
            state().column_blocked[id(buffer)] = buffer, layout.columns
            emit("place", [buffer], block_columns=layout.columns)


def block_columns(buffer: Buffer) -> int | None:
    """The width of the blocks in which this view is stored, if it is."""
    return state().column_blocked.get(id(buffer), (buffer, None))[1]


def stored_form(buffer: Buffer, indices: list[Any]) -> tuple[tuple[Any, ...], list[Any]]:
    """The shape of the buffer as it lies in memory, and the indices of an element in that."""
    if (width := block_columns(buffer)) is None:
        return buffer.shape, indices
    *planes, rows, columns = buffer.shape
    *plane, row, column = indices
    return (*planes, columns // width, rows, width), [*plane, column // width, row, column % width]


def stored_offset(buffer: Buffer, indices: list[Any]) -> Any:
    shape, place = stored_form(buffer, indices)
    return linear_index(place, shape)
