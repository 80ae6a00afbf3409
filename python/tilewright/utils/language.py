"""Questions about a buffer, a slice or an element, for helpers that take any kind of memory."""

from tilewright.language._buffers import Tile, buffer_of

__all__ = ["is_fragment", "is_global", "is_local", "is_reducer", "is_shared"]


def is_global(buffer: Tile) -> bool:
    return buffer_of(buffer).scope() == "global"


def is_shared(buffer: Tile) -> bool:
    return buffer_of(buffer).scope() == "shared.dyn"


def is_fragment(buffer: Tile) -> bool:
    return buffer_of(buffer).scope() == "local.fragment"


def is_reducer(buffer: Tile) -> bool:
    return buffer_of(buffer).scope() == "local.reducer"


def is_local(buffer: Tile) -> bool:
    return buffer_of(buffer).scope() == "local"
