"""What the flagship kernels must keep to be fast. These need NVRTC, and no GPU."""

import subprocess
import sys
from pathlib import Path

import attention
import attention_backward
import matmul
import pytest
import rms_norm
import softmax

import tilewright
import tilewright.language as T
from tilewright import _core

needs_nvrtc = pytest.mark.skipif(bool(_core.nvrtc_status().problem), reason="no NVRTC")

DYNAMIC = {name: T.dynamic(name) for name in "mnk"}
LARGE_TILE = {"tile_n": 256, "stages": 4, "threads": 256, "dtype": "bfloat16"}
HOPPER = {
    "gemm": lambda: matmul.matmul.compile(4096, 4096, 4096, **LARGE_TILE),
    "gemm_nk": lambda: matmul.matmul.compile(4096, 4096, 4096, b_is_nk=True),
    "gemm_dynamic": lambda: matmul.matmul.compile(**DYNAMIC, **LARGE_TILE),
    "attention": lambda: attention.attention.compile(4, 32, 4096, 128, False, dtype="bfloat16"),
    "attention_causal_dynamic": lambda: attention.attention.compile(4, 32, T.dynamic("length"), 64, True),
}
# These tiles fit the 99 KB of the smallest GPUs.
PORTABLE = {
    "gemm": lambda: matmul.matmul.compile(4096, 4096, 4096, tile_k=32),
    "attention": lambda: attention.attention.compile(4, 32, 4096, 64, True, tile_k=64),
}
ROW_WISE = {
    "rms_norm": lambda: rms_norm.rms_norm.compile(width=7168),
    "softmax": lambda: softmax.softmax.compile(width=8192),
}


def clean_ptx(make, target, monkeypatch):
    """The kernel's PTX, once its machine code is known to use no local memory and to have no ptxas note."""
    monkeypatch.setenv("TILEWRIGHT_TARGET", target)
    kernel = make()
    (report,) = kernel._binary().kernels
    assert (report.spill_bytes, report.stack_bytes, report.notes) == (0, 0, [])
    assert report.registers > 0
    return kernel.get_ptx()


@needs_nvrtc
@pytest.mark.parametrize("name", HOPPER)
def test_hopper_products_keep_wgmma_and_tma(name, monkeypatch):
    ptx = clean_ptx(HOPPER[name], "sm_90a", monkeypatch)
    for instruction in "wgmma.mma_async", "mbarrier::complete_tx", "elect.sync", "stmatrix", "bulk_group":
        assert instruction in ptx
    for instruction in "mma.sync", "ld.global", "st.global", "cvt.rn.bf16.f32", "cvt.rn.f16.f32":
        assert instruction not in ptx


@needs_nvrtc
def test_a_product_stays_in_flight_while_a_warp_adds_another_to_a_tensor(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sm_90a")
    kernel = attention_backward.attention_backward.compile(4, 32, 4096, 128, False, stages=3, dtype="bfloat16")
    assert all((report.spill_bytes, report.notes) == (0, []) for report in kernel._binary().kernels)
    ptx = kernel.get_ptx()
    assert ptx.rindex("wgmma.mma_async") < ptx.rindex("cp.reduce.async.bulk") < ptx.rindex("wgmma.wait_group")


@needs_nvrtc
@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_120"])
@pytest.mark.parametrize("name", PORTABLE)
def test_other_gpus_keep_mma_and_asynchronous_copies(name, target, monkeypatch):
    ptx = clean_ptx(PORTABLE[name], target, monkeypatch)
    for instruction in "mma.sync", "ldmatrix", "cp.async":
        assert instruction in ptx


@needs_nvrtc
@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90a", "sm_120"])
@pytest.mark.parametrize("name", ROW_WISE)
def test_row_wise_kernels_move_16_bytes_at_a_time(name, target, monkeypatch):
    ptx = clean_ptx(ROW_WISE[name], target, monkeypatch)
    accesses = [line.split()[0] for line in ptx.splitlines() if "ld.global" in line or "st.global" in line]
    assert accesses
    assert all(access.endswith((".v4.u32", ".v4.b32", ".v2.u64", ".v2.b64")) for access in accesses)


@needs_nvrtc
def test_small_tiles_leave_a_wide_product_its_registers(monkeypatch):
    """Little shared memory invites many blocks to a processor, each with few registers at entry."""
    assert "m64n128" in clean_ptx(
        lambda: matmul.matmul.compile(4096, 4096, 4096, 64, 128, 32, 2), "sm_90a", monkeypatch
    )


@needs_nvrtc
def test_a_lack_of_registers_is_the_programs_error():
    @T.prim_func
    def crowded(
        a: T.Tensor((512, 16), "float16"), b: T.Tensor((16, 256), "float16"), c: T.Tensor((512, 256), "float16")
    ):
        with T.Kernel(1, threads=1024):
            left, right = T.alloc_shared((512, 16), "float16"), T.alloc_shared((16, 256), "float16")
            total = T.alloc_fragment((512, 256), "float32")
            T.copy(a, left)
            T.copy(b, right)
            T.gemm(left, right, total, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            T.copy(total, c)

    with pytest.raises(tilewright.CompileError, match=r"(?s)registers.*T\.Kernel.*hint"):
        tilewright.compile(crowded, target="sm_90a").get_cubin()


def test_source_is_the_same_each_time_and_keeps_the_users_names():
    def source():
        return tilewright.compile(matmul.matmul.get_tir(512, 512, 512), target="sm_90a").get_kernel_source()

    assert source() == source()
    assert "#include" not in source()
    assert "float total[" in source()
    assert "T.gemm(left, right, total" in source()


@pytest.mark.parametrize("path", sorted(Path(matmul.__file__).parent.glob("*.py")), ids=lambda path: path.stem)
def test_example_checks_its_own_result(path):
    if "import torch" in path.read_text():
        pytest.importorskip("torch")
    subprocess.run([sys.executable, path], check=True, timeout=120)


@needs_nvrtc
def test_a_header_named_in_the_flags_is_pasted(tmp_path):
    header = tmp_path / "helper.h"
    header.write_text(
        "#include <tl_templates/cuda/common.h>\n"
        'TL_DEVICE float squash(float x) { asm("tanh.approx.f32 %0, %0;" : "+f"(x)); return x; }'
    )

    @T.prim_func
    def main(x: T.Tensor((1,))):
        with T.Kernel(1, threads=1):
            x[0] = T.call_extern("float32", "squash", x[0])

    flags = ["-include", "tl_templates/cuda/gemm.h", "-O3", "-include", str(header)]
    assert "tanh.approx.f32" in tilewright.compile(main, target="sm_90a", compile_flags=flags).get_ptx()


@needs_nvrtc
@pytest.mark.parametrize("flag", ["-I{}", "-I {}", "--include-path={}"])
def test_an_edit_of_the_users_own_header_is_seen(flag, tmp_path):
    folder = tmp_path / "my headers"
    folder.mkdir()

    @T.prim_func
    def main(x: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            T.import_source("#include <mine.h>")
            x[0] = T.call_extern("int32", "mine")

    cubins = set()
    for value in 5, 6:
        (folder / "mine.h").write_text(f"__device__ int mine() {{ return {value}; }}")
        cubins.add(bytes(tilewright.compile(main, target="sm_90a", compile_flags=[flag.format(folder)]).get_cubin()))
    assert len(cubins) == 2


def test_a_vector_of_8_bit_infinities_does_not_saturate():
    @T.prim_func
    def main(x: T.Tensor((512,), "float8_e5m2")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(512):
                x[i] = T.infinity("float8_e5m2")

    assert "0x7c7c7c7c" in tilewright.compile(main, target="sm_90a").get_kernel_source()


def test_a_teams_grid_barrier_does_not_share_an_id_with_the_users():
    @T.prim_func
    def main(x: T.Tensor((1,), "int32")):
        with T.Kernel(2, threads=256):
            with T.ws(0):
                T.sync_grid()
            with T.ws(1):
                T.sync_threads(15, 128)

    with pytest.raises(tilewright.CompileError, match="needs barrier 15"):
        tilewright.compile(main, target="sm_90a").get_kernel_source()
