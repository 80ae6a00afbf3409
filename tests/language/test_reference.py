"""docs/language.md stays true and complete."""

import inspect
import re
import runpy
from pathlib import Path

import tilewright.language as T
from tilewright.language import _adapter

TEXT = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")


def test_every_name_is_described():
    described = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", TEXT) + re.findall(r"T\.\w+", TEXT))))
    names = {
        name for name, value in vars(T).items() if not re.match("_[a-z]|__.*__", name) and not inspect.ismodule(value)
    }
    assert names - described - set(_adapter.__all__) == set()  # The Ascend dialect has a page of its own.


def test_programs_pass_their_assertions(tmp_path):
    programs = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)
    assert programs
    path = tmp_path / "programs.py"
    path.write_text("\n".join(["import numpy as np, tilewright, tilewright.language as T", *programs]))
    runpy.run_path(str(path))
