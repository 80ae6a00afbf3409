"""Checking and timing a kernel on generated inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright import _frameworks
from tilewright.engine.param import KernelParam
from tilewright.profiler.bench import do_bench
from tilewright.utils.tensor import TensorSupplyType, get_tensor_supply, is_float8_dtype, torch_assert_close

__all__ = ["Profiler", "TensorSupplyType", "do_bench"]


def _as_list(outputs: Any) -> list[Any]:
    return [] if outputs is None else list(outputs) if isinstance(outputs, list | tuple) else [outputs]


@dataclasses.dataclass
class Profiler:
    """What `kernel.get_profiler()` returns. Its methods make their own inputs unless they are given some."""

    params: list[KernelParam]
    result_idx: list[int]
    supply_type: TensorSupplyType
    func: Callable[..., Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.func(*arguments, **keywords)

    def _get_params(self, with_output: bool = False) -> list[KernelParam]:
        return [param for position, param in enumerate(self.params) if with_output or position not in self.result_idx]

    def _get_inputs(
        self, with_output: bool = False, dynamic_symbolic_constraints: Mapping[str, int] | None = None
    ) -> list[Any]:
        known: Mapping[Any, int] = dynamic_symbolic_constraints or {}
        supply = get_tensor_supply(self.supply_type)

        def make(param: KernelParam) -> Any:
            if param.is_scalar() and param.name in known:
                return known[param.name]
            shape, strides = ([known.get(size, size) for size in sizes] for sizes in (param.shape, param.strides))
            return supply(dataclasses.replace(param, shape=shape, strides=strides))

        return [make(param) for param in self._get_params(with_output)]

    def _run_both(self, reference: Callable[..., Any], inputs: Sequence[Any] | None) -> tuple[list[Any], list[Any]]:
        inputs = self._get_inputs() if inputs is None else inputs
        expected = _as_list(reference(*inputs))
        actual = _as_list(self.func(*inputs))
        if len(actual) != len(expected):
            raise AssertionError(f"the kernel returned {len(actual)} tensors, but the reference {len(expected)}")
        return actual, expected

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        """Compare the outputs with a reference's. By default 1% of the elements may be wrong, as in TileLang."""
        for actual, expected in zip(*self._run_both(reference_program, input_tensors), strict=True):
            if expected is None:
                continue
            torch_assert_close(
                actual,
                expected,
                rtol,
                atol,
                max_mismatched_ratio,
                check_dtype=not (is_float8_dtype(actual.dtype) or is_float8_dtype(expected.dtype)),
                base_name="the kernel",
                ref_name="the reference",
            )

    def manual_assert_close(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        manual_check_prog: Callable[[list[Any], list[Any]], object] | None = None,
    ) -> None:
        """Hand the kernel's outputs and the reference's, as two lists, to `manual_check_prog`."""
        if manual_check_prog is None:
            raise ValueError("`manual_check_prog` is needed")
        manual_check_prog(*self._run_both(reference_program, input_tensors))

    def assert_consistent(self, repeat: int = 10) -> None:
        """Assert that repeated calls agree, which a race can prevent."""
        inputs = self._get_inputs()
        first = _as_list(self.func(*inputs))
        for _ in range(repeat):
            for later, earlier in zip(_as_list(self.func(*inputs)), first, strict=True):
                torch_assert_close(later, earlier, 1e-5, 1e-8, 0, base_name="a later call", ref_name="the first")

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        return (func or self.func)(*self._get_inputs())

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 0,
        n_repeat: int = 0,
        input_tensors: Sequence[Any] | None = None,
        backend: str = "event",
        quantiles: Sequence[float] | None = None,
        return_mode: str = "mean",
        dynamic_symbolic_constraints: Mapping[str, int] | None = None,
        device: Any = None,
        early_stop_baseline: float | None = None,
    ) -> Any:
        """The milliseconds that the kernel, or `func`, takes. `dynamic_symbolic_constraints` sizes the inputs."""
        timed = func or self.func
        inputs = self._get_inputs(False, dynamic_symbolic_constraints) if input_tensors is None else input_tensors
        return do_bench(
            lambda: timed(*inputs),
            warmup,
            rep,
            n_warmup,
            n_repeat,
            quantiles,
            backend=backend,
            return_mode=return_mode,
            device=_frameworks.device_of(inputs) if device is None else device,
            early_stop_baseline=early_stop_baseline,
        )
