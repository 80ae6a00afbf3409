"""Valid programs that break what some rewrite of the CUDA target would like to assume."""

import numpy as np
import pytest
from kernel_support import exact, filled, same, whole

import tilewright
import tilewright.language as T

A, B = whole(64, 32, dtype="float16"), whole(32, 64, dtype="float16", seed=1)
PRODUCT = exact(A) @ exact(B)
Left, Right = T.Tensor(A.shape, "float16"), T.Tensor(B.shape, "float16")


@T.macro
def staged(tensor):
    tile = T.alloc_shared(tensor.shape, tensor.dtype)
    T.copy(tensor, tile)
    return tile


@T.macro
def product(left, right):
    total = T.alloc_fragment((64, 64), "float32")
    T.gemm(staged(left), staged(right), total, clear_accum=True)
    return total


def lowered(function, **configs):
    return tilewright.compile(function, target="sm_90a", pass_configs=configs).get_lowered_ir()


def large_product(has_named_barrier=False):
    blocks = T.dynamic("blocks")

    @T.prim_func
    def main(A: T.Tensor((blocks, 192, 64), "float16"), C: T.Tensor((blocks, 192, 192), "float16")):
        with T.Kernel(blocks, threads=384) as block:
            tile = T.alloc_shared((192, 32), "float16")
            total = T.alloc_fragment((192, 192), "float32")
            T.clear(total)
            for step in T.Pipelined(2, num_stages=2):
                T.copy(A[block, 0, step * 32], tile)
                T.gemm(tile, tile, total, transpose_B=True)
            T.copy(total, C[block, 0, 0])
            if has_named_barrier:
                T.sync_threads(3, 384)

    return main


def test_blocks_that_place_their_own_barriers_are_not_run_in_turn():
    assert "worker in" in lowered(large_product())
    assert "worker in" not in lowered(large_product(), **{"tl.disable_thread_storage_sync": True})
    assert "worker in" not in lowered(large_product(has_named_barrier=True))


def test_loads_stay_behind_a_wait_for_another_kernel():
    def program(polls):
        @T.prim_func
        def main(A: T.Tensor((4, 64, 32), "float16"), B: Right, Ready: T.Tensor((4,), "int32"), C: T.Tensor((64, 64))):
            with T.Kernel(1, threads=128):
                total = T.alloc_fragment((64, 64), "float32")
                left = T.alloc_shared((64, 32), "float16")
                ready = T.alloc_var("int32")
                right = staged(B)
                T.clear(total)
                for step in T.Pipelined(4, num_stages=3):
                    ready = 0 if polls else 1
                    while ready == 0:
                        ready = T.atomic_load(Ready[step], memory_order="acquire") if polls else Ready[step]
                    T.copy(A[step, 0, 0], left)
                    T.gemm(left, right, total)
                T.copy(total, C)

        return main

    three_tiles = f"shared float16[{3 * 64 * 32}]"
    as_written = {"tilewright.disable": ["deeper_pipelines"]}
    assert three_tiles in lowered(program(polls=False), **as_written)
    assert three_tiles not in lowered(program(polls=True), **as_written)


def test_stores_are_complete_before_a_release():
    def program(order):
        @T.prim_func
        def main(A: Left, B: Right, C: T.Tensor((64, 64), "float16"), Done: T.Tensor((1,), "int32")):
            with T.Kernel(1, threads=128):
                T.copy(product(A, B), C)
                T.sync_threads()
                if T.get_thread_binding() == 0:
                    T.atomic_add(Done[0], 1, memory_order=order)

        return main

    assert "cuda.tma_store" in lowered(program("relaxed"))
    assert "cuda.tma_store" not in lowered(program("release"))


def test_wait_counts_a_store_that_tma_cannot_make(run):
    @T.prim_func
    def main(B: Right, First: Right, Narrow: T.Tensor((32, 63), "float16"), Last: Right):
        with T.Kernel(1, threads=128):
            tile, other = staged(B), staged(B)
            T.tma_copy(tile, First)
            T.tma_copy(other[:, 0:63], Narrow)
            T.tma_store_wait(1)
            T.fill(tile, 3)
            T.copy(tile, Last)
            T.tma_store_wait(0)

    first, narrow, last = (filled(32, columns, dtype="float16") for columns in (64, 63, 64))
    run(main, B, first, narrow, last)
    same(first, B)
    same(narrow, B[:, :63])
    same(last, np.full(B.shape, 3))


@pytest.mark.parametrize("adds", [False, True])
def test_tile_of_a_tensor_is_cleared_and_then_written(run, adds):
    @T.prim_func
    def main(A: Left, B: Right, C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            total = product(A, B)
            for i, j in T.Parallel(64, 64):
                C[i, j] = 0
            for i, j in T.Parallel(64, 64):
                if j <= i:
                    if adds:
                        T.atomic_add(C[i, j], total[i, j])
                    else:
                        C[i, j] = total[i, j]

    c = filled(64, 64)
    run(main, A, B, c)
    same(c, np.tril(PRODUCT))


def test_asynchronous_products_on_parts_of_a_fragment(run):
    @T.prim_func
    def main(A: Left, B: Right, C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            left = T.alloc_fragment((64, 32), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            right = staged(B)
            T.copy(A, left)
            T.clear(total)
            for step in T.serial(2):
                T.wgmma_gemm(left[:, step * 16 : step * 16 + 16], right[step * 16 : step * 16 + 16, :], total)
            T.wait_wgmma(0)
            T.copy(total, C)

    c = filled(64, 64)
    run(main, A, B, c)
    same(c, PRODUCT)


def test_accumulator_changes_threads_only_after_its_wait(run):
    @T.prim_func
    def main(A: Left, B: Right, C: T.Tensor((2, 64, 64))):
        with T.Kernel(1, threads=128):
            total = T.alloc_fragment((64, 64), "float32")
            T.wgmma_gemm(staged(A), staged(B), total, clear_accum=True)
            for step in T.serial(2):
                T.wait_wgmma(0)
                for i, j in T.Parallel(64, 64):
                    C[step, i, j] = total[i, j] + total[j, i]

    c = filled(2, 64, 64)
    run(main, A, B, c)
    same(c, [PRODUCT + PRODUCT.T] * 2)


@pytest.mark.parametrize("clears", [False, True])
def test_accumulator_that_is_also_an_operand(run, clears):
    @T.prim_func
    def main(X: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=128):
            total = T.alloc_fragment((64, 64), "float16")
            T.copy(X, total)
            T.gemm(total, staged(X) if clears else total, total, clear_accum=clears)
            T.copy(total, C)

    x, c = whole(64, 64, dtype="float16", low=-2, high=3), filled(64, 64, dtype="float16")
    run(main, x, c)
    same(c, exact(x) @ exact(x) + (0 if clears else exact(x)))


def test_last_of_several_stores_to_one_place_stays(run):
    @T.prim_func
    def main(A: Left, B: Right, C: T.Tensor((32, 64))):
        with T.Kernel(1, threads=128):
            halves = staged(product(A, B))
            for half in T.serial(2):
                T.copy(halves[half * 32, 0], C)
                T.sync_threads()

    c = filled(32, 64)
    run(main, A, B, c)
    same(c, PRODUCT[32:])


def test_wider_view_of_a_rearranged_tile(run):
    @T.prim_func
    def main(B: Right, Pairs: T.Tensor((32, 32), "int32")):
        with T.Kernel(1, threads=128):
            tile = staged(B)
            T.annotate_layout({tile: T.Layout(tile.shape, lambda i, j: [j, i])})
            T.copy(T.view(tile, (32, 32), "int32"), Pairs)

    pairs = filled(32, 32, dtype="int32")
    run(main, B, pairs)
    same(pairs, B.view(np.int32))


def test_view_in_vectors_that_a_swizzle_would_cut(run):
    @T.prim_func
    def main(B: Right, Turned: Right):
        with T.Kernel(1, threads=128):
            turned = T.alloc_shared((32, 64), "float16")
            source, destination = (T.view(tile, (32, 4), "float16x16") for tile in (staged(B), turned))
            for i, j in T.Parallel(32, 4):
                destination[i, j] = source[31 - i, j]
            T.copy(turned, Turned)

    turned = filled(32, 64, dtype="float16")
    run(main, B, turned)
    same(turned, B[::-1])


def test_irregular_layout_under_a_loop_with_a_temporary(run):
    @T.prim_func
    def main(X: T.Tensor((8, 48)), Y: T.Tensor((8, 48))):
        with T.Kernel(1, threads=128):
            tile = T.alloc_fragment((8, 48), "float32")
            T.annotate_layout({tile: T.Fragment((8, 48), lambda i, j: ((i * 48 + j) % 128, (i * 48 + j) // 128))})
            for i, j in T.Parallel(8, 48):
                value = T.alloc_var("float32", init=X[i, j])
                value *= 2
                tile[i, j] = value
            T.copy(tile, Y)

    x, y = whole(8, 48), filled(8, 48)
    run(main, x, y)
    same(y, 2 * x)


def test_copy_overwrites_what_chose_its_source(run):
    @T.prim_func
    def main(Table: T.Tensor((9, 64), "int32"), Row: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            row = T.alloc_shared((64,), "int32")
            T.clear(row)
            for _ in T.Pipelined(2, num_stages=2):
                T.copy(Table[row[0], :], row)
            T.copy(row, Row)

    table, found, read = whole(9, 64, dtype="int32", low=1), filled(64, dtype="int32"), filled(64, dtype="int32")
    run(main, table, found)
    tilewright.compile(main)._interpret((table, read), True)
    same(found, table[table[0, 0]])
    same(read, found)


@pytest.mark.parametrize("waits_first", [False, True])
def test_pipelined_tiles_are_kept_until_the_program_waits_for_their_product(run, waits_first):
    @T.prim_func
    def main(X: T.Tensor((64, 192), "float16"), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((64, 32), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for step in T.Pipelined(6, num_stages=2):
                if waits_first:
                    T.wait_wgmma(0)
                T.copy(X[0, step * 32], tile)
                T.wgmma_gemm(tile, tile, total, transpose_B=True)
                if not waits_first:
                    T.wait_wgmma(0)
            if waits_first:
                T.wait_wgmma(0)
            T.copy(total, C)

    x, c = whole(64, 192, dtype="float16"), filled(64, 64)
    run(tilewright.compile(main, pass_configs={"tilewright.disable": ["deeper_pipelines"]}), x, c)
    same(c, exact(x) @ exact(x).T)
    assert waits_first or "producer" in lowered(main)


def test_pipelined_tile_is_kept_until_the_program_waits_for_its_store(run):
    @T.prim_func
    def main(X: T.Tensor((96, 64)), Y: T.Tensor((96, 64))):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((16, 64), "float32")
            for step in T.Pipelined(6, num_stages=2):
                T.copy(X[step * 16, 0], tile)
                T.tma_copy(tile, Y[step * 16, 0])
                T.tma_store_wait()

    x, y = whole(96, 64), filled(96, 64)
    run(main, x, y)
    same(y, x)


def test_inner_loop_reads_what_it_wrote_by_another_index(run):
    @T.prim_func
    def main(Places: T.Tensor((512,), "int32"), X: T.Tensor((512,)), Y: T.Tensor((512,))):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(512):
                first = X[i]
                for _ in T.serial(3):
                    X[Places[i]] = X[i] + 1
                Y[i] = first

    x, y = whole(512), filled(512)
    run(main, np.arange(512, dtype=np.int32), x, y)
    same(x, whole(512) + 3)
    same(y, whole(512))


def test_window_of_a_tensor_slides_between_trips(run):
    @T.prim_func
    def main(X: T.Tensor((4, 128)), Y: T.Tensor((131,))):
        with T.Kernel(1, threads=128):
            for step in T.serial(4):
                for i in T.Parallel(128):
                    Y[step + i] += X[step, i]

    x, y = whole(4, 128), filled(131, value=0)
    run(main, x, y)
    same(y, sum(np.pad(x[step], (step, 3 - step)) for step in range(4)))


def test_stages_give_way_to_a_fragment_that_changes_threads(run):
    @T.prim_func
    def main(X: T.Tensor((3, 96, 128)), Y: T.Tensor((128, 128))):
        with T.Kernel(1, threads=256):
            tile = T.alloc_shared((96, 128), "float32")
            total = T.alloc_fragment((128, 128), "float32")
            T.clear(total)
            for step in T.Pipelined(3, num_stages=3):
                T.copy(X[step, 0, 0], tile)
                for i, j in T.Parallel(96, 128):
                    total[i, j] += tile[i, j]
                for i, j in T.Parallel(128, 128):
                    Y[i, j] = total[i, j] + total[127 - i, j]

    x, y = whole(3, 96, 128), filled(128, 128)
    run(main, x, y)
    total = np.pad(x.sum(0), ((0, 32), (0, 0)))
    same(y, total + total[::-1])


@pytest.mark.parametrize("writes", [False, True])
def test_fragment_changes_threads_in_slices_where_shared_memory_is_short(run, writes):
    @T.prim_func
    def main(X: T.Tensor((150, 128)), Y: T.Tensor((150, 128))):
        with T.Kernel(1, threads=256):
            tile = T.alloc_shared((288, 128), "float32")
            first, second = T.alloc_fragment((150, 128), "float32"), T.alloc_fragment((150, 128), "float32")
            T.copy(X, tile[0:150, :])
            T.copy(X, first)
            T.copy(X, second)
            for i, j in T.Parallel(150, 128):
                if writes:
                    second[149 - i, j] += first[i, j] * 3
                else:
                    second[i, j] += first[149 - i, j] * 3
            for i, j in T.Parallel(150, 128):
                Y[i, j] = first[i, j] + second[i, j] + tile[i, j]

    x, y = whole(150, 128), filled(150, 128)
    assert "for slice in" in tilewright.compile(main, target="sm_80").get_lowered_ir()
    run(main, x, y)
    same(y, 3 * x + 3 * x[::-1])


def test_fragment_too_large_for_registers_is_not_unrolled(run):
    @T.prim_func
    def main(X: T.Tensor((128, 96)), Y: T.Tensor((128, 96))):
        with T.Kernel(1, threads=8):
            tile = T.alloc_fragment((128, 96), "float32")
            T.copy(X, tile)
            for i, j in T.Parallel(128, 96):
                Y[i, j] = tile[i, j] + i

    x, y = whole(128, 96), filled(128, 96)
    run(main, x, y)
    same(y, x + np.arange(128)[:, None])
    assert tilewright.compile(main, target="sm_90a").get_ptx().count("st.global") <= 128
