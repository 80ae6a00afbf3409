"""How matrices are cut into tiles, for kernels that are limited by memory.

A GPU reaches its memory limit when every thread has several 16-byte loads in flight, so a tile gives each thread
16 to 64 elements, in runs of 8.
"""

from typing import Any, NamedTuple

import tilewright.language as T
from tilewright.ops.utils import align, ceil_div, is_power_of_two, next_power_of_two

WARP = 32
SHARED_BYTES = 216 << 10  # What the blocks on one processor may use for their stages.
LONGEST_ROW = 1 << 16  # For kernels that hold a row in registers.


class Tiling(NamedTuple):
    """Blocks are numbered along the rows of tiles, in one dimension, since only that one holds any token count."""

    rows: int
    columns: int
    across: int
    threads: int
    run: int = 0  # The neighbouring elements that one thread holds, or 0 to leave that to the compiler.

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    def layout(self) -> T.Fragment:
        def place(i: Any, j: Any) -> tuple[Any, Any]:
            runs = (i * self.columns + j) // self.run
            return runs % self.threads, runs // self.threads * self.run + j % self.run

        return T.Fragment(self.shape, forward_fn=place)

    def blocks(self, tokens: Any) -> Any:
        return T.ceildiv(tokens, self.rows) * self.across

    def corner(self, block: Any) -> tuple[Any, Any]:
        return block // self.across * self.rows, block % self.across * self.columns


def tile_matrix(
    hidden: int,
    unit: tuple[int, int] = (1, 1),
    elements: int = 2048,
    may_overhang: bool = True,
    run: int = 0,
    most_columns: int = 1024,
) -> Tiling:
    """Tiles of about so many elements, made of whole units, and as wide as they can be with little overhang.

    A longer `run` saves instructions where a group of a row shares a scale, since fewer threads then compute it.
    """
    unit_rows, unit_columns = unit
    widest = min(most_columns, max(64, elements // unit_rows))

    def suits(columns: int) -> bool:
        overhang = -hidden % columns
        return overhang == 0 or (may_overhang and (columns <= 32 or 8 * overhang <= hidden))

    columns = unit_columns
    while 2 * columns <= widest and suits(2 * columns):
        columns *= 2
    rows = unit_rows * next_power_of_two(max(1, elements // (unit_rows * columns)))
    threads = min(512, max(128, next_power_of_two(rows * columns // 64)))
    has_runs = (
        run and unit_rows == 1 and is_power_of_two(columns) and columns >= run and rows * columns >= threads * run
    )
    return Tiling(rows, columns, max(1, ceil_div(hidden, columns)), threads, run if has_runs else 0)


@T.macro
def alloc_tile(tiling: Tiling, dtype: object) -> Any:
    tile = T.alloc_fragment(tiling.shape, dtype)
    if tiling.run:
        T.annotate_layout({tile: tiling.layout()})
    return tile


class RowCut(NamedTuple):
    """One row, in `parts` of `width` elements."""

    parts: int
    width: int
    threads: int


def cut_row(hidden: int, most_threads: int, per_thread: int = 8) -> RowCut:
    parts = max(1, ceil_div(hidden, most_threads * per_thread))
    threads = align(max(1, ceil_div(hidden, parts * per_thread)), WARP)
    return RowCut(parts, threads * per_thread, threads)


def whole_row(hidden: int, per_thread: int) -> RowCut:
    """Threads hold more than `per_thread` elements only if a block could not otherwise hold the row."""
    threads = min(1024, align(max(1, ceil_div(hidden, per_thread)), WARP))
    return RowCut(1, align(max(1, hidden), 8 * threads), threads)


@T.macro
def once(value: Any) -> Any:
    """Reads a value here, rather than at each use."""
    return value


@T.macro
def load_part(x: Any, corner: tuple[Any, ...], width: int) -> Any:
    part = T.alloc_fragment((width,), x.dtype)
    T.copy(x[corner], part)
    return part


def count_stages(step_bytes: int, budget: int) -> int:
    """For a long-lived block, the steps whose loads wait in shared memory. It is 0 if they go straight to registers.

    More than two are no faster.
    """
    return 2 if 2 * step_bytes <= budget else 0


@T.macro
def load_staged(x: Any, corner: tuple[Any, ...], fragment: Any, stages: int) -> None:
    """For the body of `T.Pipelined(..., num_stages=stages)`."""
    if stages:
        staged = T.alloc_shared(fragment.shape, x.dtype)
        T.copy(x[corner], staged, disable_tma=True)  # It would take one instruction for each 128 bytes of a row.
        T.copy(staged, fragment)
    else:
        T.copy(x[corner], fragment)


class RowTiling(NamedTuple):
    """Whole rows, each padded to `columns` and held by `lanes` neighbouring threads in runs of `run`."""

    rows: int
    columns: int
    lanes: int
    run: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def threads(self) -> int:
        return self.rows * self.lanes

    def layout(self) -> T.Fragment:
        def place(i: Any, j: Any) -> tuple[Any, Any]:
            runs = j // self.run
            return i * self.lanes + runs % self.lanes, runs // self.lanes * self.run + j % self.run

        return T.Fragment(self.shape, forward_fn=place)

    def alongside(self, columns: int) -> "RowTiling":
        """Other rows, of this length, in the same threads."""
        return RowTiling(self.rows, align(columns, self.lanes), self.lanes, 1)


def tile_rows(hidden: int, per_thread: int, run: int = 8, multiple: int = 1) -> RowTiling:
    """Short rows stay within a warp, where reducing them needs no shared memory. `multiple` divides the padded row."""
    wanted = max(1, ceil_div(hidden, per_thread), multiple // run)
    lanes = next_power_of_two(wanted) if wanted <= 128 else min(1024, align(wanted, WARP))
    return RowTiling(max(1, 128 // lanes), align(max(hidden, 1), lanes * run), lanes, run)


@T.macro
def alloc_rows(tiling: RowTiling, dtype: object) -> Any:
    rows = T.alloc_fragment(tiling.shape, dtype)
    T.annotate_layout({rows: tiling.layout()})
    return rows


def square_layout(shape: tuple[int, int], side: int, across: int = 4) -> T.Fragment:
    """One square to a thread, which can then be read along rows and written along columns with no exchange.

    A warp holds `across` squares side by side. With 4, it touches whole 32-byte sectors in either direction.
    """
    down = shape[0] // side

    def place(i: Any, j: Any) -> tuple[Any, Any]:
        row, column = i // side, j // side
        return column % across + across * (row + down * (column // across)), i % side * side + j % side

    return T.Fragment(shape, forward_fn=place)


@T.macro
def store_turned(tile: Any, side: int, out: Any, corner: tuple[Any, ...]) -> None:
    """Stores the transpose of a tile with a `square_layout`, whose columns are a multiple of 128 bytes long.

    Squares are turned in registers. They change hands so that a warp writes long runs of a row.
    """
    turned = T.alloc_shared(tile.shape[::-1], tile.dtype)
    spread = T.Layout(turned.shape, lambda j, i: (j, i ^ (j // side % 8 * (128 // tile.dtype.bits))))
    T.annotate_layout({turned: spread})
    for j, i in T.Parallel(*turned.shape):
        turned[j, i] = tile[i, j]
    T.copy(turned, out[corner])
