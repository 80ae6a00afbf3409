"""Fragments, shared memory, views and layouts."""

import numpy as np
import pytest
from kernel_support import FENCE, exact, filled, pack_nibbles, same, unpack_nibbles, whole

import tilewright
import tilewright.language as T


def test_replicated_fragment_updates_memory_once(run):
    @T.prim_func
    def main(X: T.Tensor((4, 64)), Rows: T.Tensor((4,)), Total: T.Tensor((1,))):
        with T.Kernel(1, threads=256):
            tile = T.alloc_fragment((4, 64), T.float32)
            sums = T.alloc_fragment((4,), T.float32)
            T.copy(X, tile)
            T.reduce_sum(tile, sums, dim=1)
            for i in T.Parallel(4):
                Rows[i] += sums[i]
            for i in T.Parallel(4):
                T.atomic_add(Total[0], sums[i])
                sums[i] = 0

    x, rows, total = whole(4, 64, low=1), filled(4), filled(1)
    run(main, x, rows, total)
    same(rows, FENCE + x.sum(1))
    same(total, [FENCE + x.sum()])


def test_short_loop_over_a_ragged_fragment(run):
    @T.prim_func
    def main(X: T.Tensor((200,)), Y: T.Tensor((200,))):
        with T.Kernel(1, threads=128):
            values = T.alloc_fragment((200,), T.float32)
            T.copy(X, values)
            for i in T.Parallel(72):
                values[i] = -values[i]
            for i in T.Parallel(200):
                Y[i] = values[i] * 2

    x, y = whole(200, low=1), filled(200)
    run(main, x, y)
    same(y, 2 * np.concatenate([-x[:72], x[72:]]))


def test_fragments_read_across_threads(run):
    @T.prim_func
    def main(X: T.Tensor((24, 24)), Order: T.Tensor((24,), T.int32), Y: T.Tensor((24, 24))):
        with T.Kernel(1, threads=96):
            tile = T.alloc_fragment((24, 24), T.float32)
            rows = T.alloc_fragment((24,), T.float32)
            columns = T.alloc_fragment((24,), T.float32)
            mixed = T.alloc_fragment((24, 24), T.float32)
            T.copy(X, tile)
            T.reduce_sum(tile, rows, dim=1)
            T.reduce_max(tile, columns, dim=0)
            for i, j in T.Parallel(24, 24):
                mixed[i, j] = tile[j, i] + rows[i] * columns[j] + rows[Order[j]]
            T.copy(mixed, Y)

    x, order, y = whole(24, 24), whole(24, dtype="int32", low=0, high=24), filled(24, 24)
    run(main, x, order, y)
    same(y, x.T + np.outer(x.sum(1), x.max(0)) + x.sum(1)[order])


def test_fragment_outside_a_parallel_loop_is_replicated(run):
    @T.prim_func
    def main(X: T.Tensor((8,), T.int32), Y: T.Tensor((2, 64), T.int32)):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            values = T.alloc_fragment((8,), T.int32)
            common = T.alloc_fragment((1,), T.int32)
            own = T.alloc_fragment((1,), T.int32)
            T.copy(X, values)
            T.clear(common)
            T.fill(own, 3)
            for k in T.serial(8):
                if values[k] > 0:
                    common[0] += values[k]
                    own[0] += t
            for i in T.Parallel(64):
                Y[0, i] = common[0] + i
            Y[1, t] = own[0]

    x, y = whole(8, dtype="int32"), filled(2, 64, dtype="int32")
    run(main, x, y)
    same(y, [x[x > 0].sum() + np.arange(64), 3 + (x > 0).sum() * np.arange(64)])


def test_annotated_layout_decides_which_thread_runs_an_iteration(run):
    layout = T.Fragment((8, 16), forward_fn=lambda i, j: (j * 2 + i // 4, i % 4))

    @T.prim_func
    def main(X: T.Tensor((8, 16), T.int32), Owners: T.Tensor((8, 16), T.int32), Sums: T.Tensor((32,), T.int32)):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            tile = T.alloc_fragment((8, 16), T.int32)
            T.annotate_layout({tile: layout})
            mine = T.alloc_var(T.int32, init=0)
            T.copy(X, tile)
            for i, j in T.Parallel(8, 16):
                mine += tile[i, j]
            for i, j in T.Parallel(8, 16, loop_layout=layout):
                Owners[i, j] = t
            Sums[t] = mine

    x, owners, sums = whole(8, 16, dtype="int32"), filled(8, 16, dtype="int32"), filled(32, dtype="int32")
    run(main, x, owners, sums)
    i, j = np.indices((8, 16))
    same(owners, j * 2 + i // 4)
    same(sums, np.bincount(owners.ravel(), x.ravel()))


def test_locals_in_a_parallel_loop_stay_per_thread(run):
    @T.prim_func
    def main(X: T.Tensor((10, 30), T.int32), Rows: T.Tensor((10,), T.int32), Shares: T.Tensor((64,), T.int32)):
        with T.Kernel(1, threads=64):
            share = T.alloc_var(T.int32, init=0)
            for i, j in T.Parallel(10, 30):
                share += X[i, j]
            Shares[T.get_thread_binding()] = share
            for i in T.Parallel(10):
                total = T.alloc_var(T.int32, init=0)
                for j in T.serial(30):
                    total += X[i, j]
                Rows[i] = total

    x, rows, shares = whole(10, 30, dtype="int32", low=1), filled(10, dtype="int32"), filled(64, dtype="int32")
    run(main, x, rows, shares)
    same(rows, x.sum(1))
    assert shares.sum() == x.sum()


def test_shared_updates_stay_ordered_across_iterations(run):
    @T.prim_func
    def main(X: T.Tensor((256,), T.int32), Y: T.Tensor((256,), T.int32)):
        with T.Kernel(1, threads=256):
            ring = T.alloc_shared((256,), T.int32)
            held = T.alloc_fragment((256,), T.int32)
            T.copy(X, ring)
            for _ in T.serial(12):
                for i in T.Parallel(256):
                    held[i] = ring[i] + ring[(i + 97) % 256]
                for i in T.Parallel(256):
                    ring[i] = held[i]
            T.copy(ring, Y)

    x, y = whole(256, dtype="int32"), filled(256, dtype="int32")
    run(main, x, y)
    for _ in range(12):
        x = x + np.roll(x, -97)
    same(y, x)


def test_shared_buffer_lives_through_a_whole_loop(run):
    @T.prim_func
    def main(X: T.Tensor((4, 128)), W: T.Tensor((128,)), Y: T.Tensor((4, 128))):
        with T.Kernel(1, threads=128):
            weights = T.alloc_shared((128,), T.float32)
            scaled = T.alloc_shared((128,), T.float32)
            turned = T.alloc_shared((128,), T.float32)
            T.copy(W, weights)
            for k in T.serial(4):
                for i in T.Parallel(128):
                    scaled[i] = X[k, i] * weights[127 - i]
                for i in T.Parallel(128):
                    turned[i] = scaled[127 - i] + 1
                for i in T.Parallel(128):
                    Y[k, i] = turned[(i + 33) % 128]

    x, w, y = whole(4, 128), whole(128, seed=1), filled(4, 128)
    run(main, x, w, y)
    same(y, np.roll((x * w[::-1])[:, ::-1] + 1, -33, 1))


@pytest.mark.parametrize("layout", ["swizzled", "padded"])
def test_storage_layout_does_not_change_indexing(run, layout):
    @T.prim_func
    def main(X: T.Tensor((32, 64), T.float16), Y: T.Tensor((64, 32), T.float16)):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((32, 64), T.float16)
            if layout == "swizzled":
                T.annotate_layout({tile: tilewright.layout.make_swizzled_layout(tile)})
            else:
                T.annotate_layout({tile: T.Layout((32, 64), lambda i, j: i * 66 + j)})
            T.copy(X, tile)
            for i, j in T.Parallel(64, 32):
                Y[i, j] = tile[j, i]

    x, y = whole(32, 64, dtype="float16", low=-999, high=999), filled(64, 32, dtype="float16")
    run(main, x, y)
    same(y, x.T)


@pytest.mark.parametrize("place", ["shared", "fragment"])
def test_fills_and_copies_of_parts_of_a_tile(run, place):
    @T.prim_func
    def main(X: T.Tensor((8, 16)), Y: T.Tensor((16, 48)), row: T.int32):
        with T.Kernel(1, threads=64):
            tile = getattr(T, f"alloc_{place}")((16, 48), T.float32)
            T.fill(tile, 1)
            T.fill(tile[2:5, 7:40], 2)
            T.copy(X, tile[row : row + 8, 32:48])
            T.copy(tile, Y)

    x, y, expected = whole(8, 16), filled(16, 48), filled(16, 48, value=1)
    expected[2:5, 7:40] = 2
    expected[4:12, 32:] = x
    run(main, x, y, 4)
    same(y, expected)


def test_views_share_their_bytes(run):
    @T.prim_func
    def main(X: T.Tensor((16, 32), T.uint8), Words: T.Tensor((128,), T.int32), Y: T.Tensor((32, 16), T.uint8)):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((16, 32), T.uint8)
            words = T.view(tile, (128,), T.int32)
            T.copy(X, tile)
            for i in T.Parallel(128):
                Words[i] = words[127 - i]
            for i in T.Parallel(128):
                words[i] ^= 0x01020304
            T.copy(T.reshape(tile, (32, 16)), Y)

    x = whole(16, 32, dtype="uint8", low=0, high=256)
    words, y = filled(128, dtype="int32"), filled(32, 16, dtype="uint8")
    run(main, x, words, y)
    same(words, x.view(np.int32).ravel()[::-1])
    same(y, (x.view(np.int32) ^ 0x01020304).view(np.uint8).reshape(32, 16))


def test_neighbouring_nibbles_written_by_different_threads_and_blocks(run):
    @T.prim_func
    def main(X: T.Tensor((64, 6), T.int4), Y: T.Tensor((64, 6), T.int4)):
        with T.Kernel(5, threads=64) as b:
            column = T.alloc_shared((64,), T.int4)
            t = T.get_thread_binding()
            column[t] = X[t, b]
            Y[t, b] = T.cast(column[63 - t], T.int32) + 1

    x, y = whole(64, 6, dtype="int8", high=8), filled(64, 3, dtype="int8", value=0x55)
    run(main, pack_nibbles(x), y)
    same(unpack_nibbles(y), np.column_stack([(exact(x)[::-1, :5] + 1) % 16, np.full(64, 5)]))


def test_patches_of_an_image(run):
    @T.prim_func
    def main(Image: T.Tensor((2, 4, 4, 16), T.float16), Y: T.Tensor((32, 144), T.float16)):
        with T.Kernel(9, threads=128) as b:
            patch = T.alloc_shared((32, 16), T.float16)
            T.im2col(Image, patch, 0, b, 3, 1, 1, 1)
            T.copy(patch, Y[0, b * 16])

    image, y = whole(2, 4, 4, 16, dtype="float16", low=1), filled(32, 144, dtype="float16")
    run(main, image, y)
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1), (0, 0)))
    same(y, np.concatenate([padded[:, i : i + 4, j : j + 4].reshape(32, 16) for i, j in np.ndindex(3, 3)], axis=1))


def test_slice_past_the_end_of_a_tile_is_refused_by_name():
    with pytest.raises(tilewright.CompileError, match="staging"):

        @T.prim_func
        def main(Y: T.Tensor((64,))):
            with T.Kernel(1, threads=32):
                staging = T.alloc_shared((64,), T.float32)
                T.fill(staging[48:80], 1)
