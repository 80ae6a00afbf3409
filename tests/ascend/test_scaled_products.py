"""Block-scaled products, and the tile schedulers that deal them out."""

import ml_dtypes
import numpy as np
import pytest

import tilewright
import tilewright.ascend.language as T
from tilewright import CheckError, CompileError

FP8, FP4 = "float8_e4m3fn", "float4_e2m1fn"
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def operand(rng, rows, depth, dtype, is_flipped=False):
    """Its bytes as they are stored, its scales in pairs by (depth, row), and the values that the two stand for."""
    codes = rng.integers(0, 16, (rows, depth), dtype=np.uint8)
    scales = rng.integers(125, 130, (rows, -(-depth // 64) * 2), dtype=np.uint8)
    values = E2M1[codes] * np.repeat(2.0 ** (scales.astype(int) - 127), 32, axis=1)[:, :depth]
    codes = np.ascontiguousarray(codes.T if is_flipped else codes)
    stored = codes[:, ::2] | codes[:, 1::2] << 4 if dtype == FP4 else E2M1[codes].astype(ml_dtypes.float8_e4m3fn)
    return stored.view(np.uint8), np.ascontiguousarray(scales.view(np.uint16).T), values


def product(m, n, k, dtype, *, is_direct, is_flipped=False, skips=None, disabled=()):
    depth, pack = -(-k // 64) * 64, 2 if dtype == FP4 else 1
    order = -1 if is_flipped else 1
    (a_rows, a_columns), (b_rows, b_columns) = (m, k)[::order], (n, k)[::order]

    @T.prim_func
    def kernel(
        a: T.Tensor((a_rows, a_columns // pack), "uint8"),
        sa: T.Tensor((depth // 64, m), "uint16"),
        b: T.Tensor((b_rows, b_columns // pack), "uint8"),
        sb: T.Tensor((depth // 64, n), "uint16"),
        c: T.Tensor((m, n), "float32"),
    ):
        with T.Kernel(1):
            a1, b1 = T.alloc_l1((m, depth)[::order], dtype), T.alloc_l1((n, depth)[::order], dtype)
            sa1, sb1 = T.alloc_l1((m, depth // 64), "uint16"), T.alloc_l1((n, depth // 64), "uint16")
            sums = T.alloc_l0c((m, n), "float32")
            T.copy(T.view(a, (a_rows, a_columns), dtype), a1[:a_rows, :a_columns])
            T.copy(T.view(b, (b_rows, b_columns), dtype), b1[:b_rows, :b_columns])
            T.copy(sa, sa1, transpose=True)
            T.copy(sb, sb1, transpose=True)
            flips = {"transpose_A": is_flipped, "transpose_B": not is_flipped}
            if is_direct:
                a0, b0 = T.alloc_l0a((m, 64)[::order], dtype), T.alloc_l0b((n, 64)[::order], dtype)
                sa0, sb0 = T.alloc_l0a_sf(a0, sf_shape=(m, 1)), T.alloc_l0b_sf(b0, sf_shape=(n, 1))
                T.annotate_buffer_versions({a0: 2, b0: 2})
                for step in T.serial(depth // 64):
                    T.copy(a1[(0, 64 * step)[::order]], a0)
                    T.copy(b1[(0, 64 * step)[::order]], b0)
                    T.copy(sa1[0, step], sa0)
                    if skips != "scales":
                        T.copy(sb1[0, step], sb0)
                    T.gemm_blockscaled(
                        a0, b0, sums, sa0, sa0 if skips == "pairing" else sb0, clear_accum=step == 0, **flips
                    )
            else:
                T.gemm_blockscaled(a1, b1, sums, sa1, sb1, clear_accum=True, **flips)
            T.copy(sums, c)

    rng = np.random.default_rng(0)
    *a, left = operand(rng, m, k, dtype, is_flipped)
    *b, right = operand(rng, n, k, dtype, is_flipped)
    compiled = tilewright.compile(kernel, out_idx=-1, pass_configs={"tilewright.disable": list(disabled)})
    return compiled, [*a, *b], left @ right.T


@pytest.mark.parametrize("dtype", [FP8, FP4])
@pytest.mark.parametrize("is_direct", [False, True])
@pytest.mark.parametrize(
    ("m", "n", "k", "is_flipped"),
    [(32, 16, 128, False), (17, 33, 130, False), (64, 64, 67, True), (256, 16, 640, False)],
)
def test_products(m, n, k, is_flipped, is_direct, dtype):
    kernel, inputs, expected = product(m, n, k, dtype, is_direct=is_direct, is_flipped=is_flipped)
    np.testing.assert_array_equal(kernel(*inputs), expected)


def test_extreme_scales_cancel_and_the_last_is_nan():
    kernel, (a, sa, b, sb), expected = product(16, 16, 64, FP8, is_direct=False)
    sa, sb = sa + np.uint16(125 * 0x101), sb - np.uint16(125 * 0x101)
    sa[0, 3] |= 0xFF
    expected[3] = np.nan
    np.testing.assert_array_equal(kernel(a, sa, b, sb), expected)


@pytest.mark.parametrize("dtype", [FP8, FP4])
def test_scales_lie_beside_their_tile_and_reach_the_device_source(dtype):
    kernel, _, _ = product(32, 16, 128, dtype, is_direct=True)
    assert f"SCALE_A: {256 if dtype == FP8 else 128} of 4,096 usable bytes" in kernel.get_lowered_ir()
    source = kernel.get_kernel_source()
    assert "tw::load_scales<32, 4, true>" in source
    assert "pto::TMATMUL_MX(tw_c, tw_c, tw_a, tw_a_scales, tw_b, tw_b_scales);" in source


def test_scales_are_checked():
    kernel, inputs, _ = product(16, 16, 64, FP8, is_direct=True, skips="scales")
    with pytest.raises(CheckError, match="unwritten part of `sb0` reaches `c`"):
        kernel(*inputs)
    with pytest.raises(CompileError, match="`sa0` does not hold the scales of `b0`"):
        product(16, 16, 64, FP8, is_direct=True, skips="pairing")


def test_every_flag_of_a_scaled_product_is_needed():
    flags = product(16, 16, 256, FP8, is_direct=True)[0].get_lowered_ir().count("_flag")
    assert flags > 10
    for number in range(flags):
        kernel, inputs, _ = product(16, 16, 256, FP8, is_direct=True, disabled=[f"flag_{number}"])
        with pytest.raises(CheckError):
            kernel(*inputs)


def test_scales_outlast_the_reloading_of_their_tile():
    @T.prim_func
    def kernel(x: T.Tensor((3, 16, 64), FP8), s: T.Tensor((16, 2), "uint8"), out: T.Tensor((3, 16, 16), "float32")):
        with T.Kernel(1):
            x1, s1, sums = T.alloc_l1((16, 64), FP8), T.alloc_l1((16, 2), "uint8"), T.alloc_l0c((16, 16), "float32")
            a, b = T.alloc_l0a((16, 64), FP8), T.alloc_l0b((16, 64), FP8)
            sa, sb = T.alloc_l0a_sf(a, "uint8"), T.alloc_l0b_sf(b, "uint8")
            T.annotate_buffer_versions({a: 2, b: 2})
            T.copy(s, s1)
            T.copy(s1, sa)
            T.copy(s1, sb)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(x[step, :, :], x1)
                T.copy(x1, a)
                T.copy(x1, b)
                T.gemm_blockscaled(a, b, sums, sa, sb, transpose_B=True, clear_accum=True)
                T.copy(sums, out[step, :, :])

    rng = np.random.default_rng(1)
    x, s = rng.integers(-3, 4, (3, 16, 64)), rng.integers(126, 129, (16, 2))
    scaled = x * np.repeat(2.0 ** (s - 127), 32, axis=1)
    result = tilewright.compile(kernel, out_idx=-1)(x.astype(ml_dtypes.float8_e4m3fn), s.astype(np.uint8))
    np.testing.assert_array_equal(result, scaled @ scaled.swapaxes(1, 2))


def visits(make, describe, ends=(0,)):
    """What `describe` says of each tile, in the order of their numbers, when three cores share them."""

    @T.prim_func
    def kernel(layout: T.Tensor((len(ends),), "int32"), log: T.Tensor((256, 8), "int32")):
        with T.Kernel(3) as core:
            tiles = make(block_m=16, block_n=16, num_cores=3, layout=layout)
            tiles.init(core)
            while tiles.valid():
                for column, value in enumerate([*tiles.tile(), *describe(tiles)]):
                    log[tiles.linear_idx, column] = value
                tiles.next_block()

    log = np.full((256, 8), -1, np.int32)
    tilewright.compile(kernel)(np.array(ends, np.int32), log)
    return [tuple(row[row >= 0]) for row in log if row[0] >= 0]


def tiles_of(rows, columns, *rest, top=0):
    return [
        (top + i, j, min(rows - i, 16), min(columns - j, 16), *rest)
        for i in range(0, rows, 16)
        for j in range(0, columns, 16)
    ]


@pytest.mark.parametrize("options", [{}, {"xor_n": False, "snake": False}, {"group_m": 8}])
def test_a_scheduler_visits_each_tile_once_and_a_wave_shares_its_operands(options):
    found = visits(
        lambda layout, **sizes: T.AscendTileScheduler(shape_m=150, shape_n=300, **sizes, **options), lambda _: []
    )
    assert sorted(found) == tiles_of(150, 300)
    height = options.get("group_m", 4)
    assert sorted(found[:32]) == tiles_of(16 * height, 512 // height)
    if not options:
        assert [(i // 16, j // 16) for i, j, *_ in found[4:8] + found[76:78]] == [
            (0, 1),
            (1, 0),
            (2, 3),
            (3, 2),
            (4, 8),
            (5, 9),
        ]


def test_batched_scheduler():
    def make(layout, **sizes):
        return T.AscendBatchedTileScheduler(shape_m=20, shape_n=40, num_groups=layout[0], **sizes)

    assert visits(make, lambda tiles: [tiles.batch()], [2]) == tiles_of(20, 40, 0) + tiles_of(20, 40, 1)


ENDS = [0, 20, 64, 64, 70]  # With an alignment of 64, groups 1 and 4 have 20 and 6, and the others nothing.


def test_scheduler_of_groups_of_rows():
    def make(layout, **sizes):
        return T.AscendMGroupedTileScheduler(
            shape_m=128, shape_n=40, grouped_layout=layout, num_groups=5, alignment=64, **sizes
        )

    assert visits(make, lambda tiles: [tiles.group()], ENDS) == tiles_of(32, 40, 1) + tiles_of(16, 40, 4, top=64)


def test_scheduler_of_groups_of_depth():
    def make(layout, **sizes):
        groups = {"grouped_layout": layout, "num_groups": 5, "alignment": 64}
        return T.AscendKGroupedTileScheduler(shape_m=20, shape_n=16, shape_k=70, **groups, **sizes)

    assert visits(make, lambda tiles: tiles.group(), ENDS) == tiles_of(20, 16, 1, 0, 20, 0) + tiles_of(
        20, 16, 4, 64, 6, 1
    )
