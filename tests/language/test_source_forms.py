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


def doubling(function):
    @functools.wraps(function)
    def wrapper(x, amount=5, **keywords):
        return function(x, 2 * amount, **keywords)

    return wrapper


def test_decorators_run_around_a_traced_function():
    @T.macro
    @doubling
    def add(x, amount):
        x[0] += amount

    @tilewright.jit
    @doubling
    @doubling
    def run(x: T.Tensor((1,), T.int32), amount=1, threads=1):
        with T.Kernel(1, threads=threads):
            if T.get_thread_binding() == 0:
                add(x, amount)

    tuned = tilewright.autotune(configs=[{"threads": 32}], warmup=1, rep=1)(run)
    calls = [run, run, lambda x: run(x, 3), run.compile(None, 3), tuned, lambda x: tuned(x, threads=64)]
    for call, expected in zip(calls, [40, 40, 24, 24, 40, 40], strict=True):
        x = np.zeros(1, np.int32)
        call(x)
        assert x[0] == expected


def test_a_decorator_that_cannot_run_is_refused():
    @tilewright.jit
    @functools.cache
    def clear(x: T.Tensor((1,), T.int32)):
        with T.Kernel(1):
            T.clear(x)

    with pytest.raises(tilewright.CompileError, match=r"(?s)wraps `clear` in a `_lru_cache_wrapper`.*@tilewright.jit"):
        clear(np.zeros(1, np.int32))


def test_private_names_in_a_class():
    class _Filler:
        __value = 7

        def program(self, __offset):
            @T.prim_func
            def fill(__x: T.Tensor((1,), T.int32)):
                @T.macro
                def __store(__amount):
                    __x[0] = self.__value + __amount

                with T.Kernel(1, threads=1):
                    __twice = 2 * __offset
                    __store(__twice)

            return fill

    x = np.zeros(1, np.int32)
    tilewright.compile(_Filler().program(1))(x)
    assert x[0] == 9
