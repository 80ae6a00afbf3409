"""Makes a failing program smaller, by editing its lines for as long as it fails in the same way."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _statement_edits(lines: list[str], first: int) -> Iterator[list[str]]:
    """The lines without the statement that starts at `first`, or with less of it."""
    end = first + 1
    while end < len(lines) and _indent(lines[end]) > _indent(lines[first]):
        end += 1
    yield lines[:first] + lines[end:]
    header = lines[first]
    body = [line[4:] for line in lines[first + 1 : end]]
    if header.lstrip().startswith("if "):
        yield lines[:first] + body + lines[end:]
    if loop := re.match(r"\s*for (\w+) in T\.(serial|unroll|Pipelined)", header):
        yield lines[:first] + [re.sub(rf"\b{loop[1]}\b", "0", line) for line in body] + lines[end:]
    for option in re.finditer(r", (num_stages|policy|disable_tma|coalesced_width|reverse)=[\w.]+", header):
        yield [*lines[:first], header.replace(option[0], ""), *lines[first + 1 :]]
    if store := re.match(r"(\s*\w+\[[^=]*\] = )(.*)", header):
        for part in _operands(store[2]):
            yield [*lines[:first], store[1] + part, *lines[first + 1 :]]


def _operands(value: str) -> Iterator[str]:
    """The conversions inside a value. One that leaves out a `% 17` of its own could be too large for its tile."""

    def visit(node: ast.AST, is_root: bool) -> Iterator[str]:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "T.cast" and not is_root:
            yield ast.unparse(node)
        elif not isinstance(node, ast.Subscript):
            is_narrowing = (
                isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod) and isinstance(node.left, ast.Call)
            )
            for child in node.left.args[:1] if is_narrowing else ast.iter_child_nodes(node):
                yield from visit(child, is_root=False)

    return visit(ast.parse(value, mode="eval").body, is_root=True)


def _without_unused(lines: list[str]) -> list[str]:
    """Drops the tensors, symbols and tiles that are only declared."""
    declaration = re.compile(r"\s*(\w+)(: T\.\w*Tensor| = T\.(dynamic|alloc_|reshape|get_thread))")
    for line in reversed(lines):
        found = declaration.match(line)
        others = "\n".join(
            other for other in lines if other is not line and not other.startswith(("SIZES", "MISALIGNED"))
        )
        names = re.findall(r"\bn\d+\b", line) if found and found[1].startswith("counted") else found and [found[1]]
        if names and len(re.findall(rf"\b{names[0]}\b", others)) <= 2 * (names[0] != found[1]):
            lines = [other for other in lines if other is not line]
    return lines


def shrink(text: str, still_fails: Callable[[str], bool]) -> str:
    def attempt(candidate: list[str]) -> bool:
        nonlocal lines
        joined = "\n".join(candidate) + "\n"
        try:
            ast.parse(joined)
        except SyntaxError:
            return False
        is_smaller = candidate != lines and still_fails(joined)
        if is_smaller:
            lines = candidate
        return is_smaller

    lines = text.splitlines()
    start = 1 + next(index for index, line in enumerate(lines) if "T.Kernel" in line)
    before = None
    while before != lines:
        before = lines
        # From the end, since later statements use earlier ones.
        for first in reversed(range(start, len(lines))):
            if first < len(lines) and "T.alloc_" not in lines[first]:
                any(attempt(edited) for edited in _statement_edits(lines, first))
        attempt(_without_unused(lines))
        start = 1 + next(index for index, line in enumerate(lines) if "T.Kernel" in line)
    return "\n".join(lines) + "\n"
