"""Random thread-level code, mixed with the tiles around it."""

from __future__ import annotations

import math

from generated._scope import Scope, Tile, joined
from generated._values import any_element, integer_of, narrowed, sink, source


def _coordinates(tile: Tile, position: str) -> str:
    parts = [f"{position} // {math.prod(tile.shape[axis + 1 :])} % {size}" for axis, size in enumerate(tile.shape)]
    return f"{tile.name}[{joined(parts)}]"


class _Threads:
    """Steps that each update one mutable integer of every thread."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.draft = scope.draft
        self.value = self.draft.name("t")
        if self.draft.chance(0.5):
            scope.emit(f'{self.value} = T.alloc_var("int32", init={integer_of(scope, ["tx"])})')
        else:
            scope.emit(f'{self.value} = T.alloc_local((1,), "int32")', f"{self.value}[0] = tx")
            self.value += "[0]"

    def _mixed(self, other: str) -> str:
        return f'{self.value} = ({self.value} * 3 + T.cast({other}, "int32")) % 1009'

    def _loaded(self, names: list[str]) -> str:
        tile = self.scope.find(lambda tile: tile.space == "shared" or tile.size <= 16)
        if tile and tile.space == "shared":
            return any_element(self.scope, tile, [*names, "tx", self.value][: self.draft.between(1, 3)])
        if tile:
            return any_element(self.scope, tile, [])
        return source(self.scope, (100,), self.draft.dtype()).element(
            [f"{integer_of(self.scope, ['tx', *names])} % 100"]
        )

    def read(self) -> None:
        scope, draft = self.scope, self.draft
        if draft.chance(0.3):
            scope = scope.inner(f"if {draft.pick(['tx % 3 == 0', 'tx < 32', 'tx >= 7', f'{self.value} % 2 == 0'])}:")
        scope.emit(self._mixed(self._loaded([])))

    def loop(self) -> None:
        draft = self.draft
        header = draft.pick(["T.serial(3)", "T.unroll(4)", "T.serial(tx % 4)", "T.serial(7, 0, -2)"])
        body = self.scope.inner(f"for r in {header}:")
        if "unroll" not in header and draft.chance(0.4):
            body.emit(f"if {self.value} % 5 == 0:", f"    {draft.pick(['break', 'continue'])}")
        body.emit(self._mixed(self._loaded(["r"])))

    def repeat(self) -> None:
        self.scope.emit(
            f"while {self.value} > {self.draft.pick([40, 300])}:", f"    {self.value} = {self.value} // 3 + 1"
        )

    def write(self) -> None:
        scope, draft = self.scope, self.draft
        tile = scope.find(lambda tile: tile.space == "shared", to_write=True)
        if tile is None:
            return
        trips = min(4, -(-tile.size // scope.threads))
        count = trips * scope.threads
        position = draft.pick([f"(r * {scope.threads} + {scope.lane})", f"({scope.lane} * {trips} + r)"])
        body = scope.inner(f"for r in T.serial({trips}):")
        value = self.value
        if count > tile.size:
            body = body.inner(f"if {position} < {tile.size}:")
        elif draft.chance(0.4):
            value += f' + T.cast({_coordinates(tile, f"({position} + {draft.pick([0, 1, 32])})")}, "int32")'
        if draft.chance(0.5):
            position = f"({tile.size - 1} - {position})"
        body.emit(f"{_coordinates(tile, position)} = {narrowed(value)}")
        scope.publish(tile)

    def exchange(self) -> None:
        scope, draft = self.scope, self.draft
        board = scope.allocate((scope.threads,), "int32", space="shared", is_wide=True)
        scope.emit(f"{board.name}[{scope.lane}] = {self.value}")
        if draft.chance(0.4):
            half = f"({scope.threads // 2} >> r)"
            step = scope.inner("for r in T.serial(3):").inner(f"if {scope.lane} < {half}:")
            step.emit(f"{board.name}[{scope.lane}] += {board.name}[{scope.lane} + {half}]")
        scope.emit(self._mixed(any_element(scope, scope.publish(board), ["tx"])))

    def divergent_exchange(self) -> None:
        """Only some threads take part, and which ones is not known until run time."""
        scope, draft = self.scope, self.draft
        board = scope.allocate((scope.threads,), "int32", space="shared", is_wide=True)
        scope.emit(f"{board.name}[{scope.lane}] = {self.value}")
        taking = draft.pick([f"{self.value} % 3 != 0", f"{scope.lane} < 20 + bx * 33", "tx % 2 == 0", "tx >= 7"])
        body = scope.inner(f"if {taking}:")
        if draft.chance(0.4):
            body = body.inner("for r in T.serial(2):")
        seen = draft.name("seen")
        body.emit(f"{seen} = {any_element(scope, board, ['tx'])}", f"{board.name}[{scope.lane}] = {seen} + 1")
        if draft.chance(0.3):
            body = body.inner(f"if {seen} % 2 == 0:")
        body.emit(self._mixed(any_element(scope, scope.publish(board), ["tx"])))

    def shuffle(self) -> None:
        if self.scope.threads % 32 or self.scope.first_thread % 32:
            return
        value, distance = self.value, self.draft.pick([1, 2, 16])
        calls = [f"T.shfl_{mode}({value}, {distance})" for mode in ("xor", "up", "down", "sync")]
        self.scope.emit(
            self._mixed(self.draft.pick([*calls, f"T.warp_reduce_sum({value})", f"T.warp_reduce_max({value})"]))
        )

    def vector(self) -> None:
        scope, draft = self.scope, self.draft
        width, dtype, name = draft.pick([2, 3, 4, 8, 16]), draft.dtype(), draft.name("run")
        shape, position = (scope.threads * width,), [f"{scope.lane} * {width} + r"]
        scope.emit(f'{name} = T.alloc_local(({width},), "{dtype}")')
        scope.inner(f"for r in T.vectorized({width}):").emit(
            f"{name}[r] = {source(scope, shape, dtype).element(position)}"
        )
        scope.emit(self._mixed(f"{name}[{self.value} % {width}]"))
        scope.inner(f"for r in T.vectorized({width}):").emit(
            f"{sink(scope, shape, dtype).element(position)} = {name}[r]"
        )

    def private_copy(self) -> None:
        scope, draft = self.scope, self.draft
        tile = scope.find(lambda tile: tile.space == "shared" and len(tile.shape) == 2)
        if tile is None:
            return
        (rows, columns), name = tile.shape, draft.name("row")
        width = min(columns, draft.pick([2, 4, 8, 16]))
        start = f"{integer_of(scope, ['tx'])} % {columns // width} * {width}"
        scope.emit(
            f'{name} = T.alloc_local(({width},), "{tile.dtype}")',
            f"T.copy({scope.read(tile)}[tx % {rows}, {start} : {start} + {width}], {name})",
            self._mixed(f"{name}[{self.value} % {width}]"),
        )

    def finish(self) -> None:
        scope = self.scope
        if self.draft.chance(0.15):
            scope.emit(
                f"T.atomic_add({sink(scope, (4,), 'int32', is_exclusive=False).element(['tx % 4'])}, {self.value})"
            )
        else:
            scope.emit(f"{sink(scope, (scope.threads,), 'int32').element([scope.lane])} = {self.value}")


def thread_code(scope: Scope) -> None:
    threads = _Threads(scope)
    steps = {
        threads.read: 4,
        threads.loop: 2,
        threads.repeat: 0.5,
        threads.write: 4,
        threads.exchange: 1.5,
        threads.divergent_exchange: 1,
        threads.shuffle: 1.5,
        threads.vector: 1,
        threads.private_copy: 1,
    }
    for _ in range(scope.draft.between(1, 4)):
        scope.draft.weighted(steps)()
    threads.finish()
