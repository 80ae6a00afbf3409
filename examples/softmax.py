"""Softmax along rows, one row to a block."""

import numpy as np

import tilewright
import tilewright.language as T


@tilewright.jit(pass_configs={tilewright.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def softmax(x, dtype=T.bfloat16, threads=256):
    """The row stays in registers between its two reductions, so memory is read once and written once."""
    rows = T.dynamic("rows")
    width = T.const("width")
    x: T.Tensor((rows, width), dtype)
    y = T.empty((rows, width), dtype)
    with T.Kernel(rows, threads=threads) as row:
        line = T.alloc_fragment((width,), T.float32)
        peak = T.alloc_fragment((1,), T.float32)
        mass = T.alloc_fragment((1,), T.float32)
        T.copy(x[row, :], line)
        T.reduce_max(line, peak, dim=0)
        for j in T.Parallel(width):
            line[j] = T.exp(line[j] - peak[0])
        T.reduce_sum(line, mass, dim=0)
        for j in T.Parallel(width):
            y[row, j] = line[j] / mass[0]
    return y


def check(run=lambda kernel, *arrays, **keywords: kernel(*arrays, **keywords)):
    x = np.random.default_rng(0).standard_normal((5, 1000), np.float32)
    expected = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(run(softmax, x, dtype=T.float32), expected, rtol=1e-5)


if __name__ == "__main__":
    check()
    print("The result matches NumPy's.")
