"""RMSNorm, one row to a block."""

import numpy as np

import tilewright
import tilewright.language as T


@tilewright.jit
def rms_norm(x, gain, dtype=T.bfloat16, eps=1e-6, threads=256):
    """Eager style. The number of rows is dynamic, so one compilation serves every batch."""
    rows = T.dynamic("rows")
    width = T.const("width")
    x: T.Tensor((rows, width), dtype)
    gain: T.Tensor((width,), dtype)
    y = T.empty((rows, width), dtype)
    with T.Kernel(rows, threads=threads) as row:
        line = T.alloc_fragment((width,), T.float32)
        squares = T.alloc_fragment((width,), T.float32)
        energy = T.alloc_fragment((1,), T.float32)
        T.copy(x[row, :], line)
        for j in T.Parallel(width):
            squares[j] = line[j] * line[j]
        T.reduce_sum(squares, energy, dim=0)
        for j in T.Parallel(width):
            y[row, j] = line[j] * T.rsqrt(energy[0] / width + eps) * gain[j]
    return y


def check(run=lambda kernel, *arrays, **keywords: kernel(*arrays, **keywords)):
    x = np.random.default_rng(0).standard_normal((5, 1000), np.float32)
    gain = np.linspace(1, 2, 1000, dtype=np.float32)
    expected = x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + 1e-6) * gain
    np.testing.assert_allclose(run(rms_norm, x, gain, dtype=T.float32), expected, rtol=1e-5)


if __name__ == "__main__":
    check()
    print("The result matches NumPy's.")
