"""Kernels of the adapter's dialect for the vendor's CPU model, each with its arguments and its result."""

import numpy as np
from mainline_kernels import normal

import tilewright.language as T


def vector_add():
    count = T.dynamic("count")

    @T.prim_func
    def add(a: T.Tensor((count,), "float32"), b: T.Tensor((count,), "float32"), out: T.Tensor((count,), "float32")):
        with T.Kernel(T.ceildiv(count, 256), is_npu=True) as (cid, vid):
            left, right = T.alloc_ub((128,), "float32"), T.alloc_ub((128,), "float32")
            first = (2 * cid + vid) * 128
            T.copy(a[first], left)
            T.copy(b[first], right)
            T.tile.add(left, left, right)
            T.copy(left, out[first])

    a, b = normal(2, 801)
    return add, [a, b], a + b


def rms_norm():
    @T.prim_func
    def norm(x: T.Tensor((13, 200), "float16"), gain: T.Tensor((200,), "float32"), out: T.Tensor((13, 200), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            given, gains = T.alloc_ub((8, 208), "float16"), T.alloc_ub((208,), "float32")
            rows, work = T.alloc_ub((8, 208), "float32"), T.alloc_ub((8, 208), "float32")
            factors = T.alloc_ub((8,), "float32")
            T.copy(x[8 * vid, 0], given)
            T.copy(gain[0], gains)
            T.copy(given, rows)
            T.tile.mul(work, rows, rows)
            T.reduce_sum(work, factors, dim=-1)
            T.tile.div(factors, factors, 200.0)
            T.tile.add(factors, factors, 1e-6)
            T.tile.rsqrt(factors, factors)
            for i, j in T.Parallel(8, 208):
                rows[i, j] = rows[i, j] * factors[i] * gains[j]
            T.copy(rows, out[8 * vid, 0])

    x, gain = normal(13, 200, dtype=np.float16), normal(200)
    wide = x.astype(np.float32)
    return norm, [x, gain], wide / np.sqrt((wide * wide).mean(1, keepdims=True) + 1e-6) * gain


def softmax():
    @T.prim_func
    def kernel(x: T.Tensor((32, 70), "float32"), out: T.Tensor((32, 70), "float32")):
        with T.Kernel(2, is_npu=True) as (cid, vid):
            rows, spread = T.alloc_ub((8, 96), "float32"), T.alloc_ub((8, 96), "float32")
            joined = T.alloc_ub((8,), "float32")
            top = (2 * cid + vid) * 8
            T.copy(x[top, 0], rows, pad_value=-T.infinity("float32"))
            T.reduce_max(rows, joined, dim=-1)
            T.tile.broadcast(spread, joined)
            T.tile.sub(rows, rows, spread)
            T.tile.exp(rows, rows)
            T.reduce_sum(rows, joined, dim=-1)
            T.tile.row_expand_div_experiment(rows, rows, joined)
            T.copy(rows, out[top, 0])

    x = normal(32, 70)
    return kernel, [x], np.exp(x) / np.exp(x).sum(1, keepdims=True)


def gemm():
    """The vector cores add one to the cube's results, which reach them through a workspace."""

    @T.prim_func
    def kernel(
        a: T.Tensor((300, 50), "float16"), b: T.Tensor((300, 48), "float16"), out: T.Tensor((50, 48), "float32")
    ):
        with T.Kernel(2, threads=2, is_npu=True) as cid:
            left, right = T.alloc_L1((160, 32), "float16"), T.alloc_L1((160, 48), "float16")
            sums, results = T.alloc_L0C((32, 48), "float32"), T.alloc_ub((32, 48), "float32")
            for step in T.serial(2):
                T.copy(a[160 * step, 32 * cid], left)
                T.copy(b[160 * step, 0], right)
                T.gemm_v0(left, right, sums, transpose_A=True, init=step == 0)
            T.copy(sums, results)
            T.tile.add(results, results, 1.0)
            T.copy(results, out[32 * cid, 0])

    a, b = normal(300, 50, dtype=np.float16), normal(300, 48, dtype=np.float16)
    return kernel, [a, b], a.astype(np.float32).T @ b.astype(np.float32) + 1


def many_functions():
    """Row by row. UB is so full that those which need scratch must go in pieces."""
    width = 512

    @T.prim_func
    def kernel(x: T.Tensor((2, width), "float32"), out: T.Tensor((14, width), "float32")):
        with T.Kernel(1, threads=1, is_npu=True):
            given, rows = T.alloc_ub((2, width), "float32"), T.alloc_ub((14, width), "float32")
            whole, bits = T.alloc_ub((width,), "int32"), T.alloc_ub((width // 8,), "uint8")
            T.tile.fill(T.alloc_ub((39_900,), "float32"), 0)
            a, b = given[0, :], given[1, :]
            square, squares = T.reshape(given, (32, 32)), T.reshape(rows, (14 * 16, 32))
            T.copy(x, given)
            T.tile.fill(rows, 1)
            T.tile.sigmoid(rows[0, :], a)
            T.tile.silu(rows[1, :], a)
            T.tile.mul_add_dst(rows[2, :], a, b)
            T.tile.leaky_relu(rows[3, :], a, 0.25)
            T.tile.compare(bits, a, 0.5, "GT")
            T.tile.select(rows[4, :], bits, b, 7.0, "VSEL_TENSOR_SCALAR_MODE")
            T.tile.cast(whole, a, "CAST_FLOOR", width)
            T.tile.cast(rows[5, :], whole, "CAST_NONE", width)
            T.tile.arith_progression(whole, 4 * (width - 1), -4, width)
            T.tile.gather(rows[6, :], a, whole, 0)
            T.tile.gather_mask(rows[7, :], given, "P1010")
            T.tile.topk(rows[8, :], a, 128, 500)
            T.tile.topk(rows[8, 256:], b, 128, 500)
            T.tile.merge_sort(rows[9, :], rows[8, :256], rows[8, 256:])
            T.tile.transpose(squares[160:192, :], square)
            T.reduce_sum(square, rows[12, :32], dim=0, clear=False)
            T.reduce_min(square, rows[12, 32:64], dim=-1, clear=False)
            T.tile.max(squares[208:224, :8], square[:16, 8:16], square[16:, :8])
            T.copy(rows, out)

    x = normal(2, width)
    (a, b), square, expected = x, x.reshape(32, 32), np.ones((14, width), np.float32)
    expected[:4] = 1 / (1 + np.exp(-a)), a / (1 + np.exp(-a)), 1 + a * b, np.where(a < 0, a / 4, a)
    expected[4:8] = np.where(a > 0.5, b, 7), np.floor(a), a[::-1], x.ravel()[1::2]
    pairs = np.array([(row[index], index) for row in x for index in np.argsort(-row[:500])[:128]])
    expected[8:12] = pairs.ravel(), pairs[np.argsort(-pairs[:, 0])].ravel(), *square.T.reshape(2, width)
    expected[12, :64] = [*(1 + square.sum(0)), *np.minimum(square.min(1), 1)]
    expected[13].reshape(16, 32)[:, :8] = np.maximum(square[:16, 8:16], square[16:, :8])
    return kernel, [x], expected


def repeats(dtype="float32"):
    """The functions with an instruction's own masks and strides. Each writes a row of the result, as bits."""
    size = np.dtype(dtype).itemsize
    block, bits = 32 // size, f"uint{8 * size}"
    # The function, then its repeats, its mask, and its strides of results, of blocks and of repeats.
    reductions = [
        ("block_reduce_sum", 4, 8 * block, 1, 1, 8),
        ("block_reduce_max", 2, 8 * block, 1, 2, 16),
        ("block_reduce_min", 3, 7 * block + 3, 2, 3, 1),
        ("wholereducesum", 5, 3 * block + 1, 1, 1, 4),
        ("wholereducesum", 3, 2 * block + 5, 3, 4, 1),
        ("wholereducemax", 4, 8 * block, 1, 1, 8),
        ("wholereducemin", 3, 4 * block + 2, 2, 2, 5, "ORDER_INDEX_VALUE"),
        ("wholereducemax", 3, 3 * block, 2, 1, 3, "ORDER_ONLY_INDEX"),
        ("wholereducemin", 9, block - 1, 1, 1, 2, "ORDER_ONLY_VALUE"),
    ]
    gathers = [(2, 1, 8), (2, 2, 1)]
    shape = (len(reductions) + len(gathers), 16 * block)

    def apply(rows, given, offsets, count):
        for row, (name, times, mask, *rest) in enumerate(reductions):
            times = count if times == 4 else times
            getattr(T.tile, name)(rows[row, :], given, *((times, mask) if "block" in name else (mask, times)), *rest)
        for row, counts in enumerate(gathers, len(reductions)):
            T.tile.gatherb(rows[row, :], given, offsets, *counts)

    @T.prim_func
    def kernel(x: T.Tensor((32, block), dtype), at: T.Tensor((17,), "int32"), out: T.Tensor(shape, bits)):
        with T.Kernel(1, threads=1, is_npu=True):
            given, offsets, rows = T.alloc_ub(x.shape, dtype), T.alloc_ub((16,), "int32"), T.alloc_ub(shape, dtype)
            T.copy(x, given)
            T.copy(at[:16], offsets)
            T.tile.fill(rows, 77)
            apply(rows, given, offsets, at[16])
            T.copy(T.view(rows, shape, bits), out)

    random = np.random.default_rng(0)
    x, chosen = random.integers(-20, 20, (32, block)).astype(dtype), random.permutation(32)[:16]
    expected = np.full(shape, 77, dtype)
    for row, (name, times, mask, result_stride, block_stride, repeat_stride, *order) in enumerate(reductions):
        join = getattr(np, name[-3:])
        for repeat in range(times):
            values = x[repeat * repeat_stride :: block_stride].ravel()[:mask]
            if "block" in name:
                results = np.array([join(values[first : first + block]) for first in range(0, mask, block)])
            else:
                value, index = np.array([join(values)]), np.uint32([np.argmax(values == join(values))]).view(dtype)
                forms = {"ONLY_VALUE": [value], "ONLY_INDEX": [index], "INDEX_VALUE": [index[:1], value]}
                results = np.concatenate(
                    forms[order[0][6:]] if order else [value, index[:1]][: 1 + ("sum" not in name)]
                )
            expected[row, repeat * result_stride * len(results) :][: len(results)] = results
    expected[-2:] = x[chosen].ravel(), x[chosen.reshape(2, 8).T].ravel()
    return kernel, [x, np.int32([*(32 * chosen), 4])], expected.view(bits)
