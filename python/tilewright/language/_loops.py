"""Device loops. Each function describes a loop, and the `for` statement that takes it opens it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tilewright.language._context import fail, program
from tilewright.language._hints import Annotations, read_annotations
from tilewright.language._kernel import one_or_all
from tilewright.language._layouts import Fragment, core_layout
from tilewright.language._values import Value, node, nodes, wrap

__all__ = ["Parallel", "Persistent", "Pipelined", "grid", "loop_break", "serial", "unroll", "vectorized"]


class Loop:
    _statements = 1  # How many `_begin` opens.

    def _begin(self) -> Any:
        """Open the loop and return its indices."""
        raise NotImplementedError

    def _trace(self) -> Iterator[Any]:
        yield self._begin()
        for _ in range(self._statements):
            program().end_statement()

    def _expansion(self) -> Sequence[Value] | None:
        """The values to expand the loop over while tracing, if it is no device loop after all."""
        return None

    def __iter__(self) -> Iterator[Any]:
        fail(
            "a device loop must stand directly in a `for` statement of a kernel or macro",
            "decorate a helper with @T.macro, and use `range` in comprehensions, `zip` and `enumerate`",
        )


class _Counted(Loop):
    def __init__(self, start: Value, stop: Value | None, step: Value | None, kind: str, stages: Value = 0) -> None:
        self._bounds = nodes([*((0, start) if stop is None else (start, stop)), 1 if step is None else step])
        self._kind = kind
        self._stages = node(stages)

    def _begin(self) -> Any:
        start, stop, step = self._bounds
        return wrap(program().begin_loop(start, stop, step, self._kind, self._stages))

    def _expansion(self) -> range | None:
        """Outside a kernel, a loop repeats the launches in it."""
        bounds = [value for bound in self._bounds if isinstance(value := bound.value, int)]
        return range(*bounds) if len(bounds) == 3 and not program().is_in_kernel() else None


def serial(
    start: Value, stop: Value | None = None, step: Value | None = None, *, annotations: Annotations = None
) -> Loop:
    """A loop that each thread runs in order, with the bounds of `range`."""
    return _Counted(start, stop, step, "serial")


def unroll(
    start: Value,
    stop: Value | None = None,
    step: Value | None = None,
    *,
    explicit: bool = False,
    unroll_factor: int | None = None,
    annotations: Annotations = None,
) -> Loop:
    """A serial loop that the compiler unrolls. Its index is still a run-time value."""
    return _Counted(start, stop, step, "unrolled" if unroll_factor is None else "serial")


def vectorized(start: Value, stop: Value | None = None, *, annotations: Annotations = None) -> Loop:
    """A loop of one thread whose iterations are independent, so that its accesses can be widened."""
    return _Counted(start, stop, None, "vectorized")


def Pipelined(
    start: Value,
    stop: Value | None = None,
    num_stages: Value = 0,
    order: Sequence[int] | None = None,
    stage: Sequence[int] | None = None,
    sync: object = None,
    group: object = None,
    annotations: Annotations = None,
) -> Loop:
    """A serial loop whose copies may run `num_stages` iterations ahead. The result is the serial loop's.

    The compiler makes its own schedule: of `order` and `stage` it takes only the depth.
    """
    return _Counted(start, stop, None, "serial", max(stage) + 1 if stage and not num_stages else num_stages or 0)


class Parallel(Loop):
    """A loop whose iterations the threads share. Each takes effect once, in no order.

    `loop_layout` says which thread runs each iteration. The other keywords are hints.
    """

    def __init__(
        self,
        *extents: Value,
        coalesced_width: Value | None = None,
        loop_layout: Fragment | None = None,
        prefer_async: bool | None = None,
        annotations: Annotations = None,
    ) -> None:
        hints = read_annotations(annotations, parallel_loop_layout=None, coalesced_width=0)
        self._extents = nodes(extents)
        self._layout = core_layout(loop_layout or hints["parallel_loop_layout"])
        self._width = node(coalesced_width or hints["coalesced_width"])

    def _begin(self) -> Any:
        return one_or_all(program().begin_parallel(self._extents, self._layout, self._width))


class Persistent(Loop):
    """The coordinates of tiles `index`, `index + wave_size` and so on, of a domain.

    Tiles are numbered with the last axis cut into groups of `group_size`, which keeps a wave's tiles close together.
    """

    _statements = 2

    def __init__(
        self,
        domain: Sequence[Value],
        wave_size: Value,
        index: Value,
        group_size: Value = 8,
        num_stages: Value = 0,
        *,
        annotations: Annotations = None,
    ) -> None:
        self._arguments = nodes(domain), node(wave_size), node(index), node(group_size), node(num_stages)

    def _begin(self) -> Any:
        return one_or_all(program().begin_persistent(*self._arguments))


class grid(Loop):
    """Nested serial loops."""

    def __init__(self, *extents: Value) -> None:
        self._loops = [serial(extent) for extent in extents]
        self._statements = len(extents)

    def _begin(self) -> Any:
        return one_or_all([node(loop._begin()) for loop in self._loops])


def loop_break() -> None:
    """The same as `break`."""
    program().break_loop()
