"""Exported libraries, called from C and through ctypes."""

import ctypes
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matmul import matmul

import tilewright
import tilewright.language as T
from tilewright import _core

EXAMPLES = Path(__file__).parents[2] / "examples"


def load(kernel, folder, target):
    header = kernel.export_library(folder / "libtest.so", target)
    assert header == folder / "test.h"
    function = ctypes.CDLL(str(folder / "libtest.so")).test_launch
    function.restype = ctypes.c_char_p
    return function


def pointer(array, offset=0):
    return ctypes.c_void_p(array.ctypes.data + offset)


def test_the_example_in_c_runs_with_no_compiler_or_python(tmp_path):
    command = ["export", EXAMPLES / "matmul.py", "--call", "matmul(64, 48, 32, dtype='float32')", "--target", "cpu"]
    subprocess.run([sys.executable, "-m", "tilewright", *command, "-o", tmp_path / "libmatmul.so"], check=True)
    build = ["g++", "-x", "c", "-Wall", "-Werror", EXAMPLES / "cpp/exported_matmul.c", "-I.", "-L.", "-lmatmul"]
    subprocess.run(build, cwd=tmp_path, check=True)
    output = subprocess.check_output([tmp_path / "a.out"], env={"LD_LIBRARY_PATH": tmp_path}, text=True)
    assert output == "The last element is 94752.\n"  # 32 * 63 * 47
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", tmp_path / "libmatmul.so"], text=True)
    assert symbols.split()[2::3] == ["matmul_launch"]


def test_size_that_overflows_is_refused(tmp_path):
    rows = T.dynamic("rows")

    @T.prim_func
    def mark_the_last(x: T.Tensor((rows, 2**20), T.int8)):
        with T.Kernel(1, threads=1):
            T.reshape(x, (rows * 2**20,))[rows * 2**20 - 1] = 1

    launch, x = load(tilewright.compile(mark_the_last), tmp_path, "cpu"), np.zeros((2049, 2**20), np.int8)
    assert launch(pointer(x), 2047, 1) is None
    assert launch(pointer(x), 2049, 1).endswith(b"does not fit in int32")
    assert x[-3:, -1].tolist() == [1, 0, 0]


def test_sizes_scalars_and_refusals(tmp_path):
    rows, step = T.dynamic("rows"), T.dynamic("step")

    @T.prim_func
    def two_steps(x: T.StridedTensor((rows, 8), (step, 1), T.float32), factor: T.float32, shift: T.int8):
        T.assume(rows != 13)
        with T.Kernel(T.ceildiv(rows, 4), threads=32) as block:
            T.device_assert(shift != 0, "no shift")
            for i, j in T.Parallel(4, 8):
                x[block * 4 + i, j] *= factor
        with T.Kernel(T.min(rows, 2), 3, threads=32) as (row, column):
            for _ in T.Parallel(1):
                x[row, column] += shift

    launch = load(tilewright.compile(two_steps), tmp_path, "cpu")
    header = " ".join((tmp_path / "test.h").read_text().split())
    assert "float *x, /* float32[rows, 8] with strides (step, 1) */ float factor, /* float32 */ int8_t shift," in header
    assert "int32_t rows, /* int32, a dynamic size */ int32_t step, /* int32, a dynamic size */ int threads);" in header

    factor = ctypes.c_float(0.5)
    for count, threads in [(1, 1), (1001, 3), (1001, 0), (0, 0)]:
        x = np.arange(1010 * 11, dtype=np.float32).reshape(-1, 11)
        expected = x.copy()
        expected[:count, :8] *= 0.5
        expected[: min(count, 2), :3] -= 7
        assert launch(pointer(x), factor, -7, count, 11, threads) is None
        np.testing.assert_array_equal(x, expected)

    assert launch(None, factor, 1, 0, 8, 1) is None
    assert launch(None, factor, 1, 1, 8, 1) == b"`x` is null"
    assert launch(pointer(x), factor, 1, -1, 8, 1) == b"`rows` is negative"
    assert launch(pointer(x), factor, 1, 13, 8, 1) == b"the assumption `rows != 13` is false"
    assert launch(pointer(x, 2), factor, 1, 1, 8, 1).endswith(b"not a multiple of its element size")
    np.testing.assert_array_equal(x, expected)
    assert launch(pointer(x), factor, 0, 100, 8, 2).endswith(b": no shift")


def test_what_cannot_be_exported_is_refused(tmp_path):
    @T.prim_func
    def inexact(x: T.Tensor((8,), T.int32), share: T.float32):
        with T.Kernel(T.cast(share * 8, T.int32), threads=1) as block:
            x[block] = 1

    kernel = tilewright.compile(inexact, target="cpu")
    with pytest.raises(tilewright.CompileError, match=r"an exported library cannot compute `share \* 8"):
        kernel.export_library(tmp_path / "libinexact.so")
    with pytest.raises(tilewright.CompileError, match="`a-b` cannot name a library"):
        kernel.export_library(tmp_path / "liba-b.so")
    with pytest.raises(tilewright.CompileError, match="only for the CPU or an NVIDIA GPU"):
        kernel.export_library(tmp_path / "libinexact.so", "ascend")
    for name in ("inexact.h", "inexact.py", "folder/"):
        with pytest.raises(tilewright.ArgumentError, match="is no name for a library"):
            kernel.export_library(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(bool(_core.nvrtc_status().problem or _core.devices()), reason="needs NVRTC and no GPU")
def test_a_cuda_library_is_built_without_a_gpu(tmp_path):
    launch = load(matmul(256, 256, 256), tmp_path, "sm_90a")
    x = np.zeros((256, 256), np.float16)
    assert launch(pointer(x), pointer(x), pointer(x), None).endswith((b"was not found", b"call cudaSetDevice first"))


@pytest.mark.gpu
@pytest.mark.parametrize("offset", [0, 1])
def test_a_cuda_library_in_a_graph(tmp_path, offset):
    import torch

    launch = load(matmul(520, 520, 520), tmp_path, "cuda")
    a, b, out = torch.randint(-2, 3, (3 * 520**2 + offset,), device="cuda").half()[offset:].view(3, 520, 520)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        addresses = [a.data_ptr(), b.data_ptr(), out.data_ptr(), torch.cuda.current_stream().cuda_stream]
        assert launch(*map(ctypes.c_void_p, addresses)) is None
    graph.replay()
    assert torch.equal(out.double(), a.double() @ b.double())
