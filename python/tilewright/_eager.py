"""The eager style: a function that is itself the kernel.

Its body is traced twice. The first pass treats `T.const` names as symbols, only to learn which tensor each is read
from, and stops once the tensors are declared. The second pass sees them as Python integers, and makes the program.
"""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tilewright import _core
from tilewright import language as T
from tilewright.language._buffers import Buffer
from tilewright.language._context import Trace, fail
from tilewright.language._tracer import Macro, Staged, is_tensor_type


def recognize(staged: Staged) -> EagerFunction | None:
    """None if the function is a factory. Nothing is run to find out."""
    look_up = staged.surroundings.look_up
    if any(look_up(name) is T.prim_func for name in staged.outline.decorators):
        return None
    types = {name: staged.annotation(name) for name in staged.signature.parameters} | staged.body_types
    awaited = {name for name, kind in staged.body_types.items() if is_tensor_type(kind)}
    types = {name: kind for name, kind in types.items() if is_tensor_type(kind) or isinstance(kind, T.dtype | T.Var)}
    heads = map(look_up, staged.outline.called)
    has_kernel = any(
        isinstance(head, Macro) or any(head is own for own in (T.Kernel, T.const, T.empty)) for head in heads
    )
    return EagerFunction(staged, types, awaited) if has_kernel or any(map(is_tensor_type, types.values())) else None


class _Declared(BaseException):
    """Ends the first pass. It is no Exception, so that the body cannot catch it by accident."""


class _Probe(Trace):
    def __init__(self, staged: Staged, awaited: set[str]) -> None:
        super().__init__(staged.function.__name__, staged.span())
        self.symbols: dict[str, T.Var] = {}
        self._awaited = awaited

    def constant(self, name: str, dtype: object) -> T.PrimExpr:
        return self.symbols.setdefault(name, T.Var(name, dtype))

    def tensor_declared(self, name: str, tensor: Buffer) -> None:
        super().tensor_declared(name, tensor)
        if self._awaited and self._awaited <= self.tensors.keys():
            raise _Declared

    def kernel_reached(self) -> None:
        raise _Declared


class _Specialized(Trace):
    def __init__(self, staged: Staged, constants: Mapping[str, int]) -> None:
        super().__init__(staged.function.__name__, staged.span())
        self.used: set[str] = set()
        self._constants = constants

    def constant(self, name: str, dtype: object) -> int:
        if name not in self._constants:
            fail(
                f"nothing gives `{name}` a value",
                "make it a whole extent or stride of a tensor argument, or pass it by keyword",
            )
        self.used.add(name)
        return self._constants[name]


class _Origin(NamedTuple):
    """A place in a call's tensors where a constant can be read."""

    position: int
    axis: int
    is_stride: bool
    packed_bits: int  # Of an element, if this size counts several to each of the caller's. Otherwise 0.

    def read(self, tensor: Any) -> int:
        if not self.is_stride:
            value = tensor.shape[self.axis]
        else:
            value = (
                tensor.stride(self.axis) if hasattr(tensor, "stride") else tensor.strides[self.axis] // tensor.itemsize
            )
        return int(value * tensor.itemsize * 8 // self.packed_bits if self.packed_bits else value)


def _origins(symbol: T.Var, tensors: Mapping[int, Buffer]) -> list[_Origin]:
    origins = []
    for is_stride in (False, True):
        for position, tensor in tensors.items():
            bits = tensor.dtype.bits * tensor.dtype.lanes
            for axis, size in enumerate(tensor.strides if is_stride else tensor.shape):
                is_packed = bits < 8 and (axis == len(tensor.shape) - 1) != is_stride
                if symbol.same_as(size):
                    origins.append(_Origin(position, axis, is_stride, bits if is_packed else 0))
    return origins


class EagerFunction:
    def __init__(self, staged: Staged, types: dict[str, Any], awaited: set[str]) -> None:
        self.staged = staged
        self.types = types
        self.awaited = awaited
        self.run_time_names = tuple(types)

    def template(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Template, tuple[Any, ...]]:
        """Also the run-time arguments, with None for those left out."""
        signature = self.staged.signature
        takes_any = any(each.kind is inspect.Parameter.VAR_KEYWORD for each in signature.parameters.values())
        known = {name: value for name, value in keywords.items() if takes_any or name in signature.parameters}
        bound = signature.bind_partial(*arguments, **known)
        bound.apply_defaults()
        for name in signature.parameters:
            if name not in bound.arguments and name not in self.types:
                raise TypeError(f"{self.staged.function.__name__}() is missing the argument '{name}'")
        fixed = {name: value for name, value in bound.arguments.items() if name not in self.types}
        given = {name: value for name, value in keywords.items() if name not in signature.parameters}
        return Template(self, fixed, given, is_checked=not takes_any), tuple(map(bound.arguments.get, self.types))


class Template:
    """An eager function with its compile-time arguments fixed."""

    def __init__(self, function: EagerFunction, fixed: dict[str, Any], given: dict[str, Any], is_checked: bool) -> None:
        self._function = function
        self._fixed = fixed
        self._given = given
        self._is_checked = is_checked
        probe = _Probe(function.staged, function.awaited)
        with contextlib.suppress(_Declared):
            function.staged.trace_program(probe, function.types, fixed)
        tensors = {
            position: probe.tensors[name] for position, name in enumerate(function.types) if name in probe.tensors
        }
        found = {name: _origins(symbol, tensors) for name, symbol in probe.symbols.items() if name not in given}
        self._origins = {name: origins for name, origins in found.items() if origins}
        firsts = [origins[0] for origins in self._origins.values()]
        is_plain = not any(origin.is_stride or origin.packed_bits for origin in firsts)
        self.plain_extents = [(origin.position, origin.axis) for origin in firsts] if is_plain else None

    def read_constants(self, values: Sequence[Any]) -> tuple[int, ...]:
        if self.plain_extents is not None:
            try:
                return tuple([int(values[position].shape[axis]) for position, axis in self.plain_extents])
            except (AttributeError, IndexError):
                pass
        return tuple(self._read(name, values) for name in self._origins)

    def _read(self, name: str, values: Sequence[Any]) -> int:
        origins = self._origins[name]
        origin = next((each for each in origins if values[each.position] is not None), origins[0])
        tensor = values[origin.position]
        try:
            return int(origin.read(tensor))
        except (AttributeError, IndexError):
            found = f"has shape {tuple(tensor.shape)}" if hasattr(tensor, "shape") else f"is a {type(tensor).__name__}"
            raise _core.ArgumentError(
                f"error: {self._function.staged.function.__name__} reads `{name}` from axis {origin.axis} of "
                f"`{self._function.run_time_names[origin.position]}`, but that argument {found}\n"
                f"   = hint: pass a tensor of the declared rank, or give {name}= by keyword"
            ) from None

    def trace(self, constants: Sequence[int]) -> T.PrimFunc:
        function = self._function
        trace = _Specialized(function.staged, dict(zip(self._origins, constants, strict=True)) | self._given)
        program = function.staged.trace_program(trace, function.types, self._fixed)
        if self._is_checked and (unused := self._given.keys() - trace.used):
            names = ", ".join(sorted(unused))
            warnings.warn(
                f"{function.staged.function.__name__} has no parameter or T.const named {names}", stacklevel=3
            )
        return program
