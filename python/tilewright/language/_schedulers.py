"""Helpers that walk a persistent block through its tiles."""

from __future__ import annotations

from tilewright.language import _math
from tilewright.language._allocation import alloc_var
from tilewright.language._values import PrimExpr, Value

__all__ = ["BaseTileScheduler", "PersistentTileScheduler"]


class BaseTileScheduler:
    """Keeps a tile's number and coordinates in variables. A subclass says how one gives the other."""

    def __init__(self, stateful: bool = True, name: str | None = None) -> None:
        self._total_tiles: Value = 0
        if stateful:
            self._m_idx, self._n_idx, self._linear_idx, self._current_iter = (alloc_var("int32") for _ in range(4))

    m_idx = property(lambda self: self._m_idx[0])
    n_idx = property(lambda self: self._n_idx[0])
    linear_idx = property(lambda self: self._linear_idx[0])
    current_iter = property(lambda self: self._current_iter[0])

    def update_current_idx(self, linear_idx: Value) -> None:
        """Store the coordinates of that tile in `_m_idx[0]` and `_n_idx[0]`."""
        raise NotImplementedError

    def _move(self, tile: Value, count: Value) -> None:
        self._linear_idx[0] = tile
        self._current_iter[0] = count
        self.update_current_idx(self.linear_idx)

    def init(self, linear_init: Value) -> None:
        self._move(linear_init, 0)

    def next_tile(self, step: Value) -> None:
        self._move(self.linear_idx + step, self.current_iter + 1)

    def valid(self) -> Value:
        tile: PrimExpr = self._linear_idx
        return tile < self._total_tiles


class PersistentTileScheduler(BaseTileScheduler):
    """Deals the tiles of a matrix out to `num_workers` blocks or clusters, in panels `swizzle_size` tiles wide.

    Example:
        tiles = T.PersistentTileScheduler(rows, columns)
        tiles.init(block)
        while tiles.valid():
            ...  # The tile at (tiles.m_idx, tiles.n_idx).
            tiles.next_tile()
    """

    def __init__(
        self,
        num_m_tiles: Value,
        num_n_tiles: Value,
        num_workers: Value | None = None,
        swizzle_size: Value = 1,
        column_major: bool = True,
        cluster_size: int = 1,
        stateful: bool = True,
        name: str | None = None,
    ) -> None:
        from tilewright.carver.arch import driver

        super().__init__(stateful, name)
        self.num_workers = driver.get_num_sms() // cluster_size if num_workers is None else num_workers
        self.swizzle_size = swizzle_size
        self.cluster_size = cluster_size
        self._order = 1 if column_major else -1
        self._length, self._breadth = (_math.ceildiv(num_m_tiles, cluster_size), num_n_tiles)[:: self._order]
        self._total_tiles = self._length * self._breadth

    def coord(self, tile_id: Value) -> tuple[Value, ...]:
        """The row and column of a tile. The last panel may be narrower than the others."""
        panel_tiles = self._length * self.swizzle_size
        panel_start, place = tile_id // panel_tiles * self.swizzle_size, tile_id % panel_tiles
        width = _math.max(_math.min(self._breadth - panel_start, self.swizzle_size), 1)
        return (place // width, panel_start + place % width)[:: self._order]

    def update_current_idx(self, linear_idx: Value) -> None:
        self._m_idx[0], self._n_idx[0] = self.coord(linear_idx)

    def next_tile(self, step: Value | None = None) -> None:
        super().next_tile(self.num_workers if step is None else step)
