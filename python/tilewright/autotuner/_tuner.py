"""The search: trace every configuration, compile them all at once, then check and time them one by one."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import inspect
import json
import math
import os
import platform
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, cast

from rich.console import Console
from rich.progress import track

import tilewright
from tilewright import _core, _frameworks, _options
from tilewright._kernel import JITKernel, compiler_pool
from tilewright.autotuner._inputs import fingerprint, get_autotune_inputs, scratch_copy
from tilewright.language import PrimFunc
from tilewright.profiler import Profiler
from tilewright.profiler.bench import _uses_gpu
from tilewright.utils.tensor import TensorSupplyType

Config = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class AutotuneResult:
    """The winner. Times are in milliseconds, and `failures` pairs each configuration that failed with the reason."""

    kernel: JITKernel
    config: dict[str, Any]
    latency: float
    ref_latency: float | None
    failures: list[tuple[dict[str, Any], str]]

    @property
    def func(self) -> PrimFunc:
        return self.kernel.prim_func

    @property
    def libcode(self) -> str:
        return self.kernel.get_kernel_source()


@dataclasses.dataclass(frozen=True)
class ProfileSettings:
    warmup: int = 25
    rep: int = 100
    timeout: float = 30
    supply_type: TensorSupplyType = TensorSupplyType.Auto
    ref_prog: Callable[..., Any] | None = None
    supply_prog: Callable[..., Any] | None = None
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0.01
    skip_check: bool = False
    manual_check_prog: Callable[..., Any] | None = None
    cache_input_tensors: bool = False
    backend: str = "event"


class _Candidate(NamedTuple):
    """A configuration's program, and the arguments of `compile` for it."""

    func: PrimFunc
    settings: dict[str, Any]

    def compile(self) -> JITKernel:
        kernel = JITKernel(self.func, **self.settings)
        kernel._prepare()
        return kernel

    def digest(self) -> str:
        target = _core.resolve_target(_options.target_text(self.settings.get("target")))
        text = f"{self.func}\n{self.func.attrs}\n{self.settings}\n{target}"
        return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def identify(value: object) -> str:
    """A function's source stands for it, since its address differs from run to run."""
    if not callable(value):
        return repr(value)
    try:
        return inspect.getsource(value)
    except (OSError, TypeError):
        return getattr(value, "__qualname__", type(value).__qualname__)


class AutoTuner:
    """`AutoTuner.from_kernel(kernel, configs).set_compile_args(...).set_profile_args(...).run()`.

    `kernel` takes a configuration's entries as keywords, and returns a `@T.prim_func` or a compiled kernel, whose
    settings hold unless `set_compile_args` gives others. The entry "pass_configs" is not passed to it, but added to
    the compiler's settings.
    """

    def __init__(self, fn: Callable[..., Any], configs: Iterable[Config] | Callable[[], Iterable[Config]]) -> None:
        self.fn = fn
        self.configs = [dict(config) for config in (configs() if callable(configs) else configs)]
        self._compile_settings: dict[str, Any] = {}
        self._settings = ProfileSettings()
        self._inputs = get_autotune_inputs()
        self._subject: object = fn  # What the disk cache knows the kernel by, besides its programs.
        self._inputs_for: Callable[[JITKernel], list[Any] | None] = lambda kernel: None

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Iterable[Config]) -> AutoTuner:
        return cls(kernel, configs)

    def set_compile_args(self, out_idx: Any = None, target: object = None, **settings: Any) -> AutoTuner:
        """Takes the arguments of `tilewright.compile`."""
        self._compile_settings = {"out_idx": out_idx, "target": target, **settings}
        inspect.signature(tilewright.compile).bind(None, **self._compile_settings)
        return self

    def set_profile_args(self, *arguments: Any, **keywords: Any) -> AutoTuner:
        """Takes the settings that `autotune` does, and `backend` as `do_bench` does."""
        self._settings = ProfileSettings(*arguments, **keywords)
        self._inputs = get_autotune_inputs() or self._inputs
        return self

    def __call__(self) -> AutotuneResult:
        return self.run()

    def run(
        self,
        warmup: int | None = None,
        rep: int | None = None,
        timeout: float | None = None,
        early_stop: bool = False,
        early_stop_factor: float = 2.0,
        **scheduling: Any,
    ) -> AutotuneResult:
        """Find the fastest configuration that gives the right answer, or read the last such search from disk.

        On a GPU `warmup` and `rep` count runs. On the CPU, where a run can take seconds, they are milliseconds.
        TileLang's options for scheduling the search, such as `use_pipeline`, are accepted and change nothing.
        """
        if not self.configs:
            raise ValueError("there are no configurations to tune")
        if early_stop_factor < 1:
            raise ValueError(f"`early_stop_factor` must be at least 1, not {early_stop_factor}")
        given: dict[str, Any] = {"warmup": warmup, "rep": rep, "timeout": timeout}
        self._settings = dataclasses.replace(self._settings, **{k: v for k, v in given.items() if v is not None})
        self._inputs = get_autotune_inputs() or self._inputs

        search = _Search(self, early_stop_factor if early_stop else math.inf)
        if os.environ.get("TILELANG_AUTO_TUNING_DISABLE_CACHE", "0") not in ("", "0"):
            stored = search.run()
        else:
            key = self._cache_key(search.candidates).encode()
            stored = _core.cached_bytes("autotune", key, lambda: search.run().encode()).decode()
        index, latency, ref_latency, reasons = json.loads(stored)
        config = self.configs[index]
        # The key says which configurations could be traced, and a winner is one of them.
        kernel = search.best_kernel or cast(_Candidate, search.candidates[index]).compile()
        failures = [(self.configs[position], reason) for position, reason in reasons]
        kernel.update_tuner_result(latency, config, ref_latency)
        return AutotuneResult(kernel, config, latency, ref_latency, failures)

    def _trace(self, config: Config) -> _Candidate | Exception:
        """Tracing runs the program's Python, so it stays on this thread."""
        try:
            func = self.fn(**{name: value for name, value in config.items() if name != "pass_configs"})
            func, inherited = (func.prim_func, func._requested) if isinstance(func, JITKernel) else (func, {})
            given = {name: value for name, value in self._compile_settings.items() if value is not None}
            pass_configs = _options.merge_configs(*(each.get("pass_configs") for each in (inherited, given, config)))
            return _Candidate(func, inherited | given | {"pass_configs": pass_configs})
        except Exception as error:
            return error

    def _cache_key(self, candidates: list[_Candidate | Exception]) -> str:
        """A stored result is only a choice among programs, so it holds while every one of them stays the same."""
        programs = []
        for candidate in candidates:
            try:
                programs.append(candidate.digest() if isinstance(candidate, _Candidate) else "failed")
            except Exception:  # It cannot be compiled either, which the search reports.
                programs.append("failed")
        gpus = tuple(gpu.name for gpu in _core.devices())
        machine = (platform.machine(), _core.describe_cpu().threads, gpus, _core.is_checking())
        parts = (self._subject, self.configs, *vars(self._settings).values())
        context = (tilewright.__version__, machine, fingerprint(self._inputs))
        return "\n".join([*programs, *map(identify, (*parts, *context))])


class _Search:
    def __init__(self, tuner: AutoTuner, early_stop_factor: float) -> None:
        self.best_kernel: JITKernel | None = None
        self._tuner = tuner
        self._settings = tuner._settings
        self._early_stop_factor = early_stop_factor
        self._console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self._errors: dict[int, Exception] = {}
        self._kept_inputs: tuple[object, list[Any]] | None = None

    @functools.cached_property
    def candidates(self) -> list[_Candidate | Exception]:
        return [self._tuner._trace(config) for config in self._tuner.configs]

    def run(self) -> str:
        """The outcome, as it is stored."""
        configs = self._tuner.configs
        best_index, best_latency = 0, math.inf
        for index, kernel in self._progress(list(self._compile_all().items()), "timing"):
            profiler = kernel.get_profiler(self._settings.supply_type)
            inputs = self._inputs(kernel, profiler)
            try:
                latency = self._try(profiler, inputs, best_latency * self._early_stop_factor)
            except Exception as error:
                self._fail(index, error)
                continue
            if latency < best_latency:
                best_index, best_latency, self.best_kernel = index, latency, kernel
        if self.best_kernel is None:
            first = min(self._errors)
            message = f"error: all {len(self._errors)} configurations failed. The first, {configs[first]}, with:"
            raise _core.CompileError(f"{message}\n{self._errors[first]}") from self._errors[first]

        ref_latency = None
        if self._settings.ref_prog is not None:
            profiler = self.best_kernel.get_profiler(self._settings.supply_type)
            ref_latency = self._time(profiler, self._settings.ref_prog, self._inputs(self.best_kernel, profiler))
        self._console.print(f"tilewright: the best configuration is {configs[best_index]}, at {best_latency:.4g} ms")
        reasons = [(index, f"{type(error).__name__}: {error}") for index, error in sorted(self._errors.items())]
        return json.dumps([best_index, best_latency, ref_latency, reasons])

    def _progress(self, items: list[Any], activity: str) -> Iterable[Any]:
        if self._console.is_terminal:
            return track(items, f"{activity} configurations", console=self._console, transient=True)
        self._console.print(f"tilewright: {activity} {len(items)} configurations")
        return items

    def _fail(self, index: int, error: Exception) -> None:
        self._errors[index] = error
        reason = str(error).removeprefix("error: ").partition("\n")[0] or type(error).__name__
        self._console.print(f"tilewright: skipping {self._tuner.configs[index]}: {reason}")

    def _compile_all(self) -> dict[int, JITKernel]:
        futures, kernels = {}, {}
        with compiler_pool() as pool:
            for index, candidate in enumerate(self.candidates):
                if isinstance(candidate, Exception):
                    self._fail(index, candidate)
                else:
                    futures[index] = pool.submit(candidate.compile)
            for index, future in self._progress(list(futures.items()), "compiling"):
                try:
                    kernels[index] = future.result()
                except Exception as error:
                    self._fail(index, error)
        return kernels

    def _inputs(self, kernel: JITKernel, profiler: Profiler) -> list[Any]:
        params = profiler._get_params()
        if self._settings.cache_input_tensors and self._kept_inputs and self._kept_inputs[0] == params:
            return self._kept_inputs[1]
        if self._tuner._inputs is None and self._settings.supply_prog is not None:
            inputs = list(self._settings.supply_prog(params))
        else:
            given = self._tuner._inputs or self._tuner._inputs_for(kernel)
            inputs = profiler._get_inputs() if given is None else list(map(scratch_copy, given))
        self._kept_inputs = (params, inputs)
        return inputs

    def _try(self, profiler: Profiler, inputs: list[Any], baseline: float) -> float:
        settings = self._settings
        start = time.perf_counter()
        if settings.ref_prog is None or settings.skip_check:
            profiler(*inputs)
        elif settings.manual_check_prog is not None:
            profiler.manual_assert_close(settings.ref_prog, inputs, settings.manual_check_prog)
        else:
            tolerances = (settings.atol, settings.rtol, settings.max_mismatched_ratio)
            profiler.assert_allclose(settings.ref_prog, inputs, *tolerances)
        # A running kernel cannot be stopped, so the limit only saves the time of its further runs.
        if self.best_kernel is not None and 0 < settings.timeout < time.perf_counter() - start:
            raise TimeoutError(f"its first run took more than {settings.timeout} s")
        return self._time(profiler, profiler.func, inputs, baseline)

    def _time(
        self, profiler: Profiler, func: Callable[..., Any], inputs: list[Any], baseline: float = math.inf
    ) -> float:
        budget = (self._settings.warmup, self._settings.rep)
        counts = budget if _uses_gpu(_frameworks.device_of(inputs)) else (0, 0)
        return float(
            profiler.do_bench(func, *budget, *counts, inputs, self._settings.backend, early_stop_baseline=baseline)
        )
