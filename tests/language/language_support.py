"""Short ways to write the one-block kernels that test the language."""

import re

import numpy as np
import pytest

import tilewright
import tilewright.language as T

LANES = np.arange(32, dtype=np.int32)


def program(body, threads=32):
    """`body(x, y, t)` is traced as a macro: x is int32[32], y is int32[4, 32] and t is the thread."""
    inlined = T.macro(body)

    @T.prim_func
    def main(x: T.Tensor((32,), T.int32), y: T.Tensor((4, 32), T.int32)):
        with T.Kernel(1, threads=threads):
            inlined(x, y, T.get_thread_binding())

    return main


def results(body, run=None, x=LANES, threads=32):
    """The rows of y, which starts as zeros, after a run on the CPU or on `run`."""
    y = np.zeros((4, 32), np.int32)
    kernel = tilewright.compile(program(body, threads))
    run(kernel, x.copy(), y) if run else kernel(x.copy(), y)
    return y


def assert_rows(rows, *expected):
    for row, wanted in zip(rows, expected, strict=False):
        np.testing.assert_array_equal(row, np.broadcast_to(wanted, row.shape))


def refused(message):
    """Decorates a body that must be refused with this message, at the line that ends in `# here`."""

    def check(body):
        with pytest.raises(tilewright.CompileError, match=re.escape(message)) as caught:
            program(body).script()
        assert "# here" in str(caught.value).splitlines()[2]

    return check
