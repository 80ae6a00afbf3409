"""What tracing needs from a function's text. It depends on the text alone, so it is kept in the disk cache.

Parsing and rewriting a kernel take longer than everything else that a new process does to start it.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
import importlib.util
import marshal
import os
import sys
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any, NamedTuple

from tilewright import _core
from tilewright.language import _rewriter, _source
from tilewright.language._context import Position, fail
from tilewright.language._source import DottedName, Source, TextRange, text_range


class Outline(NamedTuple):
    """The names leave out what is inside the functions that the body defines."""

    line: int
    parameters: dict[str, TextRange]
    called: list[DottedName]
    decorators: list[DottedName]  # Of those functions.
    annotated: dict[str, DottedName]  # For `x: T.Tensor(...)`, with no value, `T.Tensor`.
    stores_elements: bool


class Rewritten(NamedTuple):
    code: CodeType  # Its free variables are FRAME and some of the original's.
    positions: list[Position]


@dataclasses.dataclass(frozen=True)
class Definition:
    source: Source
    first_line: int
    name: str

    def parse(self) -> ast.FunctionDef:
        return self.source.parse_function(self.first_line, self.name) or fail(
            f"the source of `{self.name}` cannot be read from {self.source.path}",
            "a kernel must be a `def` in a file or a notebook cell, and the file must not change while it runs",
        )


@functools.lru_cache(maxsize=1024)
def outline_of(definition: Definition) -> Outline:
    return Outline(*_stored(definition, "outline", lambda: tuple(_read_outline(definition.parse()))))


@functools.lru_cache(maxsize=1024)
def rewritten(definition: Definition, free_names: tuple[str, ...]) -> Rewritten:
    source = definition.source
    code, marks = _stored(
        definition, f"code {free_names}", lambda: _rewriter.rewrite(definition.parse(), source.path, free_names)
    )
    return Rewritten(code, [Position(source.handle.span(*where), names) for where, names in marks])


@functools.cache
def _tool_chain() -> str:
    """Like a .pyc file, an entry is for one Python, and for these modules as they were when it was made."""
    files = [os.stat(path) for path in (__file__, _rewriter.__file__, _source.__file__)]
    stamps = [(file.st_size, file.st_mtime_ns) for file in files]
    return f"Python {sys.version} {importlib.util.MAGIC_NUMBER.hex()} -O{sys.flags.optimize} {stamps}"


def _stored(definition: Definition, subject: str, make: Callable[[], Any]) -> Any:
    source = definition.source
    key = f"{(subject, source.path, definition.first_line, definition.name)!a}\n{source.text}"
    entry = _core.cached_bytes(_tool_chain(), key.encode(errors="surrogatepass"), lambda: marshal.dumps(make()))
    return marshal.loads(entry)


def _read_outline(function: ast.FunctionDef) -> Outline:
    nodes: list[ast.AST] = list(function.body)
    for node in nodes:
        nodes += () if isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node)
    inner = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    bare = [node for node in nodes if isinstance(node, ast.AnnAssign) and node.value is None]
    return Outline(
        line=function.lineno,
        parameters={each.arg: text_range(each) for each in _rewriter.parameters_of(function.args)},
        called=_heads(node for node in nodes if isinstance(node, ast.Call)),
        decorators=_heads(each for node in inner for each in node.decorator_list),
        annotated={getattr(node.target, "id", ""): _head(node.annotation) for node in bare},
        stores_elements=any(
            isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) for node in ast.walk(function)
        ),
    )


def _heads(expressions: Iterable[ast.expr]) -> list[DottedName]:
    return list(dict.fromkeys(map(_head, expressions)))


def _head(expression: ast.expr) -> DottedName:
    """What is called or subscripted, or else the expression itself. Empty unless that is a dotted name."""
    if isinstance(expression, ast.Call | ast.Subscript):
        expression = expression.func if isinstance(expression, ast.Call) else expression.value
    attributes: DottedName = ()
    while isinstance(expression, ast.Attribute):
        attributes = (expression.attr, *attributes)
        expression = expression.value
    return (expression.id, *attributes) if isinstance(expression, ast.Name) else ()
