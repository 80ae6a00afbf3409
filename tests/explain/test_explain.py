"""`tilewright explain`, as text and as a page. None of it needs a GPU."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import matmul
import numpy as np
import pytest

import tilewright
import tilewright.language as T
from tilewright import _core

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def gemm(target="sm_90a"):
    return tilewright.compile(matmul.matmul.get_tir(512, 512, 512, threads=256), target=target)


def facts(kernel):
    (only,) = _core.explain(kernel).kernels
    return only


def rows(text, title):
    """The cells of one of the text's tables."""
    body = text.split(f"\n{title}\n")[1].split("\n\n")[0]
    return [re.split(r"\s{2,}", line.strip()) for line in body.splitlines()]


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", "tilewright", "explain", *words], capture_output=True, text=True, timeout=120
    )


@pytest.mark.parametrize(("target", "loader", "product"), [("sm_90a", "TMA", "wgmma"), ("sm_80", "cp.async", " mma")])
def test_text_names_the_pipeline_memory_and_instructions(target, loader, product):
    text = gemm(target).explain()
    assert ["left", f"3 slots, filled by {loader}"] in rows(text, "Pipeline")
    (left,) = (row for row in rows(text, "Shared memory") if row[0] == "left")
    assert (left[1], left[3], left[4]) == ("3 x float16[128, 64]", "48 KiB", "128 B swizzle")
    assert rows(text, "Fragments")[1][:3] == ["total", "float32[128, 128]", "64"]
    assert any(row[1].startswith("T.gemm") and product in row[2] for row in rows(text, "Instructions") if len(row) > 2)


@pytest.mark.parametrize(
    ("dtype", "stride", "ways"),
    [("float32", 1, 1), ("float32", 2, 2), ("float32", 32, 32), ("float32", 33, 1), ("float32", 0, 1),
     ("float16", 1, 1), ("float16", 8, 4), ("float64", 1, 1), ("float64", 4, 4)],
)  # fmt: skip
def test_bank_conflicts_of_strided_reads(dtype, stride, ways):
    @T.prim_func
    def strided(x: T.Tensor((2048,), dtype), picks: T.Tensor((32,), "int32"), y: T.Tensor((3, 32), dtype)):
        with T.Kernel(1, threads=32):
            staged = T.alloc_shared((2048,), dtype)
            lane = T.get_thread_binding()
            T.copy(x, staged)
            y[0, lane] = staged[lane * stride]
            y[1, lane] = staged[picks[lane]]
            if lane < 2:
                y[2, lane] = staged[lane * 128]

    loads = [use for use in facts(tilewright.compile(strided, target="sm_90a")).banks if use.access == "load"]
    assert [use.ways for use in loads] == [ways, 0, 2]


def test_owners_are_the_threads_that_really_hold_each_element(monkeypatch):
    @T.prim_func
    def owners(a: T.Tensor((64, 64), "float16"), out: T.Tensor((64, 64), "int32")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((64, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            T.copy(a, tile)
            T.gemm(tile, tile, total, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                out[i, j] = T.get_thread_binding() + T.cast(total[i, j], "int32")

    monkeypatch.setenv("TILEWRIGHT_CHECK", "1")
    kernel = tilewright.compile(owners, out_idx=-1, target="sm_90a")
    (total,) = facts(kernel).fragments
    expected = [[total.owner([i, j])[0] for j in range(64)] for i in range(64)]
    assert kernel(np.zeros((64, 64), np.float16)).tolist() == expected


def test_code_is_whole_and_stands_beside_its_source_lines():
    kernel = gemm()
    listing = list(_core.explain(kernel).listing())
    assert "\n".join(code for _, code in listing) + "\n" == kernel.get_kernel_source()
    sources = {line.text.strip() for line, code in listing if line.number and "tw_wgmma" in code}
    assert sources == {"T.gemm(left, right, total, transpose_B=b_is_nk)"}


def test_command_explains_what_a_script_compiles(tmp_path):
    page = tmp_path / "page.html"
    result = command(matmul.__file__, "--call", "matmul(256, 256, 256)", "--target", "sm_80", "--html", page, "--code")
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("kernel for sm_80, from matmul.py:")
    assert "| " in result.stdout.split("Generated code")[1]
    assert "<svg" in page.read_text()
    assert "for sm_90a" in command(Path(matmul.__file__).with_name("softmax.py")).stdout


def test_words_after_two_dashes_go_to_the_script(tmp_path):
    script = tmp_path / "words.py"
    script.write_text("import sys; print(sys.argv[1:])")
    assert command(script, "--target", "sm_80", "--", "--target", "1", "--").stdout == "['--target', '1', '--']\n"


def test_command_says_what_is_missing(tmp_path):
    script = tmp_path / "nothing.py"
    assert command(script).stderr == f"error: there is no script {script}\n"
    script.write_text("import tilelang")
    result = command(script)
    assert (result.returncode, result.stderr.splitlines()[0]) == (1, f"error: {script} compiled no kernel")


@pytest.mark.skipif(BROWSER is None, reason="no Chromium")
@pytest.mark.parametrize("width", [1200, 500])
def test_page_in_a_browser(tmp_path, width):
    @T.prim_func
    def marked_up(x: T.Tensor((64, 96), "float32")):
        with T.Kernel(1):
            staged = T.alloc_shared((64, 96), "float32")
            held = T.alloc_fragment((64, 96), "float32")
            T.copy(x, staged)  # </code></table><img src="missing.png">
            T.copy(staged, held)
            T.copy(held, x)

    page = tmp_path / "page.html"
    tilewright.compile(marked_up, target="sm_90a").explain(html=page)
    probe = """<script>addEventListener("load", () => {
        const all = (selector) => [...document.querySelectorAll(selector)];
        document.title = JSON.stringify({
            overflow: document.documentElement.scrollWidth > innerWidth,
            foreign: all("img, link, iframe, script").length - 1 + performance.getEntriesByType("resource").length,
            broken_links: all("a").filter((link) => !document.querySelector(link.hash)).length,
            pictures: all("svg").filter((svg) => svg.getBoundingClientRect().width > 100).length,
            shows_comment: document.body.innerText.includes("<img src="),
        });
    })</script>"""
    page.write_text(page.read_text() + probe)
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        f"--window-size={width},800",
    ]
    shown = subprocess.run(
        [BROWSER, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()],
        capture_output=True, text=True, timeout=120, check=True,
    )  # fmt: skip
    seen = json.loads(re.search("<title>(.*?)</title>", shown.stdout)[1])
    assert seen == {"overflow": False, "foreign": 0, "broken_links": 0, "pictures": 4, "shows_comment": True}
