"""Each instruction of T.SimdVF, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import tilewright
import tilewright.ascend.language as T
from tilewright.ascend.language import simd as S

RANDOM = np.random.default_rng(0)
F, G = RANDOM.uniform(-4, 4, (2, 64)).astype(np.float32)
U, V = RANDOM.integers(0, 2**32, (2, 64), dtype=np.uint32)
LANES = np.arange(64, dtype=np.int32)
BOTH = np.concatenate([F, G])
TIES = (LANES - 32).astype(np.float32) / 2


def zeros_after(values):
    return np.pad(values, (0, 256 // values.itemsize - len(values)))


def spaced(values, parts, part):
    result = np.zeros((len(values), parts), values.dtype)
    result[:, part] = values
    return result.ravel()


def one_of(mask):
    return S.vdup(1, "int32", mask)


def updated(instruction, start, *arguments):
    variable = T.alloc_var(T.float32x64, init=start)
    instruction(variable, *arguments)
    return variable


@T.macro
def merged(a, b):
    variable = S.alloc_var("float32")
    variable = a
    variable = S.vadd(a, b, S.pset(32, "PAT_M3"), mode="MODE_MERGING")
    return variable


def execute(body, first, second, like):
    """`body(memory, results)` sees the two inputs one after the other, and results that start as zeros."""

    @T.prim_func
    def kernel(x: T.Tensor((2 * len(first),), str(first.dtype)), out: T.Tensor(like.shape, str(like.dtype))):
        with T.Kernel(1):
            memory, results = T.alloc_shared(x.shape, x.dtype), T.alloc_shared(out.shape, out.dtype)
            T.copy(x, memory)
            with T.SimdVF():
                S.vsts(T.view(results, (256,), "uint8")[0], S.vdup(0, "uint8"))
                body(memory, results)
            T.copy(results, out)

    compiled = tilewright.compile(kernel, out_idx=-1)
    assert "__VEC_SCOPE__" in compiled.get_kernel_source()
    return compiled(np.concatenate([first, second]))


COMPUTED = {
    "add": (F, G, S.vadd, F + G),
    "subtract under a mask": (F, G, lambda a, b: S.vsub(a, b, S.pset(32, "PAT_VL8")), zeros_after((F - G)[:8])),
    "merging": (F, G, merged, np.where(LANES % 3 == 0, F + G, F)),
    "divide": (F, G, S.vdiv, F / G),
    "minimum": (F, G, lambda a, b: S.vmaxs(S.vmin(a, b), -1.0), np.maximum(np.minimum(F, G), -1)),
    "root": (F, G, lambda a, b: S.vsqrt(S.vabs(a)), np.sqrt(abs(F))),
    "exponential": (F, G, S.vexpdif, np.exp((F - G).astype(float)).astype(np.float32)),
    "fused": (F, G, lambda a, b: updated(S.vmula, b, a, a), (F.astype(float) ** 2 + G).astype(np.float32)),
    "fused on the left": (F, G, lambda a, b: updated(S.vmadd, b, a, a), (G.astype(float) * F + F).astype(np.float32)),
    "wrapping": (U, V, lambda a, b: S.vxor(S.vmul(a, b), S.vshrs(a, 7)), (U * V) ^ (U >> 7)),
    "signed shift": (-LANES, LANES % 5 - 2, S.vshl, np.floor(-LANES * 2.0 ** (LANES % 5 - 2)).astype(np.int32)),
    "high words": (U, V, lambda a, b: S.vmull(a, b)[1], (U.astype(np.uint64) * V >> 32).astype(np.uint32)),
    "carry": (U, V, lambda a, b: one_of(S.vaddc(a, b)[0]), (U + V < U).astype(np.int32)),
    "no borrow": (U, V, lambda a, b: one_of(S.vsubc(a, b)[0]), (U >= V).astype(np.int32)),
    "select": (F, G, lambda a, b: S.vsel(a, b, S.vcmp(a, b, op="ge")), np.maximum(F, G)),
    "predicates": (
        F, G,
        lambda a, b: one_of(S.pxor(S.vcmps(a, 0.0, op="lt"), S.vcmps(b, 0.0, op="gt"), S.pset(32, "PAT_H"))),
        (((F < 0) ^ (G > 0)) & (LANES < 32)).astype(np.int32),
    ),
    "sum": (LANES, LANES, lambda a, b: S.vcadd(a), zeros_after(np.int32([LANES.sum()]))),
    "largest and its lane": (U, V, lambda a, b: S.vcmax(a), zeros_after(np.uint32([U.max(), U.argmax()]))),
    "least of each block": (F, G, lambda a, b: S.vcgmin(a), zeros_after(F.reshape(8, 8).min(1))),
    "pairs": (F, G, lambda a, b: S.vcpadd(a), zeros_after(F[::2] + F[1::2])),
    "last lane": (F, G, lambda a, b: S.vdupv(a, pos="POS_HIGHEST"), np.full(64, F[-1])),
    "permute": (F, G, lambda a, b: S.vselr(a, S.vci(63, "int32", "DEC_ORDER")), F[::-1]),
    "interleave": (F, G, lambda a, b: S.vintlv(a, b)[1], np.stack([F, G], 1).ravel()[64:]),
    "separate": (F, G, lambda a, b: S.vdintlv(a, b)[1], BOTH[1::2]),
    "squeeze": (F, G, lambda a, b: S.vsqz(a, S.vcmps(b, 0.0, op="gt")), zeros_after(F[G > 0])),
    "count before": (F, G, lambda a, b: S.vusqz(S.vcmps(b, 0.0, op="gt")), np.int32(np.cumsum(G > 0) - (G > 0))),
    "pack": (U, V, lambda a, b: S.vpack(a, 1), np.roll(zeros_after(U.astype(np.uint16)), 64)),
    "unpack": (-LANES, LANES, lambda a, b: S.vunpack(S.vpack(a)), -LANES),
    "odd halves": (F, G, lambda a, b: S.vcvt(a, "float16", part=1), spaced(F.astype(np.float16), 2, 1)),
    "saturating fp8": (
        F * 200, G,
        lambda a, b: S.vcvt(a, "float8_e4m3fn", part=2),
        spaced((F * 200).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn), 4, 2),
    ),
    "through fp4": (
        BOTH.astype(ml_dtypes.bfloat16), BOTH.astype(ml_dtypes.bfloat16),
        lambda a, b: S.vcvt(S.vcvt(a, "float4_e2m1fn", part=3), "bfloat16", part=3),
        BOTH.astype(ml_dtypes.bfloat16).astype(ml_dtypes.float4_e2m1fn).astype(ml_dtypes.bfloat16),
    ),
    "ties to even": (TIES, G, lambda a, b: S.vcvt(a, "int32"), np.int32(TIES.round())),
    "ties away": (TIES, G, lambda a, b: S.vcvt(a, "int32", round="ROUND_A"), np.int32(TIES + np.sign(TIES) / 2)),
    "toward zero": (
        F, G,
        lambda a, b: T.reinterpret(S.vcvt(a, "bfloat16", round="ROUND_Z"), "uint32x64"),
        F.view(np.uint32) >> 16,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", COMPUTED)
def test_computing(name):
    first, second, function, expected = COMPUTED[name]

    def body(memory, results):
        S.vsts(results[0], function(S.vld(memory[0]), S.vld(memory[len(first)])))

    assert execute(body, first, second, expected).tobytes() == expected.tobytes()


def odd_lanes():
    return S.vadds(S.vshls(S.vci(0, "int32"), 1), 1)


def halves(memory):
    return T.view(memory, (256,), "uint16")


MOVED = {
    "one element": (lambda m, r: S.vsts(r[0], S.vld(m[5], "BRC_B32")), np.full(64, F[5])),
    "one block": (lambda m, r: S.vsts(r[0], S.vld(m[8], "BLK")), np.tile(F[8:16], 8)),
    "an element to a block": (lambda m, r: S.vsts(r[0], S.vld(m[8], "E2B_B32")), np.repeat(F[8:16], 8)),
    "widened": (lambda m, r: S.vsts(r[0], S.vld(halves(m)[0], "UNPK_B16")), np.uint32(F.view(np.uint16)[:64])),
    "twice": (lambda m, r: S.vsts(r[0], S.vld(halves(m)[0], "US_B16")), np.repeat(F.view(np.uint16)[:64], 2)),
    "every other": (lambda m, r: S.vsts(r[0], S.vld(halves(m)[0], "DS_B16")), BOTH.view(np.uint16)[::2]),
    "odd elements": (lambda m, r: S.vsts(r[0], S.vld2(m[0], "DINTLV_B32")[1]), BOTH[1::2]),
    "gather": (lambda m, r: S.vsts(r[0], S.vgather2(m[0], odd_lanes())), BOTH[1::2]),
    "scatter": (lambda m, r: S.vscatter(S.vld(m[0]), r[0], odd_lanes(), S.pset(32, "PAT_H")), spaced(F[:32], 2, 1)),
    "first lane": (lambda m, r: S.vsts(r[3], S.vld(m[0]), dist="ONEPT_B32"), np.roll(zeros_after(F[:1]), 3)),
    "low bytes": (lambda m, r: S.vsts(r[0], S.vld(m[0]), dist="PK4_B32"), zeros_after(F.view(np.uint8)[::4])),
    "some lanes": (lambda m, r: S.vsts(r[0], S.vld(m[0]), S.pset(32, "PAT_M4")), spaced(F[::4], 4, 0)),
    "predicate": (lambda m, r: S.pst(r[0], S.pld(m[8])), zeros_after(F[8:16])),
}


@pytest.mark.parametrize("name", MOVED)
def test_moving(name):
    body, expected = MOVED[name]
    assert execute(body, F, G, expected).tobytes() == expected.tobytes()
