"""Lazy and eager functions, their parameters, and when they compile again."""

import numpy as np
import pytest

import tilewright
import tilewright.language as T


def make_scaled(traces):
    @tilewright.jit
    def scaled(x, k: T.float32, offset=0, *, tile=32):
        width = T.const("width")
        rows = T.dynamic("rows")
        x: T.Tensor[(rows, width), T.float32]
        traces.append(width)
        y = T.empty((rows, width), T.float32)
        with T.Kernel(rows, T.ceildiv(width, tile), threads=32) as (row, block):
            for i in T.Parallel(tile):
                y[row, block * tile + i] = k * x[row, block * tile + i] + offset
        return y

    return scaled


def ones(*shape):
    return np.ones(shape, np.float32)


def test_eager_function_traces_once_for_each_constant_and_setting():
    traces = []
    scaled = make_scaled(traces)
    for rows, width, k in [(2, 40, 3.0), (5, 40, 4.0), (0, 40, 1.0), (2, 8, 3.0), (1, 40, 5.0)]:
        np.testing.assert_array_equal(scaled(ones(rows, width), k), k * ones(rows, width))
    np.testing.assert_array_equal(scaled(k=2.0, x=ones(1, 8), offset=0, tile=32), 2 * ones(1, 8))
    assert traces == [40, 8]


def test_eager_function_compiles_without_tensors():
    kernel = make_scaled([]).compile(width=8, offset=1)
    np.testing.assert_array_equal(kernel(ones(2, 8), 2.0), 3 * ones(2, 8))


def test_bad_eager_calls_name_the_argument():
    scaled = make_scaled([])
    for bad in (ones(8), None, [1.0]):
        with pytest.raises(tilewright.ArgumentError, match="reads `width` from axis 1 of `x`"):
            scaled(bad, 1.0)
    with pytest.raises(TypeError, match="'k'"):
        scaled(ones(1, 8))
    with pytest.warns(UserWarning, match="no parameter or T.const named tiel"):
        scaled(ones(1, 8), 1.0, tiel=64)


def test_equal_arguments_of_different_meaning_get_their_own_kernels():
    @tilewright.jit
    def factory(value):
        @T.prim_func
        def main(y: T.Tensor((1,), T.float32)):
            pass

        return main

    values = [1, 1.0, True, 0.0, -0.0, (1,), (1.0,), [1], {"a": 1}, {"a": 1.0}]
    kernels = [factory(value) for value in values]
    assert len(set(map(id, kernels))) == len(values)
    assert all(factory(value=value) is kernel for value, kernel in zip(values, kernels, strict=True))


def test_constants_come_from_strides_packed_extents_and_optional_tensors():
    @tilewright.jit
    def sizes(absent, x, packed):
        n, pitch, nibbles = T.const("n pitch nibbles")
        absent: T.Tensor((n,), T.float32)
        x: T.StridedTensor((2, n), (pitch, 1), T.float32)
        packed: T.Tensor((nibbles,), T.int4)
        y = T.empty(3, dtype=T.int32)
        with T.Kernel(1, threads=1):
            y[0], y[1], y[2] = n, pitch, nibbles
        return y

    assert sizes(None, ones(2, 9)[:, :5], np.zeros(6, np.int8)).tolist() == [5, 9, 12]


def test_kernels_run_in_order_and_share_scratch(run):
    @tilewright.jit
    def staged(x: T.Tensor((32,), T.float32), negates: T.bool):
        scratch = T.alloc_global((32,), T.float32)
        first, second = T.empty((32,), T.float32), T.empty((32,), T.float32)
        with T.Kernel(1, threads=32):
            T.copy(x, scratch)
            T.copy(x, first)
        for step in range(1, 3):
            with T.Kernel(32, threads=1) as (i,):
                scratch[i] += step
        if negates:
            with T.Kernel(32, threads=1) as i:
                second[i] = -scratch[i]
        else:
            with T.Kernel(32, threads=1) as i:
                second[i] = scratch[i]
        return second, first

    for negates in (False, True):
        second, first = run(staged, ones(32), negates)
        np.testing.assert_array_equal([second, first], [(-4 if negates else 4) * ones(32), ones(32)])


def test_pointers_become_tensors():
    @T.prim_func
    def main(table: T.Tensor((2,), T.ptr), y: T.ptr, n: T.int32):
        with T.Kernel(2, threads=32) as block:
            rows = T.make_tensor(y, (2, n), T.float32)
            source = T.make_tensor(table[block], (n,), T.float32)
            for i in T.Parallel(32):
                rows[block, i] = source[i]

    sources, y = [ones(5), 2 * ones(5)], ones(2, 5) * 0
    tilewright.compile(main)(np.array([source.ctypes.data for source in sources]), y, 5)
    np.testing.assert_array_equal(y, sources)


def test_promise_about_arguments_is_checked_at_the_call():
    n = T.dynamic("n")

    @T.prim_func
    def main(x: T.Tensor((n,), T.float32)):
        with T.Kernel(1):
            T.assume(n % 4 == 0)
            T.clear(x)

    kernel = tilewright.compile(main)
    kernel(ones(8))
    with pytest.raises(tilewright.ArgumentError, match="n % 4"):
        kernel(ones(6))


def test_invalid_signatures_and_results_are_refused():
    def untyped(x):
        pass

    def unbound(x: T.Tensor((4,), T.float32)):
        with T.Kernel(T.dynamic("blocks")):
            pass

    def unreturned(x: T.Tensor((4,), T.float32)):
        y = T.empty((4,), T.float32)

    def returns_argument(x: T.Tensor((4,), T.float32)):
        return x

    def too_wide(x: T.Tensor((4,), T.float32)):
        with T.Kernel(1, threads=(64, 32)):
            pass

    def leaks(x: T.Tensor((4,), T.float32)):
        with T.Kernel(1):
            tile = T.alloc_shared((4,), T.float32)
        with T.Kernel(1):
            T.copy(tile, x)

    for function, message in [
        (untyped, "`x` needs a type"),
        (unbound, "nothing gives `blocks` a value"),
        (unreturned, "`y` is made by T.empty but not returned"),
        (returns_argument, "`x` cannot be returned"),
        (too_wide, "at most 1024"),
        (leaks, "`tile` belongs to another kernel"),
    ]:
        with pytest.raises(tilewright.CompileError, match=message):
            T.prim_func(function)


def test_repeated_calls_tell_apart_every_value_that_needs_another_kernel():
    @tilewright.jit
    def shifted(x, gain: T.float32 = 2.0, offset=0.0, pair=(0, 0)):
        n = T.const("n")
        x: T.Tensor((n,), T.float32)
        y = T.empty((n,), T.float32)
        with T.Kernel(1):
            for i in T.Parallel(n):
                y[i] = T.copysign(T.float32(1), offset) * gain * x[i] + offset + pair[1]
        return y

    calls = [
        (np.ones(3, "float32"), (), {}),
        (np.ones(4, "float32"), (), {}),
        (np.ones(3, "float32"), (3.0, -0.0), {}),
        (np.ones(3, "float32"), (), {"offset": 1.0, "gain": 5.0}),
        (np.ones(3, "float32"), (), {"pair": (0, 7)}),
    ]
    calls += [
        (np.ones(3, "float32"), (4.0, 0.0), {}),
        (np.ones(3, "float32"), (), {"gain": 1.0, "offset": 5.0}),
        (np.ones(3, "float32"), (), {"pair": (0, 8)}),
    ]
    for x, positional, keywords in calls * 2:
        given = {"gain": 2.0, "offset": 0.0, "pair": (0, 0)} | dict(zip(["gain", "offset"], positional, strict=False))
        gain, offset, pair = (given | keywords).values()
        expected = np.copysign(1, offset) * gain * x + offset + pair[1]
        np.testing.assert_array_equal(shifted(x, *positional, **keywords), expected)

    shifted._call = None  # The first five forms each compiled a kernel, so they need no Python now.
    for x, positional, keywords in calls[:5]:
        assert shifted(x, *positional, **keywords).shape == x.shape


def test_a_list_that_changes_between_calls_gets_a_new_kernel():
    @tilewright.jit
    def filler(values):
        @T.prim_func
        def main(out: T.Tensor((1,), "int32")):
            with T.Kernel(1):
                out[0] = values[0]

        return main

    values = [1]
    first = filler(values)
    values[0] = 2
    assert filler(values) is not first
    assert filler([1]) is first


def test_kernel_for_other_hardware_is_refused_only_when_compiled():
    @T.prim_func
    def main():
        with T.Kernel(1):
            T.alloc_tmem((128, 128), T.float32)

    with pytest.raises(tilewright.CompileError, match="needs a Blackwell GPU"):
        tilewright.compile(main)


def test_simplifying_drops_unused_tensors_unless_they_give_a_size():
    m, n = T.dynamic("m, n")

    @T.prim_func
    def main(bias: T.Tensor((m,)), like: T.Tensor((n,)), x: T.Tensor((m,)), y: T.Tensor((m,))):
        with T.Kernel(m, threads=1) as i:
            y[i] = x[i] + n

    kernel = tilewright.compile(tilewright.transform.apply_simplify(main), out_idx=-1)
    assert kernel(np.zeros(5, np.float32), np.ones(2, np.float32)).tolist() == [6, 6]


def test_a_shared_tile_takes_its_shape_from_each_call(run):
    n = T.dynamic("n")

    @T.prim_func
    def rotate(y: T.Tensor((n,)), x: T.Tensor((n,)), copies: T.int32):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((n,), T.float32)
            repeated = T.alloc_shared((copies, n), T.float32)
            T.copy(x, tile)
            for k, i in T.Parallel(copies, n):
                repeated[k, i] = tile[(i + k) % n]
            T.copy(repeated[copies - 1, :], y)

    kernel = tilewright.compile(rotate, out_idx=0)
    for size, copies in [(5, 2), (70, 4), (5, 2)]:
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(run(kernel, x, copies), np.roll(x, 1 - copies))
    with pytest.raises(tilewright.ArgumentError, match="reads `n` from `y` or `x`"):
        kernel(None, 2)


def test_an_eager_shared_tile_may_have_a_dynamic_shape():
    @tilewright.jit
    def reverse(x):
        n = T.dynamic("n")
        x: T.Tensor((n,), T.int32)
        y = T.empty((n,), T.int32)
        with T.Kernel(1):
            tile = T.alloc_shared((n,), T.int32)
            T.copy(x, tile)
            for i in T.Parallel(n):
                y[i] = tile[n - 1 - i]
        return y

    for size in (3, 3, 200):
        assert reverse(np.arange(size, dtype=np.int32)).tolist() == list(range(size))[::-1]
