"""Explanations as one HTML page, which has no script and loads nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from typing import TypeVar

from tilewright._explain import pictures
from tilewright._explain.facts import AscendExplanation, Explanation, Fragment, Kernel
from tilewright._explain.sections import Section, heading, pass_times, sections, tile

_Item = TypeVar("_Item")
_STYLE = """
:root { color-scheme: light dark; --rule: #8884; --quiet: #777; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 0 auto; padding: 0 16px 48px; }
h1 { font-size: 24px; margin: 36px 0 4px; overflow-wrap: anywhere; }
h2 { font-size: 18px; margin: 32px 0 8px; }
h3 { font-size: 15px; margin: 24px 0 6px; }
nav a { margin-right: 14px; white-space: nowrap; }
p, figcaption, thead th { color: var(--quiet); font-size: 13px; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; }
th, td { text-align: left; vertical-align: baseline; padding: 3px 20px 3px 0; border-bottom: 1px solid var(--rule); }
tbody th { font-weight: 600; white-space: nowrap; }
code, pre { font: 12px/1.5 ui-monospace, monospace; margin: 0; }
.figures { display: flex; flex-wrap: wrap; align-items: flex-start; gap: 16px 24px; margin-top: 12px; }
figure { margin: 0; display: table; max-width: 100%; min-width: 200px; }
figcaption { display: table-caption; caption-side: bottom; }
svg { max-width: 100%; }
svg rect { stroke: #fff; stroke-width: 0.5; }
svg g:hover rect { stroke: #000; stroke-width: 1.5; }
svg text { font: 10px system-ui, sans-serif; fill: #111; text-anchor: middle; dominant-baseline: central; }
.run { display: grid; grid-template-columns: minmax(0, 1fr) minmax(0, 3fr); gap: 16px; }
.run { border-top: 1px solid var(--rule); }
.run pre { overflow-x: auto; }
.run code { overflow-wrap: anywhere; }
.run:hover { background: #8881; }
"""


def _table(section: Section) -> Iterator[str]:
    yield '<div class="scroll"><table>'
    if section.headers:
        yield f"<thead><tr>{''.join(f'<th>{escape(header)}</th>' for header in section.headers)}</tr></thead>"
    yield "<tbody>"
    for first, *rest in section.rows:
        cells = [escape(cell) for cell in rest]
        if "source" in section.headers:
            cells[0] = f"<code>{cells[0]}</code>"
        yield f"<tr><th>{escape(first)}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
    yield "</tbody></table></div>"
    if section.note:
        yield f"<p>{escape(section.note)}</p>"


def _figures(*figures: str) -> str:
    return f'<div class="figures">{"".join(figures)}</div>'


def _grouped(items: Iterable[_Item], key: Callable[[_Item], object]) -> Iterable[list[_Item]]:
    """Things that look alike share their pictures."""
    groups: dict[str, list[_Item]] = {}
    for item in items:
        groups.setdefault(repr(key(item)), []).append(item)
    return groups.values()


def _fragment_pictures(fragments: Sequence[Fragment]) -> Iterator[str]:
    for group in _grouped(fragments, lambda each: (each.shape, each.first_thread, each.threads, each.registers)):
        yield f"<h3>{escape(', '.join(f'{fragment.name}: {tile(fragment)}' for fragment in group))}</h3>"
        yield _figures(pictures.threads_picture(group[0]), pictures.warps_picture(group[0]))


def _kernel(kernel: Kernel, explanation: Explanation, anchor: str, code_anchor: str) -> Iterator[str]:
    parts = sections(kernel, explanation)
    links = [f'<a href="#{anchor}-{number}">{section.title}</a>' for number, section in enumerate(parts)]
    yield f"<h1>{escape(heading(kernel, explanation))}</h1>"
    yield f'<nav>{" ".join(links)} <a href="#{code_anchor}">Generated code</a></nav>'
    for number, section in enumerate(parts):
        yield f'<h2 id="{anchor}-{number}">{section.title}</h2>'
        yield from _table(section)
        if section.title == "Shared memory":
            yield _figures(pictures.memory_picture(kernel.shared, explanation.shared_capacity))
            tiles = (buffer for buffer in kernel.shared if buffer.chunk_banks)
            yield _figures(
                *map(pictures.banks_picture, _grouped(tiles, lambda each: (each.arrangement, each.chunk_banks)))
            )
        elif section.title == "Fragments":
            yield from _fragment_pictures(kernel.fragments)


def _listing(explanation: Explanation) -> Iterator[str]:
    for number, (line, code) in enumerate(explanation.listing()):
        if number == 0 and not line.number:
            yield f'<details><summary>Types and helpers</summary><pre class="scroll">{escape(code)}</pre></details>'
        else:
            source = f"<b>{escape(line.place)}</b> {escape(line.text.strip())}"
            yield f'<div class="run"><code>{source}</code><pre>\n{escape(code)}</pre></div>'


def as_page(explanations: Sequence[Explanation | AscendExplanation]) -> str:
    names = ", ".join(dict.fromkeys(explanation.name for explanation in explanations))
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(names)}, explained by Tilewright</title><style>{_STYLE}</style></head><body>",
    ]
    for program, explanation in enumerate(explanations):
        if isinstance(explanation, AscendExplanation):
            parts.append(f'<h1>{escape(explanation.name)}</h1><pre class="scroll">{escape(explanation.text)}</pre>')
            continue
        for number, kernel in enumerate(explanation.kernels):
            parts += _kernel(kernel, explanation, f"kernel-{program}-{number}", f"code-{program}")
        parts += [f'<h2 id="code-{program}">Generated code</h2>', *_listing(explanation)]
        parts.append(f"<p>{escape(pass_times(explanation))}</p>")
    return "\n".join([*parts, "</body></html>\n"])
