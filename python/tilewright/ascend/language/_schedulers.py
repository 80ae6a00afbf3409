"""Helpers that walk each core through its output tiles of a product, or of several products."""

from __future__ import annotations

from typing import Any

from tilewright.language import _math
from tilewright.language._allocation import alloc_var
from tilewright.language._buffers import Buffer
from tilewright.language._context import fail, program
from tilewright.language._loops import serial
from tilewright.language._schedulers import BaseTileScheduler
from tilewright.language._values import Value, node, wrap

__all__ = [
    "AscendBaseTileScheduler", "AscendBatchedTileScheduler", "AscendKGroupedTileScheduler",
    "AscendMGroupedTileScheduler", "AscendTileScheduler",
]  # fmt: skip

_PANEL_TILES = 32  # One for each group of the chip.
_SCALE_PAIR_DEPTH = 64


def _present(value: Value) -> Any:
    """What the value is now, whatever is assigned later."""
    return wrap(program().bind("tile", node(value)))


class AscendBaseTileScheduler(BaseTileScheduler):
    """Core c takes the tiles numbered c, c + `num_cores` and so on. A subclass says in `_step` what a number means.

    Tiles are numbered in bands of `group_m` rows, and a band in panels of 32 tiles, so that the tiles of one wave share
    their operands. `xor_n` staggers the columns of a panel's rows, and `snake` takes the panels of every other band
    backwards. The rows after the last whole band go one by one.

    Example:
        tiles = T.AscendTileScheduler(block_m=256, block_n=256, num_cores=32, shape_m=m, shape_n=n)
        tiles.init(core)
        while tiles.valid():
            top, left, rows, columns = tiles.tile()
            ...
            tiles.next_block()
    """

    def __init__(
        self,
        *,
        block_m: int,
        block_n: int,
        num_cores: Value,
        shape_m: Value,
        shape_n: Value,
        group_m: int = 4,
        xor_n: bool = True,
        snake: bool = True,
        stateful: bool = True,
        name: str | None = None,
    ) -> None:
        if group_m not in (4, 8):
            fail(f"`group_m` is 4 or 8, not {group_m!r}")
        super().__init__(stateful, name)
        self._block_m, self._block_n, self._shape_m, self._shape_n = block_m, block_n, shape_m, shape_n
        self._num_cores, self._group_m, self._xor_n, self._snake = num_cores, group_m, xor_n, snake
        self._num_m_blocks, self._num_n_blocks = _math.ceildiv(shape_m, block_m), _math.ceildiv(shape_n, block_n)
        self._total_tiles = self._num_blocks = self._num_m_blocks * self._num_n_blocks
        if stateful:
            self.core_id, self.valid_flag = alloc_var("int32"), alloc_var("int32")
            self._alloc_state()

    def _alloc_state(self) -> None:
        """Make a subclass's variables."""

    def _init_state(self) -> None:
        """Give them their first values."""

    def _step(self) -> None:
        """Go to the next tile: store its coordinates, and in `valid_flag` whether there is one."""
        raise NotImplementedError

    def _advance_block_idx(self) -> Any:
        self._current_iter[0] = self.current_iter + 1
        self._linear_idx[0] = self.current_iter * self._num_cores + self.core_id[0]
        return self.linear_idx

    def _swizzle(self, number: Any, rows: Any) -> tuple[Any, Any]:
        """The row and column of a tile, in a matrix of that many rows of them."""
        height, columns = self._group_m, _math.max(self._num_n_blocks, 1)
        width = _PANEL_TILES // height
        band, place = _present(number // (height * columns)), _present(number % (height * columns))
        row, panel, panels = place % height, place // _PANEL_TILES, columns // width
        if self._snake:
            panel = _math.if_then_else(band % 2 == 1, panels - 1 - panel, panel)
        in_panel = ((place // height) ^ (row if self._xor_n else 0)) % width
        column = _math.if_then_else(place < panels * _PANEL_TILES, panel * width + in_panel, place // height)
        is_in_band = band < rows // height
        return (
            _math.if_then_else(is_in_band, band * height + row, number // columns),
            _math.if_then_else(is_in_band, column, number % columns),
        )

    def coord(self, block_idx: Value) -> tuple[Any, Any]:
        return self._swizzle(block_idx, self._num_m_blocks)

    def update_current_idx(self, linear_idx: Value) -> None:
        self._m_idx[0], self._n_idx[0] = self.coord(linear_idx)

    def init(self, core_id: Value) -> None:
        self.core_id[0], self._current_iter[0] = core_id, -1
        self._init_state()
        self._step()

    def next_block(self) -> None:
        self._step()

    def valid(self) -> Value:
        is_valid: Value = self.valid_flag[0] != 0
        return is_valid

    def get_actual_m(self, m_block_idx: Any) -> Any:
        return _math.min(self._shape_m - m_block_idx * self._block_m, self._block_m)

    def get_actual_n(self, n_block_idx: Any) -> Any:
        return _math.min(self._shape_n - n_block_idx * self._block_n, self._block_n)

    def tile(self) -> tuple[Any, Any, Any, Any]:
        """The first row and column of the present tile, and how many of its rows and columns exist."""
        row, column = _present(self.m_idx), _present(self.n_idx)
        return row * self._block_m, column * self._block_n, self.get_actual_m(row), self.get_actual_n(column)


class AscendTileScheduler(AscendBaseTileScheduler):
    """The tiles of one product."""

    def _step(self) -> None:
        number = self._advance_block_idx()
        self.update_current_idx(number)
        self.valid_flag[0] = number < self._num_blocks


class AscendBatchedTileScheduler(AscendBaseTileScheduler):
    """The tiles of `num_groups` products of one shape."""

    def __init__(self, *, num_groups: Value, **geometry: Any) -> None:
        self._num_groups = num_groups
        super().__init__(**geometry)

    def _alloc_state(self) -> None:
        self.batch_idx = alloc_var("int32")

    def _step(self) -> None:
        number, tiles = self._advance_block_idx(), _math.max(self._num_blocks, 1)
        self.batch_idx[0] = number // tiles
        self.update_current_idx(number % tiles)
        self.valid_flag[0] = number < self._num_blocks * self._num_groups

    def get_batch_idx(self) -> Any:
        return self.batch_idx[0]

    def batch(self) -> Any:
        return _present(self.get_batch_idx())


class _GroupedScheduler(AscendBaseTileScheduler):
    """Along one axis, group g ends at `grouped_layout[g]`, and the next starts at a multiple of `alignment`."""

    def __init__(self, *, grouped_layout: Buffer, num_groups: Value, alignment: int = 256, **geometry: Any) -> None:
        self._ends, self._num_groups, self._alignment = grouped_layout, num_groups, alignment
        super().__init__(**geometry)

    def _alloc_state(self) -> None:
        self.group_idx, self._start, self._end, self._earlier_tiles = (alloc_var("int32") for _ in range(4))

    def _init_state(self) -> None:
        self.group_idx[0] = -1  # An empty group before the first.
        self._start[0] = self._end[0] = self._earlier_tiles[0] = 0

    def _group_tiles(self) -> Any:
        raise NotImplementedError

    def _find_group(self) -> Any:
        """Move on to the group of the next tile, and return its number there."""
        number = self._advance_block_idx()
        for _ in serial(_present(self._num_groups - 1 - self.group_idx[0]))._trace():
            program().begin_branch(node(number < self._earlier_tiles[0] + self._group_tiles()))
            program().break_loop()
            program().end_statement()
            self._earlier_tiles[0] = self._earlier_tiles[0] + self._group_tiles()
            self.group_idx[0] = self.group_idx[0] + 1
            self._start[0] = _math.ceildiv(self._end[0], self._alignment) * self._alignment
            self._end[0] = self._ends[self.group_idx[0]]
        self.valid_flag[0] = number < self._earlier_tiles[0] + self._group_tiles()
        return number - self._earlier_tiles[0]

    def get_group_idx(self) -> Any:
        return self.group_idx[0]


class AscendMGroupedTileScheduler(_GroupedScheduler):
    """The tiles of products whose rows lie one after another. Every tile has `block_m` rows, padding included."""

    def _group_rows(self) -> Any:
        return _math.ceildiv(_math.max(self._end[0] - self._start[0], 0), self._block_m)

    def _group_tiles(self) -> Any:
        return self._group_rows() * self._num_n_blocks

    def _step(self) -> None:
        row, self._n_idx[0] = self._swizzle(self._find_group(), self._group_rows())
        self._m_idx[0] = self._start[0] // self._block_m + row

    def get_actual_m(self, m_block_idx: Any) -> Any:
        return self._block_m

    def group(self) -> Any:
        return _present(self.get_group_idx())


class AscendKGroupedTileScheduler(_GroupedScheduler):
    """The tiles of products of one shape, whose depths lie one after another. An empty group has none."""

    def __init__(self, *, shape_k: Value, alignment: int = 256, **geometry: Any) -> None:
        if alignment % _SCALE_PAIR_DEPTH:
            fail(f"a group starts on a pair of scales, so `alignment` is a multiple of 64, not {alignment}")
        super().__init__(alignment=alignment, **geometry)

    def _group_tiles(self) -> Any:
        return _math.if_then_else(self.get_shape_k() > 0, self._num_blocks, 0)

    def _step(self) -> None:
        self.update_current_idx(self._find_group())

    def get_k_idx_base(self) -> Any:
        return self._start[0]

    def get_sf_idx_base(self) -> Any:
        return self._start[0] // _SCALE_PAIR_DEPTH

    def get_shape_k(self) -> Any:
        return self._end[0] - self._start[0]

    def group(self) -> tuple[Any, ...]:
        """The group's number, the start and the length of its depth, and its first pair of scales."""
        parts = self.get_group_idx(), self.get_k_idx_base(), self.get_shape_k(), self.get_sf_idx_base()
        return tuple(map(_present, parts))
