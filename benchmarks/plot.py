"""Draws the results of run.py, programs.py and operators.py as one SVG picture.

python benchmarks/plot.py speed.svg kernels.json programs.json operators.jsonl
"""

import argparse
import dataclasses
import json
import math
from html import escape
from pathlib import Path
from typing import Any

ROW, LABELS, BARS, NOTES, TOP, MARGIN = 19, 265, 210, 105, 66, 14
PANEL = LABELS + BARS + NOTES
STYLE = """
text { font: 12px -apple-system, "Segoe UI", Helvetica, "DejaVu Sans", sans-serif; fill: #1f2328 }
.title { font-size: 15px; font-weight: 600 } .note { fill: #59636e; font-size: 11px }
.ahead { fill: #1f6feb } .behind { fill: #9db7dc } .level { stroke: #1f2328 } .grid { stroke: #d1d9e0 }
"""


@dataclasses.dataclass
class Bar:
    label: str
    ratio: float | None  # None if it failed.
    note: str = ""


@dataclasses.dataclass
class Panel:
    title: str
    subtitle: str
    bars: list[Bar]


def kernels_panel(results: dict[str, Any]) -> Panel:
    """Each case's best static setting. A copy is a bound, and unfused code no rival, so each bar names its baseline."""
    cases: dict[str, list[dict[str, Any]]] = {}
    for row in results["rows"]:
        if row["case"] not in ("compile", "cached", "launch"):
            cases.setdefault(row["case"], []).append(row)
    bars = []
    for name, rows in cases.items():
        ours = [row for row in rows if row["contender"].startswith("tilewright") and "dynamic" not in row["contender"]]
        ratio = max((row["ratio"] for row in ours if row.get("ratio")), default=None)
        baseline = next((row["contender"] for row in rows if row.get("ratio") == 1), "")
        bars.append(Bar(name, ratio, baseline))
    return Panel("Speed relative to the vendor's libraries", f"{results['card']}, the best tile setting of each", bars)


def programs_panel(results: dict[str, Any]) -> Panel:
    bars = [
        Bar(Path(row["program"].split()[0]).stem.removeprefix("example_"), row.get("speed_ratio"))
        for row in results["programs"]
    ]
    bars.sort(key=lambda bar: -(bar.ratio or 0))
    subtitle = "The same unmodified programs"
    if results["compared"]:
        subtitle += (
            f": {results['speed_ratio']:.2f}x, compiled {results['compile_ratio']:.1f}x sooner (geometric means)"
        )
    return Panel("Speed relative to TileLang", subtitle, bars)


def operators_panels(records: list[dict[str, Any]]) -> list[Panel]:
    """At the largest token count. A copy is a bound only for what moves much, and computes little."""
    tokens = max(record["tokens"] for record in records)
    rows = [record for record in records if record["tokens"] == tokens]
    streaming = [row for row in rows if row["bytes"] > 50e6 and not row["name"].startswith(("matmul", "attention"))]
    subtitle = f"{rows[0]['device']}, {tokens} tokens"
    return [
        Panel(title, subtitle, [Bar(row["name"], row[other] / row["seconds"]) for row in chosen if other in row])
        for title, other, chosen in (
            ("Speed relative to TileKernels on TileLang", "peer", rows),
            ("Speed relative to a copy of as many bytes", "copy", streaming),
        )
    ]


def read_panels(path: Path) -> list[Panel]:
    if path.suffix == ".jsonl":
        return operators_panels([json.loads(line) for line in path.read_text().splitlines()])
    results = json.loads(path.read_text())
    return [programs_panel(results) if "programs" in results else kernels_panel(results)]


def text(x: float, y: float, content: str, kind: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{kind}" text-anchor="{anchor}">{escape(content)}</text>'


def draw(panel: Panel) -> list[str]:
    # The axis starts at 0, and stops early enough that one large ratio does not flatten the rest.
    end = min(2.0, math.ceil(4 * max([1.0, *(bar.ratio or 0 for bar in panel.bars)])) / 4)
    bottom = TOP + ROW * len(panel.bars)
    level = LABELS + BARS / end
    shapes = [text(0, 22, panel.title, "title"), text(0, 40, panel.subtitle, "note")]
    for index, bar in enumerate(panel.bars):
        y = TOP + ROW * index
        shapes.append(text(LABELS - 8, y + 12, bar.label, anchor="end"))
        if bar.ratio is None:
            shapes.append(text(LABELS + 4, y + 12, "failed", "note"))
            continue
        width, kind = BARS * min(bar.ratio, end) / end, "ahead" if round(bar.ratio, 2) >= 1 else "behind"
        shapes.append(f'<rect x="{LABELS}" y="{y + 2}" width="{width:.1f}" height="{ROW - 6}" class="{kind}"/>')
        after = max(LABELS + width, level) + 5
        shapes.append(text(after, y + 12, f"{'» ' * (bar.ratio > end)}{bar.ratio:.2f}"))
        shapes.append(text(after + 32 + 12 * (bar.ratio > end), y + 12, bar.note, "note"))
    for x, kind, label in (LABELS, "grid", "0"), (level, "level", "1.00"):
        shapes.append(f'<line x1="{x:.1f}" x2="{x:.1f}" y1="{TOP - 2}" y2="{bottom}" class="{kind}"/>')
        shapes.append(text(x, TOP - 6, label, "note", "middle"))
    return shapes


def picture(panels: list[Panel]) -> str:
    width = MARGIN + len(panels) * (PANEL + MARGIN)
    height = TOP + ROW * max(len(panel.bars) for panel in panels) + MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        f"<style>{STYLE}</style>",
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
    ]
    for index, panel in enumerate(panels):
        lines += [f'<g transform="translate({MARGIN + index * (PANEL + MARGIN)} 0)">', *draw(panel), "</g>"]
    return "\n".join([*lines, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("svg", type=Path, metavar="SVG")
    parser.add_argument("results", type=Path, nargs="+", metavar="JSON")
    options = parser.parse_args()
    if options.svg.suffix != ".svg":
        parser.error("the first argument is the picture to write, and must end in .svg")
    options.svg.write_text(picture([panel for path in options.results for panel in read_panels(path)]))


if __name__ == "__main__":
    main()
