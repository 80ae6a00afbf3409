"""Sums that are taken in a fixed order, so that every run gives the same bits.

A sum over all tokens takes two kernels. A fixed number of blocks sum their own tokens, and `sum_rows` adds those.
"""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import tilewright.language as T

COLUMNS = 32  # What one block sums...
THREADS = 256
_ROWS = 160  # ...in steps that hold one row from each of a GPU's processors.


def sum_in_order(terms: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, terms)


@T.macro
def column_sums(partial: Any, left: Any) -> Any:
    """A fragment with the sums of `COLUMNS` columns."""
    terms = T.alloc_fragment((_ROWS, COLUMNS), T.float32)
    sums = T.alloc_fragment((COLUMNS,), T.float32)
    T.annotate_min_blocks_per_sm(1024 // THREADS)  # Left to itself, ptxas spills to fit more.
    T.clear(terms)
    for step in T.serial(T.ceildiv(partial.shape[0], _ROWS)):
        for i, j in T.Parallel(_ROWS, COLUMNS):
            terms[i, j] += partial[step * _ROWS + i, left + j]
    T.reduce_sum(terms, sums, dim=0)
    return sums


@T.macro
def sum_rows(partial: Any, total: Any, accumulates: bool = False) -> None:
    """A whole kernel."""
    with T.Kernel(T.ceildiv(total.shape[0], COLUMNS), threads=THREADS) as block:
        sums = column_sums(partial, block * COLUMNS)
        for j in T.Parallel(COLUMNS):
            column = block * COLUMNS + j
            total[column] = sums[j] + T.float32(total[column]) if accumulates else sums[j]
