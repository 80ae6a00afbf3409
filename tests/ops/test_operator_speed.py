"""With --run-benchmark, each operator's time and effective bandwidth at 8192 tokens, or 256 on a CPU."""

import importlib
import sys
from pathlib import Path

from operator_support import DEVICE


def benchmarks():
    sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
    try:
        return importlib.import_module("operators")
    finally:
        sys.path.pop()


def pytest_generate_tests(metafunc):
    metafunc.parametrize("name", benchmarks().CASES if metafunc.config.getoption("--run-benchmark") else [])


def test_speed(name, capsys):
    """`measure` also compares the result with the reference."""
    operators = benchmarks()
    record = operators.measure(operators.CASES[name], 8192 if DEVICE == "cuda" else 256, None)
    with capsys.disabled():
        print(f"\n{operators.describe(name, record)}", end="")
