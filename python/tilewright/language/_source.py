"""Finding a function's source text, and the variables around its definition."""

from __future__ import annotations
import __future__

import ast
import dataclasses
import functools
import inspect
import linecache
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

from tilewright import _core

DottedName = tuple[str, ...]
TextRange = tuple[int, int, int]  # A line, and the columns where the text starts and ends.

_NAME_FIELDS = ("id", "attr", "arg", "name")  # Where the nodes of a syntax tree hold names.


def text_range(node: ast.expr | ast.stmt | ast.arg) -> TextRange:
    """A node that goes on for several lines is marked to the end of its first."""
    end = node.end_col_offset if node.end_lineno == node.lineno else None
    return node.lineno, node.col_offset, end or 2**30


@dataclasses.dataclass(frozen=True)
class Source:
    path: str
    text: str = dataclasses.field(repr=False)

    @functools.cached_property
    def handle(self) -> _core.Source:
        return _core.Source(*(text.encode(errors="replace").decode() for text in (self.path, self.text)))

    def parse_function(self, first_line: int, name: str) -> ast.FunctionDef | None:
        """A fresh tree of the definition that starts on that line, with its positions in the file."""
        lines = [line + "\n" for line in self.text.split("\n")[first_line - 1 :]]
        if first_line < 1 or not lines:
            return None
        # An indented definition is parsed under an `if`, since removing the indent would change its strings.
        is_indented = lines[0][:1] in " \t"
        padding = "\n" * (first_line - 2) + "if 1:\n" if is_indented else "\n" * (first_line - 1)
        try:
            tree = ast.parse(padding + "".join(inspect.getblock(lines)), self.path)
        except SyntaxError:
            return None
        found = next((node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)), None)
        if found is None:
            return None
        spellings = {found.name}
        if is_indented and any(map(_is_private, _identifiers(found))):
            _mangle(found, self._class_around(found.lineno))
        # A function that is defined inside a traced one was compiled under its mangled name.
        return found if name in spellings | {found.name} else None

    def _class_around(self, line: int) -> str:
        """The name of the innermost one, or nothing."""
        try:
            classes = [node for node in ast.walk(ast.parse(self.text)) if isinstance(node, ast.ClassDef)]
        except SyntaxError:
            return ""
        return next((node.name for node in reversed(classes) if node.lineno < line <= (node.end_lineno or 0)), "")


def _is_private(name: object) -> bool:
    return isinstance(name, str) and name.startswith("__") and not name.endswith("__")


def _identifiers(tree: ast.AST) -> Iterator[object]:
    return (getattr(node, field, None) for node in ast.walk(tree) for field in _NAME_FIELDS)


def _mangle(node: ast.AST, class_name: str) -> None:
    """Python does this to `__name` inside a class, but a traced function is compiled apart from its class."""
    stem = class_name.lstrip("_")

    def mangled(name: str) -> str:
        return f"_{stem}{name}" if stem and _is_private(name) else name

    if isinstance(node, ast.Global | ast.Nonlocal):
        node.names = [mangled(name) for name in node.names]
    elif not isinstance(node, ast.keyword | ast.alias):
        vars(node).update({field: mangled(name) for field, name in ast.iter_fields(node) if field in _NAME_FIELDS})
    if not isinstance(node, ast.ClassDef):
        for child in ast.iter_child_nodes(node):
            _mangle(child, class_name)


@functools.lru_cache(maxsize=64)
def _shared_source(path: str, text: str) -> Source:
    return Source(path, text)


def source_of(path: str, module_globals: dict[str, Any]) -> Source:
    """Notebooks register their cells with `linecache`, which also undoes encodings and line endings."""
    linecache.checkcache(path)
    return _shared_source(path, "".join(linecache.getlines(path, module_globals)))


def _defining_frames(code: CodeType) -> Iterator[FrameType]:
    """The running frames of the functions and classes whose text holds `code`, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if any(constant is code for constant in frame.f_code.co_consts):
            if frame.f_locals is frame.f_globals:
                return
            yield frame
            code = frame.f_code
        frame = frame.f_back


def is_empty(cell: CellType) -> bool:
    return bool(cell == CellType())


class Surroundings:
    """What a function's free names meant when it was decorated."""

    def __init__(self, function: FunctionType) -> None:
        code = function.__code__
        self.globals = function.__globals__
        self.cells: dict[str, CellType] = {}
        self._class_names: dict[str, Any] = {}
        # Python captures no variable for the sake of a postponed annotation, so those are looked for on the stack.
        is_quoted = any(type(annotation) is str for annotation in inspect.get_annotations(function).values())
        if is_quoted or code.co_flags & __future__.annotations.compiler_flag:
            for frame in reversed(list(_defining_frames(code))):
                if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                    self.cells |= {
                        name: CellType(value) for name, value in frame.f_locals.items() if name.isidentifier()
                    }
                else:
                    self._class_names |= frame.f_locals
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            # An empty cell is a name that is assigned later, so it has to stay shared.
            self.cells[name] = cell if is_empty(cell) else CellType(cell.cell_contents)

    def evaluate(self, expression: str | CodeType) -> Any:
        values = {name: cell.cell_contents for name, cell in self.cells.items() if not is_empty(cell)}
        return eval(expression, self.globals | values | self._class_names)

    def look_up(self, name: DottedName) -> Any:
        """None if it is unknown, or an attribute of anything but a module, whose reading could have effects."""
        if not name:
            return None
        cell = self.cells.get(name[0])
        value = self.globals.get(name[0]) if cell is None or is_empty(cell) else cell.cell_contents
        for attribute in name[1:]:
            value = getattr(value, attribute, None) if inspect.ismodule(value) else None
        return value
