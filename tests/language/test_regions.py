"""Indexing, and how the two sides of a copy are paired."""

import numpy as np
import pytest
from language_support import LANES, assert_rows, program, refused, results

import tilewright
import tilewright.language as T


def test_only_provably_negative_indices_wrap():
    def body(x, y, t):
        y[0, t] = x[-2]
        y[1, t] = x[t - 32]
        y[2, t] = x[t - 4]

    assert_rows(results(body), 30, LANES, np.maximum(LANES - 4, 0))


def test_length_of_a_slice_is_seen_through_names():
    def body(x, y, t):
        tile = T.alloc_shared((8,), T.int32)
        for step in range(4):
            first = step * 8
            last = (step + 1) * 8
            T.copy(x[first:last], tile)
            T.copy(tile, y[step, first:last])

    assert "x[first +: 8]" in str(program(body))
    assert_rows(results(body), *(LANES * (row == LANES // 8) for row in range(4)))


def test_private_side_gives_the_extents():
    def body(x, y, t):
        tile = T.alloc_fragment((16,), T.int32)
        T.copy(x[20], tile)
        T.copy(tile, y[0, 0 : x[3]])

    assert_rows(results(body), [*range(20, 32), *[0] * 20])


def test_axes_of_extent_one_are_left_out():
    def body(x, y, t):
        tile = T.alloc_shared((1, 4, 1), T.int32)
        T.copy(x[5:9], tile)
        T.copy(tile, y[:, 3])
        T.copy(x[9], y[0, 0])

    expected = np.zeros((4, 32))
    expected[:, 3], expected[0, 0] = range(5, 9), 9
    assert_rows(results(body), *expected)


def test_named_slice_keeps_its_start():
    def body(x, y, t):
        row = T.alloc_var(T.int32, init=1)
        part = y[row, :]
        row = 2
        T.fill(part, 9)

    assert_rows(results(body), 0, 9, 0)


def test_short_slice_is_a_vector(run):
    def body(x, y, t):
        if t < 8:
            y[0, t * 4 : t * 4 + 4] = x[t * 4 + 1 : t * 4 + 5] * 2
            y[1, T.Ramp(t * 4, 1, 2)] = 5

    assert_rows(results(body, run), (LANES + 1) % 32 * 2, (LANES % 4 < 2) * 5)


def test_views_alias_in_row_major_order(run):
    def body(x, y, t):
        tile = T.alloc_shared((32,), T.int32)
        T.copy(x, tile)
        y[0, t] = T.reshape(tile, (4, 8))[t % 4, t // 4]
        y[1, t] = T.view(x, (32, 4), T.uint8)[t, 0]

    assert_rows(results(body, run), LANES % 4 * 8 + LANES // 4, LANES)


def test_layout_of_a_tensor_moves_its_elements(run):
    @T.prim_func
    def main(x: T.Tensor((6, 8), T.int32), y: T.Tensor((6, 8), T.int32)):
        with T.Kernel(1, threads=32):
            T.annotate_layout({y: T.Layout((6, 8), lambda i, j: [j, i])})
            tile = T.alloc_shared((8, 16), T.int32)
            T.copy(x[0, 0], tile)
            T.copy(tile, y[0, 0])

    x = np.arange(48, dtype=np.int32).reshape(6, 8)
    np.testing.assert_array_equal(run(tilewright.compile(main, out_idx=1), x).reshape(8, 6), x.T)


def test_mistakes_with_buffers_are_refused():
    @refused("`y` has 2 axes, but 1 indices are given")
    def _(x, y, t):
        y[t] = 0  # here

    @refused("an index must be an integer")
    def _(x, y, t):
        x[t * 0.5] = 0  # here

    @refused("`x` is a buffer, but a value is needed")
    def _(x, y, t):
        x += 1  # here

    @refused("the slice 8:24 runs outside `tile`")
    def _(x, y, t):
        tile = T.alloc_shared((16,), T.int32)
        T.clear(tile[8:24])  # here

    @refused("`x` has shape (32), but `tile` has shape (16)")
    def _(x, y, t):
        tile = T.alloc_shared((16,), T.int32)
        T.copy(x, tile)  # here

    @refused("a part of shape (24) of `x` does not fit")
    def _(x, y, t):
        tile = T.alloc_shared((16,), T.int32)
        T.copy(x[0:24], tile)  # here

    @refused("must be known when compiling")
    def _(x, y, t):
        T.alloc_fragment((t,), T.int32)  # here

    @refused("a tile has at most 4194304 elements")
    def _(x, y, t):
        T.alloc_shared((2**40, 2**40), T.int32)  # here

    @refused("as many bits as its source")
    def _(x, y, t):
        T.reshape(x, (5, 6))  # here

    @refused("cannot stand inside T.Parallel")
    def _(x, y, t):
        for i in T.Parallel(4):
            T.copy(x, y[i, :])  # here

    @refused("T.alloc_tmem needs a Blackwell GPU")
    def _(x, y, t):
        T.alloc_tmem((128, 128), T.float32)  # here


def test_whole_message():
    def body(x, y, t):
        a, b = T.alloc_shared((64, 32), T.float16), T.alloc_shared((48, 64), T.float16)
        T.gemm(a, b, T.alloc_fragment((64, 64), T.float32))

    with pytest.raises(tilewright.CompileError) as caught:
        program(body)
    line = body.__code__.co_firstlineno + 2
    assert str(caught.value).splitlines() == [
        "error: the operands of T.gemm disagree on K: it is 32 in `a` and 48 in `b`",
        f"  --> {__file__}:{line}:9",
        f"{line} | T.gemm(a, b, T.alloc_fragment((64, 64), T.float32))",
        f"{' ' * len(str(line))} | {'^' * 51}",
        "   = hint: A is (M, K) and B is (K, N); with transpose_B=True, B is (N, K)",
    ]


def test_lanes_of_a_ramp_wrap_at_run_time(run):
    def body(x, y, t):
        if t < 4:
            y[t, T.Ramp(t - 1, 1, 2)] = x[T.Ramp(t - 2, 1, 2)] + 100

    expected = np.zeros((4, 32))
    for t, lane in np.ndindex(4, 2):
        expected[t, t - 1 + lane] = LANES[t - 2 + lane] + 100
    assert_rows(results(body, run), *expected)


def test_offset_of_a_pointer_carries_into_outer_axes(run):
    def body(x, y, t):
        tile = T.alloc_shared((4, 8), T.int32)
        T.ptx_cp_async(T.tvm_access_ptr(T.int32, tile.data, 31 - t, 1, 2), T.access_ptr(x, offset=t), 1)
        T.ptx_commit_group()
        T.ptx_wait_group(0)
        y[0, t] = tile[t // 8, t % 8]

    assert_rows(results(body, run), LANES[::-1])


def test_a_tile_may_be_empty_while_nothing_uses_it():
    def unused(x, y, t):
        spare = T.alloc_shared((0, 4), T.int32)
        own = T.alloc_local((1,), T.int32)
        T.annotate_layout({own: T.Fragment((1,), forward_thread_fn=lambda i: i)})
        own[0] = x[t]
        y[0, t] = own[0]

    assert_rows(results(unused), LANES)

    @refused("a tile cannot be empty")
    def used(x, y, t):
        tile = T.alloc_shared((0,), T.int32)  # here
        T.clear(tile)
