"""Kernel objects, targets, options and timing."""

import copy
import os
import pickle

import numpy as np
import pytest

import tilewright
import tilewright.language as T
from tilewright import PassConfigKey, _core, _options, utils
from tilewright.profiler.bench import do_bench, suppress_stdout_stderr

needs_nvrtc = pytest.mark.skipif(bool(_core.nvrtc_status().problem), reason="NVRTC is not installed")


@pytest.fixture(scope="module")
def shift():
    size = T.dynamic("size")

    @T.prim_func
    def shift(values: T.Tensor((size,), T.float32), amount: T.int32, shifted: T.Tensor((size,), T.float32)):
        with T.Kernel(T.ceildiv(size, 128), threads=128) as block:
            for i in T.Parallel(128):
                shifted[block * 128 + i] = values[block * 128 + i] + amount

    return shift


@tilewright.jit
def jitted(): ...


@tilewright.autotune(configs=[{}])
@tilewright.jit
def tuned(): ...


def test_a_kernel_describes_its_parameters(shift):
    kernel = tilewright.compile(shift, out_idx=-1)
    assert kernel.out_idx == [2]
    assert [(p.name, p.dtype, p.shape, p.is_scalar()) for p in kernel.params] == [
        ("values", "float32", ["size"], False),
        ("amount", "int32", [], True),
        ("shifted", "float32", ["size"], False),
    ]


@pytest.mark.parametrize(
    ("target", "resolved"),
    [
        ("llvm", "cpu"),
        ("sm_90", "cuda -arch=sm_90a"),
        ("cuda -arch=sm_80", "cuda -arch=sm_80"),
        ({"kind": "cuda", "arch": "sm_89"}, "cuda -arch=sm_89"),
    ],
)
def test_the_target_chooses_the_source_and_the_tensors_the_device(shift, target, resolved):
    kernel = tilewright.compile(shift, out_idx=-1, target=target)
    assert kernel.target == resolved
    assert ("__global__" in kernel.get_kernel_source()) == (resolved != "cpu")
    assert "shifted" in kernel.get_kernel_source()
    assert kernel(np.zeros(3, np.float32), 2).tolist() == [2, 2, 2]


@pytest.mark.parametrize("target", ["hip", "metal", "sm_75", "cuda -arch=sm_x"])
def test_other_targets_are_refused_by_name(shift, target):
    with pytest.raises(tilewright.CompileError, match=f"the target `{target}` is not supported"):
        tilewright.compile(shift, target=target)


@needs_nvrtc
def test_machine_code_needs_no_gpu(shift, tmp_path):
    kernel = tilewright.compile(shift, target="sm_90a")
    assert kernel.get_cubin().startswith(b"\x7fELF")
    assert kernel.n_regs > 0
    assert kernel.n_spills == 0
    kernel.export_ptx(tmp_path / "new folder" / "shift.ptx")
    assert ".target sm_90a" in (tmp_path / "new folder" / "shift.ptx").read_text()


def test_the_traced_program_can_be_simulated(shift):
    result = tilewright.compile(shift, out_idx=-1)._interpret((np.ones(130, np.float32), 4), True)
    assert result.tolist() == [5] * 130


def test_copies_of_a_model_share_its_kernel(shift):
    model = [tilewright.compile(shift), shift, jitted, tuned]
    assert all(copied is part for copied, part in zip(copy.deepcopy(model), model, strict=True))


def test_a_jitted_function_is_pickled_by_name(shift):
    assert pickle.loads(pickle.dumps([jitted, tuned])) == [jitted, tuned]
    with pytest.raises(TypeError, match="`shift` cannot be pickled"):
        pickle.dumps(tilewright.compile(shift))


def test_settings_of_the_wrong_form_are_named(shift, monkeypatch):
    with pytest.raises(tilewright.CompileError, match="`pass_configs` must be a dictionary"):
        tilewright.compile(shift, pass_configs=["tl.enable_fast_math"])
    with pytest.raises(TypeError, match="one dictionary for each configuration"):
        tilewright.autotune(configs={"tile": [64, 128]})
    with pytest.raises(TypeError, match="no setting called refprog"):
        tilewright.autotune(configs=[{}], refprog=None)
    monkeypatch.setenv("TILEWRIGHT_TARGET", "hopper")
    with pytest.raises(tilewright.CompileError, match=r"(?s)`hopper` is not supported.*TILEWRIGHT_TARGET names it"):
        tilewright.compile(shift)


def test_only_a_traced_program_compiles():
    with pytest.raises(tilewright.CompileError, match=r"only a @T\.prim_func can be compiled"):
        tilewright.compile(lambda: None)


def test_a_second_compile_comes_from_the_disk_cache(shift, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    tilewright.par_compile([shift], target="cpu")
    stored = {path: path.stat().st_ino for path in tmp_path.iterdir()}
    tilewright.par_compile([shift, shift], target="cpu")
    assert stored
    assert stored == {path: path.stat().st_ino for path in tmp_path.iterdir()}
    tilewright.clear_cache()
    assert not list(tmp_path.iterdir())


def options_for(configs, flags=None):
    return _options.make_options(_options.merge_configs(configs), _options.split_flags(flags))


def test_pass_configs_become_options():
    configs = {PassConfigKey.TL_DISABLE_TMA_LOWER: True, "tl.disable_wgmma": 1, "tilewright.disable": ["clusters"]}
    assert options_for(configs).disabled == ["tma", "wgmma", "clusters"]
    assert options_for({PassConfigKey.TL_DISABLE_WARP_SPECIALIZED: True, "tir.disable_vectorize": True}).disabled == []
    assert not options_for({PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True}).implicit_barriers
    assert not options_for({PassConfigKey.TL_DISABLE_SAFE_MEMORY_ACCESS: True}).bounds_guards
    assert options_for({PassConfigKey.TL_CONFIG_INDEX_BITWIDTH: 64}).wide_indices


def test_fast_math_is_off_unless_asked_for():
    assert not options_for({}).fast_math
    assert not options_for({PassConfigKey.TL_DISABLE_FAST_MATH: True}).fast_math
    assert options_for({PassConfigKey.TL_ENABLE_FAST_MATH: True}).fast_math
    options = options_for({PassConfigKey.TL_DEVICE_COMPILE_FLAGS: ["-DA=1"]}, "-O3 --use_fast_math")
    assert (options.fast_math, options.compile_flags) == (True, ["-DA=1", "-O3"])


def test_a_misspelt_key_is_refused_with_the_right_one():
    with pytest.raises(tilewright.CompileError, match=r'did you mean "tl\.enable_fast_math"'):
        options_for({"tl.enable_fastmath": True})


def test_do_bench_summarises_the_runs(monkeypatch):
    durations, now = iter([9, 9, 9, 1, 2, 3, 10] * 3), [0.0]

    def work():
        now[0] += next(durations) / 1e3

    monkeypatch.setattr("tilewright.profiler.bench.time.perf_counter", lambda: now[0])
    counts = {"_n_warmup": 1, "_n_repeat": 4, "device": "cpu"}
    assert do_bench(work, **counts) == pytest.approx(4)
    assert do_bench(work, **counts, return_mode="min") == pytest.approx(1)
    assert do_bench(work, **counts, quantiles=[0.5, 1]) == pytest.approx([2.5, 10])


def test_output_is_suppressed_and_then_restored(capfd):
    with suppress_stdout_stderr():
        print("from Python")
        os.write(2, b"from native code")
    os.write(1, b"after")
    assert tuple(capfd.readouterr()) == ("after", "")


def test_a_helper_can_ask_where_a_tile_is():
    tests = [utils.is_global, utils.is_shared, utils.is_fragment, utils.is_local]
    answers = []

    @T.prim_func
    def main(x: T.Tensor((4,))):
        with T.Kernel(1):
            tiles = x[0], T.alloc_shared(4, "int8")[:2], T.alloc_fragment(4, "int8"), T.alloc_local(4, "int8")
            answers.extend([test(tile) for test in tests] for tile in tiles)

    np.testing.assert_array_equal(answers, np.eye(4))


def test_attributes_name_a_program_and_its_outputs(shift):
    @T.prim_func
    def fill(y: T.Tensor((2,), T.int32)):
        T.func_attr({"global_symbol": "sevens", "tilelang_out_idx": [0], "other": 1})
        with T.Kernel(1):
            T.fill(y, 7)

    assert np.asarray(tilewright.compile(fill, target="cpu")()).tolist() == [7, 7]
    assert "sevens_kernel(" in tilewright.compile(fill, target="sm_80").get_kernel_source()
    assert (
        "eights_kernel("
        in tilewright.compile(fill.with_attr("global_symbol", "eights"), target="sm_80").get_kernel_source()
    )

    moved = shift.with_attr("global_symbol", "moved").with_attr("tilelang_out_idx", [-1])
    kernel = tilewright.compile(moved, out_idx=2)
    assert (kernel.__name__, shift.attrs["global_symbol"]) == ("moved", "shift")
    assert tilewright.compile(moved)(np.ones(2, np.float32), 2).tolist() == [3, 3]
    with pytest.raises(tilewright.CompileError, match=r'`out_idx` is \[0\], but .*"tilelang_out_idx" is \[-1\]'):
        tilewright.compile(moved, out_idx=0)


def test_renaming_never_changes_a_program():
    values = [1]

    @T.prim_func
    def fill(y: T.Tensor((2,), T.int32)):
        with T.Kernel(1):
            T.fill(y, values[0])

    values[0] = 2
    with pytest.raises(tilewright.CompileError, match="`fill` cannot be renamed"):
        fill.with_attr("global_symbol", "other")
