"""What the two Ascend dialects share: the statements of src/targets/ascend/ops.h, from Python's values."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright import _core
from tilewright.language._allocation import alloc_buffer
from tilewright.language._buffers import Buffer, Tile, buffer_of, region
from tilewright.language._context import program
from tilewright.language._tensors import Shape
from tilewright.language._values import Value, node

Setting = int | str | None


def _given(attributes: dict[str, Setting]) -> dict[str, int | str]:
    return {
        name: value if isinstance(value, str) else int(value)
        for name, value in attributes.items()
        if value is not None and value is not False
    }


def emit(
    name: str,
    tiles: Sequence[Tile | _core.Region] = (),
    values: Sequence[Value | _core.Expr] = (),
    /,
    **attributes: Setting,
) -> None:
    """Attributes that are None or False are left out."""
    regions = [tile if isinstance(tile, _core.Region) else region(tile) for tile in tiles]
    operands = [value if isinstance(value, _core.Expr) else node(value) for value in values]
    program().ascend_emit(name, regions, operands, _given(attributes))


def like_elements(tile: Tile, value: Value) -> _core.Expr:
    """The value in the tile's dtype."""
    return program().convert(buffer_of(tile).dtype._type, node(value))


def allocate(memory: str, shape: Shape, dtype: object) -> Buffer:
    buffer = alloc_buffer(shape, dtype, "shared")
    emit("place", [buffer], memory=memory)
    return buffer


class OnCore:
    """A `with` block that only the "cube" core or the "vector" cores run."""

    def __init__(self, core: str) -> None:
        self._core = core

    def __enter__(self) -> None:
        program().ascend_open("scope", [], {"core": self._core})

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            program().end_statement()
