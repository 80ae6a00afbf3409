"""What the compiler decides for an Ascend kernel: cores, versions, addresses and flags. The simulator judges them."""

import re

import numpy as np
import pytest

import tilewright
import tilewright.language as T
from tilewright import CheckError, CompileError, PassConfigKey

AUTOMATIC = {
    PassConfigKey.TL_ASCEND_AUTO_SYNC: True,
    PassConfigKey.TL_ASCEND_AUTO_CV_SYNC: True,
    PassConfigKey.TL_ASCEND_MEMORY_PLANNING: True,
}


def small_integers(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def build(kernel, *disabled, **settings):
    return tilewright.compile(kernel, **settings, pass_configs={**AUTOMATIC, "tilewright.disable": list(disabled)})


def streamed_add(stages):
    @T.prim_func
    def kernel(a: T.Tensor((13, 40), "float32"), b: T.Tensor((13, 40), "float32"), c: T.Tensor((13, 40), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            left = T.alloc_ub((64,), "float32")
            right = T.alloc_ub((64,), "float32")
            total = T.alloc_ub((64,), "float32")
            for trip in T.Pipelined(7, num_stages=stages):
                T.copy(a[2 * trip + vid, 0], left)
                T.copy(b[2 * trip + vid, 0], right)
                T.tile.add(total, left, right)
                T.copy(total, c[2 * trip + vid, 0])

    a, b = small_integers((2, 13, 40), np.float32)
    return kernel, (a, b), a + b, {"out_idx": 2}


def test_only_an_optimisation_that_no_target_knows_is_refused():
    kernel, inputs, expected, settings = streamed_add(2)
    np.testing.assert_array_equal(build(kernel, "tma", **settings)(*inputs), expected)
    with pytest.raises(tilewright.CompileError, match="there is no optimisation called `flag3`"):
        build(kernel, "flag3", **settings)


def chained_products(threads=2, platform="A3"):
    """relu(a b) b, for each of three a, through both cores and back."""

    @T.prim_func
    def kernel(a: T.Tensor((96, 32), "float16"), b: T.Tensor((32, 32), "float16"), c: T.Tensor((96, 32), "float32")):
        with T.Kernel(1, threads=threads, is_npu=True):
            left = T.alloc_shared((32, 32), "float16")
            right = T.alloc_shared((32, 32), "float16")
            total = T.alloc_fragment((32, 32), "float32")
            wide = T.alloc_shared((32, 32), "float32")
            narrow = T.alloc_shared((32, 32), "float16")
            middle = T.alloc_shared((32, 32), "float16")
            T.copy(b, right)
            for trip in T.serial(3):
                T.copy(a[32 * trip, 0], left)
                T.gemm_v0(left, right, total, init=True)
                T.copy(total, wide)
                for i, j in T.Parallel(32, 32):
                    wide[i, j] = T.max(wide[i, j], 0.0)
                T.copy(wide, narrow)
                T.copy(narrow, middle)
                T.gemm_v0(middle, right, total, init=True)
                T.copy(total, c[32 * trip, 0])

    a, b = small_integers((96, 32), np.float16), small_integers((32, 32), np.float16, 1)
    return kernel, (a, b), np.maximum(a @ b.astype(np.float32), 0) @ b, {"out_idx": 2, "platform": platform}


def listed_apart():
    """The vector loop comes first in the source, and the two loops share one slot."""

    @T.prim_func
    def kernel(a: T.Tensor((64, 16), "float16"), c: T.Tensor((64, 16), "float32"), slot: T.Tensor((16, 16), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            operand = T.alloc_L1((16, 16), "float16")
            total = T.alloc_L0C((16, 16), "float32")
            half = T.alloc_ub((8, 16), "float32")
            for trip in T.serial(4):
                T.copy(slot[8 * vid, 0], half)
                T.copy(half, c[16 * trip + 8 * vid, 0])
            for trip in T.serial(4):
                T.copy(a[16 * trip, 0], operand)
                T.gemm_v0(operand, operand, total, transpose_B=True, init=True)
                T.copy(total, slot)

    a = small_integers((4, 16, 16), np.float32)
    expected = (a @ a.transpose(0, 2, 1)).reshape(64, 16)
    return kernel, (a.reshape(64, 16).astype(np.float16),), expected, {"out_idx": 1, "workspace_idx": 2}


def reused_addresses():
    @T.prim_func
    def kernel(a: T.Tensor((4, 20000), "float32"), c: T.Tensor((4, 20000), "float32")):
        with T.Kernel(1, threads=1, is_npu=True):
            carried = T.alloc_ub((20000,), "float32")
            first = T.alloc_ub((20000,), "float32")
            second = T.alloc_ub((20000,), "float32")
            for row in T.serial(4):
                if row == 0:
                    T.tile.fill(carried, 0.0)
                T.copy(a[row, 0], first)
                T.tile.add(carried, carried, first)
                T.tile.mul(second, carried, carried[0])
                T.copy(second, c[row, 0])

    a = small_integers((4, 20000), np.float32)
    return kernel, (a,), a.cumsum(0) * a.cumsum(0)[:, :1], {"out_idx": 1}


def carried_in_l1(is_first_loaded=False):
    """A product reads what the vector cores stored in the trip before. The last store is read after the loop."""

    @T.prim_func
    def kernel(a: T.Tensor((64, 16), "float16"), c: T.Tensor((64, 16), "float32")):
        with T.Kernel(1, threads=2, is_npu=True):
            staged = T.alloc_ub((16, 16), "float16")
            operand = T.alloc_L1((16, 16), "float16")
            total = T.alloc_L0C((16, 16), "float32")
            if is_first_loaded:
                T.copy(a[0, 0], operand)
            else:
                T.copy(a[0, 0], staged)
                T.copy(staged, operand)
            for trip in T.serial(3):
                T.gemm_v0(operand, operand, total, transpose_B=True, init=True)
                T.copy(total, c[16 * trip, 0])
                T.copy(a[16 * trip + 16, 0], staged)
                T.copy(staged, operand)
            T.gemm_v0(operand, operand, total, transpose_B=True, init=True)
            T.copy(total, c[48, 0])

    a = small_integers((4, 16, 16), np.float32)
    return kernel, (a.reshape(64, 16).astype(np.float16),), (a @ a.transpose(0, 2, 1)).reshape(64, 16), {"out_idx": 1}


KERNELS = {
    "serial": lambda: streamed_add(0),
    "two versions": lambda: streamed_add(2),
    "three versions": lambda: streamed_add(3),
    "one vector core": lambda: chained_products(1),
    "two vector cores": chained_products,
    "direct paths": lambda: chained_products(1, "A5"),
    "two cores of the 950": lambda: chained_products(2, "A5"),
    "listed apart": listed_apart,
    "reused addresses": reused_addresses,
}


@pytest.mark.parametrize("name", KERNELS)
def test_deleting_any_flag_is_reported(name):
    """Barriers have a test of their own, since one may stand between parts of a tensor that lie apart."""
    kernel, arguments, expected, settings = KERNELS[name]()
    compiled = build(kernel, **settings)
    np.testing.assert_array_equal(compiled(*arguments), expected)
    orders = re.findall(r"ascend\.(\w+_flag|barrier)", compiled.get_lowered_ir())
    assert len(orders) >= 6
    for number, kind in enumerate(orders):
        if kind != "barrier":
            with pytest.raises(CheckError):
                build(kernel, f"flag_{number}", **settings)(*arguments)


@pytest.mark.parametrize("name", ["serial", "two versions", "reused addresses"])
def test_deleting_a_set_with_its_wait_is_a_race(name):
    kernel, arguments, _, settings = KERNELS[name]()
    orders = re.findall(r"ascend\.(\w+_flag|barrier).*\n(?=(.*)|)", build(kernel, **settings).get_lowered_ir())
    pairs = [number for number, (kind, after) in enumerate(orders) if kind == "set_flag" and "wait_flag" in after]
    races = 0
    for number in pairs:
        with pytest.raises(CheckError) as raised:
            build(kernel, f"flag_{number}", f"flag_{number + 1}", **settings)(*arguments)
        races += "may still be" in str(raised.value)
    assert races >= 2


@pytest.mark.parametrize("is_first_loaded", [False, True])
def test_a_tile_in_l1_is_carried_from_trip_to_trip(is_first_loaded):
    kernel, arguments, expected, settings = carried_in_l1(is_first_loaded)
    np.testing.assert_array_equal(build(kernel, **settings)(*arguments), expected)


@pytest.mark.parametrize(("is_patched", "threads"), [(0, 1), (1, 1), (1, 2)])
def test_the_vector_cores_may_patch_a_tile_that_the_cube_loaded(is_patched, threads):
    @T.prim_func
    def kernel(a: T.Tensor((48, 16), "float16"), patches: T.int32, c: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=threads, is_npu=True):
            patch = T.alloc_ub((16, 16), "float16")
            operand = T.alloc_L1((32, 16), "float16")
            total = T.alloc_L0C((32, 32), "float32")
            T.copy(a[0, 0], operand)
            if patches == 1:
                T.copy(a[32, 0], patch)
                patch[0, 0] = patch[0, 0] + 0  # This keeps it whole on both cores.
                T.copy(patch, operand[16, 0])
            T.gemm_v0(operand, operand, total, transpose_B=True, init=True)
            T.copy(total, c)

    a = small_integers((3, 16, 16), np.float16)
    rows = np.concatenate([a[0], a[1 + is_patched]])
    np.testing.assert_array_equal(build(kernel, out_idx=2)(a.reshape(48, 16), is_patched), rows @ rows.T)


def test_the_vector_cores_read_an_argument_before_the_cube_overwrites_it():
    @T.prim_func
    def kernel(a: T.Tensor((16, 16), "float16"), c: T.Tensor((16, 16), "float32"), old: T.Tensor((16, 16), "float32")):
        with T.Kernel(1, threads=2, is_npu=True):
            kept = T.alloc_ub((16, 16), "float32")
            operand = T.alloc_L1((16, 16), "float16")
            total = T.alloc_L0C((16, 16), "float32")
            T.copy(c, kept)
            T.copy(kept, old)
            T.copy(a, operand)
            T.gemm_v0(operand, operand, total, transpose_B=True, init=True)
            T.copy(total, c)

    a, c = small_integers((16, 16), np.float16), np.full((16, 16), 7, np.float32)
    assert (build(kernel, out_idx=2)(a, c) == 7).all()
    np.testing.assert_array_equal(c, a @ a.T)


def test_deleting_any_barrier_is_a_race():
    """Each statement here works on what the one before it, on the same pipe, has touched."""

    @T.prim_func
    def kernel(a: T.Tensor((2, 16, 16), "float16"), b: T.Tensor((16, 16), "float16")):
        with T.Kernel(1, threads=1, is_npu=True):
            tile = T.alloc_ub((16, 16), "float16")
            twice = T.alloc_ub((16, 16), "float16")
            T.copy(a[0, 0, 0], tile)
            T.copy(a[1, 0, 0], tile)
            T.tile.add(twice, tile, tile)
            T.tile.abs(twice, twice)
            T.tile.add(tile, twice, 1.0)
            T.copy(tile, b)
            T.copy(twice, b)

    a = small_integers((2, 16, 16), np.float16)
    compiled = build(kernel, out_idx=1)
    np.testing.assert_array_equal(compiled(a), abs(2 * a[1]))
    orders = re.findall(r'ascend\.(?:\w+_flag|barrier.*pipe="(\w+)")', compiled.get_lowered_ir())
    assert set(orders) == {"", "V", "MTE2", "MTE3"}  # The other pipes keep their order.
    for number, pipe in enumerate(orders):
        if pipe:
            with pytest.raises(CheckError, match=f"pipe {pipe} .* while pipe {pipe} may still be"):
                build(kernel, f"flag_{number}", out_idx=1)(a)


def test_versions_let_the_pipes_overlap():
    kernel, _, _, settings = streamed_add(2)
    text = build(kernel, **settings).explain()
    assert "512 at       0  left: float32[64], 2 versions" in text
    loop = [re.sub(r"^ *\d+ +\| +", "", line) for line in text.splitlines() if "|" in line]
    assert loop == [
        "wait n of V *",
        "wait n of MTE3 *",
        "left <- a",
        "right <- b",
        "set 0 for V *",
        "wait 0 of MTE2 *",
        "total <- add",
        "set 0 for MTE3 *",
        "wait 0 of V *",
        "barrier *",
        "c <- total",
        "set n for MTE2 *",
        "set n for V *",
    ]


def test_two_vector_cores_each_hold_half():
    kernel, _, _, settings = chained_products()
    assert "wide: float32[16, 32]" in build(kernel, **settings).explain()


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
@pytest.mark.parametrize(("flip_a", "flip_b"), [(False, False), (True, False), (False, True)])
def test_products_with_tails_and_slices(dtype, flip_a, flip_b):
    rows, columns, depth = 50, 270, 300
    total_dtype = "int32" if dtype == "int8" else "float32"
    a, b = small_integers((rows, depth), dtype), small_integers((depth, columns), dtype, 1)
    stored_a, stored_b = (np.ascontiguousarray(each.T) if flip else each for each, flip in ((a, flip_a), (b, flip_b)))

    @T.prim_func
    def kernel(
        x: T.Tensor(stored_a.shape, dtype),
        y: T.Tensor(stored_b.shape, dtype),
        z: T.Tensor((rows, columns), total_dtype),
    ):
        with T.Kernel(2, is_npu=True) as (cid, _):
            left = T.alloc_L1((160, 64) if flip_a else (64, 160), dtype)
            right = T.alloc_L1((256, 160) if flip_b else (160, 256), dtype)
            total = T.alloc_L0C((64, 256), total_dtype)
            for step in T.serial(2):
                T.copy(x[160 * step, 0] if flip_a else x[0, 160 * step], left)
                T.copy(y[256 * cid, 160 * step] if flip_b else y[160 * step, 256 * cid], right)
                T.gemm_v0(left, right, total, flip_a, flip_b, init=step == 0)
            T.copy(total, z[0, 256 * cid])

    np.testing.assert_array_equal(tilewright.compile(kernel, out_idx=2)(stored_a, stored_b), a.astype(np.float64) @ b)


def test_the_cube_cannot_depend_on_ub():
    @T.prim_func
    def kernel(rows: T.Tensor((8,), "int32"), a: T.Tensor((64, 16), "float16")):
        with T.Kernel(1, is_npu=True):
            chosen = T.alloc_ub((8,), "int32")
            operand = T.alloc_L1((16, 16), "float16")
            T.copy(rows, chosen)
            T.copy(a[chosen[0], 0], operand)

    with pytest.raises(CompileError, match=r"(?s)depends on a value in UB.*T\.copy\(a\[chosen"):
        build(kernel)


def test_the_dialect_and_the_target_must_agree():
    with pytest.raises(CompileError, match="is in an Ascend dialect, so it has no other target"):
        tilewright.compile(streamed_add(0)[0], target="cuda")
