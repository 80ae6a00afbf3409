"""The `run` fixture, which repeats a kernel test in every place where a kernel can run."""

import pytest
from runners import RUNNERS, Runner, has_gpu


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--run-benchmark", action="store_true", help="time the operators too")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no NVIDIA GPU")


@pytest.fixture(params=[pytest.param(r, id=r.name, marks=[pytest.mark.gpu] * r.is_gpu) for r in RUNNERS])
def run(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Runner:
    """`c = run(kernel, a, b)`. Arrays that the kernel writes are updated in place."""
    runner: Runner = request.param
    for name, value in runner.environment.items():
        monkeypatch.setenv(name, value)
    return runner
