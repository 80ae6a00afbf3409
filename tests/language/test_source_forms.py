"""Kernels in files as people really save them."""

import functools
import linecache
import runpy

import numpy as np
import pytest

import tilewright
import tilewright.language as T

TEXT = '''\
import tilewright
import tilewright.language as T

def factory(size, dtype):
    @T.prim_func
    def main(x: T.Tensor((size,), dtype)):
        """A docstring
that ignores the indentation."""
        with T.Kernel(1, threads=32):
# So does this comment.
            for i in T.Parallel(4):
                x[i] = (i +
                    1)
    return tilewright.compile(main)

def eager_factory(size, dtype):
    @tilewright.jit
    def main(x):
        x: T.Tensor((size,), dtype)
        with T.Kernel(1, threads=32):
            for i in T.Parallel(4):
                x[i] *= 2
    return main
'''
FORMS = {
    "plain": TEXT.encode(),
    "postponed annotations": f"from __future__ import annotations\n{TEXT}".encode(),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "tabs": TEXT.replace("    ", "\t").encode(),
    "byte order mark": TEXT.encode("utf-8-sig"),
    "Latin-1": f"# coding: latin-1\n# é\n{TEXT}".encode("latin-1"),
    "odd separators": f"# \f \u2028 \x85\n{TEXT}".encode(),
    "no last newline": TEXT.rstrip().encode(),
    "other alphabets": TEXT.replace("x", "数据").replace("main", "größe").encode(),
    "C keywords": TEXT.replace("x", "register").replace("main", "switch").encode(),
}


def assert_works(names):
    x = np.zeros(4, np.int32)
    names["factory"](4, "int32")(x)
    names["eager_factory"](4, "int32")(x)
    assert x.tolist() == [2, 4, 6, 8]


@pytest.mark.parametrize("form", FORMS)
def test_file(form, tmp_path):
    path = tmp_path / "my kernels é.py"
    path.write_bytes(FORMS[form])
    assert_works(runpy.run_path(str(path)))


def test_notebook_cell(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell-1>", (len(TEXT), None, TEXT.splitlines(True), "<cell-1>"))
    names = {}
    exec(compile(TEXT, "<cell-1>", "exec"), names)
    assert_works(names)


def test_edited_file_is_read_again(tmp_path):
    path = tmp_path / "kernels.py"
    for factor in (2, 20):
        path.write_text(TEXT.replace("*= 2", f"*= {factor}"))
        x = np.ones(4, np.int32)
        runpy.run_path(str(path))["eager_factory"](4, "int32")(x)
        assert x[0] == factor


def test_missing_source_is_named():
    names = {}
    exec(TEXT, names)
    with pytest.raises(tilewright.CompileError, match="the source of `main` cannot be read"):
        names["factory"](4, "int32")


def test_methods_and_other_decorators():
    def passing(function):
        return functools.wraps(function)(lambda *arguments: function(*arguments))

    class Filler:
        value = 7

        @T.macro
        def fill(self, x):
            T.fill(x, self.value)

        @tilewright.jit
        @passing
        def run(self, x: T.Tensor((4,), T.int32)):
            with T.Kernel(1):
                self.fill(x)

    x = np.zeros(4, np.int32)
    Filler().run(x)
    assert x.tolist() == [7] * 4
