"""Kernels of the mainline dialect, each with its arguments and what they must be afterwards."""

import ml_dtypes
import numpy as np

import tilewright.ascend.language as T
from tilewright.ascend.language import simd as S
from tilewright.layout import make_ascend_compact_nz_layout


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def vector_add():
    count = T.dynamic("count")

    @T.prim_func
    def add(a: T.Tensor((count,), "float32"), b: T.Tensor((count,), "float32"), out: T.Tensor((count,), "float32")):
        with T.Kernel(3) as core:
            left, right = T.alloc_shared((128,), "float32"), T.alloc_shared((128,), "float32")
            T.annotate_buffer_versions({left: 2, right: 3})
            for tile in T.Persistent([T.ceildiv(count, 128)], 3, core, num_stages=2):
                T.copy(a[tile * 128], left)
                T.copy(b[tile * 128], right)
                with T.SimtVF(threads=32):
                    for i in T.Parallel(128):
                        left[i] += right[i]
                T.copy(left, out[tile * 128])

    a, b = normal(2, 1001)
    return add, [a, b], a + b


def rms_norm():
    @T.prim_func
    def norm(x: T.Tensor((13, 200), "bfloat16"), out: T.Tensor((13, 200), "float32")):
        with T.Kernel(4) as core:
            source, result = T.alloc_shared((4, 208), "bfloat16"), T.alloc_shared((4, 200), "float32")
            T.copy(x[4 * core, 0], source, pad_value=0)
            with T.SimtVF(threads=48):
                running, energy = T.alloc_reducer((4,), "float32", op="sum"), T.alloc_fragment((4,), "float32")
                T.reducer_init(running)
                for i, j in T.Parallel(4, 208):
                    T.reducer_update(running[i], T.float32(source[i, j]) * T.float32(source[i, j]))
                T.finalize_reducer(running, energy)
                for i, j in T.Parallel(4, 200):
                    result[i, j] = T.float32(source[i, j]) * T.rsqrt(energy[i] / 200 + 1e-6)
            T.copy(result, out[4 * core, 0])

    x = normal(13, 200, dtype=ml_dtypes.bfloat16)
    wide = x.astype(np.float32)
    return norm, [x], wide / np.sqrt((wide * wide).mean(1, keepdims=True) + 1e-6)


def softmax(rows=8):
    @T.prim_func
    def kernel(x: T.Tensor((2 * rows, 72), "float32"), out: T.Tensor((2 * rows, 72), "float32")):
        with T.Kernel(2) as core:
            tile = T.alloc_shared((rows, 72), "float32")
            T.copy(x[rows * core, 0], tile)
            with T.SimtVF(threads=32):
                values, joined = T.alloc_fragment((rows, 72), "float32"), T.alloc_fragment((rows,), "float32")
                T.copy(tile, values)
                T.reduce_max(values, joined, dim=1)
                for i, j in T.Parallel(rows, 72):
                    values[i, j] = T.exp(values[i, j] - joined[i])
                T.reduce_sum(values, joined, dim=1)
                for i, j in T.Parallel(rows, 72):
                    tile[i, j] = values[i, j] / joined[i]
            T.copy(tile, out[rows * core, 0])

    x = normal(2 * rows, 72)
    return kernel, [x], np.exp(x) / np.exp(x).sum(1, keepdims=True)


def tall_softmax():
    return softmax(rows=40)


def threads_that_trade():
    @T.prim_func
    def kernel(x: T.Tensor((64,), "float32"), out: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            tile, offset = T.alloc_shared((64,), "float32"), T.alloc_var("int32", 5)
            T.copy(x, tile)
            with T.SimtVF(threads=64):
                thread = T.get_thread_binding()
                tile[thread] = tile[63 - thread] * 2
                tile[thread] = tile[(thread + offset) % 64] + thread
            T.copy(tile, out)

    x = normal(64)
    return kernel, [x], np.roll(2 * x[::-1], -5) + np.arange(64)


def narrow_floats():
    names = ("float8_e4m3fn", "float8_e5m2", "bfloat16", "float16")

    @T.prim_func
    def kernel(x: T.Tensor((4096,), "float32"), out: T.Tensor((4, 4096), "float32")):
        with T.Kernel(1), T.SimtVF(threads=16):
            for i in T.Parallel(4096):
                for row, name in enumerate(names):
                    out[row, i] = T.cast(x[i], name)

    x = np.concatenate([normal(2048) * np.logspace(-7, 4, 2048), np.arange(-1024, 1024) / 1024]).astype(np.float32)
    limits = [float(ml_dtypes.finfo(name).max) for name in names]
    return kernel, [x], np.stack([x.clip(-most, most).astype(name) for name, most in zip(names, limits, strict=True)])


def gemm():
    @T.prim_func
    def kernel(
        a: T.Tensor((50, 100), "float16"), b: T.Tensor((70, 100), "float16"), out: T.Tensor((50, 70), "float32")
    ):
        with T.Kernel(2) as core:
            left, right = T.alloc_l1((32, 64), "float16"), T.alloc_l1((48, 64), "float16")
            sums = T.alloc_l0c((32, 48), "float32")
            for row, column in T.Persistent([2, 2], 2, core):
                for step in T.Pipelined(2, num_stages=2):
                    T.copy(a[32 * row, 64 * step], left)
                    T.copy(b[48 * column, 64 * step], right)
                    T.gemm(left, right, sums, transpose_B=True, clear_accum=step == 0)
                T.copy(sums, out[32 * row, 48 * column])

    a, b = normal(50, 100, dtype=np.float16), normal(70, 100, dtype=np.float16)
    return kernel, [a, b], a.astype(np.float32) @ b.astype(np.float32).T


def split_k():
    @T.prim_func
    def kernel(
        a: T.Tensor((32, 128), "float32"), b: T.Tensor((16, 128), "float32"), out: T.Tensor((32, 16), "float32")
    ):
        with T.Kernel(4) as part:
            left, right = T.alloc_l1((32, 32), "float32"), T.alloc_l1((16, 32), "float32")
            sums = T.alloc_l0c((32, 16), "float32")
            T.copy(a[0, 32 * part], left)
            T.copy(b[0, 32 * part], right)
            T.gemm(left, right, sums, transpose_B=True, clear_accum=True)
            if part == 0:
                T.copy(sums, out)
            T.ascend_sync_inter_arrive("PIPE_FIX", 0)
            T.ascend_sync_inter_wait("PIPE_FIX", 0)
            if part != 0:
                T.set_atomic("add", "float32")
                T.copy(sums, out)
                T.set_atomic_none()

    a, b = normal(32, 128), normal(16, 128)
    return kernel, [a, b], a @ b.T


def chained_products():
    """`relu(q k') v`. The vector cores each take half the scores, and hand them back in the cube's layout."""

    @T.prim_func
    def kernel(
        q: T.Tensor((64, 32), "float16"),
        k: T.Tensor((384, 32), "float16"),
        v: T.Tensor((384, 32), "float16"),
        out: T.Tensor((64, 32), "float32"),
    ):
        with T.Kernel(2) as core:
            queries, keys = T.alloc_l1((32, 32), "float16"), T.alloc_l1((128, 32), "float16")
            weights, values = T.alloc_l1((32, 128), "float16"), T.alloc_l1((32, 128), "float16")
            left, right = T.alloc_l0a((32, 32), "float16"), T.alloc_l0b((128, 32), "float16")
            scores, sums = T.alloc_l0c((32, 128), "float32"), T.alloc_l0c((32, 32), "float32")
            own, packed = T.alloc_shared((16, 128), "float32"), T.alloc_shared((17, 128), "float16")
            results = T.alloc_shared((16, 32), "float32")
            T.annotate_layout({packed: make_ascend_compact_nz_layout(packed)})
            T.annotate_buffer_versions({keys: 3, own: 2, packed: 2})
            T.copy(q[32 * core, 0], queries)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(k[128 * step, 0], keys)
                T.copy(queries, left)
                T.copy(keys, right)
                T.gemm(left, right, scores, transpose_B=True, clear_accum=True)
                T.dual_copy(scores, own)
                with T.SimdVF():
                    cursor = S.make_ubuf_ptr(packed[0, 0], "float16")
                    for row in T.serial(16):
                        even, odd = S.vld2(own[row, 0], "DINTLV_B32")
                        both = S.vor(S.vcvt(S.vrelu(even), "float16", part=0), S.vcvt(S.vrelu(odd), "float16", part=1))
                        cursor = S.vsstb(both, cursor, 17 << 16 | 1, update=True)
                T.dual_copy(packed[:16, :], weights)
                T.copy(v[128 * step : 128 * step + 128, :], values, transpose=True)
                T.gemm(weights, values, sums, transpose_B=True, clear_accum=step == 0)
            T.dual_copy(sums, results)
            T.dual_copy(results, out[32 * core : 32 * core + 32, :])

    q, k, v = np.split(normal(832, 32).round().astype(np.float16), [64, 448])
    return kernel, [q, k, v], np.maximum(q @ k.T, 0).astype(np.float32) @ v.astype(np.float32)


def products_of_parts():
    """L0 is filled in pieces for two products, and the third has extents that are known only at run time."""

    @T.prim_func
    def kernel(
        x: T.Tensor((2, 64, 64), "bfloat16"), sizes: T.Tensor((3,), "int32"), out: T.Tensor((3, 64, 64), "float32")
    ):
        with T.Kernel(1):
            a, b = T.alloc_l1((64, 64), "bfloat16"), T.alloc_l1((64, 64), "bfloat16")
            left, right = T.alloc_l0a((64, 64), "bfloat16"), T.alloc_l0b((64, 64), "bfloat16")
            sums = T.alloc_l0c((64, 64), "float32")
            T.copy(x[0, :, :], a)
            T.copy(x[1, :, :], b)
            for index, operand in enumerate([right, T.view(right)]):
                for tile, parts in [(a, left), (b, operand)]:
                    T.copy(tile[16:, :], parts[:48, :], l0_pitch=4)
                    T.copy(tile[:16, :], parts[48:, :], l0_pitch=4)
                T.gemm(left, operand, sums, transpose_B=index == 0, clear_accum=True)
                T.copy(sums, out[index, :, :])
            T.copy(sums, out[2, :, :])
            m, n, k = sizes[0], sizes[1], sizes[2]
            T.copy(x[0, :m, :k], a[:m, : k + 3])
            T.copy(a[:m, : k + 3], left[:m, : k + 3])
            T.copy(b[:n, : k + 3], right[:n, : k + 3])
            T.gemm(left[:m, : k + 3], right[:n, : k + 3], sums[:m, :n], transpose_B=True, clear_accum=True)
            T.copy(sums[:m, :n], out[2, :m, :n])

    x = np.random.default_rng(0).integers(-3, 4, (2, 64, 64)).astype(np.float32)
    left, right = np.roll(x, -16, axis=1)
    expected = np.array([left @ right.T, left @ right, left @ right])
    expected[2, :19, :37] = x[0, :19, :30] @ x[1, :37, :30].T
    return kernel, [x.astype(ml_dtypes.bfloat16), np.array([19, 37, 30], np.int32)], expected


def some_threads():
    @T.prim_func
    def kernel(x: T.Tensor((8,), "int32"), out: T.Tensor((8,), "int32")):
        with T.Kernel(1):
            tile = T.alloc_shared((8,), "int32")
            T.copy(x, tile)
            with T.SimtVF(threads=32):
                thread = T.get_thread_binding()
                if thread < 3:
                    for half in T.vectorized(2):
                        tile[2 * thread + half] = thread
            T.copy(tile, out)
            out[7] += 1

    return kernel, [np.full(8, 9, np.int32)], [0, 0, 1, 1, 2, 2, 9, 10]
