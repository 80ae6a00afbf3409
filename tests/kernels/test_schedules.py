"""The Hopper scheduler's rewrites: each happens where it should, can be switched off, and keeps the result."""

import numpy as np
import pytest
from kernel_support import exact, filled, normal, same, whole
from runners import Runner

import tilewright
import tilewright.language as T


def compiled(function, *switched_off, target=None, fast_math=False):
    options = {"tilewright.disable": list(switched_off), "tl.enable_fast_math": fast_math}
    return tilewright.compile(function, target=target, pass_configs=options)


def lowered(function, *switched_off):
    return compiled(function, *switched_off, target="sm_90a", fast_math=True).get_lowered_ir()


def biased_product():
    m, n, k = T.dynamic("m n k")

    @T.prim_func
    def main(A: T.Tensor((m, k), "float16"), B: T.Tensor((k, n), "float16"), C: T.Tensor((m, n), "float16")):
        with T.Kernel(T.ceildiv(n, 256), T.ceildiv(m, 128), threads=256) as (column, row):
            left = T.alloc_shared((128, 32), "float16")
            right = T.alloc_shared((32, 256), "float16")
            total = T.alloc_fragment((128, 256), "float32")
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(k, 32), num_stages=3):
                T.copy(A[row * 128, step * 32], left)
                T.copy(B[step * 32, column * 256], right)
                T.gemm(left, right, total)
            for i, j in T.Parallel(128, 256):
                C[row * 128 + i, column * 256 + j] = total[i, j] + 3

    return main


def causal_attention():
    length = T.dynamic("length")
    tensor = T.Tensor((2, length, 32), "float16")

    @T.prim_func
    def main(Q: tensor, K: tensor, V: tensor, Out: tensor):
        with T.Kernel(T.ceildiv(length, 192), 2, threads=384) as (block, head):
            queries = T.alloc_shared((192, 32), "float16")
            keys = T.alloc_shared((64, 32), "float16")
            values = T.alloc_shared((64, 32), "float16")
            logits = T.alloc_fragment((192, 64), "float32")
            weights = T.alloc_fragment((192, 64), "float16")
            mixed = T.alloc_fragment((192, 32), "float32")
            peak, decay, mass = (T.alloc_fragment((192,), "float32") for _ in range(3))
            T.copy(Q[head, block * 192, 0], queries)
            T.clear(mixed)
            T.clear(mass)
            T.fill(peak, -T.infinity("float32"))
            for step in T.Pipelined(T.ceildiv(T.min(block * 192 + 192, length), 64), num_stages=2):
                T.copy(K[head, step * 64, 0], keys)
                T.copy(V[head, step * 64, 0], values)
                T.gemm(queries, keys, logits, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                for i, j in T.Parallel(192, 64):
                    is_seen = step * 64 + j <= block * 192 + i
                    logits[i, j] = T.if_then_else(is_seen, logits[i, j] * 0.25, -T.infinity("float32"))
                T.copy(peak, decay)
                T.reduce_max(logits, peak, dim=1, clear=False)
                for i in T.Parallel(192):
                    decay[i] = T.exp2(decay[i] - peak[i])
                    mass[i] *= decay[i]
                for i, j in T.Parallel(192, 64):
                    logits[i, j] = T.exp2(logits[i, j] - peak[i])
                T.reduce_sum(logits, mass, dim=1, clear=False)
                T.copy(logits, weights)
                for i, j in T.Parallel(192, 32):
                    mixed[i, j] *= decay[i]
                T.gemm(weights, values, mixed, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(192, 32):
                Out[head, block * 192 + i, j] = mixed[i, j] / mass[i]

    return main


def crowded_product(shows_threads=False):
    """One stage, one block, and an accumulator of 256 registers a thread."""

    @T.prim_func
    def main(
        A: T.Tensor((128, 160), "float16"), B: T.Tensor((160, 256), "float16"), C: T.Tensor((128, 256), "float32")
    ):
        with T.Kernel(1, threads=128):
            left = T.alloc_shared((128, 32), "float16")
            right = T.alloc_shared((32, 256), "float16")
            total = T.alloc_fragment((128, 256), "float32")
            T.clear(total)
            for step in T.Pipelined(5, num_stages=1):
                T.copy(A[0, step * 32], left)
                T.copy(B[step * 32, 0], right)
                T.gemm(left, right, total)
            T.copy(total, C)
            if shows_threads:
                T.sync_threads()
                T.atomic_add(C[0, 0], 1)

    return main


PRODUCT_REWRITES = [
    "deferred_stores",
    "block_order",
    "dependent_launch",
    "folded_clears",
    "late_waits",
    "matrix_moves",
    "persistence",
    "pipelining",
    "register_handover",
    "staged_stores",
    "tma",
    "tma_stores",
    "warp_specialization",
    "warp_stores",
    "wgmma",
]
ATTENTION_REWRITES = ["deferred_joins", "deferred_scales", "edge_masks", "edge_trips", "persistence", "rotation"]


@pytest.mark.parametrize(
    "program, rewrite",
    [(crowded_product, "more_warps"), (crowded_product, "deeper_pipelines")]
    + [(biased_product, name) for name in PRODUCT_REWRITES]
    + [(causal_attention, name) for name in ATTENTION_REWRITES],
)
def test_rewrite_applies_until_it_is_switched_off(program, rewrite):
    assert lowered(program()) != lowered(program(), rewrite)


@pytest.mark.parametrize("target", ["sm_90a", "cpu"])
def test_only_a_rewrite_that_no_target_knows_is_refused(target):
    def source(*names):
        configs = {"tilewright.disable": list(names)}
        return tilewright.compile(biased_product(), target=target, pass_configs=configs).get_kernel_source()

    assert source("flag_12", "rotation" if target == "cpu" else "late_tensor_reads") == source()
    for name in ["rotations", "flag_", "flag_01", "flag_1x", "flags_1"]:
        with pytest.raises(tilewright.CompileError, match=f"there is no optimisation called `{name}`"):
            source(name)


@pytest.mark.parametrize("switched_off", [(), ("persistence",), ("warp_stores",), ("tma",)], ids=str)
def test_product_over_more_tiles_than_processors(run, switched_off):
    kernel = compiled(biased_product(), *switched_off)
    for m, n, k in [(300, 520, 72), (300, 520, 136), (8, 8, 0)]:  # Only 136 gives each panel of a store a trip.
        a, b = whole(m, k, dtype="float16", low=-2, high=3), whole(k, n, dtype="float16", low=-2, high=3, seed=1)
        c = filled(m, n, dtype="float16")
        run(kernel, a, b, c)
        same(c, exact(a) @ exact(b) + 3)


@pytest.mark.parametrize("shows_threads", [False, True])
def test_added_warps_and_stages_cannot_be_seen(run, shows_threads):
    a, b = whole(128, 160, dtype="float16", low=-2, high=3), whole(160, 256, dtype="float16", low=-2, high=3, seed=1)
    c = filled(128, 256, dtype="float32")
    run(crowded_product(shows_threads), a, b, c)
    expected = exact(a) @ exact(b)
    expected[0, 0] += 128 * shows_threads
    same(c, expected)


@pytest.mark.parametrize("fast_math", [False, True])
def test_causal_attention_at_odd_and_even_numbers_of_columns(run, fast_math):
    kernel = compiled(causal_attention(), fast_math=fast_math)
    for length in 1, 300, 800:
        q, k, v = (normal(2, length, 32, dtype="float16", seed=seed) for seed in range(3))
        out = filled(2, length, 32, dtype="float16")
        run(kernel, q, k, v, out)
        logits = np.where(np.tri(length, dtype=bool), exact(q) @ exact(k).swapaxes(1, 2) / 4, -np.inf)
        weights = np.exp2(logits - logits.max(-1, keepdims=True))
        np.testing.assert_allclose(exact(out), weights @ exact(v) / weights.sum(-1, keepdims=True), atol=2e-3)


def split_product(dtype, through_shared):
    @T.prim_func
    def main(A: T.Tensor((100, 256), "float16"), B: T.Tensor((256, 72), "float16"), C: T.Tensor((100, 72), dtype)):
        with T.Kernel(2, 2, threads=128) as (row, half):
            left = T.alloc_shared((64, 64), "float16")
            right = T.alloc_shared((64, 128), "float16")
            total = T.alloc_fragment((64, 128), "float32")
            for step in T.Pipelined(2, num_stages=2):
                T.copy(A[row * 64, half * 128 + step * 64], left)
                T.copy(B[half * 128 + step * 64, 0], right)
                T.gemm(left, right, total, clear_accum=True)
                source = T.alloc_shared((64, 128), dtype) if through_shared else total
                if through_shared:
                    T.copy(total, source)
                T.atomic_add(C[row * 64, 0], source)

    return main


@pytest.mark.parametrize("through_shared", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_atomic_sum_of_a_tile(run, dtype, through_shared):
    a, b = whole(100, 256, dtype="float16", low=-2, high=3), whole(256, 72, dtype="float16", low=-2, high=3, seed=1)
    c = filled(100, 72, dtype=dtype)
    run(split_product(dtype, through_shared), a, b, c)
    same(c, exact(a) @ exact(b) + 77)


@pytest.mark.parametrize("through_shared", [False, True])
def test_atomic_sum_of_a_tile_goes_by_tma(through_shared):
    code = lowered(split_product("float32", through_shared))
    assert "cuda.tma_store" in code
    assert "atomic" not in code


def test_a_tile_of_a_dynamic_grid_is_located_once():
    text = lowered(biased_product(), "deferred_stores")
    assert text.count("// band_height") == 2  # By the producer, and by the other warps.
    assert "block_y" not in text


@pytest.mark.gpu
@pytest.mark.parametrize("k", [96, 128, 264])
def test_each_block_of_a_real_gpu_stores_several_tiles(k):
    a, b = whole(3000, k, dtype="float16", low=-2, high=3), whole(k, 4104, dtype="float16", low=-2, high=3, seed=1)
    c = filled(3000, 4104, dtype="float16")
    Runner("cuda", is_gpu=True)(compiled(biased_product()), a, b, c)
    same(c, a.astype(np.float32) @ b.astype(np.float32) + 3)


@pytest.mark.parametrize("grows", [False, True])
def test_every_block_runs_once_where_the_last_rows_start_their_long_blocks_first(run, grows):
    columns, rows, layers = T.dynamic("columns, rows, layers")

    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), Out: T.Tensor((layers, rows, columns))):
        with T.Kernel(columns, rows, layers, threads=32) as (column, row, layer):
            tile, total = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            T.copy(A, tile)
            T.clear(total)
            for _ in T.serial(T.min(column, 2) if grows else T.max(2 - column, 0)):
                T.gemm(tile, tile, total)
            for i, j in T.Parallel(16, 16):
                if i + j == 0:
                    T.atomic_add(Out[layer, row, column], total[i, j] + 1)

    kernel = tilewright.compile(main)
    assert "within_tail" in lowered(main)
    for shape in [(1, 1, 1), (3, 2, 5), (3, 2, 150), (1, 410, 2), (2, 1, 401)]:
        out = np.zeros(shape, np.float32)
        run(kernel, np.eye(16, dtype=np.float16), out)
        trips = np.minimum(np.arange(shape[2]), 2)
        same(out, np.broadcast_to(1 + (trips if grows else 2 - trips), shape))
