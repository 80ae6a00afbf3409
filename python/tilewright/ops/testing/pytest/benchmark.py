"""Tests marked `benchmark` run only under `--run-benchmark`, and what they record is listed at the end."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pytest

from tilewright.ops.config import is_ascend
from tilewright.ops.testing.bench import make_param_id
from tilewright.profiler import do_bench

__all__ = [
    "benchmark_record", "benchmark_timer",
    "pytest_addoption", "pytest_configure", "pytest_runtest_setup", "pytest_terminal_summary",
]  # fmt: skip

_PROPERTY = "benchmark"  # Records travel as properties of a test's report, so those of xdist's workers arrive too.


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--run-benchmark", action="store_true", help="run the tests marked `benchmark` too")
    parser.addoption("--benchmark-output", type=Path, help="write their records here, as lines of JSON")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "benchmark: runs only under --run-benchmark")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("benchmark") and not item.config.getoption("--run-benchmark"):
        pytest.skip("needs --run-benchmark")


@pytest.fixture
def benchmark_timer() -> Callable[..., float]:
    """Gives the microseconds that a function's kernels take. Keywords go to `do_bench`."""
    usual: dict[str, Any] = {"backend": "msprof" if is_ascend() else "cupti", "warmup": 0, "rep": 30}
    return lambda function, **keywords: 1e3 * do_bench(function, **usual | keywords)


@pytest.fixture
def benchmark_record(request: pytest.FixtureRequest) -> Callable[..., None]:
    def record(*, kernel: str, operation: str, params: Mapping[str, Any], time_us: float, **more: Any) -> None:
        fields = {"kernel": kernel, "operation": operation, "params": dict(params), "time_us": time_us, **more}
        request.node.user_properties.append((_PROPERTY, json.dumps(fields, default=str)))

    return record


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    reports = terminalreporter.stats.get("passed", [])
    lines = [value for report in reports for name, value in report.user_properties if name == _PROPERTY]
    for record in map(json.loads, lines):
        bandwidth = f"{record['bandwidth_gbs']:7.0f} GB/s" if record.get("bandwidth_gbs") else " " * 12
        name = f"{record['kernel']} {record['operation']} {make_param_id(record['params'])}"
        terminalreporter.line(f"{record['time_us']:10.1f} us{bandwidth}  {name}")
    if path := config.getoption("--benchmark-output"):
        path.write_text("".join(f"{line}\n" for line in lines))
