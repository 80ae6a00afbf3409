"""Accesses outside a buffer, and values that nothing wrote."""

import numpy as np
import pytest
from checker_support import expect_finding

import tilewright
import tilewright.language as T

VALUES = np.arange(64, dtype=np.int32)[::-1].copy()
Vector = T.Tensor((64,), "int32")


def test_an_index_past_a_shared_buffer():
    @tilewright.jit(out_idx=-1)
    def shift(faulty):
        @T.prim_func
        def kernel(x: Vector, y: Vector):
            with T.Kernel(1, threads=64):
                tile = T.alloc_shared((64,), "int32")
                me = T.get_thread_binding()
                T.copy(x, tile)
                y[me] = tile[me + 1 if faulty else (me + 1) % 64]

        return kernel

    expect_finding(
        shift,
        [VALUES],
        np.roll(VALUES, -1),
        """
        out of range: thread 63 touches `tile[64]`
        > y[me] = tile[me + 1 if faulty else (me + 1) % 64]
        note: `tile` is stored with shape [64]
        hint: test the index first: only global accesses are guarded for you
        """,
    )


@pytest.mark.parametrize("allocate", [T.alloc_shared, T.alloc_fragment])
def test_an_index_past_one_axis_of_a_tile(allocate):
    @tilewright.jit(out_idx=-1)
    def shift(faulty):
        @T.prim_func
        def kernel(x: T.Tensor((8, 8), "int32"), y: T.Tensor((8,), "int32")):
            with T.Kernel(1, threads=64):
                tile = allocate((8, 8), "int32")
                T.copy(x, tile)
                for j in T.Parallel(8):
                    y[j] = tile[2, j + int(faulty)]

        return kernel

    expect_finding(
        shift,
        [VALUES.reshape(8, 8)],
        VALUES[16:24],
        """
        out of range: thread 7 touches `tile[2, 8]`
        > y[j] = tile[2, j + int(faulty)]
        note: `tile` is stored with shape [8, 8]
        hint: test the index first: only global accesses are guarded for you
        """,
    )


def test_an_index_past_a_tensor_without_guards():
    @tilewright.jit(out_idx=-1, pass_configs={tilewright.PassConfigKey.TL_DISABLE_SAFE_MEMORY_ACCESS: True})
    def gather(faulty):
        @T.prim_func
        def kernel(x: Vector, y: Vector):
            with T.Kernel(1, threads=64):
                me = T.get_thread_binding()
                y[me] = x[x[me] + int(faulty)]

        return kernel

    expect_finding(
        gather,
        [VALUES],
        VALUES[VALUES],
        """
        out of range: thread 0 touches `x[64]`
        > y[me] = x[x[me] + int(faulty)]
        note: `x` is stored with shape [64]
        hint: test the index first, or leave the bounds guards of global memory on
        """,
    )


def test_a_misaligned_asynchronous_copy():
    @tilewright.jit(out_idx=-1)
    def stage(faulty):
        @T.prim_func
        def kernel(x: Vector, start: T.Tensor((1,), "int32"), y: T.Tensor((4,), "int32")):
            with T.Kernel(1, threads=1):
                tile = T.alloc_shared((4,), "int32")
                first = start[0] + int(faulty)
                T.ptx_cp_async(T.access_ptr(tile[0], "w"), T.access_ptr(x[first], "r"), 4)
                T.ptx_commit_group()
                T.ptx_wait_group(0)
                T.copy(tile, y)

        return kernel

    expect_finding(
        stage,
        [VALUES, np.array([4], np.int32)],
        VALUES[4:8],
        """
        misaligned access: thread 0 needs `x[5]` to lie on a multiple of 16 bytes
        > T.ptx_cp_async(T.access_ptr(tile[0], "w"), T.access_ptr(x[first], "r"), 4)
        note: its address is 4 bytes past one
        hint: start at an aligned element, or move fewer elements at once
        """,
    )


def test_an_accumulator_that_is_never_cleared():
    @tilewright.jit(out_idx=-1)
    def square(faulty):
        @T.prim_func
        def kernel(x: T.Tensor((64, 64), "float16"), y: T.Tensor((64, 64), "float32")):
            with T.Kernel(1, threads=128):
                tile = T.alloc_shared((64, 64), "float16")
                total = T.alloc_fragment((64, 64), "float32")
                T.copy(x, tile)
                T.gemm(tile, tile, total, clear_accum=not faulty)
                T.copy(total, y)

        return kernel

    expect_finding(
        square,
        [np.ones((64, 64), np.float16)],
        np.full((64, 64), 64),
        """
        an unwritten value reaches `y[48, 0]` in thread 96
        > T.copy(total, y)
        note: the value comes from this read of register 0 of `total`, which nothing had written
        > T.gemm(tile, tile, total, clear_accum=not faulty)
        hint: fill `total` first, for example with T.clear
        """,
    )


def partly_written(use):
    """Thread 40 reads an element that only the sound twin writes."""

    @tilewright.jit(out_idx=-1)
    def factory(faulty):
        @T.prim_func
        def kernel(x: Vector, y: Vector):
            with T.Kernel(1, threads=64):
                tile = T.alloc_shared((64,), "int32")
                me = T.get_thread_binding()
                if me < (40 if faulty else 64):
                    tile[me] = x[me]
                value = tile[me]
                if use == "address":
                    y[me] = x[value & 63]
                else:
                    for _ in T.serial(value + 1):
                        y[me] = 1

        return kernel

    return factory


def test_an_unwritten_index():
    expect_finding(
        partly_written("address"),
        [VALUES],
        VALUES[VALUES],
        """
        an unwritten value is used to index `x` in thread 40
        > y[me] = x[value & 63]
        note: the value comes from this read of `tile[40]`, which nothing had written
        > value = tile[me]
        hint: fill `tile` first, for example with T.clear
        """,
    )


def test_an_unwritten_trip_count():
    expect_finding(
        partly_written("branch"),
        [VALUES],
        np.ones(64),
        """
        an unwritten value decides a branch in thread 40
        > for _ in T.serial(value + 1):
        note: the value comes from this read of `tile[40]`, which nothing had written
        > value = tile[me]
        hint: fill `tile` first, for example with T.clear
        """,
    )


def test_adding_to_an_output_that_starts_undefined():
    @tilewright.jit(out_idx=-1)
    def add(faulty):
        @T.prim_func
        def kernel(x: Vector, y: Vector):
            with T.Kernel(1, threads=64):
                me = T.get_thread_binding()
                if not faulty:
                    y[me] = 0
                y[me] += x[me]

        return kernel

    expect_finding(
        add,
        [VALUES],
        VALUES,
        """
        an unwritten value reaches `y[0]` in thread 0
        > y[me] += x[me]
        note: the value comes from this read of `y[0]`, which nothing had written
        > y[me] += x[me]
        hint: fill `y` first, for example with T.clear
        """,
    )


def test_unwritten_values_may_go_nowhere():
    @tilewright.jit(out_idx=-1)
    def masked(faulty):
        @T.prim_func
        def kernel(x: Vector, y: Vector):
            with T.Kernel(1, threads=64):
                tile = T.alloc_shared((64,), "int32")
                me = T.get_thread_binding()
                if me < 40:
                    tile[me] = x[me]
                doubled = tile[me] * 2
                y[me] = T.if_then_else(me < 40 + int(faulty), doubled, 0)

        return kernel

    expect_finding(
        masked,
        [VALUES],
        2 * VALUES * (np.arange(64) < 40),
        """
        an unwritten value reaches `y[40]` in thread 40
        > y[me] = T.if_then_else(me < 40 + int(faulty), doubled, 0)
        note: the value comes from this read of `tile[40]`, which nothing had written
        > doubled = tile[me] * 2
        hint: fill `tile` first, for example with T.clear
        """,
    )


def test_a_false_assumption():
    @tilewright.jit(out_idx=-1)
    def gather(faulty):
        @T.prim_func
        def kernel(x: Vector, y: Vector):
            with T.Kernel(1, threads=64):
                me = T.get_thread_binding()
                index = x[me]
                T.assume(index < 64 - int(faulty))
                y[me] = x[index]

        return kernel

    expect_finding(
        gather,
        [VALUES],
        VALUES[VALUES],
        """
        this assumption is false in thread 0
        > T.assume(index < 64 - int(faulty))
        hint: the compiler drops guards that an assumption covers, so assume only what always holds
        """,
    )
