"""Layouts and shared memory, drawn as SVG."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from html import escape

from tilewright._explain.facts import Fragment, Shared
from tilewright._explain.sections import size, tile

_WARP = 32
_CELL = 21
_CORNER = (16, 32)
_OVERVIEW = (256, 256)
_OVERVIEW_PIXELS = 336


def _colour(number: int, lightness: int = 80) -> str:
    """The golden angle keeps neighbouring numbers apart."""
    return f"hsl({(210 + number * 137.5) % 360:.0f} 62% {lightness}%)"


def _box(x: float, y: float, width: float, height: float, colour: str, label: str, tip: str) -> str:
    """The label is left out where it would not fit."""
    shape = f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{colour}"/>'
    if height >= 12 and width >= 6 * len(label) + 2:
        shape += f'<text x="{x + width / 2:g}" y="{y + height / 2:g}">{escape(label)}</text>'
    return f"<g><title>{escape(tip)}</title>{shape}</g>"


def _figure(width: float, height: float, boxes: Iterator[str], caption: str) -> str:
    frame = f'width="{width:g}" viewBox="0 0 {width:g} {height:g}" role="img" aria-label="{escape(caption)}"'
    return f"<figure><svg {frame}>{''.join(boxes)}</svg><figcaption>{escape(caption)}</figcaption></figure>"


def _runs(values: Sequence[object]) -> Iterator[tuple[int, int]]:
    """The start and the length of each run of equal values."""
    start = 0
    for _, run in itertools.groupby(values):
        length = sum(1 for _ in run)
        yield start, length
        start += length


def _window(fragment: Fragment, limits: tuple[int, int]) -> list[list[list[int]]]:
    """The first elements, by row. Leading axes are folded into the rows, and a lone axis is wrapped."""
    *leading, last = fragment.shape
    if not leading:
        starts = range(0, min(last, math.prod(limits)), limits[1])
        return [[[index] for index in range(start, min(start + limits[1], last))] for start in starts]
    rows = itertools.islice(itertools.product(*map(range, leading)), limits[0])
    return [[[*row, column] for column in range(min(last, limits[1]))] for row in rows]


def _extent(fragment: Fragment, window: list[list[list[int]]]) -> str:
    is_whole = sum(map(len, window)) == math.prod(fragment.shape)
    wrapped = f", {len(window[0])} to a row" if len(fragment.shape) == 1 and len(window) > 1 else ""
    return ("each element" if is_whole else f"elements up to {window[-1][-1]}") + wrapped


def threads_picture(fragment: Fragment) -> str:
    window = _window(fragment, _CORNER)

    def boxes() -> Iterator[str]:
        for y, row in enumerate(window):
            for x, element in enumerate(row):
                thread, register = fragment.owner(element)
                tip = f"{element}: thread {thread} (warp {thread // _WARP}, lane {thread % _WARP}), register {register}"
                colour = _colour(thread // _WARP, 88 - 8 * (thread % 4))
                yield _box(x * _CELL, y * _CELL, _CELL, _CELL, colour, str(thread), tip)

    holder = f"first of the {fragment.replicas} threads that hold" if fragment.replicas > 1 else "thread that holds"
    return _figure(len(window[0]) * _CELL, len(window) * _CELL, boxes(), f"The {holder} {_extent(fragment, window)}.")


def warps_picture(fragment: Fragment) -> str:
    """Empty if the picture of threads shows all that it would."""
    window = _window(fragment, _OVERVIEW)
    if sum(map(len, window)) == sum(map(len, _window(fragment, _CORNER))):
        return ""
    warps = [[fragment.owner(element)[0] // _WARP for element in row] for row in window]
    across = _OVERVIEW_PIXELS / len(window[0])
    down = min(_OVERVIEW_PIXELS / len(window), _CELL)

    def boxes() -> Iterator[str]:
        for y, height in _runs(warps):
            for x, width in _runs(warps[y]):
                name = f"warp {warps[y][x]}"
                yield _box(x * across, y * down, width * across, height * down, _colour(warps[y][x]), name, name)

    return _figure(_OVERVIEW_PIXELS, len(window) * down, boxes(), f"The warp that holds {_extent(fragment, window)}.")


def banks_picture(alike: Sequence[Shared]) -> str:
    buffer, names = alike[0], ", ".join(other.name for other in alike)
    boxes = (
        _box(
            x * _CELL,
            y * _CELL,
            _CELL,
            _CELL,
            _colour(group),
            str(group),
            f"row {y}, chunk {x}: banks {4 * group} to {4 * group + 3}",
        )
        for y, row in enumerate(buffer.chunk_banks)
        for x, group in enumerate(row)
    )
    caption = f"{names} ({buffer.arrangement}): the group of four banks under each 16 bytes of the first rows."
    return _figure(len(buffer.chunk_banks[0]) * _CELL, len(buffer.chunk_banks) * _CELL, boxes, caption)


def memory_picture(buffers: Sequence[Shared], capacity: int) -> str:
    """Buffers that take turns at the same bytes are stacked."""
    width, height = 1000, 28
    levels: list[list[Shared]] = []
    for buffer in buffers:
        free = next((level for level in levels if not any(map(buffer.overlaps, level))), None)
        if free is None:
            levels.append([buffer])
        else:
            free.append(buffer)

    def boxes() -> Iterator[str]:
        yield _box(0, 0, width, len(levels) * height, "#8883", "", "free")
        for depth, level in enumerate(levels):
            for buffer in level:
                slot = buffer.size / buffer.slots * width / capacity
                tip = f"{buffer.name}: {tile(buffer)}, {size(buffer.size)} at {buffer.address}"
                for number in range(buffer.slots):
                    x = buffer.address * width / capacity + number * slot
                    yield _box(
                        x, depth * height, max(slot, 2), height, _colour(buffers.index(buffer)), buffer.name, tip
                    )

    return _figure(width, len(levels) * height, boxes(), f"The {size(capacity)} that a block may have.")
