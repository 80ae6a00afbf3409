"""Control flow as `with` blocks. Unlike `if` and `while`, these also work in a helper that is no macro."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tilewright.language._context import current_trace, fail, program
from tilewright.language._values import Value, node

__all__ = ["Assert", "Else", "If", "Then", "While", "continue_loop"]


@contextlib.contextmanager
def If(condition: Value) -> Iterator[None]:
    """A run-time branch. It holds `with T.Then():` and then, if wanted, `with T.Else():`."""
    program().begin_branch(node(condition))
    next_arms = current_trace().next_arms
    next_arms[program().control_depth()] = "Then"
    yield
    del next_arms[program().control_depth()]
    program().end_statement()


def _begin_arm(name: str, following: str) -> contextlib.AbstractContextManager[None]:
    next_arms, depth = current_trace().next_arms, program().control_depth()
    if next_arms.get(depth) != name:
        fail(f"T.{name} is out of place", "`with T.If(...)` holds one T.Then, and after it at most one T.Else")
    next_arms[depth] = following
    return contextlib.nullcontext()


def Then() -> contextlib.AbstractContextManager[None]:
    return _begin_arm("Then", "Else")


def Else() -> contextlib.AbstractContextManager[None]:
    arm = _begin_arm("Else", "")
    program().begin_otherwise()
    return arm


@contextlib.contextmanager
def While(condition: Value) -> Iterator[None]:
    """A run-time loop. The loads in the condition are made again on each trip."""
    program().begin_while()
    program().continue_while(node(condition))
    yield
    program().end_statement()


def Assert(condition: Value, message: str = "an assertion failed") -> contextlib.AbstractContextManager[None]:
    """The same as `assert`."""
    program().require(node(condition), str(message))
    return contextlib.nullcontext()


def continue_loop() -> None:
    """The same as `continue`."""
    program().continue_loop()
