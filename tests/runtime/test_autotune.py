"""The autotuner, with a scripted clock in place of real timing."""

import numpy as np
import pytest

import tilewright
import tilewright.language as T
from tilewright.autotuner import AutoTuner, set_autotune_inputs

X = np.arange(64, dtype=np.float32)
CONFIGS = [{"tile": 8}, {"tile": 32}, {"tile": 16}]


@pytest.fixture(autouse=True)
def timed(monkeypatch, tmp_path):
    """The kernels timed so far. Each takes a millisecond for every block of its grid."""
    kernels = []

    def do_bench(profiler, func, *arguments, **keywords):
        kernels.append(func)
        return 100 if func is not profiler.func else float(str(func.prim_func).split(" in 0..")[1].split(";")[0])

    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tilewright.Profiler, "do_bench", do_bench)
    return kernels


def doubler(size=64, tile=8):
    assert tile > 0, "a tile cannot be empty"

    @T.prim_func
    def double(x: T.Tensor((size,), T.float32), y: T.Tensor((size,), T.float32)):
        with T.Kernel(size // tile, threads=32) as block:  # Wrong unless `tile` divides `size`.
            for i in T.Parallel(tile):
                y[block * tile + i] = x[block * tile + i] * 2
            if size % tile:
                y[size - 1] = -1

    return double


def tune(configs):
    with set_autotune_inputs(X):
        tuner = AutoTuner.from_kernel(doubler, configs).set_compile_args(out_idx=[-1], target="cpu")
        return tuner.set_profile_args(ref_prog=lambda x: x * 2, max_mismatched_ratio=0).run()


def test_the_fastest_right_configuration_wins_and_failures_are_explained(capsys):
    result = tune([*CONFIGS, {"tile": 0}, {"tile": 48}, {"tile": 8, "pass_configs": {"nonsense": 1}}])
    assert (result.config, result.latency, result.ref_latency) == ({"tile": 32}, 2, 100)
    np.testing.assert_array_equal(result.kernel(X), X * 2)
    reasons = ["a tile cannot be empty", "elements differ", "unknown key 'nonsense'"]
    printed = capsys.readouterr().err
    for (_, failure), reason in zip(result.failures, reasons, strict=True):
        assert reason in failure
        assert reason in printed


def test_results_are_kept_on_disk_until_the_search_changes(timed):
    first = tune(CONFIGS)
    timed.clear()
    second = tune(CONFIGS)
    assert (second.config, second.latency, timed) == (first.config, first.latency, [])
    assert tune([*CONFIGS, {"tile": 64}]).config == {"tile": 64}


def test_a_search_with_no_survivor_gives_the_first_reason():
    with pytest.raises(tilewright.CompileError, match=r"(?s)all 2 configurations failed.*a tile cannot be empty"):
        tune([{"tile": 0}, {"tile": 48}])


def test_a_lazy_function_returns_its_best_kernel(timed):
    tuned = tilewright.autotune(configs=lambda size: CONFIGS)(tilewright.jit(out_idx=-1)(doubler))
    with set_autotune_inputs([X]):
        kernel = tuned(64)
    assert kernel.get_tuner_result() == {"latency": 2, "config": {"tile": 32}, "ref_latency": None}
    assert tuned(64) is kernel
    assert len(timed) == 3


def test_choosing_a_tuned_argument_skips_the_search(timed):
    tuned = tilewright.autotune(configs=CONFIGS)(tilewright.jit(out_idx=-1)(doubler))
    np.testing.assert_array_equal(tuned(64, 4)(X), X * 2)
    assert not timed


def test_an_eager_function_is_tuned_on_copies_of_its_arguments(timed):
    @tilewright.autotune(configs=CONFIGS)
    @tilewright.jit
    def add(total, amount: T.float32 = 1.0, tile=8):
        size = T.const("size")
        total: T.Tensor((size,), T.float32)
        with T.Kernel(size // tile, threads=32) as block:
            for i in T.Parallel(tile):
                total[block * tile + i] += amount

    total = X.copy()
    add(total)
    add(total)
    np.testing.assert_array_equal(total, X + 2)
    assert len(timed) == 3
    assert add.compile(total).config == {"tile": 32}


def test_autotune_needs_jit_below_it():
    with pytest.raises(tilewright.CompileError, match="put @jit below it"):
        tilewright.autotune(configs=CONFIGS)(doubler)


def test_a_placeholder_that_is_not_specialized_is_still_tuned():
    for arguments, keywords in [((64, 8), {}), ((), {"tile": 8})]:
        tuned = tilewright.autotune(configs=CONFIGS, do_not_specialize=["tile"])(tilewright.jit(doubler, out_idx=[-1]))
        with set_autotune_inputs(X):
            assert tuned(*arguments, **keywords).config == {"tile": 32}


def test_a_stored_winner_is_forgotten_when_only_its_own_program_changes():
    def tune_with(sizes):
        tuner = AutoTuner.from_kernel(lambda tile: doubler(64, sizes[tile]), CONFIGS).set_compile_args(out_idx=-1)
        with set_autotune_inputs(X):
            return tuner.set_profile_args(ref_prog=lambda x: x * 2, max_mismatched_ratio=0).run()

    assert tune_with({8: 8, 32: 32, 16: 16}).config == {"tile": 32}
    assert tune_with({8: 8, 32: 48, 16: 16}).config == {"tile": 16}


def test_each_compiled_kernel_keeps_its_own_settings():
    def compiled(tile):
        switches = {"tl.enable_fast_math": tile == 32}
        return tilewright.compile(doubler(64, tile), -1, target="sm_80", pass_configs=switches, compile_flags="-DA=2")

    for _ in ("searched", "stored"):
        with set_autotune_inputs(X):
            kernel = AutoTuner.from_kernel(compiled, CONFIGS[:2]).run().kernel
        assert (kernel.out_idx, kernel.target, kernel.compile_flags) == ([1], "cuda -arch=sm_80", ["-DA=2"])
        assert kernel.pass_configs == {tilewright.PassConfigKey.TL_ENABLE_FAST_MATH: True}


def test_a_method_is_tuned_on_a_strided_array():
    class Scaler:
        factor = 3

        @tilewright.autotune(configs=CONFIGS, ref_prog=lambda x: x * 3)
        @tilewright.jit
        def scale(self, x, tile=8):
            size, step = T.const("size, step")
            x: T.StridedTensor((size,), (step,), T.float32)
            y = T.empty((size,), T.float32)
            with T.Kernel(size // tile, threads=32) as block:
                for i in T.Parallel(tile):
                    y[block * tile + i] = x[block * tile + i] * self.factor
            return y

    np.testing.assert_array_equal(Scaler().scale(X[::2]), X[::2] * 3)
