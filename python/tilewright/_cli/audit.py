"""`tilewright audit`: checks the language's names and keywords in source files, without running them."""

from __future__ import annotations

import argparse
import ast
import difflib
import importlib
import inspect
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from tilewright.language import _adapter, _dialects, _refused, _types
from tilewright.language._dialects import Objection

_LANGUAGE = re.compile(r"(?:tilelang|tilewright)\.(?:(ascend)\.|cuda\.|cpu\.)?language(?:\.(.*))?")
_MODULES = {"cuda": "tilewright.language", "adapter": "tilewright.language", "mainline": "tilewright.ascend.language"}


def _imports(tree: ast.AST) -> dict[str, str]:
    """The full path that each imported name stands for."""
    paths: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            paths |= {alias.asname: alias.name for alias in node.names if alias.asname}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            paths |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    return paths


def _path_of(node: ast.AST, imports: dict[str, str]) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_path_of(node.value, imports)}.{node.attr}"
    return imports.get(node.id, node.id) if isinstance(node, ast.Name) else ""


def _uses(node: ast.AST, imports: dict[str, str]) -> Iterator[tuple[ast.expr, re.Match[str], ast.Call | None]]:
    """Each mention of a name of the language, with the call that it is the function of."""
    pending: list[tuple[ast.AST, ast.Call | None]] = [(node, None)]
    while pending:
        node, call = pending.pop()
        if isinstance(node, ast.Attribute | ast.Name) and (match := _LANGUAGE.fullmatch(_path_of(node, imports))):
            if match[2]:
                yield node, match, call
            continue
        children = ast.iter_child_nodes(node)
        pending += [(child, node if isinstance(node, ast.Call) and child is node.func else None) for child in children]


def _is_adapter_launch(node: ast.AST) -> bool:
    return isinstance(node, ast.keyword) and node.arg == "is_npu" and getattr(node.value, "value", True) is not False


def _shared_dialect(tree: ast.AST, names: list[str]) -> str:
    """Of the import that two dialects share. A file of macros has no launch, so there its names decide."""
    if any(map(_is_adapter_launch, ast.walk(tree))):
        return "adapter"
    is_adapters = [
        _dialects.objection_to(name, "cuda") and not _dialects.objection_to(name, "adapter") for name in names
    ]
    return "adapter" if "Kernel" not in names and any(is_adapters) else "cuda"


def _look_up(name: str, dialect: str) -> Any:
    """What the name stands for, or an objection."""
    if dialect == "adapter" and name in _adapter.OVERRIDES:
        return _adapter.OVERRIDES[name]
    value: Any = importlib.import_module(_MODULES[dialect])
    parts = name.split(".")
    for count, part in enumerate(parts, 1):
        owner, value = value, getattr(value, part, Objection)
        if isinstance(value, _refused.Refused):
            return Objection(*value._message)
        if value is Objection:
            close = difflib.get_close_matches(part, [each for each in dir(owner) if not each.startswith("_")], 1)
            hint = f"did you mean T.{'.'.join([*parts[: count - 1], *close])}?" if close else ""
            return Objection(f"{_dialects.TITLES[dialect]} has no T.{'.'.join(parts[:count])}", hint)
    return value


def _check_call(name: str, function: Any, call: ast.Call, dialect: str) -> Iterator[Objection]:
    if not callable(function) or isinstance(function, ModuleType | _types.dtype):
        return
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return
    for keyword in filter(None, (given.arg for given in call.keywords)):
        if objection := _dialects.objection_to_keyword(name, keyword, dialect):
            yield objection
            continue
        try:
            signature.bind_partial(**{keyword: None})
        except TypeError:
            yield Objection(
                f"T.{name} takes no `{keyword}`", f"it takes {', '.join(signature.parameters) or 'nothing'}"
            )
    try:
        signature.bind_partial(*(None for given in call.args if not isinstance(given, ast.Starred)))
    except TypeError:
        yield Objection(f"T.{name} is given too many arguments", f"it takes {', '.join(signature.parameters)}")


def _objections(name: str, call: ast.Call | None, dialect: str, options: argparse.Namespace) -> Iterator[Objection]:
    parts = name.split(".")
    prefixes = {".".join(parts[:count]) for count in range(1, len(parts) + 1)}
    if declared := prefixes & {each.removeprefix("T.") for each in options.absent + options.absent_namespace}:
        yield Objection(f"T.{name} is used, but T.{min(declared)} is declared absent", "")
    elif isinstance(value := _dialects.objection_to(name, dialect) or _look_up(name, dialect), Objection):
        yield value
    elif call is not None:
        yield from _check_call(name, value, call, dialect)


def _audit(path: Path, options: argparse.Namespace) -> tuple[int, list[str]]:
    """How many uses there are, and the findings."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python's own remarks on the file are not findings.
            tree = ast.parse(path.read_bytes(), str(path))
        imports = {"T": "tilewright.language"} if options.dialect else {}
        uses = sorted(_uses(tree, imports | _imports(tree)), key=lambda use: (use[0].lineno, use[0].col_offset))
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return 0, [f"{path}:{getattr(error, 'lineno', None) or 1}: cannot be read: {getattr(error, 'msg', error)}"]
    shared = _shared_dialect(tree, [match[2] for _, match, _ in uses if not match[1]])
    findings = []
    for node, match, call in uses:
        dialect = options.dialect or ("mainline" if match[1] else shared)
        for message, hint in _objections(match[2], call, dialect, options):
            findings.append(f"{path}:{node.lineno}:{node.col_offset + 1}: {message}" + (f"; {hint}" if hint else ""))
    return len(uses), findings


def main(options: argparse.Namespace) -> int:
    if missing := [path for path in options.paths if not path.exists()]:
        print(f"error: there is no {missing[0]}", file=sys.stderr)
        return 2
    files = [file for path in options.paths for file in (sorted(path.rglob("*.py")) if path.is_dir() else [path])]
    results = [_audit(file, options) for file in files]
    findings = [finding for _, found in results for finding in found]
    total = sum(count for count, _ in results)
    print(*findings, f"{len(files)} files, {total} uses of the language, {len(findings)} problems", sep="\n")
    return 1 if findings else 0
