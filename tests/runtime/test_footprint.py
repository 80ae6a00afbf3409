"""What Tilewright costs the process that holds it."""

import ctypes
import gc
import subprocess
import sys

import numpy as np
import pytest

import tilewright
import tilewright.language as T


def test_importing_loads_no_device_library_and_nothing_large():
    code = "import sys, tilewright; print(*sys.modules, open('/proc/self/maps').read())"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert not {"torch", "rich", "tilewright.ops", "tilewright.compat"} & set(loaded.split())
    assert "libcuda" not in loaded
    assert "libnvrtc" not in loaded


class HeapStatistics(ctypes.Structure):
    _fields_ = [("before", ctypes.c_size_t * 7), ("bytes_in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2)]


def growth(work, count):
    """The C heap's bytes and Python's blocks that `count` repeats leave behind, in the best of three rounds.

    A leak shows in every round, and a table that the interpreter happens to enlarge in one.
    """
    statistics = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("needs glibc 2.33")
    statistics.restype = HeapStatistics
    marks = []
    for repeats in (1, count, count, count):
        for _ in range(repeats):
            work()
        gc.collect()
        marks.append(np.array([statistics().bytes_in_use, sys.getallocatedblocks()]))
    return np.diff(marks, axis=0).min(axis=0)


def make_kernel(target):
    @T.prim_func
    def double(x: T.Tensor((64,), T.float32), y: T.Tensor((64,), T.float32)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(64):
                y[i] = 2 * x[i]

    return tilewright.compile(double, out_idx=1, target=target)


def test_launches_leave_memory_flat():
    kernel, x = make_kernel("cpu"), np.ones(64, np.float32)
    heap, blocks = growth(lambda: kernel(x), 30_000)
    assert heap < 30_000
    assert blocks < 1000


def test_compilations_leave_memory_flat():
    x = np.ones(64, np.float32)
    heap, blocks = growth(lambda: (make_kernel("cpu")(x), make_kernel("sm_90a").get_kernel_source()), 70)
    assert heap < 30_000
    assert blocks < 70
