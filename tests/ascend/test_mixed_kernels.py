"""Mainline kernels in which the cube and the vector cores share work, buffers and scalars."""

import numpy as np
import pytest

import tilewright
import tilewright.ascend.language as T
from tilewright import CheckError, CompileError, layout

X = np.random.default_rng(0).integers(-9, 10, (4, 32, 32)).astype(np.float16)
SQUARES = X.astype(np.float32) @ X.swapaxes(1, 2)


def run(body, **options):
    """`body(x, out, vid, tile, sums, rows)` has a matrix in each of L1, L0C and UB."""

    @T.prim_func
    def kernel(x: T.Tensor(X.shape, "float16"), out: T.Tensor((2, *X.shape), "float32")):
        with T.MixedKernel(1) as (_, vid):
            tile, sums = T.alloc_l1((32, 32), "float16"), T.alloc_l0c((32, 32), "float32")
            body(x, out, vid, tile, sums, T.alloc_shared((32, 32), "float32"))

    out = np.zeros((2, *X.shape), np.float32)
    compiled = tilewright.compile(kernel, **options)
    compiled(X, out)
    assert "tilewright_launch" in compiled.get_kernel_source()
    return out


@T.macro
def square(x, index, tile, sums):
    T.copy(x[index, :, :], tile)
    T.gemm(tile, tile, sums, transpose_B=True, clear_accum=True)


def squares_where(chosen):
    return np.where(np.array(chosen, bool)[..., None, None], SQUARES, 0)


@pytest.mark.parametrize("way", ["branch", "argument", "both"])
def test_a_product_goes_to_the_core_that_asks_for_it(way):
    @T.macro
    def body(x, out, vid, tile, sums, rows):
        T.annotate_buffer_versions({rows: 2})
        for step in T.serial(4):
            square(x, step, tile, sums)
            is_mine = way == "both" or vid == step % 2
            if way != "branch":
                T.copy(sums, rows, sub_blockid=step % 2 if way == "argument" else None)
            if is_mine:
                if way == "branch":
                    T.copy(sums, rows)
                T.copy(rows, out[vid, step, :, :])

    np.testing.assert_array_equal(
        run(body), squares_where(1 if way == "both" else [[1, 0, 1, 0], [0, 1, 0, 1]]) + np.zeros((2, 1, 1, 1))
    )


def test_the_cube_follows_the_variables_and_jumps_of_each_vector_core():
    @T.macro
    def body(x, out, vid, tile, sums, rows):
        count = T.alloc_var("int32")
        for step in T.serial(4):
            if step > 2 * vid:
                break
            count += 1
        for step in T.serial(count):
            square(x, step, tile, sums)
            T.copy(sums, out[vid, step, :, :])
        with T.SimtVF(threads=1):
            out[vid, 3, 0, 0] = count

    expected = squares_where([[1, 0, 0, 0], [1, 1, 1, 0]])
    expected[:, 3, 0, 0] = 1, 3
    np.testing.assert_array_equal(run(body), expected)


def test_common_cube_work_is_not_repeated_for_a_jump():
    @T.macro
    def body(x, out, vid, tile, sums, rows):
        for step in T.serial(4):
            if step > vid:
                break
            square(x, step, tile, sums)

    with pytest.raises(CompileError, match="one of them may leave its loop alone"):
        run(body)


def voting(x, out, vid, tile, sums, rows):
    votes, verdict = T.alloc_ss((2,)), T.alloc_ss((1,))
    for step in T.serial(4):
        T.copy(x[step, :, :], T.view(rows, (64, 32), "float16")[:32, :])
        votes[vid] = T.view(rows, (64, 32), "float16")[0, vid + 2] > 0
        verdict[0] = T.view(votes, (1,), "uint64")[0] != 0
        if verdict[0] != 0:
            square(x, step, tile, sums)
            T.copy(sums, out[0, step, :, :])


def test_the_vector_cores_steer_the_cube_through_ss():
    chosen = (X[:, 0, 2:4] > 0).any(axis=1)
    assert 0 < chosen.sum() < 4
    np.testing.assert_array_equal(run(T.macro(voting))[0], squares_where(chosen))


def test_ss_is_checked():
    @T.macro
    def racing(x, out, vid, tile, sums, rows):
        words = T.alloc_ss((1,))
        words[0] = vid

    @T.macro
    def in_a_function(x, out, vid, tile, sums, rows):
        words = T.alloc_ss((1,))
        with T.SimtVF(threads=1):
            words[0] = 1

    @T.macro
    def overfull(x, out, vid, tile, sums, rows):
        words = T.alloc_ss((769,))
        words[vid] = 1

    with pytest.raises(CheckError, match="writes `words` while pipe S of vector core 0"):
        run(racing)
    with pytest.raises(CompileError, match="only scalar code"):
        run(in_a_function)
    with pytest.raises(CompileError, match="do not fit in the SS"):
        run(overfull)


def test_a_lower_stage_takes_effect_first():
    @T.macro
    def body(x, out, vid, tile, sums, rows):
        for step in T.Pipelined(4, annotations={"enable_offset": True}):
            with T.Stage(2):
                T.copy(sums, out[0, step, :, :])
            with T.Stage(1):
                T.gemm(tile, tile, sums, transpose_B=True, clear_accum=True)
            T.copy(x[step, :, :], tile)

    np.testing.assert_array_equal(run(body)[0], SQUARES)


@pytest.mark.parametrize(("mode", "sources"), [("counter", [0, 1, 0, 1]), ("write_counter", [0, 1, 1, 1])])
def test_an_owner_comes_back_to_what_a_version_holds(mode, sources):
    @T.macro
    def body(x, out, vid, tile, sums, rows):
        T.annotate_buffer_versions({tile: (2, mode)})
        for step in T.serial(4, annotations={"multi_buffer_eligible": [tile]}):
            for _ in T.serial(1 - step // 2):
                T.copy(x[step, :, :], tile)
            T.gemm(tile, tile, sums, transpose_B=True, clear_accum=True)
            T.copy(sums, out[0, step, :, :])

    np.testing.assert_array_equal(run(body)[0], SQUARES[sources])


def test_l0_is_filled_in_parts_and_each_view_has_its_own_orientation():
    def build(pitch):
        @T.macro
        def body(x, out, vid, tile, sums, rows):
            left, right = T.alloc_l0a((32, 32), "float16"), T.alloc_l0b((32, 32), "float16")
            T.copy(x[0, :, :], tile)
            T.copy(tile, left)
            for index, operand in enumerate([right, T.view(right)]):
                T.copy(tile[16:, :], operand[:16, :], l0_pitch=pitch)
                T.copy(tile[:16, :], operand[16:, :], l0_pitch=pitch)
                T.gemm(left, operand, sums, transpose_B=index == 0, clear_accum=True)
                T.copy(sums, out[0, index, :, :])

        return body

    left, right = X[0].astype(np.float32), np.roll(X[0], 16, axis=0)
    np.testing.assert_array_equal(run(build(2))[0, :2], [left @ right.T, left @ right])
    with pytest.raises(CompileError, match="needs `l0_pitch`"):
        run(build(None))


def test_ub_in_blocks_of_columns_keeps_logical_indices():
    @T.macro
    def body(x, out, vid, tile, sums, rows):
        plain = T.alloc_shared((32, 32), "float32")
        T.annotate_layout({rows: layout.make_ascend_l0c_layout(rows)})
        square(x, 0, tile, sums)
        T.copy(sums, rows)
        T.copy(rows, out[vid, 0, :, :])
        with T.SimtVF(threads=32):
            T.copy(rows, plain)
        with T.SimdVF():
            T.simd.vsts(plain[30, 0], T.simd.vld(rows[4, 16]))
        T.copy(plain, out[vid, 1, :, :])

    stored, logical = run(body)[1, :2]
    np.testing.assert_array_equal(stored.reshape(2, 32, 16), SQUARES[0].reshape(32, 2, 16).swapaxes(0, 1))
    np.testing.assert_array_equal(logical, [*SQUARES[0, :30], *SQUARES[0, 4:8, 16:].reshape(2, 32)])


@pytest.mark.parametrize("way", ["converted", "packed by hand"])
def test_a_vector_core_fills_l1(way):
    @T.macro
    def body(x, out, vid, tile, sums, rows):
        halves, packed = T.alloc_shared((32, 32), "float16"), T.alloc_shared((2, 33, 16), "float16")
        if vid == 1:
            T.copy(x[0, :, :], halves)
            with T.SimtVF(threads=32):
                for i, j in T.Parallel(32, 32):
                    rows[i, j] = packed[j // 16, i, j % 16] = halves[i, j]
            if way == "converted":
                T.copy(rows, tile)
            else:
                T.ascend_nd2nz_post_copy(tile[0, 0], packed[0, 0, 0], 32, 32, src_pitch=33, dst_pitch=32, dtype="half")
        T.gemm(tile, tile, sums, transpose_B=True, clear_accum=True)
        T.copy(sums, out[0, 0, :, :])

    np.testing.assert_array_equal(run(body)[0, 0], SQUARES[0])


@pytest.mark.parametrize("first", [0, 3])
def test_a_batch_goes_into_l1_matrix_by_matrix(first):
    @T.macro
    def body(x, out, vid, tile, sums, rows):
        pair = T.alloc_l1((2, 32, 32), "float16")
        T.copy(x[:2, :, :], pair)
        T.copy(x[first : first + 2, :, :], pair, transpose=True)
        for index in T.serial(2):
            T.gemm(pair[index, :, :], pair[index, :, :], sums, transpose_B=True, clear_accum=True)
            T.copy(sums, out[0, index, :, :])

    held = np.array([X[first].T, X[1].T if first == 0 else X[1]], np.float32)
    np.testing.assert_array_equal(run(body)[0, :2], held @ held.swapaxes(1, 2))


def test_given_addresses_may_not_overlap():
    def build(address):
        @T.macro
        def body(x, out, vid, tile, sums, rows):
            other = T.alloc_l1((32, 32), "float16")
            T.annotate_buffer_addresses({tile: 1024, other: address})
            square(x, 0, tile, sums)
            square(x, 1, other, sums)
            T.copy(sums, out[0, 0, :, :])

        return body

    np.testing.assert_array_equal(run(build(3072))[0, 0], SQUARES[1])
    with pytest.raises(CompileError, match="`other` is given bytes 2560 to 4607, and `tile` has 1024 to 3071"):
        run(build(2560))


def test_compile_flags_release_the_reserve_of_ub():
    @T.macro
    def body(x, out, vid, tile, sums, rows):
        whole = T.alloc_shared((2048, 32), "float32")
        T.fill(whole[2016:, :], 7)
        T.copy(whole[2016:, :], out[vid, 0, :, :])

    flags = ["--cce-disable-vf-stack-reserved-ubuf", "--cce-disable-asc-reserved-ubuf"]
    assert (run(body, compile_flags=flags)[:, 0] == 7).all()
    with pytest.raises(CompileError, match="262,144 of 260,096 usable bytes"):
        run(body, compile_flags=flags[:1])


def test_unit_flags_order_a_product_and_its_drain():
    def build(unit_flag):
        @T.macro
        def body(x, out, vid, tile, sums, rows):
            T.copy(x[0, :, :], tile)
            T.ascend_set_flag("MTE2_MTE1", 0)
            T.ascend_wait_flag("MTE2_MTE1", 0)
            T.gemm(tile, tile, sums, transpose_B=True, clear_accum=True, unit_flag_ctrl=unit_flag)
            T.copy(sums, out[0, 0, :, :], unit_flag_ctrl=unit_flag)

        return body

    by_hand = {tilewright.PassConfigKey.TL_ENABLE_AUTO_SCHEDULE: False}
    np.testing.assert_array_equal(run(build(3), pass_configs=by_hand)[0, 0], SQUARES[0])
    with pytest.raises(CheckError, match="FIX reads `sums` while pipe M"):
        run(build(0), pass_configs=by_hand)


def test_a_simt_function_cannot_index_an_outer_array_by_its_threads():
    @T.macro
    def body(x, out, vid, tile, sums, rows):
        pair = T.alloc_local((2,), "float32")
        pair[0], pair[1] = 1.0, 2.0
        with T.SimtVF(threads=2):
            out[vid, 0, 0, T.get_thread_binding()] = pair[vid * T.get_thread_binding()]

    with pytest.raises(CompileError, match=r"indexing `pair` inside T\.SimtVF"):
        run(body)
