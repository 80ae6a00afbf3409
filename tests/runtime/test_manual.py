"""The manual stays true: its programs run and print what it says, and its links and its map are right."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run_programs(text, folder):
    script = folder / "page.py"
    script.write_text("\n".join(blocks(text, "python")), encoding="utf-8")
    return runpy.run_path(str(script))


@pytest.fixture(autouse=True)
def as_a_newcomer(monkeypatch):
    for variable in ("TILEWRIGHT_CHECK", "TILEWRIGHT_TARGET"):
        monkeypatch.setenv(variable, "")


def test_the_readme(tmp_path, capsys):
    run_programs((ROOT / "README.md").read_text(encoding="utf-8"), tmp_path)
    assert capsys.readouterr().out == "[0. 2. 4. 6. 8.]\n"


def test_the_tutorial(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sm_90a")
    monkeypatch.setenv("COLUMNS", "200")
    text = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    names = run_programs(text, tmp_path)
    output = capsys.readouterr()
    promised = [" ".join(line.split()) for block in blocks(text, "text") for line in block.splitlines()]
    assert [line for line in promised if line != "..." and line not in " ".join(output.out.split())] == []
    assert names["best"].config in names["settings"]
    assert "skipping" not in output.err


def test_the_section_on_pytorch(tmp_path):
    pytest.importorskip("torch")
    section = (ROOT / "docs/usage.md").read_text(encoding="utf-8").partition("## With PyTorch")[2].partition("\n## ")[0]
    assert run_programs(section, tmp_path)["x"].grad.tolist() == [2, 4, 6]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", prose):
        name, _, anchor = link.partition("#")
        destination = page.parent / name if name else page
        assert destination.exists(), link
        assert not anchor or anchor in anchors(destination), link


def test_dependencies_point_up_the_table_of_folders():
    table = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").partition("| Folder of")[2].partition("\n\n")[0]
    order = re.findall(r"^\| `(\w+)", table, re.MULTILINE)
    for source in [*ROOT.glob("src/**/*.cpp"), *ROOT.glob("src/**/*.h")]:
        folder, below = source.relative_to(ROOT / "src").parts[:2]
        for used, used_below in re.findall(r'#include "(\w+)/(\w+)', source.read_text(encoding="utf-8")):
            assert order.index(used) <= order.index(folder), f"{source} includes from {used}"
            assert not (folder == used == "targets") or below == used_below, f"{source} knows another target"
