"""The `run` fixture, which repeats a kernel test in every place where a kernel can run."""

import pytest
from runners import RUNNERS, Runner, has_gpu

import tilewright
from tilewright import _core


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--run-benchmark", action="store_true", help="time the operators too")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no NVIDIA GPU")


def _call_and_compile(kernel, *arguments, **keywords):
    """The simulator runs the lowered program, not its CUDA source. This shows that NVRTC accepts that too."""
    result = _core.Kernel.__call__(kernel, *arguments, **keywords)
    kernel._compile_checked_forms()
    return result


@pytest.fixture(params=[pytest.param(r, id=r.name, marks=[pytest.mark.gpu] * r.is_gpu) for r in RUNNERS])
def run(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Runner:
    """`c = run(kernel, a, b)`. Arrays that the kernel writes are updated in place."""
    runner: Runner = request.param
    for name, value in runner.environment.items():
        monkeypatch.setenv(name, value)
    if runner.is_checked and not _core.nvrtc_status().problem:
        monkeypatch.setattr(tilewright.JITKernel, "__call__", _call_and_compile)
    return runner
