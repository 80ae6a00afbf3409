"""Kernels under `torch.compile`, `torch.export` and fake tensors.

`_dynamo` keeps our calls whole, so the next stage runs them on tensors that have no memory. The core hands
such a call to `call_traced`, which records it as a custom operator. An eager call therefore pays for none of this.
"""

from __future__ import annotations

import functools
import hashlib
import math
import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright import _core, _frameworks
from tilewright.language import dtype

_NAMESPACE = "tilewright"


class _Parameter(NamedTuple):
    name: str
    role: str
    dtype: str
    shape: list[int | str] | None
    strides: list[int | str]

    @property
    def bits(self) -> int:
        return dtype(self.dtype).bits * dtype(self.dtype).lanes

    def schema_type(self, position: int, is_written: bool) -> str:
        if self.shape is not None or self.dtype == "pointer":
            return f"Tensor(written{position}!)?" if is_written else "Tensor?"
        return "bool" if self.dtype == "bool" else "float" if "float" in self.dtype else "SymInt"


def _sizes(formulas: Sequence[int | str], symbols: dict[str, Any]) -> list[Any]:
    """The IR writes a size as Python does, but for the types of literals and casts, which a size has no use for."""
    torch = sys.modules["torch"]
    functions = {"__builtins__": {}, "min": torch.sym_min, "max": torch.sym_max, "select": torch.sym_ite}
    untyped = (re.sub(r"(?<=\d)_u?int\d+\b|\bu?int\d+(?=\()", "", str(formula)) for formula in formulas)
    try:
        return [eval(formula, functions, symbols) for formula in untyped]
    except NameError as error:
        raise _core.ArgumentError(
            f"error: torch cannot trace this kernel, since the size of an output needs `{error.name}`\n"
            "   = hint: make it a whole extent of an input, or a parameter"
        ) from None


def _recount(shape: Sequence[Any], strides: Sequence[Any], from_bits: int, to_bits: int) -> tuple[list[Any], list[Any]]:
    """The same memory in elements of another width, as the binder counts packed and vector types."""
    if from_bits == to_bits or not shape:
        return list(shape), list(strides)
    outer = [stride * from_bits // to_bits for stride in strides[:-1]]
    return [*shape[:-1], shape[-1] * from_bits // to_bits], [*outer, *strides[-1:]]


def _allocate(like: Any, output: _Parameter, symbols: dict[str, Any]) -> Any:
    element = dtype(output.dtype)
    stored = element.with_lanes(1).as_torch()
    shape, strides = _sizes(output.shape or (), symbols), _sizes(output.strides, symbols)
    if output.bits < 8 and shape[-1] % 2:  # Rows that do not end on a byte come back as one run of bytes.
        return like.new_empty((math.prod(shape) + 1) // 2, dtype=stored)
    shape, strides = _recount(shape, strides, output.bits, max(element.bits, 8))
    return like.new_empty_strided(shape, strides, dtype=stored) if strides else like.new_empty(shape, dtype=stored)


def _outputs(inputs: list[_Parameter], outputs: list[_Parameter], prefers_cuda: bool, *values: Any) -> Any:
    """The operator's shape function."""
    symbols, tensors = {}, []
    for parameter, value in zip(inputs, values, strict=True):
        if parameter.shape is None:
            symbols[parameter.name] = value
        elif value is not None:
            tensors.append(value)
            shape, strides = _recount(value.shape, value.stride(), 8 * value.element_size(), parameter.bits)
            symbols.update(zip(map(str, parameter.shape), shape, strict=False))
            symbols.update(zip(map(str, parameter.strides), strides, strict=False))
    like = tensors[0] if tensors else _frameworks.default_tensor(prefers_cuda)
    return _as_results([_allocate(like, output, symbols) for output in outputs])


def _as_results(results: Any) -> Any:
    if not isinstance(results, list):
        return results
    return tuple(results) if len(results) > 1 else results[0] if results else None


@functools.cache
def _library() -> Any:
    return sys.modules["torch"].library.Library(_NAMESPACE, "FRAGMENT")


@functools.cache
def _operator(kernel: Any) -> Any:
    """Its name stands for the whole program, since torch keys its own disk cache on it."""
    torch = sys.modules["torch"]
    digest = hashlib.sha256(f"{kernel._target()} {kernel._traced_text()}".encode()).hexdigest()[:16]
    name = re.sub(r"\W", "_", f"{kernel.__name__}_{digest}", flags=re.ASCII)
    if not hasattr(getattr(torch.ops, _NAMESPACE), name):
        parameters, written = [_Parameter(*each) for each in kernel._parameters()], kernel._written()
        slots = [slot for slot, parameter in enumerate(parameters) if parameter.role == "argument"]
        inputs, outputs = ([parameters[slot] for slot in chosen] for chosen in (slots, kernel._results()))
        types = (f"{parameters[slot].schema_type(slot, slot in written)} argument{slot}" for slot in slots)
        schema = f"{name}({', '.join(types)}) -> ({', '.join(['Tensor'] * len(outputs))})"
        # Before torch 2.8 only the order of the strides could be asked for.
        keeps_layout = getattr(torch.Tag, "needs_exact_strides", None) or torch.Tag.needs_fixed_stride_order
        _library().define(schema, tags=[keeps_layout])
        _library().impl(name, lambda *values: _as_results(kernel(*values)), "CompositeExplicitAutograd")
        # As in an eager call, a kernel's results have no gradient.
        _library().impl(name, torch.library.fallthrough_kernel, "Autograd")
        shape_function = functools.partial(_outputs, inputs, outputs, kernel.target != "cpu")
        torch.library.register_fake(f"{_NAMESPACE}::{name}", shape_function, lib=_library())
    return getattr(getattr(torch.ops, _NAMESPACE), name).default


def call_traced(kernel: Any, values: tuple[Any, ...]) -> Any:
    with sys.modules["torch"].no_grad():
        results = _operator(kernel)(*values)
    return list(results) if isinstance(results, tuple) else results
