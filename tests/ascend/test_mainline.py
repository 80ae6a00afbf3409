"""The mainline dialect, through lowering to the checking simulator."""

import mainline_kernels
import numpy as np
import pytest

import tilewright
import tilewright.ascend.language as T
from tilewright.ascend.language import simd as S

CASES = """
    vector_add rms_norm softmax tall_softmax threads_that_trade narrow_floats gemm split_k chained_products
    products_of_parts some_threads
"""


@pytest.mark.parametrize("name", CASES.split())
def test_kernels(name):
    function, inputs, expected = getattr(mainline_kernels, name)()
    kernel = tilewright.compile(function, out_idx=-1)
    np.testing.assert_allclose(kernel(*inputs), expected, rtol=1e-5, atol=1e-5)
    assert "tilewright_launch" in kernel.get_kernel_source()


def run_on_tile(body, given=64):
    """`body(tile, x)` runs between a copy of so many elements into a tile of 128, and a copy of its first 64 out."""

    @T.prim_func
    def kernel(x: T.Tensor((128,), "float32"), out: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            tile = T.alloc_shared((128,), "float32")
            T.copy(x[:given], tile[:given])
            body(tile, x)
            T.copy(tile[:64], out)

    return tilewright.compile(kernel, out_idx=-1)(np.arange(128, dtype=np.float32))


def test_warps_exchange_and_loops_diverge():
    @T.macro
    def body(tile, x):
        with T.SimtVF(threads=64):
            thread, total = T.get_thread_binding(), T.alloc_var("float32")
            for step in T.serial(thread):
                if step == 3:
                    break
                total += tile[step + 1]
            tile[thread] = T.warp_reduce_max(tile[thread]) + total

    expected = np.repeat([31, 63], 32) + np.array([0, 1, 3] + [6] * 61)
    np.testing.assert_array_equal(run_on_tile(body), expected)


@pytest.mark.parametrize("is_fenced", [True, False])
def test_loading_what_the_function_stored_needs_a_fence(is_fenced):
    @T.macro
    def body(tile, x):
        with T.SimdVF():
            S.vsts(tile[64], S.vadds(S.vld(tile[0]), 1.0))
            if is_fenced:
                S.mem_bar("VST_VLD")
            S.vsts(tile[0], S.vld(tile[64]))

    if is_fenced:
        np.testing.assert_array_equal(run_on_tile(body), np.arange(1, 65))
    else:
        with pytest.raises(tilewright.CheckError, match=r"(?s)`tile`.*mainline\.py:\d+.*mainline\.py:\d+.*VST_VLD"):
            run_on_tile(body)


def test_one_register_orders_its_own_store_and_load():
    @T.macro
    def body(tile, x):
        with T.SimdVF():
            total = tilewright.language.alloc_var(T.float32x64, init=S.vdup(0, "float32"))
            for _ in T.serial(3):
                total = S.vld(tile[0])
                total = S.vadd(total, total)
                S.vsts(tile[0], total)

    np.testing.assert_array_equal(run_on_tile(body), 8 * np.arange(64))


@pytest.mark.parametrize("lanes", [40, 41])
def test_unwritten_lanes_matter_only_if_they_reach_the_result(lanes):
    @T.macro
    def body(tile, x):
        with T.SimdVF():
            S.vsts(tile[0], S.vdupv(S.vcadd(S.vmuls(S.vld(tile[0]), 2.0), S.update_mask(lanes))))

    if lanes == 40:
        np.testing.assert_array_equal(run_on_tile(body, given=40), np.full(64, 39 * 40))
    else:
        with pytest.raises(tilewright.CheckError, match=r"unwritten part of `tile` reaches `out`"):
            run_on_tile(body, given=40)


@pytest.mark.parametrize(("start", "finding"), [(4, "off the 32-byte grid"), (72, "`tile`")])
def test_a_store_off_the_grid_or_past_the_end_is_found(start, finding):
    @T.macro
    def body(tile, x):
        with T.SimdVF():
            S.vsts(tile[start], S.vld(tile[0]))

    with pytest.raises(tilewright.CheckError, match=finding):
        run_on_tile(body)


@T.macro
def parallel_outside(tile, x):
    for i in T.Parallel(64):
        tile[i] = 0


@T.macro
def global_in_simd(tile, x):
    with T.SimdVF():
        S.vsts(tile[0], S.vdup(x[0], "float32"))


@T.macro
def assigns_outer_variable(tile, x):
    count = T.alloc_var("int32")
    with T.SimtVF():
        count += 1


@T.macro
def fragment_escapes(tile, x):
    with T.SimtVF():
        values = T.alloc_fragment((128,), "float32")
        T.clear(values)
    with T.SimtVF():
        T.copy(values, tile)


@T.macro
def converting_copy(tile, x):
    T.copy(tile, T.alloc_shared((128,), "float16"))


@T.macro
def mixed_registers(tile, x):
    with T.SimdVF():
        S.vadd(S.vld(tile[0]), S.vci(0, "int32"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (parallel_outside, "must stand inside a vector function"),
        (global_in_simd, "which T.SimdVF cannot reach"),
        (assigns_outer_variable, "cannot assign to `count`"),
        (fragment_escapes, "`values`"),
        (converting_copy, "convert inside a vector function"),
        (mixed_registers, "float32x64 and a int32x64"),
    ],
)
def test_misuse_is_refused_at_its_line(body, message):
    with pytest.raises(tilewright.CompileError, match=rf"(?s)(?=.*{message})(?=.*test_mainline\.py:\d+)"):
        run_on_tile(body)


def test_a_tensor_over_the_leading_part_of_a_tile():
    def build(count):
        @T.prim_func
        def kernel(x: T.Tensor((64,), "uint32"), y: T.Tensor((32,), "uint16")):
            with T.Kernel(1):
                words = T.alloc_shared((64,), "uint32")
                T.copy(x, words)
                T.copy(T.Tensor((count,), "uint16", words.data)[:32], y)

        return tilewright.compile(kernel, out_idx=1)

    x = np.arange(64, dtype=np.uint32) * 70001
    np.testing.assert_array_equal(build(32)(x), x.view(np.uint16)[:32])
    with pytest.raises(tilewright.CompileError, match="has 258 bytes, so it cannot lie over the 256 of `words`"):
        build(129)


def test_a_dense_tensor_over_a_strided_one():
    rows, pitch = T.dynamic("rows, pitch")

    @T.prim_func
    def kernel(x: T.StridedTensor((rows, 64), (pitch, 1), "uint8"), y: T.Tensor((32,), "uint16")):
        with T.Kernel(1):
            row = T.alloc_shared((32,), "uint16")
            T.copy(T.Tensor((rows, 32), "uint16", x.data)[1, :], row)
            T.copy(row, y)

    x = np.arange(256, dtype=np.uint8).reshape(2, 128)
    np.testing.assert_array_equal(tilewright.compile(kernel, out_idx=1)(x[:, :64]), x[0, 64:].view(np.uint16))


def test_the_padding_is_what_was_set_last_at_run_time():
    @T.prim_func
    def kernel(x: T.Tensor((3, 6), "float32"), out: T.Tensor((3, 8), "float32")):
        with T.Kernel(1):
            row = T.alloc_shared((8,), "float32")
            T.ascend_set_copy_pad_value(-1.0, dtype="float32")
            for step in T.serial(3):
                T.copy(x[step, :], row[:6], data_select=True)
                T.copy(row, out[step, :])
                if step == 1:
                    T.ascend_set_copy_pad_value(2.0, dtype="float32")

    result = tilewright.compile(kernel, out_idx=-1)(np.zeros((3, 6), np.float32))
    np.testing.assert_array_equal(result[:, 6:], [[-1, -1], [-1, -1], [2, 2]])


def test_cores_make_scalar_stores_to_one_line():
    @T.prim_func
    def kernel(x: T.Tensor((4,), "int32"), step: T.int32):
        with T.Kernel(4) as core:
            x[core * step] += core

    compiled, x = tilewright.compile(kernel), np.ones(4, np.int32)
    compiled(x, 1)
    np.testing.assert_array_equal(x, [1, 2, 3, 4])
    assert "tw::store_through(&x[" in compiled.get_kernel_source()
    assert "tw::load_through(&x[" in compiled.get_kernel_source()
    with pytest.raises(tilewright.CheckError, match="may still be writing"):
        compiled(x, 0)


def test_tensors_made_from_pointers():
    @T.prim_func
    def kernel(table: T.Tensor((2, 2), T.ptr)):
        with T.Kernel(2) as core:
            row = T.alloc_shared((8,), "float32")
            T.copy(T.make_tensor(table[core, 0], (8,), "float32"), row)
            T.copy(row, T.make_tensor(table[core, 1], (8,), "float32"))

    compiled, rows = tilewright.compile(kernel), np.arange(32, dtype=np.float32).reshape(4, 8)
    addresses = np.array([row.ctypes.data for row in rows])
    compiled(addresses.reshape(2, 2))
    np.testing.assert_array_equal(rows[:, 0], [0, 0, 16, 16])
    with pytest.raises(tilewright.CheckError, match="may still be writing"):
        compiled(addresses[[0, 1, 2, 1]].reshape(2, 2))
    with pytest.raises(tilewright.CheckError, match="bad pointer"):
        compiled(np.zeros((2, 2), np.int64))


def test_a_tensor_over_another_may_have_strides_known_at_run_time():
    @T.prim_func
    def kernel(x: T.Tensor((64,), "float32"), gap: T.int32, unused: None, out: T.Tensor((2, 8), "float32")):
        with T.Kernel(1):
            pair = T.alloc_shared((2, 8), "float32")
            T.copy(T.StridedTensor((2, 8), (gap * 8, 1), "float32", data=x.data), pair)
            T.copy(pair, out)

    compiled, x = tilewright.compile(kernel, out_idx=-1), np.arange(64, dtype=np.float32)
    for gap in (0, 7):
        np.testing.assert_array_equal(compiled(x, gap), x.reshape(8, 8)[[0, gap]])
    with pytest.raises(tilewright.CheckError, match="outside"):
        compiled(x, 8)


def test_histograms_woven_stores_and_packed_predicates():
    @T.prim_func
    def kernel(x: T.Tensor((256,), "uint8"), out: T.Tensor((5, 128), "uint16")):
        with T.Kernel(1):
            values, results = T.alloc_shared((256,), "uint8"), T.alloc_shared((5, 128), "uint16")
            T.copy(x, values)
            with T.SimdVF():
                one, equal, at_most = S.vdup(1, "uint16"), S.alloc_var("uint16"), S.alloc_var("uint16")
                equal = at_most = one
                S.dhistv2(equal, S.vld(values[0]), S.pset(8, "PAT_H"))
                S.chistv2(at_most, S.vld(values[0]), bin=1)
                S.vst2(results[0, 0], equal, at_most)
                S.vsts(results[2, 0], S.vdup(1, "uint16", S.pld(values[16], "US")))
                S.vsts(results[3, 0], S.vdup(1, "uint16", S.vnot(S.pld(values[0], "DS"), S.pset(16))))
                S.vsts(results[4, 0], one)
                S.pst(results[4, 8], S.pld(values[0], "US"), "PK")
            T.copy(results, out)

    x = np.random.default_rng(0).integers(0, 256, 256, dtype=np.uint8)
    compiled, bits = tilewright.compile(kernel, out_idx=-1), np.unpackbits(x, bitorder="little")
    result = compiled(x)
    np.testing.assert_array_equal(result[:2].ravel()[::2], 1 + np.bincount(x[:128], minlength=256)[:128])
    np.testing.assert_array_equal(result[:2].ravel()[1::2], 1 + (x <= np.arange(128, 256)[:, None]).sum(axis=1))
    np.testing.assert_array_equal(result[2:4], [bits[128:256], 1 - bits[:512:4]])
    np.testing.assert_array_equal(result[4], [*[1] * 8, *x[:16].view(np.uint16), *[1] * 112])
    assert "::chistv2(" in compiled.get_kernel_source()


def test_padding_stops_at_the_end_of_a_short_buffer():
    @T.prim_func
    def kernel(x: T.Tensor((1,), "float32"), out: T.Tensor((3,), "float32")):
        with T.Kernel(1):
            row = T.alloc_shared((3,), "float32")
            T.copy(x[0:1], row[0:1], pad_value=7)
            T.copy(row, out)

    np.testing.assert_array_equal(tilewright.compile(kernel, out_idx=-1)(np.ones(1, np.float32)), [1, 7, 7])


@pytest.mark.parametrize("dist", ["uniform", "normal"])
def test_a_broadcast_draws_for_each_lane_unless_the_number_has_a_name(dist):
    @T.prim_func
    def kernel(out: T.Tensor((2, 8), "float32")):
        with T.Kernel(1):
            rows = T.alloc_shared((2, 8), "float32")
            with T.SimtVF(threads=1):
                T.rng_init(42, seq=7, off=12)
                for i in T.serial(8):
                    rows[0, i] = T.rng_rand_float(dist=dist)
                T.rng_init(42, seq=7, off=12)
                rows[1, T.Ramp(0, 1, 4)] = T.Broadcast(T.rng_rand_float(dist=dist), 4)
                rows[1, T.Ramp(4, 1, 2)] = T.Broadcast(2 * T.rng_rand_float(dist=dist), 2)
                drawn = T.rng_rand_float(dist=dist)
                rows[1, T.Ramp(6, 1, 2)] = T.Broadcast(drawn, 2)
            T.copy(rows, out)

    singly, together = tilewright.compile(kernel, out_idx=0)()
    assert len(set(singly)) == 8
    np.testing.assert_array_equal(together, [*singly[:4], *(2 * singly[4:6]), singly[6], singly[6]])
