"""Each fault that the Ascend simulator or planner looks for, beside the sound kernel that it is one edit from."""

import numpy as np
import pytest

import tilewright
import tilewright.language as T
from tilewright import CheckError, CompileError, PassConfigKey

AUTOMATIC = {PassConfigKey.TL_ASCEND_AUTO_SYNC: True}
NO_HELP = ["--cce-auto-sync=off"]
X = np.arange(4 * 64, dtype=np.float32).reshape(4, 64) / 8


def vector_kernel(body, blocks=1, **settings):
    """`body(x, y, source, work, cid, vid)` runs on the vector cores."""

    @T.prim_func
    def kernel(x: T.Tensor((4, 64), "float32"), y: T.Tensor((4, 64), "float32")):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            source = T.alloc_ub((2, 64), "float32")
            work = T.alloc_ub((2, 64), "float32")
            T.macro(body)(x, y, source, work, cid, vid)

    return tilewright.compile(kernel, **{"out_idx": 1, **settings})


def finds(pattern, error=CheckError):
    return pytest.raises(error, match=f"(?s){pattern}")


def fence(source, destination, flag=0):
    T.set_flag(source, destination, flag)
    T.wait_flag(source, destination, flag)


def test_overflow_is_itemised_and_reuse_cures_it():
    @T.prim_func
    def kernel(x: T.Tensor((2, 30001), "float32"), y: T.Tensor((2, 30001), "float32")):
        with T.Kernel(1, threads=1, is_npu=True):
            first = T.alloc_ub((30001,), "float32")
            second = T.alloc_ub((30001,), "float32")
            T.copy(x[0, 0], first)
            T.copy(first, y[1, 0])
            T.copy(x[1, 0], second)
            T.copy(second, y[0, 0])

    with pytest.raises(CompileError) as raised:
        tilewright.compile(kernel, out_idx=1, pass_configs=AUTOMATIC)
    assert str(raised.value).splitlines()[-4:] == [
        "   = note: UB: 240,064 of 196,352 usable bytes (196,608 in all, less 256 for the runtime)",
        "       120,032 at       0  first: float32[30001], with 28 of padding",
        "       120,032 at 120,032  second: float32[30001], with 28 of padding",
        "   = hint: use smaller tiles, or let buffers share addresses with TL_ASCEND_MEMORY_PLANNING",
    ]
    x = np.random.default_rng(0).random((2, 30001), np.float32)
    reusing = {**AUTOMATIC, PassConfigKey.TL_ASCEND_MEMORY_PLANNING: True}
    np.testing.assert_array_equal(tilewright.compile(kernel, out_idx=1, pass_configs=reusing)(x), x[::-1])


def test_access_past_a_buffer():
    def build(shift):
        def body(x, y, source, work, cid, vid):
            for row in T.serial(2):
                T.copy(x[2 * vid + row, :], source[row + shift, :])
            T.copy(source, y[2 * vid, 0])

        return vector_kernel(body, pass_configs=AUTOMATIC)

    np.testing.assert_array_equal(build(0)(X), X)
    with finds("outside `source`.*bytes 512 to 767, and the buffer has 512"):
        build(1)(X)


def test_start_and_pitch_off_the_grid():
    def build(start, width):
        def body(x, y, source, work, cid, vid):
            narrow = T.alloc_ub((2, width), "float32")
            T.copy(x[2 * vid, 0], narrow)
            T.copy(x[2 * vid, 0], source)
            T.tile.add(source[0, start : start + 8], source[0, start : start + 8], narrow[0, :8])
            T.copy(source, y[2 * vid, 0])

        return vector_kernel(body, pass_configs=AUTOMATIC)

    np.testing.assert_array_equal(build(8, 16)(X)[::2, 8:16], X[::2, 8:16] + X[::2, :8])
    with finds("byte 16 of `source`, off the 32-byte grid"):
        build(4, 16)(X)
    with finds("rows of `narrow` are 48 bytes apart"):
        build(8, 12)(X)


@pytest.mark.parametrize(
    ("omitted", "report"),
    [
        (None, None),
        ("loaded", r'V reads `source` while pipe MTE2 may still be writing.*set_flag\("mte2", "v", id\)'),
        ("between", r'V reads `work` while pipe V may still be writing.*pipe_barrier\("v"\)'),
        ("computed", "MTE3 reads `work` while pipe V may still be writing"),
        ("read", r'MTE2 writes `source` while pipe V may still be reading.*set_flag\("v", "mte2", id\)'),
        ("stored", "V writes `work` while pipe MTE3 may still be reading"),
    ],
)
def test_both_directions_of_ownership(omitted, report):
    def order(name, source, destination):
        if name != omitted:
            T.pipe_barrier(source) if source == destination else fence(source, destination)

    def body(x, y, source, work, cid, vid):
        for row in T.serial(2):
            T.copy(x[2 * vid + row, :], source[0, :])
            order("loaded", "mte2", "v")
            T.tile.mul(work[0, :], source[0, :], 2.0)
            order("between", "v", "v")
            T.tile.add(work[0, :], work[0, :], 1.0)
            order("computed", "v", "mte3")
            T.copy(work[0, :], y[2 * vid + row, :])
            order("read", "v", "mte2")
            order("stored", "mte3", "v")

    kernel = vector_kernel(body, compile_flags=NO_HELP)
    if report is None:
        np.testing.assert_array_equal(kernel(X), 2 * X + 1)
    else:
        with finds(report) as raised:
            kernel(X)
        assert str(raised.value).count("test_checks.py:") == 2


def test_a_late_pipe_shows_what_a_race_does(monkeypatch):
    def run(is_fenced, late_pipe):
        def body(x, y, source, work, cid, vid):
            T.tile.fill(source, -1.0)
            if is_fenced:
                fence("v", "mte2")
            T.copy(x[2 * vid, 0], source)
            T.barrier_all()
            T.copy(source, y[2 * vid, 0])

        monkeypatch.setenv("TILEWRIGHT_LATE_PIPE", late_pipe)
        return vector_kernel(body)(X)

    with finds("pipe MTE2 writes `source` while pipe V"):
        run(False, "")
    np.testing.assert_array_equal(run(False, "s"), X)
    np.testing.assert_array_equal(run(False, "v"), np.full_like(X, -1))
    for pipe in ("v", "mte2", "mte3"):
        np.testing.assert_array_equal(run(True, pipe), X)
    with finds("`mte4`, which is no pipe", tilewright.ArgumentError):
        run(True, "mte4")


def test_flag_on_a_skipped_branch():
    def build(last):
        def body(x, y, source, work, cid, vid):
            T.copy(x[2 * vid, 0], source)
            if vid <= last:
                fence("mte2", "mte3")
            T.copy(source, y[2 * vid, 0])

        return vector_kernel(body)

    np.testing.assert_array_equal(build(1)(X), X)
    with finds("MTE3 reads `source`.*vector core 1 of block 0"):
        build(0)(X)


def test_unwritten_tail_in_a_reduction():
    def build(counted):
        def body(x, y, source, work, cid, vid):
            sums = T.alloc_ub((2,), "float32")
            T.copy(x[2 * vid : 2 * vid + 2, :40], source[:, :40])
            T.reduce_sum(source, sums, real_shape=[2, counted])
            T.tile.broadcast(work, sums, axis=1)
            T.copy(work, y[2 * vid, 0])

        return vector_kernel(body, pass_configs=AUTOMATIC)

    np.testing.assert_array_equal(build(40)(X)[:, 5], X[:, :40].sum(1))
    with finds("unwritten part of `source` reaches `y`.*reduce_sum"):
        build(64)(X)


@pytest.mark.parametrize(
    ("script", "report"),
    [
        ("sw", None),
        ("ws", None),  # The wait holds only its own pipe, so the set still gets issued.
        ("sww", "hangs: pipe MTE3 of vector core 0 of block 0 waits for flag 3 from MTE2 to MTE3"),
        ("ssww", "flag 3 from MTE2 to MTE3 is set twice"),
        ("sws", "flag 3 from MTE2 to MTE3 is still set"),
    ],
)
def test_flags_must_pair(script, report):
    def flags():
        for letter in script:
            (T.set_flag if letter == "s" else T.wait_flag)("mte2", "mte3", 3)

    def body(x, y, source, work, cid, vid):
        T.copy(x[2 * vid, 0], source)
        flags()
        T.copy(source, y[2 * vid, 0])

    if report is None:
        np.testing.assert_array_equal(vector_kernel(body)(X), X)
    else:
        with finds(report):
            vector_kernel(body)(X)


def test_a_high_id_takes_a_free_flag_of_its_pipes():
    def build(count):
        def flags(emit):
            for flag in range(0, 2 * count, 2):
                emit("mte2", "mte3", flag)

        def body(x, y, source, work, cid, vid):
            T.copy(x[2 * vid, 0], source)
            flags(T.set_flag)
            flags(T.wait_flag)
            T.copy(source, y[2 * vid, 0])

        return vector_kernel(body)

    np.testing.assert_array_equal(build(8)(X), X)
    with finds("there is no flag 16", CompileError):
        build(9)


def mixed_kernel(fault, trips=2):
    @T.prim_func
    def kernel(
        a: T.Tensor((16, 16), "float16"), y: T.Tensor((trips, 16, 16), "float32"), shared: T.Tensor((16, 16), "float32")
    ):
        with T.Kernel(1, is_npu=True) as (_, vid):
            operand = T.alloc_L1((16, 16), "float16")
            total = T.alloc_L0C((16, 16), "float32")
            half = T.alloc_ub((8, 16), "float32")
            with T.Scope("C"):
                T.copy(a, operand)
                for trip in T.serial(trips):
                    T.gemm_v0(operand, operand, total, init=trip == 0 and fault != "no init")
                    if trip == 0 or fault != "runs ahead":
                        T.copy(total, shared)
                    if fault != "no ready":
                        T.set_cross_flag("FIX", 0)
                    if fault not in ("no free", "runs ahead"):
                        T.wait_cross_flag(1)
            with T.Scope("V"):
                for trip in T.serial(trips):
                    if fault != "no ready":
                        T.wait_cross_flag(0)
                    T.copy(shared[8 * vid, 0], half)
                    T.copy(half, y[trip, 8 * vid, 0])
                    if fault not in ("no free", "runs ahead") and (fault != "one sets" or vid == 0):
                        T.set_cross_flag("MTE2", 1)

    return tilewright.compile(kernel, out_idx=1, workspace_idx=2, pass_configs=AUTOMATIC)


@pytest.mark.parametrize(
    ("fault", "trips", "report"),
    [
        (None, 20, None),
        ("no ready", 2, "reads `shared` while pipe FIX of the cube core of block 0 may still be writing"),
        ("no free", 2, "`shared` while pipe .* of the cube core"),
        ("one sets", 2, "cube core of block 0 waits for cross-core flag 1, which only vector core 0 has set"),
        ("runs ahead", 16, "cross-core flag 0 can be set 16 times before one wait"),
        ("no init", 2, "unwritten part of `total` reaches `y`.*must clear its accumulator"),
    ],
)
def test_hand_offs_between_the_cores(fault, trips, report):
    a = (np.arange(256).reshape(16, 16) % 5).astype(np.float16)
    if report is None:
        square = a.astype(np.float32) @ a.astype(np.float32)
        np.testing.assert_array_equal(mixed_kernel(fault, trips)(a), np.arange(1, trips + 1)[:, None, None] * square)
    else:
        with finds(report):
            mixed_kernel(fault, trips)(a)


def test_live_buffers_at_one_address():
    def build(address):
        def body(x, y, source, work, cid, vid):
            T.annotate_address({source: 0, work: address})
            T.copy(x[2 * vid, 0], source)
            T.tile.fill(work, 1.0)
            T.copy(source, y[2 * vid, 0])

        return vector_kernel(body, pass_configs=AUTOMATIC)

    np.testing.assert_array_equal(build(512)(X), X)
    with finds("overwritten part of `source` reaches `y`.*`work` has the same address"):
        build(256)(X)


def test_one_tile_under_two_shapes():
    def body(x, y, source, work, cid, vid):
        flat = T.alloc_ub((128,), "float32")
        T.annotate_address({source: 0, flat: 0})
        T.copy(x[2 * vid, 0], source)
        T.tile.add(flat, flat, 1.0)
        T.copy(source, y[2 * vid, 0])

    np.testing.assert_array_equal(vector_kernel(body, pass_configs=AUTOMATIC)(X), X + 1)


def test_scalar_stores_in_one_line():
    def build(distance):
        def body(x, y, source, work, cid, vid):
            y[0, distance * vid] = x[1, vid]

        return vector_kernel(body, out_idx=None)

    y = np.zeros_like(X)
    build(16)(X, y)
    assert list(y[0, :17:16]) == list(X[1, :2])
    with finds("two cores make scalar stores to one 64-byte line of `y`"):
        build(15)(X, y)


def test_scalar_store_must_be_written_back_before_a_hand_off():
    def build(flushes):
        def body(x, y, source, work, cid, vid):
            y[vid, 0] = x[vid, 1]
            if flushes:
                T.tile.datacachecleanandinvalid_experiment(y, "SINGLE_CACHE_LINE", "CACHELINE_OUT")
            T.sync_all()
            y[2 + vid, 0] = y[1 - vid, 0]

        return vector_kernel(body, out_idx=None, compile_flags=NO_HELP)

    y = np.zeros_like(X)
    build(True)(X, y)
    assert list(y[:, 0]) == list(X[[0, 1, 1, 0], 1])
    with finds("stays in its core's cache"):
        build(False)(X, y)


def test_in_place_use_of_a_function_that_forbids_it():
    def build(in_place):
        def body(x, y, source, work, cid, vid):
            T.copy(x[2 * vid, 0], source)
            T.tile.sin(source if in_place else work, source)
            T.copy(source if in_place else work, y[2 * vid, 0])

        return vector_kernel(body, pass_configs=AUTOMATIC)

    np.testing.assert_allclose(build(False)(X), np.sin(X), atol=1e-6)
    with finds("`sin` cannot write `source` over its source"):
        build(True)(X)


def test_atomics_need_zeros_and_the_vector_core_s_index():
    def build(splits, **settings):
        def body(x, y, source, work, cid, vid):
            top = 2 * vid if splits else 0
            T.copy(x[top, 0], source)
            T.tile.atomic_add(y[top, 0], source)

        return vector_kernel(body, blocks=3, pass_configs=AUTOMATIC, **settings)

    y = np.zeros_like(X)
    build(True, out_idx=None)(X, y)
    np.testing.assert_array_equal(y, 3 * X)
    with finds("unwritten part of `y`.*pass the tensor in, zeroed"):
        build(True)(X)
    with finds("both vector cores add the same values to `y`"):
        build(False, out_idx=None)(X, y)


def test_two_writers_of_one_range():
    def build(splits):
        def body(x, y, source, work, cid, vid):
            T.copy(x[2 * vid, 0], source)
            T.copy(source, y[2 * vid if splits else 0, 0])

        return vector_kernel(body, pass_configs=AUTOMATIC)

    np.testing.assert_array_equal(build(True)(X), X)
    with finds("writes `y` while pipe MTE3 of vector core 0.*split the data by their index"):
        build(False)(X)


def test_one_tensor_passed_for_two_parameters():
    def build(shift):
        def body(x, y, source, work, cid, vid):
            T.copy(x[2 * vid, 0], source)
            T.tile.add(work, source, 1.0)
            T.copy(work, y[2 * ((vid + shift) % 2), 0])

        return vector_kernel(body, out_idx=None, pass_configs=AUTOMATIC)

    both = X.copy()
    build(0)(both, both)
    np.testing.assert_array_equal(both, X + 1)
    build(1)(X, both)
    with finds("`[xy]`, which has the same address"):
        build(1)(both, both)


def test_a_barrier_of_all_cores_needs_them_resident():
    def body(x, y, source, work, cid, vid):
        if cid == 0:
            T.copy(x[2 * vid, 0], source)
            T.copy(source, y[2 * vid, 0])
        T.sync_all()
        T.copy(y[2 - 2 * vid, 0], work)

    np.testing.assert_array_equal(vector_kernel(body, 24, pass_configs=AUTOMATIC)(X), X)
    with finds("barrier of all its 25 blocks"):
        vector_kernel(body, 25, pass_configs=AUTOMATIC)(X)


def halo_kernel(rows, columns, kept):
    """Loads the box at `shift * (rows, columns)` of the second plane, and stores it from the corner `kept` on."""

    @T.prim_func
    def kernel(x: T.Tensor((2, 8, 16), "float32"), y: T.Tensor((4, 16), "float32"), shift: T.int32):
        with T.Kernel(1, is_npu=True) as (_, vid):
            box = T.alloc_ub((4, 16), "float32")
            if vid == 0:
                T.copy(x[1, rows * shift, columns * shift], box)
                T.copy(box[kept[0] :, kept[1] :], y[kept[0] :, kept[1] :])

    return tilewright.compile(kernel, pass_configs=AUTOMATIC)


@pytest.mark.parametrize(("rows", "columns"), [(1, 0), (0, 8), (2, 8)])
def test_values_from_before_an_axis_must_be_left_out(rows, columns):
    x, y = X.reshape(2, 8, 16), np.zeros((4, 16), np.float32)
    halo_kernel(rows, columns, (rows, columns))(x, y, -1)
    np.testing.assert_array_equal(y, np.pad(x[1, : 4 - rows, : 16 - columns], ((rows, 0), (columns, 0))))
    for kept in {(0, columns), (rows, 0)} - {(rows, columns)}:
        with finds("a value from before the start of an axis of `x`"):
            halo_kernel(rows, columns, kept)(x, y, -1)


def test_a_store_cannot_start_before_an_axis():
    @T.prim_func
    def kernel(y: T.Tensor((2, 8, 16), "float32"), top: T.int32):
        with T.Kernel(1, is_npu=True) as (_, vid):
            box = T.alloc_ub((4, 16), "float32")
            if vid == 0:
                T.tile.fill(box, 1.0)
                T.copy(box, y[1, top, 0])

    fill, y = tilewright.compile(kernel, pass_configs=AUTOMATIC), np.zeros((2, 8, 16), np.float32)
    with finds("starts before an axis of `y`"):
        fill(y, -1)
    assert not y.any()
    fill(y, 0)
    assert y.sum() == y[1, :4].sum() == 64
