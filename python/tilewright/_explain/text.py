"""Explanations for a terminal."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Iterator, Sequence

from tilewright._explain.facts import AscendExplanation, Explanation
from tilewright._explain.sections import Section, heading, pass_times, sections

_WIDEST_SOURCE = 48
_NARROWEST_LAST_COLUMN = 32


def _table(section: Section, width: int) -> Iterator[str]:
    """The last column wraps, and a source line is cut short."""
    rows = [list(row) for row in ([section.headers] if section.headers else []) + section.rows]
    if "source" in section.headers:
        for row in rows:
            row[1] = row[1] if len(row[1]) <= _WIDEST_SOURCE else row[1][: _WIDEST_SOURCE - 3] + "..."
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, last in rows:
        start = "  " + "".join(cell.ljust(each + 2) for cell, each in zip(cells, widths, strict=False))
        for line in textwrap.wrap(last, max(width - len(start), _NARROWEST_LAST_COLUMN)) or [""]:
            yield (start + line).rstrip()
            start = " " * len(start)
    yield from textwrap.wrap(section.note, width, initial_indent="  ", subsequent_indent="  ")


def _listing(explanation: Explanation) -> Iterator[str]:
    margin = max(len(line.place) for line in explanation.origins)
    for line, code in explanation.listing():
        for number, text in enumerate(code.split("\n")):
            yield f"{line.place if number == 0 else '':{margin}} | {text}".rstrip()


def as_text(explanations: Sequence[Explanation | AscendExplanation], with_code: bool) -> str:
    width = shutil.get_terminal_size((120, 24)).columns
    lines: list[str] = []
    for explanation in explanations:
        if isinstance(explanation, AscendExplanation):
            lines += [explanation.text, *(["Generated code", explanation.source()] if with_code else [])]
            continue
        for kernel in explanation.kernels:
            title = heading(kernel, explanation)
            lines += [title, "=" * len(title), ""]
            for section in sections(kernel, explanation):
                lines += [section.title, *_table(section, width), ""]
        if with_code:
            lines += ["Generated code", *_listing(explanation), ""]
        lines += [pass_times(explanation), ""]
    return "\n".join(lines).rstrip()
