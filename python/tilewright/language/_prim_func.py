"""The result of tracing a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, NoReturn

from tilewright import _core
from tilewright.language._buffers import Buffer
from tilewright.language._context import fail
from tilewright.language._values import Var

__all__ = ["PrimFunc"]


class PrimFunc:
    """A traced program, ready for `tilewright.compile`.

    `attrs` holds what the body asked of the compiler: "pass_configs" (a dict) and "compile_flags" (a list).
    The arguments of `compile` take priority over both. `params` has a symbol for each argument, and `buffer_map` the
    tensor behind each that is one.
    """

    def __init__(
        self,
        program: _core.Program,
        attrs: dict[str, object] | None = None,
        parameters: dict[Var, Buffer | None] | None = None,
    ) -> None:
        self._program = program
        self._parameters = parameters or {}
        self.params = list(self._parameters)
        self.buffer_map = {variable: tensor for variable, tensor in self._parameters.items() if tensor is not None}
        self.attrs = {"global_symbol": program.name, **(attrs or {})}

    @property
    def body(self) -> NoReturn:
        fail("the body of a program is TVM's IR, which Tilewright does not have", "print the program to read it")

    def with_attr(self, key: str, value: object) -> PrimFunc:
        return PrimFunc(self._program, {**self.attrs, key: value}, self._parameters)

    def _without_unused_tensors(self) -> PrimFunc:
        program = self._program.without_unused_tensors()
        kept = {key: value for key, value in self._parameters.items() if key.name in program.parameter_names}
        return PrimFunc(program, self.attrs, kept)

    def script(self, **options: object) -> str:
        """The program as text."""
        return str(self._program)

    def show(self) -> None:
        print(self.script())

    def __str__(self) -> str:
        return self.script()

    def __deepcopy__(self, memo: object) -> PrimFunc:
        """A traced program never changes."""
        return self

    def __class_getitem__(cls, item: object) -> type[PrimFunc]:
        return cls


class RefusedPrimFunc(PrimFunc):
    """Raises its error when it is used, so that a module can also define kernels for other hardware."""

    def __init__(self, error: _core.CompileError) -> None:
        self._error = error

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else self._error


class SizeSource(NamedTuple):
    """Where a call shows a size: in a scalar argument, or along an axis of a tensor."""

    parameter: str
    axis: int | None


class SizedPrimFunc(RefusedPrimFunc):
    """A program with a shared tile of dynamic shape. `trace` makes it for the values of the symbols in `sources`."""

    def __init__(
        self,
        error: _core.CompileError,
        parameter_names: list[str],
        sources: dict[str, list[SizeSource]],
        trace: Callable[[dict[str, int]], PrimFunc],
    ) -> None:
        super().__init__(error)
        self.parameter_names = parameter_names
        self.sources = sources
        self.trace = trace
