"""The result of tracing a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, NoReturn

from tilewright import _core
from tilewright.language._buffers import Buffer
from tilewright.language._context import fail
from tilewright.language._values import Var

__all__ = ["PrimFunc"]


class PrimFunc:
    """A traced program, ready for `tilewright.compile`.

    `attrs` holds what `T.func_attr` and `with_attr` were given. "global_symbol" is the program's name, and
    "tilelang_out_idx", "tilelang_pass_configs" and "tilelang_compile_flags" stand for those arguments of `compile`.
    `params` has a symbol for each argument, and `buffer_map` the tensor behind each that is one.
    """

    def __init__(
        self,
        program: _core.Program,
        attrs: dict[str, object] | None = None,
        parameters: dict[Var, Buffer | None] | None = None,
        trace_as: Callable[[str], PrimFunc] | None = None,
    ) -> None:
        self._program = program
        self._parameters = parameters or {}
        self._trace_as = trace_as
        self.params = list(self._parameters)
        self.buffer_map = {variable: tensor for variable, tensor in self._parameters.items() if tensor is not None}
        self.attrs = {"global_symbol": program.name, **(attrs or {})}

    @property
    def body(self) -> NoReturn:
        fail("the body of a program is TVM's IR, which Tilewright does not have", "print the program to read it")

    def with_attr(self, key: str | Mapping[str, object], value: object = None) -> PrimFunc:
        """A copy with another attribute, or with a dictionary of them."""
        attrs = {**self.attrs, **({key: value} if isinstance(key, str) else key)}
        named = self._named(attrs["global_symbol"])
        return PrimFunc(named._program, attrs, named._parameters, self._trace_as)

    def _named(self, name: object) -> PrimFunc:
        """The builder names kernels after their program, so another name takes another trace."""
        if name == self._program.name:
            return self
        if not isinstance(name, str) or not name:
            fail(f'"global_symbol" must be a name, not {name!r}')
        if self._trace_as is None or str(self._trace_as(self._program.name)) != str(self):
            fail(
                f"`{self._program.name}` cannot be renamed, since its body no longer traces to the same program",
                "rename it before the Python values that it reads change",
            )
        return self._trace_as(name)

    def _without_unused_tensors(self) -> PrimFunc:
        program, trace_as = self._program.without_unused_tensors(), self._trace_as
        kept = {key: value for key, value in self._parameters.items() if key.name in program.parameter_names}
        trimmed_as = (lambda name: trace_as(name)._without_unused_tensors()) if trace_as else None
        return PrimFunc(program, self.attrs, kept, trimmed_as)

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
