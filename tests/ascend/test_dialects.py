"""A name from another dialect gets its equivalent, from `tilewright audit` and from the tracer."""

import re
import runpy
from pathlib import Path

import pytest

import tilewright
import tilewright.ascend.language as Mainline
import tilewright.language as Portable
from tilewright._cli import main

MAINLINE = "import tilelang.ascend.language as T\n"
ADAPTER = "import tilelang.language as T\nT.Kernel(1, is_npu=True)\n"
GPU = "from tilelang import language as T\n"


@pytest.fixture
def audit(tmp_path, capsys):
    def run(text, *options):
        (tmp_path / "kernel.py").write_text(text)
        status = main(["audit", str(tmp_path), *options])
        return status, capsys.readouterr().out.replace(f"{tmp_path}/", "").splitlines()

    return run


def test_audit_accepts_a_file_without_running_it(audit):
    text = MAINLINE + "from tilelang.ascend.language import simd as S\nraise SystemExit(S.vadd(T.float32x64, 1))\n"
    assert audit(text) == (0, ["1 files, 2 uses of the language, 0 problems"])


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        (
            MAINLINE + "x = T.alloc_ub(8, 'float32')",
            "kernel.py:2:5: T.alloc_ub belongs to .* here it is T.alloc_shared",
        ),
        (MAINLINE + "T.tile.add(a, b, c)", "here it is T.simd.vadd"),
        (MAINLINE + "T.Kernel(1, threads=128)", "takes no `threads`.*T.SimtVF"),
        (MAINLINE + "T.gemm(a, b, c, init=True)", "write clear_accum="),
        (MAINLINE + "T.simd.vaddd(a, b)", "did you mean T.simd.vadd"),
        (MAINLINE + "T.simd.vld(a, distribution='NORM')", "takes no `distribution`; it takes addr, dist"),
        (MAINLINE + "T.use_swizzle(8)", "belongs to the GPU language"),
        (ADAPTER + "T.alloc_l1(8, 'float16')", "kernel.py:3:1: .* here it is T.alloc_L1"),
        (ADAPTER + "T.alloc_local(8, 'float16')", "needs threads"),
        (GPU + "T.SimtVF(128)", "import tilewright.ascend.language"),
        (GPU + "T.ceildiv(1, 2, 3, 4)", "too many arguments"),
        ("def broken(:\n", "kernel.py:1: cannot be read"),
    ],
)
def test_audit_objects(audit, text, finding):
    status, lines = audit(text)
    assert status == 1
    assert re.search(finding, lines[0])


def test_audit_knows_the_adapters_swizzle_and_its_files_of_macros(audit):
    assert audit(GPU + "T.Kernel(1, is_npu=True), T.use_swizzle(0, 8, 8, 8, 4, 4, off=2)")[0] == 0
    assert audit(GPU + "T.set_flag('v', 'mte3', 0)")[0] == 0
    assert audit(GPU + "T.Kernel(1), T.set_flag('v', 'mte3', 0)")[0] == 1


def test_audit_takes_a_dialect_and_absent_names(audit):
    assert audit(GPU + "T.alloc_shared(8, 'float32')", "--dialect", "mainline")[0] == 0
    assert audit(GPU + "T.copy(a, b)", "--absent", "T.copy")[0] == 1
    assert audit(MAINLINE + "T.simd.vadd(a, b)", "--absent-namespace", "T.simd")[0] == 1


@pytest.mark.parametrize(
    ("T", "use", "hint"),
    [
        (Mainline, lambda T: T.alloc_ub(8, "float32"), "here it is T.alloc_shared"),
        (Mainline, lambda T: T.tile.exp(0, 0), "here it is T.simd.vexp"),
        (Mainline, lambda T: T.Scope("V"), r"T.Cube\(\) or T.Vector\(\)"),
        (Portable, lambda T: T.alloc_l1(8, "float32"), "import tilewright.ascend.language"),
        (Portable, lambda T: T.simd.vadd(0, 0), "import tilewright.ascend.language"),
    ],
)
def test_tracing_gives_the_equivalent(T, use, hint):
    with pytest.raises(tilewright.CompileError, match=rf"(?s)test_dialects\.py:\d+.*{hint}"):

        @T.prim_func
        def kernel(x: T.Tensor((8,), "float32")):
            with T.Kernel(1):
                use(T)


@pytest.mark.parametrize("index", [0, 1])
def test_the_guide_s_examples_run(index, tmp_path):
    guide = (Path(__file__).parents[2] / "docs/ascend.md").read_text()
    (tmp_path / "example.py").write_text(re.findall(r"(?s)```python\n(.*?)```", guide)[index])
    assert (runpy.run_path(str(tmp_path / "example.py"))["y"] == 1 / 128).all()
