"""Running rewritten functions: programs and macros."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar, overload

from tilewright import _core
from tilewright.language import _types
from tilewright.language._buffers import Buffer, Ref
from tilewright.language._context import Position, Trace, current_trace, fail, tracing
from tilewright.language._prim_func import PrimFunc, RefusedPrimFunc
from tilewright.language._rewriter import FRAME, Rewritten, parameters_of, rewrite
from tilewright.language._source import Source, Surroundings, source_of
from tilewright.language._staging import Frame
from tilewright.language._tensors import Tensor, make_tensor
from tilewright.language._values import Var

__all__ = ["macro", "meta_class", "prim_func"]

_Class = TypeVar("_Class", bound=type)
_MOST_NESTED_MACROS = 100


def _parse(source: Source, first_line: int, name: str) -> ast.FunctionDef:
    return source.parse_function(first_line, name) or fail(
        f"the source of `{name}` cannot be read from {source.path}",
        "a kernel must be a `def` in a file or a notebook cell, and the file must not change while it runs",
    )


@functools.lru_cache(maxsize=1024)
def _rewritten(source: Source, first_line: int, name: str, free_names: tuple[str, ...]) -> Rewritten:
    return rewrite(source, _parse(source, first_line, name), free_names)


_outline = functools.lru_cache(maxsize=1024)(_parse)


class Staged:
    """A function whose body is traced. Making one is cheap: the text is parsed when it is first needed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        original = inspect.unwrap(function)
        if not isinstance(original, FunctionType):
            fail(f"only a function can be traced, and this is of type {type(original).__name__}")
        self.function = original
        self.signature = inspect.signature(original)
        self.surroundings = Surroundings(original)
        self._source = source_of(original.__code__.co_filename, original.__globals__)
        self._identity = self._source, original.__code__.co_firstlineno, original.__code__.co_name

    @property
    def tree(self) -> ast.FunctionDef:
        """The definition as written. It is shared, so it must not be changed."""
        return _outline(*self._identity)

    @functools.cached_property
    def own_nodes(self) -> list[ast.AST]:
        """Those of the body, but for the insides of the functions defined there."""
        nodes: list[ast.AST] = list(self.tree.body)
        for node in nodes:
            nodes += () if isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node)
        return nodes

    def head(self, expression: ast.expr) -> Any:
        """What is called or subscripted, or else the value of the name itself. Nothing is run to find out."""
        if isinstance(expression, ast.Call | ast.Subscript):
            expression = expression.func if isinstance(expression, ast.Call) else expression.value
        return self.surroundings.look_up(expression)

    @functools.cached_property
    def body_types(self) -> dict[str, Any]:
        """The parameters that a bare annotation in the body makes tensors or scalars."""
        bare = [node for node in self.own_nodes if isinstance(node, ast.AnnAssign) and node.value is None]
        heads = {getattr(node.target, "id", ""): self.head(node.annotation) for node in bare}
        kinds = {name: heads.get(name) for name in self.signature.parameters}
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
        rewritten = _rewritten(*self._identity, tuple(self.surroundings.cells))
        cells = self.surroundings.cells | {FRAME: CellType(Frame(trace, rewritten.positions, references))}
        closure = tuple(cells[name] for name in rewritten.code.co_freevars)
        function = FunctionType(rewritten.code, self.function.__globals__, None, self.function.__defaults__, closure)
        function.__kwdefaults__ = self.function.__kwdefaults__
        return function(*arguments, **keywords)

    def trace_program(self, trace: Trace, types: Mapping[str, object], values: Mapping[str, Any]) -> PrimFunc:
        """Parameters in `values` are compile-time. The others are typed by `types`, or else by their annotation."""
        with tracing(trace):
            bound = inspect.BoundArguments(self.signature, {})
            for parameter in parameters_of(self.tree.args):
                name = parameter.arg
                trace.move_to(Position(self._source.span(parameter), [name]))
                if name in values:
                    bound.arguments[name] = values[name]
                else:
                    kind = self.annotation(name, is_needed=name not in types)
                    kind = types.get(name, self.body_types.get(name) if kind is None else kind)
                    bound.arguments[name] = _declare(trace, name, kind)
            returned = self.run(trace, bound.args, bound.kwargs)
            results = [] if returned is None else returned if isinstance(returned, tuple | list) else [returned]
            for result in results:
                if not isinstance(result, Buffer):
                    fail(f"`{result!r}` cannot be returned", "only tensors made by T.empty can be")
            program = trace.builder.finish([result._handle for result in results])
            parameters = {variable: trace.tensors.get(name) for name, variable in trace.parameters.items()}
            return PrimFunc(program, trace.attrs, parameters)

    def span(self) -> _core.Span:
        return self._source.handle.span(self.tree.lineno, 0, 0)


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
    if not isinstance(annotation, Tensor):
        return variable
    trace.tensors[name] = make_tensor(variable, annotation.shape, annotation.dtype, annotation.strides)
    return trace.tensors[name]


@overload
def prim_func(func: Callable[..., Any]) -> PrimFunc: ...
@overload
def prim_func(*, private: bool = False) -> Callable[[Callable[..., Any]], PrimFunc]: ...
def prim_func(func: Callable[..., Any] | None = None, *, private: bool = False) -> Any:
    """Trace a function into a program, now. Each parameter is annotated with a tensor type or a dtype."""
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
            parts = ast.walk(inlined._staged.tree)
            if any(isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store) for part in parts):
                setattr(cls, name, inlined)
    return cls
