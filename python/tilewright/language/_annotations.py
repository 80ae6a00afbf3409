"""Promises, hints and settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.language._buffers import Buffer, buffer_of
from tilewright.language._context import current_trace, fail, program
from tilewright.language._layouts import Fragment, IndexFunction, Layout
from tilewright.language._values import Value, node

__all__ = [
    "annotate_compile_flags", "annotate_layout", "annotate_min_blocks_per_sm", "annotate_pass_configs",
    "annotate_restrict_buffers", "annotate_safe_value", "assume", "func_attr", "use_swizzle",
]  # fmt: skip


def assume(cond: Value) -> None:
    """Promise that a condition holds. Outside loops and branches, a promise about arguments is checked at each call."""
    program().assume(node(cond))


def use_swizzle(panel_size: Value, order: str = "row", enable: bool = True) -> None:
    """Hand out block indices in panels, so that blocks that run together share more of their tiles."""
    if enable:
        program().set_block_order(node(panel_size), order)


def annotate_layout(layout_map: Mapping[Buffer, Layout | IndexFunction]) -> None:
    """Fix, for the whole kernel, which threads hold a fragment or how another buffer is stored."""
    for tile, layout in layout_map.items():
        buffer = buffer_of(tile)
        if not callable(layout):
            fail(f"the layout of `{buffer.name}` is of type {type(layout).__name__}", "use T.Fragment or T.Layout")
        if isinstance(layout, Fragment) and buffer.scope() == "local":
            continue  # Each thread has all of its own array, so there is nothing to deal out.
        stated = layout if isinstance(layout, Layout) else Layout(buffer.shape, layout)
        program().annotate_layout(buffer._handle, stated._handle)


def annotate_safe_value(safe_value_map: Mapping[Buffer, Value]) -> None:
    """Set what loads outside each tensor give, in place of zero."""
    for buffer, value in safe_value_map.items():
        program().annotate_safe_value(buffer_of(buffer)._handle, node(value))


def annotate_restrict_buffers(*buffers: Buffer) -> None:
    """Allow the tensors of a call to overlap. Despite its name, this takes the promise that they do not away."""
    if buffers:
        program().allow_overlap()


def annotate_min_blocks_per_sm(n: Value) -> None:
    """Use few enough registers for this many blocks to share a processor."""
    program().set_min_blocks(node(n))


def annotate_pass_configs(configs: Mapping[Any, object]) -> None:
    """Settings by `PassConfigKey`. Those given to `jit` or `compile` take priority."""
    current_trace().attrs["tilelang_pass_configs"] = dict(configs)


def annotate_compile_flags(flags: str | Sequence[str]) -> None:
    """Flags for the device compiler."""
    current_trace().attrs["tilelang_compile_flags"] = [flags] if isinstance(flags, str) else list(flags)


def func_attr(attrs: Mapping[str, object]) -> None:
    """Attributes of the program. `PrimFunc` says which have an effect."""
    if not isinstance(attrs, Mapping):
        fail(f"T.func_attr takes a dictionary, not {attrs!r}")
    current_trace().attrs.update(attrs)


def unneeded_hint(*arguments: object, **keywords: object) -> None:
    """A hint that cannot change a result, about something that the compiler decides for itself."""
