"""A function's rewritten code comes from the disk cache, and never outlives its text."""

import ast
import os
import runpy

import numpy as np
import pytest

import tilewright
from tilewright.language import _definition

PROGRAM = """
import tilewright, tilewright.language as T

@tilewright.jit
def fill(x):
    n = T.const("n")
    x: T.Tensor((n,), T.int32)
    with T.Kernel(1, threads=32):
        for i in T.Parallel(n):
            x[i] = {}
"""


@pytest.fixture
def start_afresh(tmp_path, monkeypatch):
    """Runs the program as a new process would, with only the disk cache left from before."""
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "program.py"

    def start(value):
        path.write_text(PROGRAM.format(value))
        os.utime(path, (1, 1))
        _definition.outline_of.cache_clear()
        _definition.rewritten.cache_clear()
        monkeypatch.setattr("linecache.cache", {})
        x = np.zeros(3, np.int32)
        runpy.run_path(str(path))["fill"](x)
        return x.tolist()

    return start


def test_a_known_function_is_not_parsed_again(start_afresh, monkeypatch):
    assert start_afresh("i + 1") == [1, 2, 3]
    with monkeypatch.context() as patch:
        patch.delattr(ast, "parse")
        assert start_afresh("i + 1") == [1, 2, 3]


def test_an_edit_counts_though_the_size_and_time_of_the_file_stay(start_afresh):
    assert start_afresh("i + 1") == [1, 2, 3]
    assert start_afresh("i + 2") == [2, 3, 4]


def test_an_error_marks_the_same_text_from_the_cache(start_afresh):
    messages = []
    for _ in range(2):
        with pytest.raises(tilewright.CompileError, match=r"program\.py:10") as raised:
            start_afresh("x[i, i]")
        messages.append(str(raised.value))
    assert messages[0] == messages[1]
