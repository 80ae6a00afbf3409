"""Finding and running the C compiler, and the C that it is given."""

import multiprocessing
import os
import platform
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.usefixtures("natively")


@pytest.fixture
def natively(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "cpu")
    monkeypatch.setenv("TILEWRIGHT_CHECK", "0")
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("CC", raising=False)


def installed(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def layer():
    """exp(a b^T), rounded to float16. It uses each part of the helper library."""

    @T.prim_func
    def main(A: T.Tensor((88, 40), T.float16), B: T.Tensor((70, 40), T.float16), C: T.Tensor((88, 70), T.float16)):
        with T.Kernel(4, threads=128) as b:
            left = T.alloc_shared((23, 20), T.float16)
            right = T.alloc_shared((70, 20), T.float16)
            total = T.alloc_fragment((23, 70), T.float32)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[b * 23, k * 20], left)
                T.copy(B[0, k * 20], right)
                T.gemm(left, right, total, transpose_B=True, clear_accum=k == 0)
            for i, j in T.Parallel(23, 70):
                total[i, j] = T.exp(total[i, j])
            T.copy(total, C[b * 23, 0])

    return tilewright.compile(main, out_idx=-1)


def check(kernel, seed=0):
    random = np.random.default_rng(seed)
    a, b = (random.uniform(-0.5, 0.5, (rows, 40)).astype(np.float16) for rows in (88, 70))
    np.testing.assert_allclose(kernel(a, b), np.exp(a.astype(float) @ b.astype(float).T), rtol=5e-4)


@pytest.mark.parametrize("compiler", ["gcc", "clang", "g++", "clang++", "gcc -g0"])
def test_compiler_named_by_cc(monkeypatch, compiler):
    installed(compiler.split()[0])
    monkeypatch.setenv("CC", compiler)
    check(layer())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 flags")
@pytest.mark.parametrize("flags", ["-mno-sse3", "-D__AVX512F__"], ids=["SSE2", "panels as wide as AVX-512's"])
def test_other_vector_widths(monkeypatch, tmp_path, flags):
    wrapper = tmp_path / "compiler"
    wrapper.write_text(f'#!/bin/sh\nexec {installed("cc")} "$@" {flags}\n')
    wrapper.chmod(0o700)
    monkeypatch.setenv("CC", str(wrapper))
    check(layer())


def test_machine_with_only_a_cpp_compiler_in_an_awkward_folder(monkeypatch, tmp_path):
    folder = tmp_path / "my tools; $(and more)"
    folder.mkdir()
    for name in ("g++", "as", "ld"):
        (folder / name).symlink_to(installed(name))
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    check(layer())
    assert sorted(path.name for path in folder.iterdir()) == ["as", "g++", "ld"]


def test_missing_compiler_says_how_to_get_one(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "tw_gemm_float32" in layer().get_kernel_source()
    with pytest.raises(tilewright.DeviceError, match=r"(?s)needs a C compiler.*apt install gcc"):
        check(layer())
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(tilewright.DeviceError, match="`no-such-cc` that CC names was not found"):
        check(layer())


def test_failing_compiler_is_quoted(monkeypatch):
    monkeypatch.setenv("CC", f"{installed('cc')} -include no-such-header.h")
    with pytest.raises(tilewright.DeviceError, match=r"(?s)the C compiler .* failed.*no-such-header\.h"):
        check(layer())


@pytest.mark.parametrize(
    "flags, instruction",
    [
        (["--target=aarch64-linux-gnu"], r"fmla\tv"),
        (["--target=x86_64-linux-gnu", "-mavx512f", "-mf16c"], "vfmadd231ps.*zmm"),
        (["--target=x86_64-linux-gnu"], "mulps"),
    ],
    ids=["NEON", "AVX-512", "SSE2"],
)
def test_source_suits_other_processors(flags, instruction):
    command = [installed("clang"), *flags, "-O2", "-ffp-contract=off", "-S", "-x", "c", "-", "-o", "-"]
    assembly = subprocess.run(command, input=layer().get_kernel_source(), text=True, capture_output=True, check=True)
    assert re.search(instruction, assembly.stdout)


ARM_CALLER = """
#include <stdio.h>
#include "layer.h"
static short a[88 * 40], b[70 * 40], c[88 * 70];
int main(void) {
  if (!fread(a, sizeof a, 1, stdin) || !fread(b, sizeof b, 1, stdin) || layer_launch(a, b, c, 2)) return 1;
  return !fwrite(c, sizeof c, 1, stdout);
}
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the other tests run this code natively")
def test_neon_code_under_an_emulator(monkeypatch, tmp_path):
    compiler, emulator = installed("aarch64-linux-gnu-gcc"), installed("qemu-aarch64")
    wrapper = tmp_path / "compiler"
    without_x86_flags = 'for each; do shift; case "$each" in -m*) ;; *) set -- "$@" "$each" ;; esac; done'
    wrapper.write_text(f'#!/bin/sh\n{without_x86_flags}\nexec {compiler} "$@"\n')
    wrapper.chmod(0o700)
    monkeypatch.setenv("CC", str(wrapper))
    layer().export_library(tmp_path / "liblayer.so")
    (tmp_path / "caller.c").write_text(ARM_CALLER)
    subprocess.run([compiler, "caller.c", "-L.", "-llayer", "-Wl,-rpath,$ORIGIN"], cwd=tmp_path, check=True)

    def on_arm(a, b):
        command = [emulator, "-L", "/usr/aarch64-linux-gnu", tmp_path / "a.out"]
        output = subprocess.check_output(command, input=a.tobytes() + b.tobytes())
        return np.frombuffer(output, np.float16).reshape(88, 70)

    check(on_arm)


def test_names_and_messages_stay_text():
    @T.prim_func
    def main(restrict: T.Tensor((8,), T.int32), tw_print: T.Tensor((8,), T.int32), größe: T.int32):
        with T.Kernel(1, threads=8):
            double = T.get_thread_binding() * größe
            T.device_assert(double < 50, '*/ "%n" tw_exp \\')
            tw_print[T.get_thread_binding()] = restrict[0] + double

    kernel, result = tilewright.compile(main), np.zeros(8, np.int32)
    kernel(np.ones(8, np.int32), result, 2)
    assert result.tolist() == [1, 3, 5, 7, 9, 11, 13, 15]
    with pytest.raises(tilewright.DeviceError, match=re.escape('*/ "%n" tw_exp \\')):
        kernel(np.ones(8, np.int32), result, 10)


def test_loaded_kernels_stay_distinct_and_hold_no_files():
    def constant(value):
        @T.prim_func
        def main(Y: T.Tensor((1,), T.int32)):
            with T.Kernel(1, threads=1):
                Y[0] = value

        return tilewright.compile(main, out_idx=0)

    constant(0)()
    open_files = len(os.listdir("/proc/self/fd"))
    kernels = [constant(value) for value in range(4)]
    assert [kernel()[0] for kernel in kernels * 2] == [0, 1, 2, 3] * 2
    assert len(os.listdir("/proc/self/fd")) == open_files


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_one_kernel_from_many_threads_and_after_a_fork(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "3")
    kernel = layer()
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(lambda seed: check(kernel, seed), range(40)))
    child = multiprocessing.get_context("fork").Process(target=lambda: (check(kernel), check(layer())), daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_while_another_thread_compiles(monkeypatch, tmp_path):
    wrapper, gate = tmp_path / "compiler", tmp_path / "gate"
    os.mkfifo(gate)
    wrapper.write_text(f'#!/bin/sh\n[ ! -p {gate} ] || read line < {gate}\nexec {installed("cc")} "$@"\n')
    wrapper.chmod(0o700)
    monkeypatch.setenv("CC", str(wrapper))
    kernel = layer()
    with ThreadPoolExecutor(1) as caller:
        first_call = caller.submit(check, kernel)
        with gate.open("w") as held:  # This returns once the compiler has started.
            gate.unlink()
            child = multiprocessing.get_context("fork").Process(target=check, args=(kernel,), daemon=True)
            child.start()
            held.write("go\n")
        first_call.result()
    child.join(120)
    assert child.exitcode == 0
