"""Flags and barriers, for kernels that order their pipes or their cores by hand."""

from __future__ import annotations

from tilewright.language._context import fail
from tilewright.language._npu import emit
from tilewright.language._values import Value

__all__ = [
    "ascend_cross_core_set_flag", "ascend_cross_core_wait_flag", "ascend_pipe_barrier", "ascend_set_flag",
    "ascend_sync_inter_arrive", "ascend_sync_inter_wait", "ascend_wait_flag",
]  # fmt: skip

_PIPES = ("S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX")


def _pipe(name: str) -> str:
    if (pipe := str(name).removeprefix("PIPE_")) not in _PIPES:
        fail(f"{name!r} is not a pipe", f"use PIPE_ and one of {', '.join(_PIPES)}")
    return pipe


def _ends(event: str) -> dict[str, str]:
    source, _, destination = str(event).partition("_")
    if source not in _PIPES or destination not in _PIPES:
        fail(f"{event!r} is not a pair of pipes", f"join two of {', '.join(_PIPES)}, as in 'MTE2_V'")
    return {"from": source, "to": destination}


def _reach(mode: int) -> int:
    if mode not in (0, 1, 2, 4):
        fail(f"the mode of a cross-core flag is 0, 1, 2 or 4, not {mode!r}")
    return mode


def ascend_set_flag(hard_event: str, event_id: Value) -> None:
    """With "MTE2_V", fire once the earlier work of MTE2 is complete."""
    emit("set_flag", (), [event_id], **_ends(hard_event))


def ascend_wait_flag(hard_event: str, event_id: Value) -> None:
    """With "MTE2_V", hold pipe V until the flag has fired, and clear it."""
    emit("wait_flag", (), [event_id], **_ends(hard_event))


def ascend_pipe_barrier(pipe_t: str) -> None:
    """The pipe, or with "PIPE_ALL" the core, finishes its earlier work first."""
    emit("barrier", pipe=None if pipe_t == "PIPE_ALL" else _pipe(pipe_t))


def ascend_cross_core_set_flag(mode_id: int, pipe: str, flag_id: Value) -> None:
    """Signal other cores, once the earlier work of `pipe` is complete.

    Mode 0 reaches all cores of this kind, 1 the vector cores of the group, 2 joins the cube with both vector cores,
    and 4 with one, which the cube names as `flag_id` or `flag_id + 16`.
    """
    emit("set_cross_flag", (), [flag_id], pipe=_pipe(pipe), reach=_reach(mode_id))


def ascend_cross_core_wait_flag(mode_id: int, pipe: str, flag_id: Value) -> None:
    """Hold `pipe` until the cores of that mode have set the flag."""
    emit("wait_cross_flag", (), [flag_id], pipe=_pipe(pipe), reach=_reach(mode_id))


def ascend_sync_inter_arrive(pipe: str, flag_id: Value) -> None:
    """The first half of a barrier of all cores of this kind."""
    ascend_cross_core_set_flag(0, pipe, flag_id)


def ascend_sync_inter_wait(pipe: str, flag_id: Value) -> None:
    ascend_cross_core_wait_flag(0, pipe, flag_id)
