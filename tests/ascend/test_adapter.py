"""The values of the adapter dialect's copies, loops and vector functions."""

import ml_dtypes
import numpy as np
import pytest

import tilewright
import tilewright.language as T
from tilewright import CheckError, CompileError

RANDOM = np.random.default_rng(0)
A, B = RANDOM.uniform(0.5, 2, (2, 4, 32)).astype(np.float32)
ROW, COLUMN = A[0].copy(), B[:, 0].copy()


def computed(body, like, *inputs):
    """Runs `body(result, *tiles)` on copies of the inputs in UB."""
    arrays = [*inputs, *[np.zeros(1, np.uint8)] * (3 - len(inputs)), like]
    a, b, c, d = (T.Tensor(each.shape, str(each.dtype)) for each in arrays)

    def run(sources, out):
        *tiles, result = (T.alloc_ub(each.shape, each.dtype) for each in (*sources[: len(inputs)], out))
        for source, tile in zip(sources, tiles, strict=False):
            T.copy(source, tile)
        T.macro(body)(result, *tiles)
        T.copy(result, out)

    @T.prim_func
    def kernel(x: a, y: b, z: c, out: d):
        with T.Kernel(1, threads=1, is_npu=True):
            run([x, y, z], out)

    compiled = tilewright.compile(kernel, out_idx=3, pass_configs={"tl.ascend_auto_sync": True})
    return compiled(*arrays[:3])


def calling(function, *rest, **keywords):
    def body(*tiles):
        function(*tiles, *rest, **keywords)

    return body


def pairs(values):
    order = np.argsort(-values, kind="stable")
    return np.stack([values[order], order.astype(values.dtype)], 1).ravel()


INTEGERS = RANDOM.integers(-999, 999, (2, 64)).astype(np.int16)
BITS = np.packbits(A > B, bitorder="little")
LISTS = pairs(A[0]), pairs(A[1, :16])
MERGED = np.concatenate(LISTS).reshape(-1, 2)
OFFSETS = (4 * RANDOM.permutation(64)).astype(np.uint32)
FUNCTIONS = {
    "sub": (A - B, [A, B]),
    "div": (A / 3, [A], 3),
    "max": (np.maximum(A, B), [A, B]),
    "pow": (A**B, [A, B]),
    "rsqrt": (A**-0.5, [A]),
    "ln": (np.log(A), [A]),
    "silu": (A / (1 + np.exp(-A)), [A]),
    "leaky_relu": (np.where(A < B, (A - B) / 4, A - B), [A - B], 0.25),
    "clamp": (A.clip(1, 1.5), [A], 1, 1.5, 128),
    "bitwise_xor": (INTEGERS[0] ^ INTEGERS[1], [*INTEGERS]),
    "bitwise_rshift": (INTEGERS >> 3, [INTEGERS], 3),
    "createvecindex": (np.arange(5, 69, dtype=np.int32), [], 5),
    "broadcast": (np.tile(ROW, (4, 1)), [ROW]),
    "row_expand_mul": (A * COLUMN[:, None], [A, COLUMN]),
    "row_expand_sub_experiment": (A - COLUMN[:, None], [A, np.repeat(COLUMN, 8).reshape(4, 8)]),
    "brcb": (np.repeat(ROW, 8), [ROW], 4, 1, 8),
    "transpose": (A.T.copy(), [A]),
    "compare": (BITS, [A, B], "GT"),
    "select": (np.maximum(A, B), [BITS, A, B], "VSEL_TENSOR_TENSOR_MODE"),
    "gather": (A.ravel()[OFFSETS // 4 + 8], [A, OFFSETS], 32),
    "gather_mask": (A.ravel()[1::2].copy(), [A], "P1010"),
    "sort": (pairs(A.ravel()[:100]), [A], 100),
    "topk": (pairs(A.ravel())[:10], [A], 5, 128),
    "merge_sort": (MERGED[np.argsort(-MERGED[:, 0], kind="stable")].ravel(), [*LISTS]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vector_functions(name):
    expected, inputs, *rest = FUNCTIONS[name]
    np.testing.assert_allclose(computed(calling(getattr(T.tile, name), *rest), expected, *inputs), expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [(4, 8), (32,)])
def test_a_row_is_combined_with_its_whole_block(shape):
    blocks = B[:, :8].copy()
    result = computed(calling(T.tile.row_expand_mul_experiment), A, A, blocks.reshape(shape))
    np.testing.assert_array_equal(result, A * np.tile(blocks, 4))


@pytest.mark.parametrize("shape", [(6, 8), (48,)])
@pytest.mark.parametrize("rows", [3, 4])
def test_a_box_that_overhangs_an_inner_axis_fills_a_flatter_tile(shape, rows):
    @T.prim_func
    def kernel(x: T.Tensor((2, rows, 8), "float32"), first: T.int32, y: T.Tensor(shape, "float32")):
        with T.Kernel(1, threads=1, is_npu=True):
            tile = T.alloc_ub(shape, "float32")
            T.copy(x[0:2, first : first + 3, :], tile)
            T.copy(tile, y)

    x = A.ravel()[: 16 * rows].reshape(2, rows, 8)
    result = tilewright.compile(kernel, out_idx=2, pass_configs={"tl.ascend_auto_sync": True})(x, 2)
    np.testing.assert_array_equal(result.reshape(2, 3, 8), np.pad(x, ((0, 0), (0, 2), (0, 0)))[:, 2:5])


def test_gather_mask_takes_a_buffer_as_indices():
    indices = np.uint32([1, 2, 2, 5, 100, 6, 7, 0])
    np.testing.assert_array_equal(computed(calling(T.tile.gather_mask), ROW[:8], A, indices), A.ravel()[indices])


def test_parallel_loops_that_fill_l1_and_drain_l0c_are_copies():
    @T.prim_func
    def kernel(x: T.Tensor((2, 20, 32), "float16"), y: T.Tensor((20, 20), "float16")):
        with T.Kernel(1, is_npu=True):
            operand, total = T.alloc_L1((32, 48), "float16"), T.alloc_L0C((32, 32), "float32")
            for i, j in T.Parallel(32, 48):
                operand[i, j] = x[1, i, j]
            T.gemm_v0(operand, operand, total, transpose_B=True, init=True)
            for i, j in T.Parallel(32, 32):
                y[i, j] = total[i, j]

    x = RANDOM.integers(-3, 4, (2, 20, 32)).astype(np.float16)
    np.testing.assert_array_equal(tilewright.compile(kernel, out_idx=1)(x), x[1] @ x[1].T)


def test_a_load_to_the_corner_of_l1_clears_the_other_rows():
    @T.prim_func
    def kernel(x: T.Tensor((21, 16), "float16"), y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, is_npu=True):
            operand, total = T.alloc_L1((32, 16), "float16"), T.alloc_L0C((32, 32), "float32")
            T.copy(x[:16, :], operand[:16, :])
            T.copy(x[16:, :], operand[16:21, :])
            T.gemm_v0(operand, operand, total, transpose_B=True, init=True)
            T.copy(total, y)

    x = np.arange(21 * 16, dtype=np.float16).reshape(21, 16) % 5
    result = tilewright.compile(kernel, out_idx=1, pass_configs={"tl.ascend_auto_sync": True})(x)
    np.testing.assert_array_equal(result, np.pad(x @ x.T, (0, 11)))


SQUARE = RANDOM.integers(-3, 4, (32, 32)).astype(np.float16)


def multiplied(body, threads=1):
    """Runs `body(x, y, numbers, total)`, where `numbers` counts from 0 and `total` is in L0C."""

    @T.prim_func
    def kernel(x: T.Tensor((2, 32, 32), "float16"), numbers: T.Tensor((2,), "int32"), y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=threads, is_npu=True):
            T.macro(body)(x, y, numbers, T.alloc_L0C((32, 32), "float32"))

    automatic = {"tl.ascend_auto_sync": True, "tl.ascend_auto_cross_core_sync": True}
    return tilewright.compile(kernel, out_idx=2, pass_configs=automatic)(np.stack([SQUARE.T, SQUARE]), np.int32([0, 1]))


def test_a_load_to_a_later_matrix_in_l1_keeps_its_other_rows():
    def body(x, y, numbers, total):
        stages = T.alloc_L1((2, 32, 32), "float16")
        T.copy(x[1, 16:, :], stages[1, 16:, :])
        T.copy(x[1, :16, :], stages[1, :16, :])
        T.gemm_v0(stages[1, :, :], stages[1, :, :], total, init=True)
        T.copy(total, y)

    np.testing.assert_array_equal(multiplied(body), SQUARE @ SQUARE)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_cubes_loops_may_name_values_and_clear(threads):
    def body(x, y, numbers, total):
        left, right = T.alloc_L1((32, 32), "float16"), T.alloc_L1((32, 32), "float16")
        for i, j in T.Parallel(32, 32):
            row = numbers[0] + i
            left[i, j] = x[0, row, j]
            right[i, j] = x[numbers[1], row, j]
            total[i, j] = 0
        T.gemm_v0(left, right, total)
        for i, j in T.Parallel(32, 32):
            value = total[i, j]
            y[i, j] = value

    np.testing.assert_array_equal(multiplied(body, threads), SQUARE.T @ SQUARE)


def test_a_loop_that_drains_l0c_keeps_the_place_that_it_had():
    def body(x, y, numbers, total):
        operand, rows = T.alloc_L1((32, 32), "float16"), T.alloc_ub((2, 32, 32), "float32")
        slot = T.alloc_var("int32", init=numbers[1])
        T.copy(x[1, :, :], operand)
        T.gemm_v0(operand, operand, total, init=True)
        for i, j in T.Parallel(32, 32):
            rows[slot, i, j] = total[i, j]
        slot = 0
        T.copy(rows[1, :, :], y)

    np.testing.assert_array_equal(multiplied(body), SQUARE @ SQUARE)


def test_a_loop_that_fills_l1_cannot_start_before_its_tensor():
    def body(x, y, numbers, total):
        operand = T.alloc_L1((32, 32), "float16")
        for i, j in T.Parallel(32, 32):
            operand[i, j] = x[1, i - 1, j]

    with pytest.raises(CompileError, match="cannot start before axis 1 of `x`"):
        multiplied(body)


def test_a_loop_that_fills_l1_checks_a_start_that_only_the_run_knows():
    def shifted(rows):
        def body(x, y, numbers, total):
            operand = T.alloc_L1((32, 32), "float16")
            for i, j in T.Parallel(32, 32):
                operand[i, j] = x[1, i + rows * numbers[1], j]
            T.gemm_v0(operand, operand, total, init=True)
            T.copy(total, y)

        return multiplied(body)

    moved = np.pad(SQUARE[5:], ((0, 5), (0, 0)))
    np.testing.assert_array_equal(shifted(5), moved @ moved)
    with pytest.raises(tilewright.DeviceError, match="cannot start before axis 1 of `x`"):
        shifted(-1)


@pytest.mark.parametrize(
    ("function", "rest", "results"),
    [
        (T.reduce_max, [], A.max(1)),
        (T.tile.gather_mask, ["P0001"], A.ravel()[::4]),
        (T.tile.sort, [32], pairs(A[0])),
        (T.tile.wholereducemax, [32, 4, 1, 1, 4, "ORDER_ONLY_VALUE"], A.max(1)),
    ],
)
def test_a_shorter_result_keeps_the_rest_of_its_buffer_between_trips(function, rest, results):
    @T.prim_func
    def kernel(x: T.Tensor((4, 32), "float32"), y: T.Tensor((2, 72), "float32")):
        with T.Kernel(1, threads=1, is_npu=True):
            rows, packed = T.alloc_ub((4, 32), "float32"), T.alloc_ub((72,), "float32")
            for trip in T.Pipelined(2, num_stages=2):
                if trip == 0:
                    T.tile.fill(packed, 0)
                T.copy(x, rows)
                function(*((rows, packed) if function is T.reduce_max else (packed, rows)), *rest)
                T.copy(packed, y[trip, :])

    result = tilewright.compile(kernel, out_idx=1, pass_configs={"tl.ascend_auto_sync": True})(A)
    np.testing.assert_array_equal(result, [np.pad(results, (0, 72 - len(results)))] * 2)


def test_two_vector_cores_broadcast_a_tile_to_its_own_shape():
    @T.prim_func
    def kernel(x: T.Tensor((4, 32), "float32"), y: T.Tensor((4, 32), "float32")):
        with T.Kernel(1, threads=2, is_npu=True):
            rows, result = T.alloc_ub((4, 32), "float32"), T.alloc_ub((4, 32), "float32")
            T.copy(x, rows)
            T.tile.broadcast(result, rows)
            T.copy(result, y)

    np.testing.assert_array_equal(
        tilewright.compile(kernel, out_idx=1, pass_configs={"tl.ascend_auto_sync": True})(A), A
    )


def test_blocks_are_reduced_in_place():
    def body(result, a):
        T.tile.block_reduce_max(a, a, 2, 64, 1, 1, 8)
        T.tile.wholereducemax(result, a, 16, 1, 1, 1, 8, "ORDER_ONLY_VALUE")

    assert computed(body, ROW[:1], A) == A.max()


@pytest.mark.parametrize(
    ("function", "inputs", "rest", "message"),
    [
        (T.tile.block_reduce_sum, [A], [1, 65, 1, 1, 8], "the mask is 65"),
        (T.tile.block_reduce_sum, [A], [256, 64, 0, 0, 0], "the number of repeats is 256"),
        (T.tile.block_reduce_sum, [A], [3, 64, 1, 1, 8], "reaches element 135 of .*, but is given 128"),
        (T.tile.wholereducesum, [A], [64, 2, 128, 1, 8], "reaches element 128 of .*, but is given 128"),
        (T.tile.gatherb, [A, OFFSETS * 0 + 4], [1, 1, 8], "the offset 4 is not that of a block"),
        (T.tile.gatherb, [A, OFFSETS * 0 + 512], [1, 1, 8], "reaches element 135"),
        (T.tile.block_reduce_max, [A], [1, 32, 1, 1, 8], "unwritten part of .* reaches"),
    ],
)
def test_masks_and_strides_are_checked(function, inputs, rest, message):
    def body(result, *tiles):
        T.tile.fill(result, 0)
        function(result, *tiles, *rest)

    with pytest.raises(CheckError, match=message):
        computed(body, A, *inputs)


def test_a_shorter_result_fills_the_first_rows_of_a_slice():
    def body(result, a):
        T.tile.fill(result, 0)
        T.tile.gather_mask(result[:, :16], a[:2, :], "P0101")

    np.testing.assert_array_equal(computed(body, A, A), np.pad(A[:2, ::2], ((0, 2), (0, 16))))


def test_two_vector_cores_act_as_one():
    @T.prim_func
    def kernel(x: T.Tensor((4, 32), "float32"), y: T.Tensor((4, 32), "float32"), count: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=2, is_npu=True):
            rows, packed = T.alloc_ub((4, 32), "float32"), T.alloc_ub((4, 32), "float32")
            T.copy(x, rows)
            T.tile.fill(packed, 0)
            T.reduce_max(rows, packed, dim=-1)
            T.copy(packed, y)
            T.atomic_add(count[0], 1)

    count = np.zeros(1, np.int32)
    result = tilewright.compile(kernel, out_idx=1, pass_configs={"tl.ascend_auto_sync": True})(A, count)
    np.testing.assert_array_equal(result.ravel(), np.pad(A.max(1), (0, 124)))
    assert count[0] == 1


def test_select_can_repeat_its_mask():
    expected = np.where(np.tile((A > B)[:2], (2, 1)), A, B)
    np.testing.assert_array_equal(computed(calling(T.tile.select, "VSEL_CMPMASK_SPR"), A, BITS, A, B), expected)


@pytest.mark.parametrize(
    ("mode", "whole", "halves"),
    [
        ("CAST_RINT", [-2, 0, 2, 2], [2048, 2052, -2048, 2050]),
        ("CAST_ROUND", [-3, 1, 2, 3], [2050, 2052, -2050, 2050]),
        ("CAST_FLOOR", [-3, 0, 1, 2], [2048, 2050, -2050, 2050]),
        ("CAST_CEIL", [-2, 1, 2, 3], [2050, 2052, -2048, 2050]),
        ("CAST_TRUNC", [-2, 0, 1, 2], [2048, 2050, -2048, 2050]),
        ("CAST_ODD", None, [2050, 2050, -2050, 2050]),
    ],
)
def test_rounding_modes(mode, whole, halves):
    cast = calling(T.tile.cast, mode, 4)
    assert list(computed(cast, np.zeros(4, np.float16), np.float32([2049, 2051, -2049, 2050]))) == halves
    if whole:
        assert list(computed(cast, np.zeros(4, np.int32), np.float32([-2.5, 0.5, 1.5, 2.5]))) == whole


def test_float16_rounding_over_its_whole_range():
    values = np.ldexp(RANDOM.uniform(-1, 1, 4096), RANDOM.integers(-28, 19, 4096)).astype(np.float32)
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16)
    np.testing.assert_array_equal(computed(calling(T.tile.cast, "CAST_NONE", 4096), expected, values), expected)


def test_reductions():
    def body(result, a):
        T.tile.fill(result, 1.9)
        T.reduce_max(a, result, dim=0, clear=False, real_shape=[3, 32])

    np.testing.assert_array_equal(computed(body, ROW, A), np.maximum(A[:3].max(0), np.float32(1.9)))


def test_scratch_is_destroyed():
    def body(result, a, arena):
        T.tile.sigmoid(result, a, tmp=arena)
        T.tile.add(result, result, arena)

    with pytest.raises(CheckError, match="reaches `out`"):
        computed(body, A, A, B)


def test_parallel_loops():
    def body(result, a, row, column):
        for i, j in T.Parallel(4, 32):
            result[i, j] = T.exp((a[i, j] - column[i]) * row[j])
            result[i, j] = row[j] - result[i, j]
        for i, j in T.Parallel(4, 31):
            result[i, j + 1] += a[3 - i, j] * 2

    expected = ROW - np.exp((A - COLUMN[:, None]) * ROW)
    expected[:, 1:] += 2 * A[::-1, :31]
    np.testing.assert_allclose(computed(body, A, A, ROW, COLUMN), expected, rtol=1e-5, atol=1e-6)


def test_a_load_is_clipped_and_padded():
    length = T.symbolic("length")

    @T.prim_func
    def kernel(x: T.Tensor((length, 20), "float32"), y: T.Tensor((8, 32), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            tile = T.alloc_ub((4, 32), "float32")
            T.copy(x[4 * vid, 0], tile, pad_value=-1)
            T.barrier_all()
            T.copy(tile, y[4 * vid, 0])

    compiled = tilewright.compile(kernel, out_idx=1)
    for rows in (3, 7):
        x = RANDOM.random((rows, 20), np.float32)
        np.testing.assert_array_equal(compiled(x), np.pad(x, ((0, 8 - rows), (0, 12)), constant_values=-1))


@pytest.mark.parametrize("direction", [0, 1])
def test_swizzle_visits_each_tile_once(direction):
    def body(result):
        for tile in T.serial(40):
            result[tile] = T.use_swizzle(tile, 7 * 16, 5 * 16, 16, 16, 16, off=3, dir=direction)

    order = computed(body, np.zeros(40, np.int32))
    assert sorted(order) == list(range(40))
    assert list(order[:4]) == ([0, 1, 2, 5] if direction else [0, 5, 10, 1])


def test_printing(capfd):
    def body(result, a):
        T.printf("%d%% of %.2f is %x\n", 7, a[0], 255)
        T.dump_tensor(a, 5, 4, (2, 2))
        T.copy(a, result)

    values = np.float32([1.5, 2, 3, 4, 5])
    computed(body, values, values)
    first, title, *rows = capfd.readouterr().out.splitlines()
    assert (first, rows) == ("7% of 1.50 is ff", ["[1.5, 2]", "[3, 4]"])
    assert title.endswith("(tag 5), on vector core 0 of block 0:")


@pytest.mark.parametrize(
    ("function", "inputs", "message"),
    [
        (T.tile.add, [A, ROW], "has 128 elements of .*, but 32 of"),
        (T.tile.add, [A, A.astype(np.float16)], "holds float32, but .* holds float16"),
        (T.tile.bitwise_and, [A, A], "the A2/A3 has no `bit_and` of float32"),
        (T.tile.transpose, [A[:2]], "has 128 elements of .*, but 64 of"),
        (T.tile.init_sort_buf, [A], "raw masks and strides"),
        (lambda out, a: T.tile.wholereducesum(out, a, [1, 0], 1, 1, 1, 8), [A], "a mask of single bits"),
        (lambda out, a: T.tile.wholereducesum(out, a, 6.5, 1, 1, 1, 8), [A], "must be whole numbers"),
        (lambda out, a: T.tile.block_reduce_max(out, a[:, :16], 1, 64, 1, 1, 8), [A], "strides of its own, .* gaps"),
        (lambda out, a, at: T.tile.gatherb(out, a, at, 1, 1, 8), [A, A], "offsets are uint32"),
        (T.gemm_v0, [A, A], "operands of this product are in UB, UB and UB"),
    ],
)
def test_refusals(function, inputs, message):
    with pytest.raises(CompileError, match=message):
        computed(calling(function), A, *inputs)


def test_a_loop_index_hides_an_outer_name_only_inside_the_loop():
    def body(result):
        for row in T.serial(2):
            for row in T.serial(8):
                result[row] = row
            result[row] = row - 2

    assert list(computed(body, np.zeros(8, np.int32))) == [0, -1, 2, 3, 4, 5, 6, 7]


def test_a_tensor_may_come_flat_or_longer_but_not_shorter_or_recut():
    @T.prim_func
    def kernel(x: T.Tensor((2, 32), "float32"), y: T.Tensor((2, 32), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            row = T.alloc_ub((32,), "float32")
            T.copy(x[vid, 0], row)
            T.barrier_all()
            T.copy(row, y[vid, 0])

    compiled = tilewright.compile(kernel, out_idx=1)
    for given in (A[:2].ravel(), A):
        np.testing.assert_array_equal(compiled(given), A[:2])
    with pytest.warns(UserWarning, match=r"has shape \(4, 16\), but its memory is read as the declared \(2, 32\)"):
        np.testing.assert_array_equal(compiled(A[:2].reshape(4, 16)), A[:2])
    with pytest.warns(UserWarning, match="declared"), pytest.raises(tilewright.CheckError, match="outside `x`"):
        compiled(A[0])
    ignored = np.zeros((2, 32), np.float32)
    with pytest.warns(UserWarning, match="allocates y itself"):
        np.testing.assert_array_equal(compiled(A, ignored), A[:2])
    assert not ignored.any()
    with pytest.raises(tilewright.ArgumentError, match="takes 1 argument"):
        compiled(A, ignored, ignored)


@pytest.mark.parametrize("configs", [{}, {tilewright.PassConfigKey.TL_ASCEND_AUTO_SYNC: True}])
def test_an_accumulator_can_be_set_to_zero(configs):
    @T.prim_func
    def kernel(a: T.Tensor((32, 32), "float16"), c: T.Tensor((32, 32), "float32"), trips: T.int32):
        with T.Kernel(1, is_npu=True):
            tile, total = T.alloc_L1((32, 32), "float16"), T.alloc_L0C((32, 32), "float32")
            for i, j in T.Parallel(32, 32):
                total[i, j] = 0
            T.copy(a, tile)
            for _ in T.serial(trips):
                T.gemm_v0(tile, tile, total)
            T.copy(total, c)

    compiled = tilewright.compile(kernel, out_idx=1, pass_configs=configs)
    a = (np.arange(1024).reshape(32, 32) % 5).astype(np.float16)
    for trips in (0, 2):
        np.testing.assert_array_equal(compiled(a, trips), trips * (a.astype(np.float32) @ a))
    assert "zeros" in compiled.get_kernel_source()


def test_the_unwritten_bits_of_a_mask_spoil_only_their_own_elements():
    def body(result, a):
        partial = T.alloc_ub((8,), "float32")
        bits = T.alloc_ub((32,), "uint8")
        T.copy(a[:4], partial[:4])
        T.tile.compare(bits, partial, 1.0, "GT")
        T.tile.select(partial, bits, a[:8], 0.0, "VSEL_TENSOR_SCALAR_MODE")
        T.copy(partial[: result.shape[0]], result)

    np.testing.assert_array_equal(computed(body, ROW[:4], ROW), np.where(ROW > 1, ROW, 0)[:4])
    with pytest.raises(CheckError, match="unwritten part of `partial`"):
        computed(body, ROW[:5], ROW)


def test_suggested_tiles_fit_and_divide():
    template = tilewright.carver.MatmulTemplate(M=1024, N=768, K=192)
    hints = template.with_arch(tilewright.carver.arch.ascend.Ascend()).recommend_hints(topk=20)
    assert len(set(hints)) == 20
    assert (hints[0].block, hints[0].rstep) == ((128, 256), (64,))  # One tile for each of the 24 cores.
    for hint in hints:
        assert 1024 % hint.block[0] == 768 % hint.block[1] == 192 % hint.rstep[0] == 0
        assert hint.block[0] * hint.block[1] * 4 <= 128 << 10
    with pytest.raises(tilewright.CompileError, match="only for Ascend"):
        template.recommend_hints()


def elementwise(function, source, result, count):
    @T.prim_func
    def kernel(x: T.Tensor((count,), source), y: T.Tensor((count,), result)):
        with T.Kernel(T.ceildiv(count, 8192), threads=1, is_npu=True) as cid:
            given, made = T.alloc_ub((8192,), source), T.alloc_ub((8192,), result)
            T.copy(x[cid * 8192], given)
            function(made, given)
            T.copy(made, y[cid * 8192])

    return tilewright.compile(kernel, out_idx=1, pass_configs={tilewright.PassConfigKey.TL_ASCEND_AUTO_SYNC: True})


@pytest.mark.parametrize("narrow", [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)], ids=str)
def test_every_16_bit_float_converts_and_every_tie_rounds(narrow):
    every = np.arange(1 << 16, dtype=np.uint16).view(narrow)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        ties = (wide / 2 + np.roll(wide, 1) / 2).view(np.uint32)
        near = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
        expected = near.astype(narrow).astype(np.float32)
    np.testing.assert_array_equal(
        elementwise(lambda y, x: T.copy(x, y), narrow.name, "float32", len(every))(every), wide
    )
    rounded = elementwise(lambda y, x: T.copy(x, y), "float32", narrow.name, len(near))(near)
    np.testing.assert_array_equal(rounded.astype(np.float32), expected)


def test_exp_is_the_exact_value_rounded():
    x = np.concatenate([np.linspace(-120, 100, 50_000), [np.nan, np.inf, -np.inf, 0, 1e30, -1e30]]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = np.exp(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_array_equal(elementwise(T.tile.exp, "float32", "float32", len(x))(x), expected)


def test_hand_indexed_halves_share_memory_between_loops():
    def build(lag):
        @T.prim_func
        def kernel(x: T.Tensor((4, 16384), "float32"), y: T.Tensor((2, 4, 16384), "float32")):
            with T.Kernel(1, threads=1, is_npu=True):
                first, second = T.alloc_ub((2, 16384), "float32"), T.alloc_ub((2, 16384), "float32")
                for _ in T.serial(2):
                    for row in T.serial(4):
                        T.copy(x[row, :], first[row % 2, :])
                        T.copy(first[(row + lag) % 2, :], y[0, row, :])
                    for row in T.serial(4):
                        if row < 3:
                            T.copy(x[3 - row, :], second[row % 2, :])
                        else:
                            T.copy(x[0, :], second[row % 2, :])
                        T.copy(second[row % 2, :], y[1, row, :])

        keys = tilewright.PassConfigKey
        configs = {keys.TL_ASCEND_AUTO_SYNC: True, keys.TL_ASCEND_MEMORY_PLANNING: True}
        return tilewright.compile(kernel, out_idx=1, pass_configs=configs)

    x = np.random.default_rng(0).random((4, 16384), np.float32)
    np.testing.assert_array_equal(build(0)(x), [x, x[::-1]])
    with pytest.raises(tilewright.CompileError, match="do not fit in the UB"):
        build(1)  # It reads the half that the round before left.
