"""Programs that NVIDIA's compilers get wrong unless Tilewright steps in."""

import numpy as np

import tilewright
import tilewright.language as T


def test_negated_operands_of_nested_extrema(run):
    @T.prim_func
    def extrema(x: T.Tensor((3, 128), "int32"), y: T.Tensor((5, 128), "int32")):
        with T.Kernel(1, threads=128):
            me = T.get_thread_binding()
            a, b, c = x[0, me], x[1, me], x[2, me]
            y[0, me] = T.max(c, T.max(b, -a))
            y[1, me] = T.min(a, T.min(c, b * -1))
            y[2, me] = T.max(a, T.max(T.abs(c), b))
            y[3, me] = T.min(b, T.if_then_else(a < 0 - c, a, 0 - c))
            best = T.alloc_var("int32", init=c)
            for i in T.unroll(2):
                best = T.max(best, i - x[i, me])
            y[4, me] = best

    a, b, c = x = np.random.default_rng(0).integers(-1000, 1000, (3, 128), np.int32)
    expected = [
        np.max([c, b, -a], axis=0),
        np.min([a, c, -b], axis=0),
        np.max([a, abs(c), b], axis=0),
        np.min([b, a, -c], axis=0),
        np.max([c, -a, 1 - b], axis=0),
    ]
    np.testing.assert_array_equal(run(tilewright.compile(extrema, out_idx=-1), x), expected)
