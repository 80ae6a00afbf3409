"""Kernels, the cores that run their parts, and vector functions."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec

from tilewright.language import _loops
from tilewright.language._buffers import Buffer
from tilewright.language._context import Trace, current_trace, fail, program
from tilewright.language._dialects import objection_to_keyword
from tilewright.language._npu import OnCore, emit
from tilewright.language._values import PrimExpr, Value, nodes, wrap

__all__ = [
    "Cube", "Kernel", "MixedKernel", "Parallel", "PerCoreTask", "Persistent", "Pipelined", "Serial", "SimdVF", "SimtVF",
    "Stage", "Task", "Unroll", "Vector", "serial", "unroll",
]  # fmt: skip

_Arguments = ParamSpec("_Arguments")


@dataclasses.dataclass
class State:
    """What is known about the open kernel."""

    vector_core: PrimExpr
    function: _VectorFunction | None = None
    uses_both_cores: bool = False
    padding: Any = None  # The variable that holds the bits of the last padding, once there is one.
    memories: dict[int, str] = dataclasses.field(default_factory=dict)  # By `storage_id`.
    scaled_tiles: dict[int, Buffer] = dataclasses.field(default_factory=dict)  # By that of their scales.
    column_blocked: dict[int, tuple[Buffer, int]] = dataclasses.field(default_factory=dict)  # By the view's `id`.


_states: weakref.WeakKeyDictionary[Trace, State] = weakref.WeakKeyDictionary()


def state() -> State:
    return _states.get(current_trace()) or fail(
        "this belongs inside a kernel of the mainline Ascend dialect",
        "open one with the T.Kernel of tilewright.ascend.language",
    )


def either_core() -> PrimExpr:
    """Which vector core of its group this is. Asking makes the kernel run on both."""
    state().uses_both_cores = True
    return state().vector_core


class Kernel:
    """Launch a grid of one dimension: of vector cores if there is no cube work, and otherwise of groups.

    Statements take effect in source order. The compiler gives each to the core that can run it, and orders them.

    Example:
        with T.Kernel(64) as core:
    """

    _vector_cores: int | None = None

    def __init__(
        self, *blocks: Value, prelude: str | None = None, threads: object = None, is_npu: object = None
    ) -> None:
        current_trace().kernel_reached()
        for keyword, value in (("threads", threads), ("is_npu", is_npu)):
            if value is not None and (objection := objection_to_keyword("Kernel", keyword, "mainline")):
                fail(*objection)
        if len(blocks) != 1:
            fail(f"an Ascend grid has one extent, but this has {len(blocks)}", "multiply them, or use T.Persistent")
        if prelude:
            fail("`prelude` pastes Ascend C, which is not supported", "write it with T.simd or in a T.SimtVF")
        self._blocks = blocks[0]

    def __enter__(self) -> Any:
        grid = nodes([self._blocks, self._vector_cores or 2])
        group, vector_core = map(wrap, program().begin_kernel(grid, nodes(1), nodes(1)))
        program().ascend_kernel({"dialect": "mainline", "chip": "a5"})
        _states[current_trace()] = State(vector_core, uses_both_cores=self._vector_cores == 2)
        return group if self._vector_cores is None else (group, vector_core)

    def __exit__(self, error_type: object, *_: object) -> None:
        finished = _states.pop(current_trace())
        if error_type is None:
            program().end_mainline_kernel(self._vector_cores or 1 + finished.uses_both_cores)


class MixedKernel(Kernel):
    """Launch groups of one cube core and `sids` vector cores. `as` names the group and the vector core."""

    def __init__(self, *blocks: Value, sids: int = 2, prelude: str | None = None) -> None:
        super().__init__(*blocks, prelude=prelude)
        self._vector_cores = _core_count(sids)


def _core_count(count: int) -> int:
    if count not in (1, 2):
        fail(f"a group has 1 or 2 vector cores, not {count!r}")
    return int(count)


class Cube(OnCore):
    """Only the cube core runs the body."""

    def __init__(self) -> None:
        super().__init__("cube")


class Vector(OnCore):
    """Only the first `vector` vector cores run the body. `as` names which one this is."""

    def __init__(self, vector: int = 2) -> None:
        super().__init__("vector")
        self._count = _core_count(vector)

    def __enter__(self) -> Any:
        super().__enter__()
        if self._count == 2:
            return either_core()
        program().begin_branch((state().vector_core == 0)._node)
        return 0

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None and self._count == 1:
            program().end_statement()
        super().__exit__(error_type)


class _VectorFunction:
    def __init__(self, kind: str, threads: Value | Sequence[Value]) -> None:
        self._kind = kind
        self._threads = nodes(threads)

    def __enter__(self) -> None:
        if state().function is not None:
            fail("vector functions cannot be nested", "close the first one")
        self._outer_thread = program().begin_vector_function(self._kind, self._threads)
        state().function = self

    def __exit__(self, error_type: object, *_: object) -> None:
        state().function = None
        if error_type is None:
            program().end_vector_function(self._outer_thread)


class SimtVF(_VectorFunction):
    """A block of threads over UB, in which fragments, T.Parallel and reductions mean what they do on a GPU."""

    def __init__(self, threads: Value | Sequence[Value] = 128, latency: int = 0) -> None:
        super().__init__("simt", threads)


class SimdVF(_VectorFunction):
    """Code on 256-byte vector registers, written with `T.simd` or T.Parallel. The arguments change no value."""

    def __init__(self, latency: int = 0, lanes: int = 128) -> None:
        if lanes not in (64, 128, 256):
            fail(f"`lanes` is 64, 128 or 256, not {lanes!r}")
        super().__init__("simd", 1)


class Parallel(_loops.Parallel):
    """A loop of a vector function whose iterations each take effect once, in no order."""

    def _begin(self) -> Any:
        if state().function is None:
            fail("T.Parallel must stand inside a vector function", "wrap it in `with T.SimtVF(threads=128):`")
        return super()._begin()


class _Owner(_loops.Loop):
    """A loop each of whose trips has the next version of some buffers, even if it only reads them."""

    def __init__(self, loop: _loops.Loop, buffers: list[Buffer]) -> None:
        self._loop, self._buffers, self._statements = loop, buffers, loop._statements

    def _begin(self) -> Any:
        indices = self._loop._begin()
        emit("own", self._buffers)
        return indices


def _with_owners(describe: Callable[_Arguments, _loops.Loop]) -> Callable[_Arguments, _loops.Loop]:
    @functools.wraps(describe, updated=())
    def loop(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _loops.Loop:
        annotations: Any = keywords.get("annotations") or {}
        buffers = [buffer for buffer in annotations.get("multi_buffer_eligible", ()) if buffer is not None]
        plain = describe(*arguments, **keywords)
        return _Owner(plain, buffers) if buffers else plain

    return loop


Serial = serial = _with_owners(_loops.serial)
Unroll = unroll = _with_owners(_loops.unroll)
Pipelined, Persistent = _with_owners(_loops.Pipelined), _with_owners(_loops.Persistent)


@contextlib.contextmanager
def Stage(stage: int) -> Iterator[None]:
    """In a trip of a pipelined loop, a lower stage takes effect first. What is outside any is in stage 0."""
    if isinstance(stage, bool) or not isinstance(stage, int) or stage < 0:
        fail(f"a stage is a whole number from 0 on, not {stage!r}")
    if state().function is not None:
        fail("T.Stage cannot stand inside a vector function", "put it around the function")
    emit("stage", number=stage)
    yield
    emit("stage")


def Task(latency: int | None = None, ii: int | None = None) -> contextlib.AbstractContextManager[None]:
    """A scheduling hint. Statements are issued in source order anyway."""
    return contextlib.nullcontext()


def PerCoreTask() -> contextlib.AbstractContextManager[None]:
    """As T.Task."""
    return contextlib.nullcontext()
