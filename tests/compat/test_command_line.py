"""The `tilewright` command, and the names that `run` makes importable."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

KERNEL = """
import numpy as np, tilelang, tilelang.language as T

@T.prim_func
def count(x: T.Tensor((32,), T.int32)):
    with T.Kernel(1, threads=32):
        x[T.get_thread_binding()] = T.get_thread_binding()

x = np.zeros(32, np.int32)
tilelang.compile(count)(x)
"""


def tilewright(*words, **environment):
    command = [sys.executable, "-m", "tilewright", *map(str, words)]
    return subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True, timeout=300)


def succeeds(*words, **environment):
    result = tilewright(*words, **environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_script_gets_its_own_arguments_and_exit_status(tmp_path):
    script = tmp_path / "a folder" / "main.py"
    script.parent.mkdir()
    script.write_text(f"{KERNEL}\nimport sys\nprint(sys.argv[1:], x.sum())\nsys.exit(7)")
    result = tilewright("run", script, "--check", "-h", "two words")
    assert (result.returncode, result.stdout) == (7, "['--check', '-h', 'two words'] 496\n")


def test_modules_and_their_children_find_tilelang(tmp_path):
    child = "import tilelang; print(tilelang.JITKernel.__module__.split('.')[0])"
    (tmp_path / "parent.py").write_text(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    assert succeeds("run", "-m", "parent", PYTHONPATH=path) == "tilewright\n"


def test_another_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.customized = True")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    assert succeeds("run", "-c", "import sys; print(sys.customized)", PYTHONPATH=path) == "True\n"


def test_the_paths_that_programs_import():
    program = """
import tilelang.jit.kernel, tilelang.engine.lower, tilelang.env, tilelang.language, tilelang.testing
import tilelang, tilewright, tvm, tvm.testing
from tilelang import tvm as bundled
from tilelang.autotuner import *
from tilelang.backend.target import determine_target
from tilelang.carver.arch import driver
from tilelang.contrib import nvcc
from tilelang.engine.callback import register_cuda_postproc_callback
from tilelang.env import CUDA_HOME, env
from tilelang.jit import JITKernel
from tilelang.layout import make_swizzled_layout
from tilelang.profiler.bench import do_bench
from tilelang.tileop.base import GemmWarpPolicy
from tvm import DataType, tir, tirx
from tvm.target import Target

assert tilelang.jit is tilewright.jit and callable(tilelang.jit) and callable(tilelang.engine.lower)
assert autotune is tilelang.autotune and JITKernel is tilewright.JITKernel and bundled.DataType is DataType
assert tilelang.language.Kernel is tilewright.language.Kernel and tilelang.env.is_cache_enabled()
assert tilelang.__version__ == "0.1.15" and tilelang.__file__ == tilewright.__file__
assert nvcc.parse_compute_version(nvcc.get_target_compute_version("sm_86")) == (8, 6)
assert bundled.testing.requires_package is tilewright.testing.requires_package
assert determine_target("c") == "cpu" and driver.get_num_sms() > 0
"""
    succeeds("run", "-c", program)


@pytest.mark.parametrize("module", ["tilelang.carver.roller", "tilelang.carver.arch", "tilelang.rocm", "tvm.relax"])
def test_internals_can_be_imported_and_are_refused_on_use(module):
    error = tilewright("run", "-c", f"from {module} import Thing\nclass Mine(Thing): ...\nThing()").stderr
    assert f"CompileError: error: `{module}.Thing` is not supported\n  --> <string>:3" in error


def test_a_misspelt_module_is_not_found():
    assert "ModuleNotFoundError: `tilelang.langauge`" in tilewright("run", "-c", "import tilelang.langauge").stderr


def test_check_names_a_race(tmp_path):
    script = tmp_path / "race.py"
    script.write_text("""
import numpy as np, tilelang, tilelang.language as T

@T.prim_func
def reverse(x: T.Tensor((64,), T.int32)):
    with T.Kernel(1, threads=64):
        staged = T.alloc_shared((64,), T.int32)
        me = T.get_thread_binding()
        staged[me] = x[me]
        x[me] = staged[63 - me]

tilelang.compile(reverse, pass_configs={"tl.disable_thread_storage_sync": True})(np.zeros(64, np.int32))
""")
    result = tilewright("run", "--check", script)
    assert "CheckError" in result.stderr
    assert "race.py:10" in result.stderr


def test_bad_options_are_explained():
    assert "run needs a script" in tilewright("run", "--check").stderr
    assert "the target `hip` is not supported" in tilewright("run", "--target", "hip", "-c", "").stderr
    assert tilewright("cache", TILEWRIGHT_CACHE_MEGABYTES="2G").stderr.startswith("error: TILEWRIGHT_CACHE_MEGABYTES")
    error = tilewright("export", os.devnull, "-o", "lib.so").stderr
    assert error == f"error: there is no script {os.devnull}\n"


@pytest.mark.parametrize("flags", [["--cpu"], pytest.param([], marks=pytest.mark.gpu)])
def test_the_demo_verifies_both_kernels_without_torch(flags, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('the demo imported torch')")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    output = succeeds("demo", *flags, PYTHONPATH=path, COLUMNS="120")
    assert output.count("ok (") == 2
    assert ("the CPU" in output) == bool(flags)


def test_info_and_cache(tmp_path):
    cache = {"TILEWRIGHT_CACHE_DIR": str(tmp_path / "cache")}
    (tmp_path / "main.py").write_text(KERNEL)
    succeeds("run", tmp_path / "main.py", **cache)
    assert f"{tmp_path}/cache: " in succeeds("info", **cache)
    assert ": 0 entries" not in succeeds("cache", **cache)
    assert ": 0 entries" in succeeds("cache", "clear", **cache)
    assert "(cannot be written)" in succeeds("cache", TILEWRIGHT_CACHE_DIR=str(tmp_path / "main.py" / "cache"))


def test_the_conformance_runner_sorts_programs(tmp_path):
    programs = {
        "passed": ("good.py", KERNEL),
        "wrong": ("test_bad.py", f"{KERNEL}\ndef test_sum():\n    assert x.sum() == 0"),
        "doubtful": ("printed.py", f"{KERNEL}\nprint('Mismatched elements: 1 / 8')"),
        "refused": ("internal.py", "import tilelang.tools; tilelang.tools.plot_layout()"),
        "missing package": ("needy.py", "import tilelang\ntry: from absent import f\nexcept ImportError: pass\nf()"),
        "crashed": ("killed.py", "import tilelang, os; os.abort()"),
        "no kernel": ("library.py", "import tilelang"),
    }
    for name, text in programs.values():
        (tmp_path / name).write_text(text)
    runner = Path(__file__).parents[2] / "tools" / "conformance.py"
    result = subprocess.run([sys.executable, runner, tmp_path, "--json", tmp_path / "results"], timeout=300)
    outcomes = {entry["outcome"]: entry["file"] for entry in json.loads((tmp_path / "results").read_text())}
    assert outcomes == {outcome: name for outcome, (name, _) in programs.items()}
    assert result.returncode == 1
