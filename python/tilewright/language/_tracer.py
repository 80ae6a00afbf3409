"""Running rewritten functions: programs and macros."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar, overload

from tilewright import _core
from tilewright.language import _types
from tilewright.language._buffers import Buffer, Ref
from tilewright.language._context import NeedsSizes, Position, Trace, current_trace, fail, tracing
from tilewright.language._decorators import redecorated
from tilewright.language._definition import Definition, Outline, outline_of, rewritten
from tilewright.language._prim_func import PrimFunc, RefusedPrimFunc, SizedPrimFunc, SizeSource
from tilewright.language._rewriter import FRAME
from tilewright.language._source import Surroundings, source_of
from tilewright.language._staging import Frame
from tilewright.language._tensors import Tensor, make_tensor
from tilewright.language._values import Var, node

__all__ = ["macro", "meta_class", "prim_func"]

_Class = TypeVar("_Class", bound=type)
_MOST_NESTED_MACROS = 100


class Staged:
    """A function whose body is traced. Making one is cheap: the text is parsed when it is first needed.

    Its decorators run around the body each time that is traced.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        function = function._staged._decorated if isinstance(function, Macro) else function
        self._decorated: Callable[..., Any] = function
        original = inspect.unwrap(function)
        if not isinstance(original, FunctionType):
            fail(f"only a function can be traced, and this is of type {type(original).__name__}")
        self.function = original
        self.signature = inspect.signature(original)
        self.surroundings = Surroundings(original)
        self._source = source_of(original.__code__.co_filename, original.__globals__)
        self._definition = Definition(self._source, original.__code__.co_firstlineno, original.__code__.co_name)

    @property
    def outline(self) -> Outline:
        return outline_of(self._definition)

    @functools.cached_property
    def body_types(self) -> dict[str, Any]:
        """The parameters that a bare annotation in the body makes tensors or scalars."""
        annotated = self.outline.annotated
        kinds = {name: self.surroundings.look_up(annotated.get(name, ())) for name in self.signature.parameters}
        return {name: kind for name, kind in kinds.items() if is_tensor_type(kind) or isinstance(kind, _types.dtype)}

    def annotation(self, name: str, is_needed: bool = False) -> Any:
        """A parameter's annotation. One that is postponed and cannot be evaluated is None, unless it is needed."""
        annotation = self.signature.parameters[name].annotation
        if type(annotation) is not str:
            return None if annotation is inspect.Parameter.empty else annotation
        try:
            return self.surroundings.evaluate(annotation)
        except (NameError, AttributeError, TypeError, SyntaxError) as error:
            if _types.is_dtype_name(annotation):
                return _types.dtype(annotation)
            if is_needed:
                fail(
                    f"the annotation of `{name}` cannot be evaluated: {error}",
                    "mention the name in the enclosing function",
                )
            return None

    def run(
        self, trace: Trace, arguments: Sequence[Any], keywords: Mapping[str, Any], references: Collection[str] = ()
    ) -> Any:
        code, positions = rewritten(self._definition, tuple(self.surroundings.cells))
        cells = self.surroundings.cells | {FRAME: CellType(Frame(trace, positions, references))}
        closure = tuple(cells[name] for name in code.co_freevars)
        function = FunctionType(code, self.function.__globals__, None, self.function.__defaults__, closure)
        function.__kwdefaults__ = self.function.__kwdefaults__
        call = function if self._decorated is self.function else redecorated(self._decorated, function)
        return call(*arguments, **keywords)

    def trace_program(self, trace: Trace, types: Mapping[str, object], values: Mapping[str, Any]) -> PrimFunc:
        """Parameters in `values` are compile-time. The others are typed by `types`, or else by their annotation."""
        known = dict(trace.call_sizes)

        def trace_for(sizes: dict[str, int]) -> PrimFunc:
            fresh = trace.restarted(self.function.__name__, self.span())
            fresh.call_sizes = known | sizes
            return self.trace_program(fresh, types, values)

        try:
            return self._trace_once(trace, types, values).with_attr({})  # This applies a name from `T.func_attr`.
        except NeedsSizes as need:
            sources = {str(symbol): _sources_of(symbol, trace) for symbol in need.symbols}
            if not all(sources.values()) or sources.keys() & known.keys():
                raise _core.CompileError(*need.args) from None
            return SizedPrimFunc(_core.CompileError(*need.args), list(trace.parameters), sources, trace_for)

    def _trace_once(self, trace: Trace, types: Mapping[str, object], values: Mapping[str, Any]) -> PrimFunc:
        def trace_as(name: str) -> PrimFunc:
            fresh = trace.restarted(name, self.span())
            fresh.call_sizes = trace.call_sizes
            return self._trace_once(fresh, types, values)

        with tracing(trace):
            bound = inspect.BoundArguments(self.signature, {})
            for name, where in self.outline.parameters.items():
                trace.move_to(Position(self._source.handle.span(*where), [name]))
                if name in values:
                    bound.arguments[name] = values[name]
                else:
                    kind = self.annotation(name, is_needed=name not in types)
                    kind = types.get(name, self.body_types.get(name) if kind is None else kind)
                    is_annotated = self.signature.parameters[name].annotation is not inspect.Parameter.empty
                    is_constant = is_annotated and name not in types and isinstance(kind, int | float | None)
                    bound.arguments[name] = kind if is_constant else _declare(trace, name, kind)
            returned = self.run(trace, bound.args, bound.kwargs)
            results = [] if returned is None else returned if isinstance(returned, tuple | list) else [returned]
            for result in results:
                if not isinstance(result, Buffer):
                    fail(f"`{result!r}` cannot be returned", "only tensors made by T.empty can be")
            program = trace.builder.finish([result._handle for result in results])
            parameters = {variable: trace.tensors.get(name) for name, variable in trace.parameters.items()}
            return PrimFunc(program, trace.attrs, parameters, trace_as)

    def span(self) -> _core.Span:
        return self._source.handle.span(self.outline.line, 0, 0)


def _sources_of(symbol: _core.Expr, trace: Trace) -> list[SizeSource]:
    scalars = [SizeSource(name, None) for name, variable in trace.parameters.items() if symbol.is_same(variable._node)]
    return scalars + [
        SizeSource(name, axis)
        for name, tensor in trace.tensors.items()
        for axis, extent in enumerate(tensor.shape)
        if symbol.is_same(node(extent)) and tensor.dtype.bits >= 8
    ]


def is_tensor_type(annotation: object) -> bool:
    return isinstance(annotation, Tensor) or (isinstance(annotation, type) and issubclass(annotation, Tensor))


def _declare(trace: Trace, name: str, annotation: Any) -> object:
    if isinstance(annotation, Var):
        variable = annotation if annotation.name != "symbol" else Var(name, annotation.dtype)
    elif is_tensor_type(annotation):
        variable = Var(name, "handle")
    elif _types.is_dtype(annotation):
        variable = Var(name, annotation)
    else:
        fail(f"the parameter `{name}` needs a type", "annotate it with T.Tensor(shape, dtype), a dtype or T.ptr")
    trace.builder.add_argument(variable._node)
    trace.parameters[name] = variable
    if variable.dtype == "handle" and not is_tensor_type(annotation):
        trace.attrs[f"is_pointer.{name}"] = True
    if not isinstance(annotation, Tensor):
        return variable.dtype(trace.call_sizes[name]) if name in trace.call_sizes else variable
    trace.tensors[name] = make_tensor(variable, annotation.shape, annotation.dtype, annotation.strides)
    return trace.tensors[name]


@overload
def prim_func(func: Callable[..., Any]) -> PrimFunc: ...
@overload
def prim_func(*, private: bool = False) -> Callable[[Callable[..., Any]], PrimFunc]: ...
def prim_func(func: Callable[..., Any] | None = None, *, private: bool = False) -> Any:
    """Trace a function into a program, now. Each parameter is annotated with a tensor type or a dtype.

    One that is annotated with a number or None has that value, and calls leave it out.
    """
    if func is None:
        return prim_func
    staged = Staged(func)
    trace = Trace(staged.function.__name__, staged.span())
    try:
        return staged.trace_program(trace, {}, {})
    except _core.CompileError as error:
        if not trace.builder.is_refusal_postponed():
            raise
        return RefusedPrimFunc(error)


class Macro:
    """A function that is traced into its caller, with names of its own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._staged = Staged(function)
        functools.update_wrapper(self, function, updated=())

    @functools.cached_property
    def _references(self) -> set[str]:
        return {
            name
            for name in self._staged.signature.parameters
            if any(self._staged.annotation(name) is kind for kind in (Ref, Var))
        }

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        trace = current_trace()
        trace.builder.require_unconditional()
        if trace.macro_depth >= _MOST_NESTED_MACROS:
            fail(
                f"macros are nested more than {_MOST_NESTED_MACROS} deep", "a run-time condition cannot end a recursion"
            )
        caller = trace.position
        trace.macro_depth += 1
        try:
            return self._staged.run(trace, arguments, keywords, self._references)
        finally:
            trace.macro_depth -= 1
            trace.move_to(caller)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)


def macro(func: Callable[..., Any] | None = None) -> Any:
    """Let a helper branch and loop on run-time values. It is inlined at each call.

    Scalars are passed by value. A parameter annotated `T.Ref` aliases a variable, an element or a slice.
    """
    return macro if func is None else Macro(func)


def meta_class(cls: _Class) -> _Class:
    """Make a macro of each method that stores to an element."""
    for name, method in list(vars(cls).items()):
        if isinstance(method, FunctionType) and not name.startswith("__"):
            inlined = Macro(method)
            if inlined._staged.outline.stores_elements:
                setattr(cls, name, inlined)
    return cls
