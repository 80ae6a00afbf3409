"""Reductions, scans and reducers."""

import numpy as np
import pytest
from kernel_support import exact, filled, same, whole

import tilewright.language as T

ALLOCATORS = {"fragment": T.alloc_fragment, "shared": T.alloc_shared}
REDUCTIONS = {
    "sum": np.sum,
    "max": np.max,
    "min": np.min,
    "abssum": lambda x, axis: np.abs(x).sum(axis),
    "absmax": lambda x, axis: np.abs(x).max(axis),
    "bitand": np.bitwise_and.reduce,
    "bitor": np.bitwise_or.reduce,
    "bitxor": np.bitwise_xor.reduce,
}


@pytest.mark.parametrize(
    "shape, axis, dtype, source, destination, threads",
    [
        ((16, 64), 1, "float32", "fragment", "fragment", 128),
        ((16, 64), 0, "int32", "fragment", "fragment", 128),
        ((6, 10, 12), 1, "int32", "fragment", "fragment", 96),
        ((4, 8, 32), 2, "float16", "fragment", "shared", 64),
        ((12, 40), 1, "int64", "shared", "fragment", 128),
        ((12, 40), 0, "float32", "shared", "shared", 32),
        ((2, 1500), 1, "float64", "fragment", "fragment", 256),
        ((33, 1), 1, "int16", "fragment", "fragment", 64),
    ],
    ids=str,
)
def test_every_reduction(run, shape, axis, dtype, source, destination, threads):
    names = [name for name in REDUCTIONS if "int" in dtype or not name.startswith("bit")]
    kept = shape[:axis] + shape[axis + 1 :]

    @T.prim_func
    def main(X: T.Tensor(shape, dtype), Y: T.Tensor((len(names), *kept), dtype)):
        with T.Kernel(1, threads=threads):
            tile = ALLOCATORS[source](shape, dtype)
            T.copy(X, tile)
            for row, name in enumerate(names):
                result = ALLOCATORS[destination](kept, dtype)
                getattr(T, f"reduce_{name}")(tile, result, dim=axis)
                T.copy(result, Y[(row, *[0] * len(kept))])

    x, y = whole(*shape, dtype=dtype, low=-40, high=30), filled(len(names), *kept, dtype=dtype)
    x[0] = -abs(x[0]) - 1  # Padding with zeros would show in a maximum.
    run(main, x, y)
    same(y, [REDUCTIONS[name](exact(x), axis) for name in names])


@pytest.mark.parametrize("width", [3, 48, 100, 200])
def test_old_value_counts_once_at_any_width(run, width):
    @T.prim_func
    def main(X: T.Tensor((5, width)), Sums: T.Tensor((5,)), Peaks: T.Tensor((5,))):
        with T.Kernel(1, threads=128):
            tile = T.alloc_fragment((5, width), T.float32)
            sums = T.alloc_fragment((5,), T.float32)
            peaks = T.alloc_fragment((5,), T.float32)
            T.copy(X, tile)
            T.copy(Sums, sums)
            T.copy(Peaks, peaks)
            T.reduce_sum(tile, sums, dim=1, clear=False)
            T.reduce_max(tile, peaks, dim=1, clear=False)
            T.copy(sums, Sums)
            T.copy(peaks, Peaks)

    x, start = whole(5, width, low=-900, high=-10), np.array([-1000, -1, -999, 4, -998], np.float32)
    sums, peaks = start.copy(), start.copy()
    run(main, x, sums, peaks)
    same(sums, start + x.sum(1))
    same(peaks, np.maximum(start, x.max(1)))


@pytest.mark.parametrize("propagate", [False, True])
def test_nan_in_the_tile_or_the_old_value(run, propagate):
    @T.prim_func
    def main(X: T.Tensor((4, 128), T.bfloat16), Ends: T.Tensor((2, 4), T.bfloat16)):
        with T.Kernel(1, threads=128):
            tile = T.alloc_fragment((4, 128), T.bfloat16)
            T.copy(X, tile)
            for row, reduction in enumerate([T.reduce_min, T.reduce_max]):
                end = T.alloc_fragment((4,), T.bfloat16)
                T.copy(Ends[row, :], end)
                reduction(tile, end, dim=1, clear=False, nan_propagate=propagate)
                T.copy(end, Ends[row, :])

    x, ends = whole(4, 128, dtype="bfloat16", low=1, high=200), filled(2, 4, dtype="bfloat16")
    x[0, 0] = x[1, 127] = ends[:, 2] = np.nan
    candidates = np.column_stack([exact(x), exact(ends[0])])
    run(main, x, ends)
    same(ends, [reduction(candidates, 1) for reduction in ((np.min, np.max) if propagate else (np.nanmin, np.nanmax))])


def test_elements_convert_before_they_are_summed(run):
    @T.prim_func
    def main(X: T.Tensor((8, 96), T.int8), Y: T.Tensor((8, 1), T.int32)):
        with T.Kernel(1, threads=64):
            tile = T.alloc_fragment((8, 96), T.int8)
            sums = T.alloc_fragment((8, 1), T.int32)
            T.copy(X, tile)
            T.reduce_sum(tile, sums)
            T.copy(sums, Y)

    x, y = whole(8, 96, dtype="int8", low=100, high=128), filled(8, 1, dtype="int32")
    run(main, x, y)
    same(y, exact(x).sum(1, keepdims=True))


def test_locals_reduce_within_each_thread(run):
    @T.prim_func
    def main(X: T.Tensor((32, 24)), Y: T.Tensor((32,))):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            mine = T.alloc_local((24,), T.float32)
            total = T.alloc_local((1,), T.float32)
            T.copy(X[t, :], mine)
            T.reduce_sum(mine, total, dim=0)
            Y[t] = total[0]

    x, y = whole(32, 24), filled(32)
    run(main, x, y)
    same(y, x.sum(1))


def test_groups_of_a_reshaped_fragment(run):
    @T.prim_func
    def main(X: T.Tensor((8, 192)), Y: T.Tensor((8, 192)), Peaks: T.Tensor((8, 6))):
        with T.Kernel(1, threads=128):
            tile = T.alloc_fragment((8, 192), T.float32)
            peaks = T.alloc_fragment((8, 6), T.float32)
            T.copy(X, tile)
            T.reduce_absmax(T.reshape(tile, (8, 6, 32)), peaks, dim=2)
            for i, j in T.Parallel(8, 192):
                Y[i, j] = tile[i, j] - peaks[i, j // 32]
            T.copy(peaks, Peaks)

    x, y, peaks = whole(8, 192, low=-999, high=999), filled(8, 192), filled(8, 6)
    run(main, x, y, peaks)
    same(peaks, abs(x).reshape(8, 6, 32).max(2))
    same(y, x - peaks.repeat(32, axis=1))


@pytest.mark.parametrize(
    "shape, axis, place",
    [((200,), 0, "shared"), ((6, 70), 1, "fragment"), ((40, 24), 0, "fragment"), ((5, 64), 1, "shared")],
    ids=str,
)
def test_scans(run, shape, axis, place):
    corner = [0] * len(shape)

    @T.prim_func
    def main(X: T.Tensor(shape), Y: T.Tensor((3, *shape))):
        with T.Kernel(1, threads=128):
            tile = ALLOCATORS[place](shape, T.float32)
            result = ALLOCATORS[place](shape, T.float32)
            T.copy(X, tile)
            T.cumsum(tile, result, dim=axis, reverse=True)
            T.copy(result, Y[(0, *corner)])
            T.cummax(tile, result, dim=axis)
            T.copy(result, Y[(1, *corner)])
            T.cumsum(tile, dim=axis)
            T.copy(tile, Y[(2, *corner)])

    x, y = whole(*shape, low=-99, high=50), filled(3, *shape)
    run(main, x, y)
    same(y, [np.flip(np.flip(x, axis).cumsum(axis), axis), np.maximum.accumulate(x, axis), x.cumsum(axis)])


@pytest.mark.parametrize("name, start", [("sum", 5), ("max", -3), ("bitxor", 0)])
def test_reducer_counts_each_iteration_and_its_start_once(run, name, start):
    @T.prim_func
    def main(X: T.Tensor((2, 4, 48), T.int32), Y: T.Tensor((2, 4), T.int32)):
        with T.Kernel(1, threads=256):
            reducer = T.alloc_reducer((4,), T.int32, op=name)
            result = T.alloc_fragment((4,), T.int32)
            for epoch in T.serial(2):
                T.reducer_init(reducer, start)
                for i, j in T.Parallel(4, 48):
                    if j % 3 != 0:
                        T.reducer_update(reducer[i], X[epoch, i, j])
                T.finalize_reducer(reducer, result)
                T.copy(result, Y[epoch, :])

    x, y = whole(2, 4, 48, dtype="int32", low=-99, high=2), filled(2, 4, dtype="int32")
    run(main, x, y)
    counted = np.concatenate([x[..., np.arange(48) % 3 != 0], filled(2, 4, 1, dtype="int32", value=start)], axis=2)
    same(y, REDUCTIONS[name](counted, 2))


def test_reducer_in_its_older_spelling(run):
    @T.prim_func
    def main(A: T.Tensor((16, 200)), X: T.Tensor((200,)), Y: T.Tensor((16,))):
        with T.Kernel(1, threads=128):
            total = T.alloc_reducer((16,), T.float32, replication="all")
            T.clear(total)
            for k in T.serial(4):
                for i, j in T.Parallel(16, 64):
                    total[i] += A[i, k * 64 + j] * X[k * 64 + j]
            T.finalize_reducer(total)
            T.copy(total, Y)

    a, x, y = whole(16, 200), whole(200, seed=1), filled(16)
    run(main, a, x, y)
    same(y, a @ x)
