"""What the disk cache holds of a lowered kernel serves that kernel, and no other."""

import runpy

import matmul
import numpy as np
import pytest

import tilewright
import tilewright.language as T


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    return lambda: {path: path.stat().st_ino for path in (tmp_path / "cache").iterdir()}


def source(function, target="sm_90a", **options):
    return tilewright.compile(function, target=target, **options).get_kernel_source()


def storing(bits):
    @T.prim_func
    def main(out: T.Tensor((1,), "float32")):
        with T.Kernel(1, threads=32):
            out[0] = float(np.uint32(bits).view(np.float32))

    return main


def test_a_stored_kernel_is_the_same_as_a_fresh_one(cache, monkeypatch):
    def product():
        return source(matmul.matmul.get_tir(T.dynamic("m"), 256, 256))

    first, entries = product(), cache()
    assert (product(), cache()) == (first, entries)
    monkeypatch.setenv("TILEWRIGHT_DISABLE_CACHE", "1")
    assert product() == first


def test_whatever_changes_the_code_changes_the_entry(monkeypatch):
    product = matmul.matmul.get_tir(256, 256, 256)

    def sources():
        return [
            *(source(storing(bits)) for bits in (0, 0x80000000, 0x7FC00000, 0x7FC00001, 0xFFC00000)),
            source(product),
            source(product, "sm_80"),
            source(product, pass_configs={"tilewright.disable": ["tma"]}),
        ]

    stored = sources()
    monkeypatch.setenv("TILEWRIGHT_DISABLE_CACHE", "1")
    assert stored == sources()


def test_a_moved_assertion_reports_its_new_line(tmp_path):
    text = """import tilewright.language as T
@T.prim_func
def main(n: T.int32):
    with T.Kernel(1, threads=32):
        T.device_assert(n > 0, "empty")
"""
    for blank_lines in 0, 70:
        path = tmp_path / "moved.py"
        path.write_text("\n" * blank_lines + text)
        assert f'"moved.py", {5 + blank_lines}' in source(runpy.run_path(str(path))["main"])
