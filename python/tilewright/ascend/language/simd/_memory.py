"""Loads and stores between UB and registers. An address is an element, such as `tile[row, 64]`."""

from __future__ import annotations

from typing import Any

from tilewright import _core
from tilewright.ascend.language._memories import stored_offset
from tilewright.ascend.language._registers import BITS, PREDICATE, Register, compute, instruct, predicate, vector
from tilewright.ascend.language._structure import state
from tilewright.ascend.language.simd._lanes import vintlv
from tilewright.ascend.language.simd._rules import WIDE_INTEGERS, WORDS, Mask, choice, operands
from tilewright.language import _allocation, _types
from tilewright.language._buffers import Buffer, Tile, buffer_of, region
from tilewright.language._context import fail
from tilewright.language._values import PrimExpr, Value, node, size

__all__ = [
    "make_ubuf_ptr", "mem_bar", "pld", "pst", "vgather2", "vgatherb", "vld", "vld2", "vscatter", "vsstb", "vst2",
    "vsts",
]  # fmt: skip


def _with_widths(family: str, *widths: int) -> list[str]:
    return [f"{family}_B{width}" for width in widths]


_LOADS = [
    "NORM", "BLK", "UNPK4_B8", *_with_widths("NORM", 8, 16, 32), *_with_widths("BRC", 8, 16, 32),
    *_with_widths("US", 8, 16), *_with_widths("DS", 8, 16), *_with_widths("UNPK", 8, 16, 32),
    *_with_widths("E2B", 16, 32),
]  # fmt: skip
_STORES = [*_with_widths("NORM", 8, 16, 32), *_with_widths("ONEPT", 8, 16, 32), "PK_B16", "PK_B32", "PK4_B32"]


class _Pointer:
    """A position in UB that loads and stores can advance."""

    def __init__(self, buffer: Buffer, start: Value, element: _types.dtype) -> None:
        self.buffer = buffer
        self.element = element
        self.byte = _allocation.alloc_var("int32", start)

    def advance(self, distance: Value) -> _Pointer:
        self.byte._place._store(self.byte + distance)
        return self


Address = Tile | _Pointer


def _locate(address: Address) -> tuple[_core.Region, Value, _types.dtype]:
    """The whole buffer, since a register may reach past the row, and the byte in it."""
    if isinstance(address, _Pointer):
        return region(address.buffer), address.byte, address.element
    if isinstance(address, PrimExpr) and address.dtype == "handle":
        address = address._pointee or fail("this pointer's buffer is not known", "pass the element itself")
    buffer = buffer_of(address)
    if state().memories.get(buffer._handle.storage_id) != "ub":
        fail(f"registers are loaded from UB and stored there, but `{buffer.name}` is not in UB", "use T.copy")
    element = stored_offset(buffer, [size(start) for start in region(address).starts])
    bits = buffer.dtype.bits
    return region(buffer), element * (bits // 8) if bits >= 8 else element // 2, _stored(buffer.dtype)


def _stored(element: _types.dtype) -> _types.dtype:
    return _types.dtype("uint8") if element == PREDICATE else element


def make_ubuf_ptr(buf_access: Tile, dtype: object) -> Any:
    """A pointer for `vld(post_inc=...)` and `vsstb(update=True)`, which advance it."""
    if isinstance(buf_access, PrimExpr) and buf_access._pointee is not None:
        buf_access = buf_access._pointee
    return _Pointer(buffer_of(buf_access), _locate(buf_access)[1], _types.dtype(dtype))


def _pointer(address: Address) -> _Pointer:
    if not isinstance(address, _Pointer):
        fail("only a pointer from T.simd.make_ubuf_ptr can be advanced")
    return address


def vld(addr: Address, dist: str = "NORM", *, post_inc: Value | None = None) -> Any:
    """Load a register. Bytes past the data, or past the buffer, may be read if they never reach a result.

    `dist` reshapes it: BRC repeats one element, BLK one block of 32 bytes, E2B each of eight elements over a block, and
    US each element twice. DS takes every other element. UNPK and UNPK4 follow each element with one or three zeros.
    With `post_inc` the result is the register and the pointer, advanced by that many elements.
    """
    memory, byte, element = _locate(addr)
    family, _, width = choice("the distribution of a load", dist, _LOADS).partition("_B")
    if family == "BRC" and int(width) != element.bits:
        element = _types.dtype(f"uint{width}")
    if family not in ("NORM", "BLK", "BRC") and int(width) != max(element.bits, 8):
        fail(f"{dist} loads elements of {width} bits, but these are {element}", "load through a T.view")
    result = compute("vlds", element, [memory], [byte], mode=family, bits=max(element.bits, 8))
    return result if post_inc is None else (result, _pointer(addr).advance(post_inc * element.bytes))


def vld2(addr: Address, dist: str = "DINTLV_B16", off: Value | None = None) -> tuple[Register, Register]:
    """Load 512 bytes, `off` elements on: the even elements, and the odd ones."""
    memory, byte, element = _locate(addr)
    choice("the distribution of T.simd.vld2", dist, _with_widths("DINTLV", 8, 16, 32))
    results = Register.fresh(element), Register.fresh(element)
    start = byte if off is None else byte + _types.dtype("int32")(off) * element.bytes
    instruct("vlds", results, [memory], [start], mode="DINTLV", bits=max(element.bits, 8))
    return results


def vsts(addr: Address, src: Register, mask: Mask = None, dist: str = "NORM_B32", extent: int | None = None) -> None:
    """Store the active lanes.

    ONEPT stores the first lane whatever the mask. PK stores the low half of each lane of the given width, and PK4 the
    low quarter, packed together.
    """
    memory, byte, _ = _locate(addr)
    family, _, width = choice("the distribution of a store", dist, _STORES).partition("_B")
    bits = int(width) if family.startswith("PK") else max(vector(src).element.bits, 8)
    instruct("vsts", [memory], [vector(src)], [byte], mask, mode=family, bits=bits)


def vst2(addr: Address, src0: Register, src1: Register) -> None:
    """Store 512 bytes: the lanes of the two in turn."""
    memory, byte, element = _locate(addr)
    if operands("vst2", None, src0, src1)[0].element._type != element._type or not 8 <= element.bits <= 32:
        fail(f"T.simd.vst2 cannot store a {src0.dtype} among {element}", "use T.reinterpret, or a T.view")
    for half, woven in enumerate(vintlv(src0, src1)):
        instruct("vsts", [memory], [woven], [byte + half * BITS // 8], mode="NORM", bits=element.bits)


def vsstb(src: Register, base: Address, stride: Value, mask: Mask = None, update: bool = False) -> Any:
    """Store the eight blocks of 32 bytes, `stride >> 16` blocks apart.

    With `update`, the result is the pointer, advanced by `stride & 0xFFFF` blocks.
    """
    memory, byte, _ = _locate(base)
    step = _types.dtype("int32")(stride) & 0xFFFF
    if not update and node(step).value != 0:
        fail("without `update`, the low half of the stride of T.simd.vsstb must be 0", "add it to the address")
    instruct("vsstb", [memory], [vector(src)], [byte, _types.dtype("int32")(stride) >> 16], mask)
    return _pointer(base).advance(step * 32) if update else None


def _indices(name: str, index: Register, element: _types.dtype) -> Register:
    if operands(name, WIDE_INTEGERS, index)[0].element.bits != element.bits:
        fail(f"T.simd.{name} moves {element}, so it cannot take a {index.dtype} as indices")
    return index


def vgather2(base: Address, index: Register, mask: Mask = None) -> Register:
    """The elements `index[lane]` past `base`. Bytes are widened to 16 bits with zeros."""
    memory, byte, element = _locate(base)
    result = _types.dtype({"int8": "int16", "uint8": "uint16"}.get(element, element))
    return compute("vgather2", result, [memory, _indices("vgather2", index, result)], [byte], mask, bits=element.bits)


def vgatherb(base: Address, index: Register, mask: Mask = None) -> Register:
    """Eight blocks of 32 bytes, at the byte offsets in the first lanes of `index`."""
    memory, byte, element = _locate(base)
    return compute("vgatherb", element, [memory, *operands("vgatherb", WORDS, index)], [byte], mask)


def vscatter(src: Register, base: Address, index: Register, mask: Mask = None) -> None:
    """Store each active lane `index[lane]` elements past `base`."""
    memory, byte, _ = _locate(base)
    instruct("vscatter", [memory], [src, _indices("vscatter", index, vector(src).element)], [byte], mask)


def pld(addr: Address, dist: str = "NORM") -> Register:
    """Load a predicate from 32 bytes. US takes each bit of 16 bytes twice, and DS every other bit of 64."""
    memory, byte, _ = _locate(addr)
    mode = choice("the distribution of T.simd.pld", dist, ["NORM", "US", "DS"])
    return compute("plds", PREDICATE, [memory], [byte], mode=mode)


def pst(addr: Address, src: Register, dist: str = "NORM") -> None:
    """Store a predicate as 32 bytes or, with PK, every other bit of it as 16."""
    memory, byte, _ = _locate(addr)
    mode = choice("the distribution of T.simd.pst", dist, ["NORM", "PK"])
    instruct("psts", [memory], [predicate(src)], [byte], mode=mode)


def mem_bar(mem_type: str) -> None:
    """Order this function's accesses to UB. Loading what it stored needs "VST_VLD" in between."""
    kinds = ("VV_ALL", "VST_VLD", "VLD_VST", "VST_VST", "VS_ALL", "VST_LD", "VLD_ST", "VST_ST", "SV_ALL", "ST_VLD")
    instruct("mem_bar", (), mode=choice("a kind of barrier", mem_type, (*kinds, "LD_VST", "ST_VST")))
