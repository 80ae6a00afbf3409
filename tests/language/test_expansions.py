"""Operations that the builder writes out in simpler ones."""

import numpy as np
import pytest
from language_support import LANES, assert_rows, refused, results

import tilewright
import tilewright.language as T
from tilewright import layout


def test_atomics_on_tiles(run):
    def body(x, y, t):
        tile = T.alloc_fragment((32,), T.int32)
        T.copy(x, tile)
        T.atomic_add(y[0, 4], tile)
        T.atomic_max(y[1, :], 7)
        T.atomic_add(y[2, 0:2], x[5:7])

    assert_rows(results(body, run), np.maximum(LANES - 4, 0), 7, [5, 6] + [0] * 30)


def test_vector_atomic(run):
    @T.prim_func
    def main(x: T.Tensor((64, 4), T.float32), y: T.Tensor((4,), T.float32)):
        with T.Kernel(1, threads=64):
            T.atomic_addx4(y[0], x[T.get_thread_binding(), 0])

    x, y = np.arange(256, dtype=np.float32).reshape(64, 4), np.ones(4, np.float32)
    run(main, x, y)
    np.testing.assert_array_equal(y, 1 + x.sum(0))


def test_warp_functions(run):
    def body(x, y, t):
        y[0, t] = T.warp_reduce_sum(x[t])
        y[1, t] = T.Select(t < 4, T.shfl_down(x[t], 8), -1)
        y[2, t] = T.popcount(T.ballot_sync(t % 3 == 0))
        y[3, t] = T.call_extern("uint32", "__match_any_sync", 0xFFFFFFFF, t // 16) >> 16

    assert_rows(results(body, run), LANES.sum(), np.where(LANES < 4, LANES + 8, -1), 11, (LANES // 16) * 0xFFFF)


def test_tests_of_many_elements_and_threads(run):
    def body(x, y, t):
        y[0, t] = T.all_of(x[t : t + 2])
        y[1, t] = T.any_of(x[t : t + 2])
        y[2, t] = T.syncthreads_count(x[t] > 20)

    assert_rows(results(body, run), (LANES > 0) & (LANES < 31), 1, 11)


def test_counting_bits(run):
    def body(x, y, t):
        y[0, t] = T.__ffs(x[t])
        y[1, t] = T.clz(T.uint8(x[t]))
        y[2, t] = T.popcount(T.int8(-x[t]))

    lanes = LANES.tolist()
    first, zeros = [(t & -t).bit_length() for t in lanes], [8 - t.bit_length() for t in lanes]
    assert_rows(results(body, run), first, zeros, [(-t % 256).bit_count() for t in lanes])


@pytest.mark.parametrize(("threads", "axis"), [((8, 4), 0), ((4, 3), 0), ((8, 4), 1), ((48, 2), 0)])
def test_all_reduction_along_a_thread_axis(run, threads, axis):
    @T.prim_func
    def main(x: T.Tensor(threads, T.int32), y: T.Tensor(threads, T.int32)):
        with T.Kernel(1, threads=threads):
            i, j, _ = T.get_thread_bindings()
            with T.attr(T.comm_reducer(lambda a, b: a + b, [T.int32(0)]), "reduce_scope", 0):
                T.evaluate(T.tvm_thread_allreduce(T.uint32(1), x[i, j], True, y[i, j], (i, j)[axis], dtype="handle"))

    x = np.random.default_rng(0).integers(0, 99, threads, np.int32)
    y = run(tilewright.compile(main, out_idx=1), x)
    np.testing.assert_array_equal(y, np.broadcast_to(x.sum(axis, keepdims=True), threads))


def test_reducers_in_both_spellings(run):
    def body(x, y, t):
        total, sums = T.alloc_reducer((4,), T.int32), T.alloc_fragment((4,), T.int32)
        T.reducer_init(total, 1000)
        for i in T.Parallel(32):
            T.reducer_update(total[i // 8], x[i])
        T.finalize_reducer(total, sums)
        T.copy(sums, y[0, 0])
        peak = T.alloc_reducer((1,), T.int32, op="max", replication="all")
        for turn in range(2):
            T.fill(peak, 40)
            for i in T.Parallel(32):
                peak[0] = T.max(peak[0], x[i] * (2 - turn))
            T.finalize_reducer(peak)
            y[1 + turn, t] = peak[0]

    assert_rows(results(body, run), [*(1000 + LANES.reshape(4, 8).sum(1)), *[0] * 28], 62, 40)


def test_misused_reducers_are_refused():
    @refused("cannot be read before it is finalized")
    def _(x, y, t):
        total = T.alloc_reducer((1,), T.int32)
        T.clear(total)
        x[t] = total[0]  # here

    @refused("is not an update of the 'sum' reducer")
    def _(x, y, t):
        total = T.alloc_reducer((1,), T.int32)
        T.clear(total)
        total[0] *= 2  # here

    @refused("can only be filled with zero")
    def _(x, y, t):
        T.fill(T.alloc_reducer((1,), T.int32), 3)  # here


@pytest.mark.parametrize(("rows", "columns", "workers"), [(3, 5, 4), (2, 2, 7), (4, 6, 1)])
def test_persistent_loop_visits_each_tile_once_in_groups(run, rows, columns, workers):
    @T.prim_func
    def main(visits: T.Tensor((rows + 1, columns + 1), T.int32)):
        with T.Kernel(workers, threads=1) as block:
            for row, column in T.Persistent([rows, columns], workers, block, group_size=2):
                visits[row, column] += 100 + block

    visits, expected = np.zeros((2, rows + 1, columns + 1), np.int32)
    run(main, visits)
    for row, column in np.ndindex(rows, columns):
        expected[row, column] = 100 + ((column // 2 * rows + row) * 2 + column % 2) % workers
    np.testing.assert_array_equal(visits, expected)


@pytest.mark.parametrize("column_major", [False, True])
def test_tile_scheduler_visits_each_tile_once(column_major):
    @T.prim_func
    def main(visits: T.Tensor((5, 7), T.int32)):
        with T.Kernel(3, threads=1) as block:
            tiles = T.PersistentTileScheduler(5, 7, 3, swizzle_size=3, column_major=column_major)
            tiles.init(block)
            while tiles.valid():
                visits[tiles.m_idx, tiles.n_idx] += 1
                tiles.next_tile()

    visits = np.zeros((5, 7), np.int32)
    tilewright.compile(main)(visits)
    assert (visits == 1).all()


def test_transpose(run):
    def body(x, y, t):
        tile, turned = T.alloc_shared((4, 8), T.int32), T.alloc_shared((8, 4), T.int32)
        tile[t // 8, t % 8] = x[t]
        T.transpose(tile, turned)
        y[0, t] = turned[t // 4, t % 4]

    assert_rows(results(body, run), LANES.reshape(4, 8).T.ravel())


def test_im2col(run):
    size, stride, dilation, pad = 3, 2, 2, 1

    @T.prim_func
    def main(image: T.Tensor((2, 7, 9, 4), T.float32), patches: T.Tensor((32, 48), T.float32)):
        with T.Kernel(2, 3, threads=64) as (row, column):
            tile = T.alloc_shared((16, 16), T.float32)
            T.im2col(image, tile, row, column, size, stride, dilation, pad)
            T.copy(tile, patches[row * 16, column * 16])

    image = np.random.default_rng(0).normal(size=(2, 7, 9, 4)).astype(np.float32)
    padded = np.pad(image, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (1, 2))[
        :, ::stride, ::stride, :, ::dilation, ::dilation
    ]
    expected = np.pad(windows.transpose(0, 1, 2, 4, 5, 3).reshape(24, 36), [(0, 8), (0, 12)])
    np.testing.assert_array_equal(run(tilewright.compile(main, out_idx=1), image), expected)


def philox(key, counter):
    words, keys = [counter >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96)], [key & 0xFFFFFFFF, key >> 32]
    for _ in range(10):
        low, high = 0xD2511F53 * words[0], 0xCD9E8D57 * words[2]
        words = [high >> 32 ^ words[1] ^ keys[0], high & 0xFFFFFFFF, low >> 32 ^ words[3] ^ keys[1], low & 0xFFFFFFFF]
        keys = [keys[0] + 0x9E3779B9 & 0xFFFFFFFF, keys[1] + 0xBB67AE85 & 0xFFFFFFFF]
    return words


def test_random_bits_are_philox(run):
    assert philox(0, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # The published test vector.
    seed, offset = 2**40 + 5, 2**34 - 2

    def body(x, y, t):
        T.rng_init(seed, off=offset)
        for row in range(4):
            y[row, t] = T.rng_rand()

    draws = [[philox(seed, (t << 64) + n // 4)[n % 4] for t in range(32)] for n in range(offset, offset + 4)]
    assert_rows(results(body, run).view(np.uint32), *draws)


def test_a_broadcast_draws_for_each_lane(run):
    def body(x, y, t):
        T.rng_init(5)
        if t < 8:
            y[0, T.Ramp(4 * t, 1, 4)] = T.Broadcast(T.int32(T.rng_rand()), 4)
            named = T.rng_rand()
            y[1, T.Ramp(4 * t, 1, 4)] = T.Broadcast(T.int32(named), 4)
            y[2, T.Ramp(4 * t, 1, 4)] = T.Broadcast(T.int32(named ^ T.rng_rand()), 4)

    draws = np.uint32([[philox(5, (t << 64) + n // 4)[n % 4] for n in range(9)] for t in range(8)])
    expected = draws[:, :4].ravel(), draws[:, 4].repeat(4), (draws[:, 4:5] ^ draws[:, 5:]).ravel()
    assert_rows(results(body, run).view(np.uint32), *expected)


def test_a_draw_is_not_spread_over_a_vector_unasked():
    @refused("one random number is drawn for all the lanes of this int32x4")
    def body(x, y, t):
        T.rng_init(5)
        y[0, T.Ramp(0, 1, 4)] = x[T.Ramp(0, 1, 4)] + T.int32(T.rng_rand())  # here


def test_the_lanes_of_a_stochastic_cast_may_share_one_draw(run):
    def body(x, y, t):
        T.rng_init(5)
        rounded = T.cast(T.Broadcast(T.float32(x[t]), 2), "bfloat16x2", round="rs", rbits=T.rng_rand())
        y[0, t] = T.int32(T.extract_lane(rounded, 1))
        y[1, t] = T.int32(T.rng_rand())

    assert_rows(results(body, run).view(np.uint32), LANES, [philox(5, t << 64)[1] for t in range(32)])


@pytest.mark.parametrize("bits", [32, 64])
def test_random_floats_have_their_distribution(bits):
    @T.prim_func
    def main(y: T.Tensor((2, 16384), T.float64)):
        with T.Kernel(128, threads=128) as block:
            T.rng_init(1)
            for row, kind in enumerate(["uniform", "normal"]):
                y[row, block * 128 + T.get_thread_binding()] = T.rng_rand_float(bits, kind)

    uniform, normal = tilewright.compile(main, out_idx=0)()
    assert uniform.min() > 0 and uniform.max() <= 1
    np.testing.assert_allclose(
        [uniform.mean(), uniform.var(), normal.mean(), normal.var()], [0.5, 1 / 12, 0, 1], atol=0.03
    )


def test_wide_accesses_and_dot_products(run):
    def body(x, y, t):
        if t < 8:
            T.stg128(y[0, t * 4], T.ldg128(x[28 - t * 4], pred=t != 1))
        octets = T.view(x, (128,), T.int8)
        T.dp4a(octets[t * 4], octets[t * 4], y[1, t])

    expected = LANES.reshape(8, 4)[::-1] * (np.arange(8) != 1)[:, None]
    assert_rows(results(body, run), expected.ravel(), LANES**2)


def test_stated_layouts_keep_the_values(run):
    def body(x, y, t):
        tile, held = T.alloc_shared((4, 8), T.int32), T.alloc_fragment((4, 8), T.int32)
        by_columns = T.Fragment((4, 8), forward_thread_fn=lambda i, j: j * 4 + i)
        T.annotate_layout({tile: layout.make_swizzled_layout(tile), held: by_columns})
        T.copy(T.reshape(x, (4, 8)), tile, loop_layout=by_columns)
        T.copy(tile, held)
        for i, j in T.Parallel(4, 8, loop_layout=by_columns):
            y[0, i * 8 + j] = held[i, j]

    assert_rows(results(body, run), LANES)


def test_layouts_can_be_evaluated_and_derived():
    assert T.Layout((4, 8), lambda i, j: [j // 2, i, j % 2]).get_output_shape() == [4, 4, 2]
    tiled = layout.make_gemm_fragment_8x8().repeat([2, 1]).repeat([1, 2], repeat_on_thread=True)
    assert (tiled.get_thread_size(), tiled.map_forward_thread([9, 11]), tiled.map_forward_index([9, 11])) == (
        64,
        [37],
        [3],
    )
    assert tiled.replicate(2).get_thread_size() == 128


def test_print(capfd):
    def body(x, y, t):
        tile = T.alloc_fragment((2,), T.int32)
        T.copy(x[6], tile)
        T.print(tile, msg="100% {}")
        if t == 3:
            T.print(x[t] * 2, "double")

    results(body)
    assert capfd.readouterr().out.splitlines() == [
        "msg='100% { }' BlockIdx=(0, 0, 0), ThreadIdx=(0, 0, 0): buffer=tile, index=0, dtype=int32 value=6",
        "msg='100% { }' BlockIdx=(0, 0, 0), ThreadIdx=(0, 0, 0): buffer=tile, index=1, dtype=int32 value=7",
        "msg='double' BlockIdx=(0, 0, 0), ThreadIdx=(3, 0, 0): dtype=int32 value=6",
    ]


def test_barrier_splits_a_parallel_loop(run):
    def body(x, y, t):
        for i in T.Parallel(64):
            row = i // 32
            y[row, i % 32] = i
            T.sync_threads()
            y[2 + row, i % 32] = y[1 - row, 31 - i % 32]

    assert_rows(results(body, run), LANES, LANES + 32, 63 - LANES, 31 - LANES)

    @refused("`old` cannot reach across a barrier")
    def _(x, y, t):
        for i in T.Parallel(32):
            old = x[31 - i]
            T.sync_threads()  # here
            x[i] = old


def test_nth_set_bit(run):
    mask = 0x8A0F0136

    def body(x, y, t):
        for row, offset in enumerate([0, 1, 3, -2]):
            y[row, t] = T.__fns(mask, t, offset)

    def expected(base, offset):
        bits = [
            bit
            for bit in (range(base, -1, -1) if offset < 0 else range(base, 32 if offset else base + 1))
            if mask >> bit & 1
        ]
        return [*bits, -1, -1, -1][max(abs(offset), 1) - 1]

    assert_rows(results(body, run), *([expected(t, offset) for t in range(32)] for offset in [0, 1, 3, -2]))


def test_clamp_keeps_nan(run):
    @T.prim_func
    def main(x: T.Tensor((4,), T.float16)):
        with T.Kernel(4, threads=1) as i:
            x[i] = T.clamp(x[i], -1, 2)

    x = np.array([np.nan, -3, 0.5, np.inf], np.float16)
    run(main, x)
    np.testing.assert_array_equal(x, [np.nan, -1, 0.5, 2])


def test_impossible_layouts_are_refused():
    @refused("elements [0] and [8] both land at [0]")
    def _(x, y, t):
        T.annotate_layout({T.alloc_shared((16,), T.int32): lambda i: i % 8})  # here

    @refused("two elements in one register")
    def _(x, y, t):
        T.annotate_layout({T.alloc_fragment((64,), T.int32): T.Fragment((64,), lambda i: (i // 2, 0))})  # here

    @refused("puts element [32] at [32], which does not exist")
    def _(x, y, t):
        for i in T.Parallel(64, loop_layout=T.Fragment((64,), forward_thread_fn=lambda i: i)):  # here
            y[i // 32, i % 32] = 0


@pytest.mark.parametrize(("dtype", "codes"), [("float16", [4, 8, 9, 12, 13, 14]), ("float32", [4, 14])])
def test_sparse_product(run, dtype, codes):
    kept = 1 if dtype == "float32" else 2
    words = 32 // kept // 4

    @T.prim_func
    def main(
        a: T.Tensor((32, 32), dtype),
        e: T.Tensor((words, 32), T.int16),
        b: T.Tensor((64, 16), dtype),
        c: T.Tensor((32, 16), T.float32),
    ):
        with T.Kernel(1, threads=32):
            left, places, right = (T.alloc_shared(each.shape, each.dtype) for each in (a, e, b))
            total = T.alloc_fragment((32, 16), T.float32)
            for source, tile in [(a, left), (e, places), (b, right)]:
                T.copy(source, tile)
            T.gemm_sp(left, places, right, total, transpose_E=True, clear_accum=True)
            T.copy(total, c)

    generator = np.random.default_rng(0)
    a, b = (generator.integers(-4, 5, shape).astype(dtype) for shape in [(32, 32), (64, 16)])
    chosen = generator.choice(codes, (32, 32 // kept))
    e = (chosen.reshape(32, words, 4) << np.arange(0, 16, 4)).sum(2).astype(np.int16).T.copy()
    dense = np.zeros((32, 64))
    for row, group, slot in np.ndindex(32, 32 // kept, kept):
        dense[row, group * 2 * kept + (chosen[row, group] >> 2 * slot & 3) * kept // 2] = a[row, group * kept + slot]
    np.testing.assert_array_equal(run(tilewright.compile(main, out_idx=3), a, e, b), dense @ b)


def test_multicast_delivers_the_first_members_tile():
    @T.prim_func
    def main(x: T.Tensor((8, 32), T.int32), y: T.Tensor((8, 32), T.int32)):
        with T.ClusterKernel(8, threads=32, cluster_dims=4) as block:
            tile = T.alloc_shared((32,), T.int32)
            T.copy_cluster(x[block, 0], tile, cluster_mask=0b1010)
            T.copy(tile, y[block, 0])

    x = np.arange(256, dtype=np.int32).reshape(8, 32)
    np.testing.assert_array_equal(tilewright.compile(main, out_idx=1)(x), x[[0, 1, 2, 1, 4, 5, 6, 5]])


def test_symbol_given_a_value():
    def body(x, y, t):
        doubled = T.int32()
        T.let(doubled, x[t] * 2)
        x[t] = 0
        y[0, t] = doubled

    assert_rows(results(body), LANES * 2)
