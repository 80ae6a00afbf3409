"""Keywords and annotations that change what a statement does."""

import numpy as np
import pytest

import tilewright
import tilewright.language as T

VALUES = np.arange(8 * 64, dtype=np.float32).reshape(8, 64)
Matrix = T.Tensor(VALUES.shape, "float32")


@pytest.mark.parametrize("emit_arrive", [False, True])
@pytest.mark.parametrize("scope", [32, 64])
def test_each_leader_loads_its_own_row(run, scope, emit_arrive):
    rows = 128 // scope

    @T.prim_func
    def main(x: Matrix, y: Matrix):
        with T.Kernel(8 // rows, threads=128) as block:
            group, lane = T.get_thread_binding() // scope, T.get_thread_binding() % scope
            tile, landed = T.alloc_shared((rows, 64), "float32"), T.alloc_barrier([1 if emit_arrive else scope] * rows)
            row = block * rows + group
            hints = {"emit_arrive": emit_arrive}
            T.tma_copy(x[row, :], tile[group, :], barrier=landed[group], leader_scope_threads=scope, annotations=hints)
            if not emit_arrive:
                T.mbarrier_arrive(landed[group])
            T.mbarrier_wait_parity(landed[group], 0)
            for j in T.serial(lane, 64, scope):
                y[row, j] = tile[group, 63 - j]

    np.testing.assert_array_equal(run(tilewright.compile(main, out_idx=-1), VALUES), VALUES[:, ::-1])


def test_the_first_thread_of_a_team_arrives_for_its_load(run):
    @T.prim_func
    def main(x: Matrix, y: Matrix):
        with T.Kernel(1, threads=256):
            tile, landed = T.alloc_shared(VALUES.shape, "float32"), T.alloc_barrier(1)
            with T.ws(1):
                T.tma_copy(x, tile, annotations={"barrier": landed, "emit_arrive": 1})
            with T.ws(0):
                T.mbarrier_wait_parity(landed, 0)
                T.copy(tile, y)

    np.testing.assert_array_equal(run(tilewright.compile(main, out_idx=-1), VALUES), VALUES)


def test_a_wait_counts_an_empty_group_of_stores(run):
    @T.prim_func
    def main(x: T.Tensor((4, 8, 64), "float32"), y: T.Tensor((4, 8, 64), "float32")):
        with T.Kernel(1):
            tile = T.alloc_shared((8, 64), "float32")
            for step in T.serial(4):
                T.copy(x[step, :, :], tile)
                T.tma_copy(tile, y[step, :, :])
                T.tma_store_arrive()
                T.tma_store_wait(1)

    x = np.arange(4 * 8 * 64, dtype=np.float32).reshape(4, 8, 64)
    np.testing.assert_array_equal(run(tilewright.compile(main, out_idx=-1), x), x)


def test_a_wait_counts_an_empty_group_of_products(run):
    @T.prim_func
    def main(x: T.Tensor((64, 64), "float16"), y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            tile, total = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(x, tile)
            T.wgmma_gemm(tile, tile, total, clear_accum=True)
            T.warpgroup_commit_batch()
            T.wait_wgmma(1)
            T.copy(total, y)

    x = (np.arange(64 * 64).reshape(64, 64) % 3).astype(np.float16)
    np.testing.assert_array_equal(run(tilewright.compile(main, out_idx=-1), x), x @ x)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (lambda x, tile: T.copy(x, tile, annotations={"cluster_mask": 3}), "annotation 'cluster_mask' is not supp"),
        (lambda x, tile: T.async_copy(x, tile, annotations={"dst_block": 0}), "annotation 'dst_block' is not supp"),
        (lambda x, tile: T.atomic_add(x, tile, annotations={"memory_order": 2}), "annotation 'memory_order' is not"),
        (lambda x, tile: T.copy(x, tile, annotations=["barrier"]), "`annotations` must be a dict, not a list"),
        (lambda x, tile: T.tma_copy(tile, x, leader_scope_threads=48), "leader_scope_threads=48 is not a number of"),
    ],
)
def test_an_option_that_would_be_lost_is_refused(statement, message):
    with pytest.raises(tilewright.CompileError, match=message):

        @T.prim_func
        def main(x: Matrix):
            with T.Kernel(1, threads=128):
                statement(x, T.alloc_shared(VALUES.shape, "float32"))

        tilewright.compile(main)
