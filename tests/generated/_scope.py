"""A program under construction, and what is visible at one point of it.

Every value is a whole number, so that results are exact in any order of summation and can be compared exactly.
A tile is *small* (within 8 of zero, which every type holds) or *wide* (32 bits, and it only ever grows by sums of
products of small values, which keeps it far below 2^24).
"""

from __future__ import annotations

import dataclasses
import math
import random
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Shape = tuple[int, ...]

BYTES = {
    "float32": 4,
    "int32": 4,
    "float16": 2,
    "bfloat16": 2,
    "int8": 1,
    "int16": 2,
    "int64": 8,
    "float64": 8,
    "float8_e4m3fn": 1,
}
_COMMON_TYPES = {"float32": 6, "float16": 5, "bfloat16": 2, "int32": 3}
_SHARED_BUDGET = 120 * 1024


@dataclasses.dataclass
class Tile:
    name: str
    space: str
    shape: Shape
    dtype: str
    is_wide: bool = False
    base: Tile | None = None
    is_observed: bool = False  # Its last value has reached an output or another tile.

    @property
    def storage(self) -> Tile:
        return self.base or self

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclasses.dataclass(frozen=True)
class Index:
    """A value from 0 up to `extent` that is the same in all threads."""

    name: str
    extent: int


class Draft:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.lines: list[str] = []
        self.parameters: list[str] = []
        self.sizes: dict[str, int] = {}
        self.misaligned: list[str] = []
        self.shared_bytes = 0
        self.has_team = False
        self._counts: dict[str, int] = {}
        # Each program has a style of its own, so that some are regular enough for the fast paths.
        self.oddity = self.pick([0.0, 0.0, 0.15, 0.5])
        self.dynamism = self.pick([0.0, 0.1, 0.4])
        # One in three is laid out as kernels for Hopper are: whole warp groups, each with 64 rows of a product.
        self.has_warp_groups = self.chance(0.35)
        if self.has_warp_groups and self.chance(0.6):
            self.oddity = 0.0
        usual = {32: 1, 64: 2, 96: 1, 128: 6, 192: 0.5, 256: 3, 384: 0.5, 1: 0.1, 48: self.oddity}
        self.threads = self.weighted({128: 3, 256: 3, 384: 2} if self.has_warp_groups else usual)
        # A few of those have an accumulator that is too large for their threads' registers.
        self.is_crowded = self.has_warp_groups and self.chance(0.1)
        if self.is_crowded:
            self.threads = self.pick([64, 128])
        self.extents = [self._extent() for _ in range(3)]

    def _extent(self) -> int:
        if self.chance(self.oddity):
            return self.pick([1, 2, 3, 5, 7, 12, 17, 20, 24, 33, 40, 50, 72, 100, 130])
        return self.pick([4, 8, 16, 16, 32, 32, 48, 64, 64, 64, 96, 128])

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, items: Sequence[Item]) -> Item:
        return self.random.choice(items)

    def weighted(self, weights: dict[Item, float]) -> Item:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, high)

    def name(self, stem: str) -> str:
        self._counts[stem] = self._counts.get(stem, -1) + 1
        return f"{stem}{self._counts[stem]}"

    def dtype(self) -> str:
        return self.pick(list(BYTES)) if self.chance(0.15) else self.weighted(dict(_COMMON_TYPES))

    def wide_dtype(self) -> str:
        return self.pick(["float32", "float32", "int32"])

    def symbol(self, value: int) -> str:
        name = self.name("n")
        self.sizes[name] = value
        return name

    def counter(self, value: int) -> str:
        """A symbol, with a tensor that is only there to give it its value."""
        name = self.symbol(value)
        self.parameters.append(f'{self.name("counted")}: T.Tensor(({name},), "int32")')
        return name

    def tensor(self, stem: str, shape: Sequence[int], dtype: str) -> str:
        name = self.name(stem)
        extents = [self.symbol(extent) if self.chance(self.dynamism) else str(extent) for extent in shape]
        if len(shape) == 2 and self.chance(0.1):
            pitch = shape[1] + self.pick([0, 1, 8, 16, 24])
            strides = f"({self.symbol(pitch) if self.chance(0.5) else pitch}, 1)"
            self.parameters.append(f'{name}: T.StridedTensor({as_tuple(extents)}, {strides}, "{dtype}")')
        else:
            self.parameters.append(f'{name}: T.Tensor({as_tuple(extents)}, "{dtype}")')
        if self.chance(self.oddity / 10):
            self.misaligned.append(name)
        return name


@dataclasses.dataclass
class Scope:
    draft: Draft
    first_thread: int
    threads: int
    indices: list[Index]  # Together they tell each run of a statement from every other.
    depth: int = 0
    tiles: list[Tile] = dataclasses.field(default_factory=list)
    frozen: list[Tile] = dataclasses.field(default_factory=list)  # Storage that another team is reading.
    loops: int = 0
    may_jump: bool = False
    stages: int = 1

    def emit(self, *lines: str) -> None:
        self.draft.lines.extend("    " * self.depth + line for line in lines)

    def inner(self, header: str, *, index: Index | None = None, **changes: object) -> Scope:
        self.emit(header)
        scope = dataclasses.replace(self, depth=self.depth + 1, tiles=list(self.tiles))
        scope = dataclasses.replace(scope, **changes)
        scope.indices = [*self.indices, index] if index else self.indices
        return scope

    def outside_loops(self) -> Scope:
        """This scope with only the block's indices, so that every trip gets the same windows."""
        return dataclasses.replace(self, indices=[index for index in self.indices if index.name in ("bx", "by")])

    @property
    def runs(self) -> int:
        return math.prod(index.extent for index in self.indices)

    @property
    def lane(self) -> str:
        """The thread's number in its team."""
        return f"(tx - {self.first_thread})" if self.first_thread else "tx"

    def shape(self, rank: int | None = None) -> Shape:
        rank = rank or self.draft.weighted({1: 3, 2: 10, 3: 1})
        shape = [self.draft.pick(self.draft.extents) for _ in range(rank)]
        while math.prod(shape) > min(8192, 64 * self.threads):
            axis = self.draft.between(0, rank - 1)
            shape[axis] = max(1, shape[axis] // 2)
        return tuple(shape)

    def has_room(self, shape: Shape, dtype: str) -> bool:
        return self.draft.shared_bytes + math.prod(shape) * BYTES.get(dtype, 1) * self.stages <= _SHARED_BUDGET

    def allocate(self, shape: Shape, dtype: str, *, space: str | None = None, is_wide: bool = False) -> Tile:
        """A tile that the caller must write all of before it is `published`."""
        space = space or ("shared" if self.draft.chance(0.45) and self.has_room(shape, dtype) else "fragment")
        tile = Tile(self.draft.name(space[0]), space, shape, dtype, is_wide)
        self.emit(f'{tile.name} = T.alloc_{space}({as_tuple(shape)}, "{dtype}")')
        if space == "shared":
            self.draft.shared_bytes += tile.size * BYTES.get(dtype, 1) * self.stages
            if len(shape) == 2 and shape[0] % 8 == 0 and shape[1] % 64 == 0 and self.draft.chance(0.1):
                self.emit(f"T.annotate_layout({{{tile.name}: make_swizzled_layout({tile.name})}})")
            elif len(shape) == 2 and dtype in BYTES and self.draft.chance(0.04):
                outputs = self.draft.pick(["[j, i]", f"[i * {shape[1] + 1} + j]", f"[i, (i + j) % {shape[1]}]"])
                self.emit(f"T.annotate_layout({{{tile.name}: T.Layout({shape}, lambda i, j: {outputs})}})")
        elif len(shape) == 2 and self.threads == self.draft.threads and self.draft.chance(0.05):
            self._annotate_owners(tile)
        return tile

    def _annotate_owners(self, tile: Tile) -> None:
        rows, columns = tile.shape
        position = self.draft.pick([f"(i * {columns} + j)", f"(j * {rows} + i)"])
        run = self.draft.pick([1, 2, 8])
        if tile.size % (run * self.threads) == 0:
            owner = f"{position} // {run} % {self.threads}"
            place = f"({owner}, {position} // {run * self.threads} * {run} + {position} % {run})"
            self.emit(f"T.annotate_layout({{{tile.name}: T.Fragment({tile.shape}, forward_fn=lambda i, j: {place})}})")

    def holds(self, tile: Tile) -> bool:
        return any(tile is known for known in self.tiles)

    def publish(self, tile: Tile) -> Tile:
        if not self.holds(tile):
            self.tiles.append(tile)
        tile.storage.is_observed = False
        return tile

    def may_write(self, tile: Tile) -> bool:
        return not any(tile.storage is frozen for frozen in self.frozen)

    def find(self, test: Callable[[Tile], bool] = lambda _: True, *, to_write: bool = False) -> Tile | None:
        """Recent tiles are the likeliest, which makes chains."""
        found = [tile for tile in self.tiles if test(tile) and (not to_write or self.may_write(tile))]
        return self.draft.random.choices(found, range(1, len(found) + 1))[0] if found else None

    def read(self, tile: Tile) -> str:
        if self.draft.chance(0.6):
            tile.storage.is_observed = True
        return tile.name


def as_tuple(items: Sequence[object]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({joined(items)})"


def joined(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))
