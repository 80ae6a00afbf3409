"""Random places in global memory, conditions and element expressions."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from generated._scope import Index, Scope, Shape, Tile, joined


@dataclasses.dataclass
class Window:
    """A tile of a tensor. Each axis has its start, and its extent unless it is a single position."""

    tensor: str
    axes: list[tuple[str, int | None]]

    def region(self, scope: Scope) -> str:
        is_trailing = all(extent for _, extent in self.axes[-sum(1 for _, extent in self.axes if extent) :])
        if is_trailing and scope.draft.chance(0.6):
            return f"{self.tensor}[{joined([start for start, _ in self.axes])}]"
        parts = [f"{start} : {_plus(start, extent)}" if extent else start for start, extent in self.axes]
        return f"{self.tensor}[{joined(parts)}]"

    def element(self, indices: Sequence[str]) -> str:
        offsets = iter(indices)
        parts = [_plus(start, next(offsets)) if extent else start for start, extent in self.axes]
        return f"{self.tensor}[{joined(parts)}]"


def _plus(start: str, offset: object) -> str:
    return str(offset) if start == "0" else f"{start} + {offset}"


def _window(scope: Scope, stem: str, shape: Shape, dtype: str, indices: list[Index]) -> Window:
    draft = scope.draft
    draft.random.shuffle(indices)
    axes: list[tuple[str, int | None]] = []
    extents = []
    for extent in shape:
        start, size = "0", extent
        if indices and draft.chance(0.7):
            index = indices.pop()
            start, size = f"{index.name} * {extent}", max(1, index.extent) * extent
        if draft.chance(draft.oddity / 3):
            offset = draft.pick([1, 3, 8])
            start, size = _plus(start, offset), size + offset
        elif start != "0" and draft.chance(0.04):  # A halo, which hangs over the near edge.
            start = f"{start} - {draft.pick([1, 8, 16])}"
        if extent > 1 and draft.chance(0.1 + draft.oddity / 2):
            size -= (
                draft.pick([8, 16])
                if extent > 16 and not draft.chance(0.1 + draft.oddity)
                else draft.between(1, extent - 1)
            )
        axes.append((start, extent))
        extents.append(size)
    while len(indices) > 2:
        inner, outer = indices.pop(), indices.pop()
        indices.append(Index(f"({outer.name} * {inner.extent} + {inner.name})", outer.extent * inner.extent))
    for index in indices:
        place = draft.between(0, len(axes) - 1) if draft.chance(0.2) else 0
        axes.insert(place, (index.name, None))
        extents.insert(place, max(1, index.extent))
    return Window(draft.tensor(stem, extents, dtype), axes)


def source(scope: Scope, shape: Shape, dtype: str) -> Window:
    """Part of a new input, which may hang over its edge."""
    draft = scope.draft
    indices = [index for index in scope.indices if draft.chance(0.9 if index is scope.indices[-1] else 0.6)]
    if indices and draft.chance(0.1):
        picks = draft.tensor("picks", [max(1, indices[-1].extent)], "int32")
        indices[-1] = Index(f"({picks}[{indices[-1].name}] % 3)", 3)
    return _window(scope, "x", shape, dtype, indices)


def sink(scope: Scope, shape: Shape, dtype: str, *, is_exclusive: bool = True) -> Window:
    """Part of a new output. If exclusive, each run of the statement has a part of its own."""
    indices = [index for index in scope.indices if is_exclusive or scope.draft.chance(0.5)]
    return _window(scope, "y", shape, dtype, indices)


def narrowed(value: str) -> str:
    """A small value that depends on every digit of a whole number."""
    return f'(T.cast({value}, "int32") % 17 - 8)'


def integer_of(scope: Scope, names: Sequence[str]) -> str:
    """Some sum of multiples of these indices and the scope's."""
    draft = scope.draft
    chosen = [*(name for name in names if draft.chance(0.8)), *(i.name for i in scope.indices if draft.chance(0.3))]
    terms = [name if draft.chance(0.5) else f"{name} * {draft.between(2, 7)}" for name in chosen or names or ["bx"]]
    return f"({' + '.join(terms)} + {draft.between(0, 9)})"


def any_element(scope: Scope, tile: Tile, names: Sequence[str]) -> str:
    return f"{scope.read(tile)}[{joined([f'{integer_of(scope, names)} % {extent}' for extent in tile.shape])}]"


def uniform_condition(scope: Scope) -> str:
    draft = scope.draft
    index = scope.indices[-1] if draft.chance(0.7) else draft.pick(scope.indices)
    tile = scope.find(lambda tile: tile.space == "shared" or tile.size <= 8)
    kind = draft.weighted({"index": 4, "flag": 3, "tile": 2 if tile else 0})
    if kind == "flag":
        return f"{draft.tensor('flags', [max(1, index.extent)], 'int32')}[{index.name}] > -3"
    if kind == "tile" and tile:
        return f'T.cast({any_element(scope, tile, [])}, "int32") > -3'
    return index.name + draft.pick([" % 2 == 0", " > 0", " != 1", f" < {index.extent - 1}", " == 0"])


class Elements:
    """Expressions for one iteration of a parallel loop over `shape` that writes `destination`."""

    def __init__(self, scope: Scope, shape: Shape, destination: Tile | None, dtype: str) -> None:
        self.scope = scope
        self.shape = shape
        self.names = list("ijk"[: len(shape)])
        self.destination = destination
        self.dtype = dtype

    def _is_free(self, tile: Tile) -> bool:
        return self.destination is None or tile.storage is not self.destination.storage

    def _indexed(self, tile: Tile) -> str | None:
        """The element that goes with this iteration, if the tile's axes are among the loop's."""
        draft = self.scope.draft
        if tile is self.destination or (tile.shape == self.shape and draft.chance(0.95)):
            return f"{self.scope.read(tile)}[{joined(self.names)}]"
        axes = list(zip(self.names, self.shape, strict=True))
        indices = []
        for extent in tile.shape:
            fitting = [axis for axis in axes if axis[1] <= extent] if draft.chance(0.1) else []
            fitting = fitting or [axis for axis in axes if axis[1] == extent]
            divided = [f"{name} // {size // extent}" for name, size in axes if size % extent == 0]
            if fitting:
                axes.remove(axis := draft.pick(fitting))
                indices.append(axis[0])
            elif extent == 1:
                indices.append("0")
            elif divided and draft.chance(0.5):
                indices.append(draft.pick(divided))
                axes = [axis for axis in axes if axis[0] != indices[-1][0]]
            else:
                return None
        return f"{self.scope.read(tile)}[{joined(indices)}]"

    def _of_tile(self, is_wide: bool) -> str | None:
        scope = self.scope
        for _ in range(3):
            tile = scope.find(
                lambda tile: tile.is_wide == is_wide and (self._is_free(tile) or tile is self.destination)
            )
            if tile is None:
                return None
            if self._is_free(tile) and scope.draft.chance(0.3 if tile.space == "shared" else 0.03):
                return any_element(scope, tile, self.names)
            if element := self._indexed(tile):
                return element
        return None

    def _converted(self, value: str) -> str:
        return f'T.cast({value}, "{self.dtype}")'

    def edge(self) -> str:
        """A mask of attention: causal, at the end of a sequence, or a window. It fails in the later trips."""
        draft, index = self.scope.draft, self.scope.indices[-1]
        key = f"{index.name} * {self.shape[-1]} + {self.names[-1]}"
        length = draft.between(0, max(1, index.extent) * self.shape[-1])
        query = f"bx * {self.shape[0]} + {self.names[0]} + {draft.pick([0, length])}"
        end = draft.counter(max(1, length)) if draft.chance(0.5) else length
        causal = draft.pick([f"{key} <= {query}", f"{query} > {key}", f"not ({key} > {query})"])
        forms = [causal, f"{key} < {end}", f"{key} >= {end}", f"({causal}) and {key} < {end}"]
        return draft.pick([*forms, f"{key} > {query} or {end} <= {key}", f"({causal}) and {query} - {key} < {end}"])

    def condition(self) -> str:
        draft = self.scope.draft
        first, last = self.names[0], self.names[-1]
        index = self.scope.indices[-1]
        return draft.pick(
            [
                f"{last} < {draft.between(0, self.shape[-1])}",
                f"{index.name} * {self.shape[-1]} + {last} <= bx * {self.shape[0]} + {first}",
                f"{index.name} * {self.shape[-1]} + {last} < {draft.between(0, max(1, index.extent) * self.shape[-1])}",
                f"({first} + {last}) % 3 != 0",
                f"{self.small(0)} > 0",
            ]
        )

    def small(self, depth: int = 2) -> str:
        draft = self.scope.draft
        kind = draft.weighted({"tile": 6, "wide": 3, "global": 1, "index": 0.5, "mix": 4 * depth, "choice": depth})
        if kind == "tile" and (element := self._of_tile(is_wide=False)):
            return self._converted(element)
        if kind in ("tile", "wide") and (element := self._of_tile(is_wide=True)):
            return self._converted(narrowed(element))
        if kind == "index":
            return self._converted(narrowed(integer_of(self.scope, self.names)))
        if kind == "mix":
            left, right = self.small(depth - 1), self.small(depth - 1)
            if draft.chance(0.3):
                return f"T.{draft.pick(['max', 'min'])}({left}, -{right})"
            return self._converted(narrowed(f"{left} {draft.pick('+-*')} {right}"))
        if kind == "choice":
            return f"T.if_then_else({self.condition()}, {self.small(depth - 1)}, {self.small(0)})"
        return self._converted(source(self.scope, self.shape, draft.dtype()).element(self.names))

    def wide(self) -> str:
        draft = self.scope.draft
        element = self._of_tile(is_wide=True)
        if element is None:
            return f"{self.small(1)} * {self.small(1)}"
        value, other = self._converted(element), self.small(1)
        return draft.pick(
            [
                f"{value} + {other}",
                f"{other} - {value}",
                f"{value} * T.max(T.min({other}, 1), -1)",
                f"T.max({value}, {other})",
                f"T.if_then_else({self.condition()}, {value}, {other})",
            ]
        )
