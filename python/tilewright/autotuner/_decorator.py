"""`@autotune`, which goes above `@jit`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import MethodType
from typing import Any

from tilewright import _core, _dynamo
from tilewright._jit import JITImpl
from tilewright._kernel import JITKernel
from tilewright.autotuner._inputs import fingerprint
from tilewright.autotuner._tuner import AutoTuner, Config, ProfileSettings, identify
from tilewright.language._decorators import redecorated

_Configs = Iterable[Config] | Callable[..., Iterable[Config]]
_RUN_SETTINGS = ("early_stop", "early_stop_factor")


class _TunedFunction:
    """Tunes on the first call with each set of arguments, and otherwise behaves as the jitted function does."""

    def __init__(self, jitted: JITImpl, configs: _Configs, ignored: Sequence[str], settings: dict[str, Any]) -> None:
        functools.update_wrapper(self, jitted.func, updated=())
        self.jit_impl = jitted
        self.configs = configs if callable(configs) else list(configs)
        self._ignored = ignored
        self._run_settings = {name: value for name, value in settings.items() if name in _RUN_SETTINGS}
        self._profile_settings = {name: value for name, value in settings.items() if name not in _RUN_SETTINGS}
        self._tuner_cache: dict[Hashable, JITKernel | None] = {}
        if jitted._seems_a_factory:
            _dynamo.trace_factory(self)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords.pop("__return_kernel", False):  # TileLang's other spelling of `compile`.
            return self.compile(*arguments, **keywords)
        decorated = self.jit_impl._decorated
        return (self._run if decorated is None else redecorated(decorated, self._run))(*arguments, **keywords)

    def _run(self, /, *arguments: Any, **keywords: Any) -> Any:
        named = self._named(arguments, keywords)
        kernel = self._best_kernel(arguments, keywords, named)
        if kernel is None:
            return (self.jit_impl if self.jit_impl._decorated is None else self.jit_impl._run)(*arguments, **keywords)
        if self.jit_impl.mode == "lazy":
            return kernel
        return kernel(*self._run_time_arguments(kernel, named))

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.jit_impl.__reduce__()

    def compile(self, *arguments: Any, **keywords: Any) -> JITKernel:
        """The best kernel for these arguments, without running it."""
        passed = self.jit_impl._past_decorators(arguments, keywords)
        kernel = self._best_kernel(*passed, self._named(*passed))
        return self.jit_impl.compile(*arguments, **keywords) if kernel is None else kernel

    def get_kernel_source(self, *arguments: Any, **keywords: Any) -> str:
        return self.compile(*arguments, **keywords).get_kernel_source()

    def get_tir(self, *arguments: Any, **keywords: Any) -> Any:
        return self.compile(*arguments, **keywords).prim_func

    def _named(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        """Keywords may name `T.const` sizes, which are not in the signature."""
        return {**self.jit_impl.signature.bind_partial(*arguments).arguments, **keywords}

    def _run_time_arguments(self, kernel: JITKernel, named: dict[str, Any]) -> list[Any]:
        parameters = self.jit_impl.signature.parameters
        defaults = {name: found.default for name, found in parameters.items() if found.default is not found.empty}
        values = {**defaults, **named}
        return [values[name] for name in kernel._argument_names if name in values]

    def _best_kernel(
        self, arguments: Sequence[Any], keywords: dict[str, Any], named: dict[str, Any]
    ) -> JITKernel | None:
        """None if the caller chose a tuned argument, and so wants no tuning."""
        key = fingerprint({name: value for name, value in named.items() if name not in self._ignored})
        if key not in self._tuner_cache:
            configs = self._configs_for(tuple(arguments), keywords)
            is_chosen = any(name in named and name not in self._ignored for config in configs for name in config)
            self._tuner_cache[key] = None if is_chosen else self._tune(configs, arguments, keywords, named)
        return self._tuner_cache[key]

    def _configs_for(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Config]:
        if not callable(self.configs):
            return list(self.configs)
        signature = inspect.signature(self.configs)
        try:
            signature.bind(*arguments, **keywords)
        except TypeError:
            if len(signature.parameters) == 2:  # The Ascend adapter passes the two collections themselves.
                return list(self.configs(arguments, keywords))
        return list(self.configs(*arguments, **keywords))

    def _tune(
        self, configs: list[Config], arguments: Sequence[Any], keywords: dict[str, Any], named: dict[str, Any]
    ) -> JITKernel:
        jitted = self.jit_impl

        def own_inputs(kernel: JITKernel) -> list[Any] | None:
            inputs = [] if jitted.mode == "lazy" else self._run_time_arguments(kernel, named)
            return inputs if len(inputs) == len(kernel._argument_names) else None

        def trace(**config: Any) -> Any:
            """A configuration replaces an argument that was passed only as a placeholder."""
            given = jitted.signature.bind_partial(*arguments)
            by_keyword = {name: value for name, value in config.items() if name not in given.arguments}
            given.arguments.update({name: config[name] for name in config.keys() - by_keyword})
            return jitted._trace(*given.args, **keywords | by_keyword)

        tuner = AutoTuner(trace, configs)
        tuner.set_compile_args(**jitted._settings())
        tuner.set_profile_args(**{"timeout": 100, **self._profile_settings})
        tuner._subject = (identify(jitted.func), fingerprint(named))
        tuner._inputs_for = own_inputs
        with _dynamo.outside_tracing():
            return tuner.run(**self._run_settings).kernel


_dynamo.keep_out(_TunedFunction)  # In the eager style, a search needs the call's own tensors, with their memory.


def autotune(
    *, configs: _Configs, do_not_specialize: Sequence[str] | None = None, **settings: Any
) -> Callable[[JITImpl], _TunedFunction]:
    """Try each configuration of a jitted function, and keep the fastest. One that fails is reported and skipped.

    Args:
        configs: Dictionaries of keywords for the function, or a function of the call's arguments that gives them.
        do_not_specialize: Arguments whose changes do not call for tuning again. Passing one does not stop its tuning.
        warmup: Runs before timing each configuration; on the CPU, milliseconds.
        rep: Runs to time; on the CPU, milliseconds.
        timeout: A configuration whose first run takes more seconds is skipped.
        ref_prog: A function of the inputs that gives the right outputs. Without it nothing is checked.
        rtol, atol, max_mismatched_ratio: How close to `ref_prog` a result must be.
        manual_check_prog: A function of the kernel's outputs and the reference's, that raises if they differ.
        skip_check: Only time `ref_prog`.
        supply_prog: A function of the kernel's input `params` that makes inputs.
        supply_type: What inputs hold if they come from neither that, `set_autotune_inputs` nor an eager call.
        cache_input_tensors: Use the same inputs for every configuration.
        early_stop, early_stop_factor: Stop timing a configuration that is this many times slower than the best.
    """

    if isinstance(configs, Mapping):
        raise TypeError("`configs` is a list with one dictionary for each configuration, as in [{'tile': 64}, ...]")
    if unknown := settings.keys() - {*_RUN_SETTINGS, *inspect.signature(ProfileSettings).parameters}:
        raise TypeError(f"autotune() has no setting called {', '.join(sorted(unknown))}")

    def decorate(jitted: JITImpl) -> _TunedFunction:
        if not isinstance(jitted, JITImpl):
            raise _core.CompileError("error: @autotune needs a jitted function\n   = hint: put @jit below it")
        return _TunedFunction(jitted, configs, do_not_specialize or (), settings)

    return decorate
