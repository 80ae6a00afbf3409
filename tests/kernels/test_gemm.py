"""T.gemm in every type, orientation and place."""

import numpy as np
import pytest
from kernel_support import exact, filled, pack_nibbles, same, whole

import tilewright
import tilewright.language as T


def product(m, n, k, dtype="float16", accumulator="float32", *, transposed=(False, False), in_registers=(), **options):
    """C += op(A) op(B), on one tile."""
    a_shape = (k, m) if transposed[0] else (m, k)
    b_shape = (n, k) if transposed[1] else (k, n)
    threads = options.pop("threads", 128)

    @T.prim_func
    def main(A: T.Tensor(a_shape, dtype), B: T.Tensor(b_shape, dtype), C: T.Tensor((m, n), accumulator)):
        with T.Kernel(1, threads=threads):
            left = (T.alloc_fragment if "a" in in_registers else T.alloc_shared)(a_shape, dtype)
            right = (T.alloc_fragment if "b" in in_registers else T.alloc_shared)(b_shape, dtype)
            total = T.alloc_fragment((m, n), accumulator)
            T.copy(A, left)
            T.copy(B, right)
            T.copy(C, total)
            T.gemm(left, right, total, transpose_A=transposed[0], transpose_B=transposed[1], **options)
            T.copy(total, C)

    return main


def check(run, m, n, k, dtype="float16", accumulator="float32", *, transposed=(False, False), **options):
    low = 0 if dtype.startswith("u") else -4
    held_as = "int8" if dtype == "int4" else dtype
    a, b = whole(m, k, dtype=held_as, low=low, high=5), whole(k, n, dtype=held_as, low=low, high=5, seed=1)
    c = whole(m, n, dtype=accumulator, seed=2)
    expected = exact(c) + exact(a) @ exact(b)
    stored = [np.ascontiguousarray(side.T if flip else side) for side, flip in zip((a, b), transposed, strict=True)]
    if dtype == "int4":
        stored = [pack_nibbles(side) for side in stored]
    run(product(m, n, k, dtype, accumulator, transposed=transposed, **options), *stored, c)
    same(c, expected)


@pytest.mark.parametrize(
    "dtype, accumulator",
    [
        ("float16", "float16"),
        ("bfloat16", "float32"),
        ("float32", "float32"),
        ("float64", "float64"),
        ("float8_e4m3fn", "float32"),
        ("float8_e5m2", "float32"),
        ("int8", "int32"),
        ("uint8", "int32"),
        ("int4", "int32"),
    ],
)
def test_types(run, dtype, accumulator):
    check(run, 64, 64, 64, dtype, accumulator, transposed=(False, True))


@pytest.mark.parametrize("dtype, accumulator", [("float16", "float32"), ("float32", "float32"), ("int8", "int32")])
@pytest.mark.parametrize("transposed", [(False, False), (True, False), (True, True)], ids=str)
def test_orientations(run, transposed, dtype, accumulator):
    check(run, 64, 96, 32, dtype, accumulator, transposed=transposed)


@pytest.mark.parametrize("in_registers", ["a", "b", "ab"])
def test_operands_in_fragments(run, in_registers):
    check(run, 64, 32, 64, in_registers=in_registers)


@pytest.mark.parametrize(
    "m, n, k, threads",
    [(64, 24, 32, 128), (64, 104, 32, 128), (16, 8, 16, 32), (16, 64, 48, 128), (96, 48, 16, 192), (32, 16, 320, 64)],
)
def test_awkward_shapes(run, m, n, k, threads):
    check(run, m, n, k, transposed=(False, True), threads=threads)


@pytest.mark.parametrize("transposed", [(False, False), (True, True)], ids=str)
def test_shape_that_fits_no_instruction(run, transposed):
    check(run, 13, 21, 7, transposed=transposed)


@pytest.mark.parametrize("policy", ["Square", "FullRow", "FullCol"])
def test_policies(run, policy):
    check(run, 128, 128, 32, policy=getattr(T.GemmWarpPolicy, policy), threads=256)


def test_slices_as_operands_and_clearing_at_run_time(run):
    @T.prim_func
    def main(A: T.Tensor((3, 64, 32), T.float16), B: T.Tensor((96, 64), T.float16), C: T.Tensor((64, 64)), at: T.int32):
        with T.Kernel(1, threads=128):
            left = T.alloc_shared((3, 64, 32), T.float16)
            right = T.alloc_shared((96, 64), T.float16)
            total = T.alloc_fragment((64, 64), T.float32)
            T.copy(A, left)
            T.copy(B, right)
            T.fill(total, 1000)
            for k in T.serial(3):
                T.gemm(left[k, :, :], right[k * 32 : k * 32 + 32, :], total, clear_accum=k == at)
            T.copy(total, C)

    kernel = tilewright.compile(main)
    a, b = whole(3, 64, 32, dtype="float16"), whole(96, 64, dtype="float16", seed=1)
    parts = exact(a) @ exact(b).reshape(3, 32, 64)
    for at, expected in [(0, parts.sum(0)), (2, parts[2]), (5, 1000 + parts.sum(0))]:
        c = filled(64, 64)
        run(kernel, a, b, c, at)
        same(c, expected)


@pytest.mark.parametrize("policy", ["Square", "FullRow"])
def test_one_product_feeds_the_next(run, policy):
    matrix = T.Tensor((64, 64), T.float16)
    policy = getattr(T.GemmWarpPolicy, policy)

    @T.prim_func
    def main(A: matrix, B: matrix, Bias: T.Tensor((64,)), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            left = T.alloc_shared((64, 64), T.float16)
            right = T.alloc_shared((64, 64), T.float16)
            first = T.alloc_fragment((64, 64), T.float32)
            narrow = T.alloc_fragment((64, 64), T.float16)
            second = T.alloc_fragment((64, 64), T.float32)
            T.copy(A, left)
            T.copy(B, right)
            T.gemm(left, right, first, clear_accum=True, policy=policy)
            for i, j in T.Parallel(64, 64):
                narrow[i, j] = T.max(first[i, j] + Bias[j], 0)
            T.gemm(narrow, right, second, transpose_B=True, clear_accum=True, policy=policy)
            for i, j in T.Parallel(64, 64):
                C[j, i] = second[i, j] - first[i, j]

    a, b = (whole(64, 64, dtype="float16", low=-2, high=3, seed=seed) for seed in range(2))
    bias, c = whole(64), filled(64, 64)
    run(main, a, b, bias, c)
    first = exact(a) @ exact(b)
    same(c, (np.maximum(first + bias, 0) @ exact(b).T - first).T)


def test_weights_unpacked_in_a_pipeline(run):
    @T.prim_func
    def main(A: T.Tensor((64, 192), T.float16), Packed: T.Tensor((32, 96), T.uint8), C: T.Tensor((32, 64))):
        with T.Kernel(1, threads=128):
            left = T.alloc_shared((64, 64), T.float16)
            packed = T.alloc_shared((32, 32), T.uint8)
            weights = T.alloc_fragment((32, 64), T.float16)
            total = T.alloc_fragment((32, 64), T.float32)
            T.clear(total)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[0, k * 64], left)
                T.copy(Packed[0, k * 32], packed)
                for i, j in T.Parallel(32, 64):
                    weights[i, j] = (packed[i, j // 2] >> (j % 2 * 4) & 15) - 8
                T.gemm(weights, left, total, transpose_B=True)
            T.copy(total, C)

    a, codes, c = whole(64, 192, dtype="float16"), whole(32, 192, dtype="uint8", low=0, high=16), filled(32, 64)
    run(main, a, pack_nibbles(codes).view(np.uint8), c)
    same(c, (exact(codes) - 8) @ exact(a).T)


def test_unequal_depths_are_refused_with_both_sizes():
    with pytest.raises(tilewright.CompileError, match=r"(?is)(?=.*gemm)(?=.*32)(?=.*48)"):

        @T.prim_func
        def main(C: T.Tensor((64, 64))):
            with T.Kernel(1, threads=128):
                total = T.alloc_fragment((64, 64), T.float32)
                T.gemm(T.alloc_shared((64, 32), T.float16), T.alloc_shared((48, 64), T.float16), total)
