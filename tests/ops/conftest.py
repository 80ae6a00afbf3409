"""Operators run on the GPU if there is one, and otherwise on the CPU, or on the simulator under TILEWRIGHT_CHECK=1."""

import importlib.util

import pytest


class _WithoutTorch(pytest.Module):
    def collect(self):
        pytest.skip("the operators need torch", allow_module_level=True)


def pytest_pycollect_makemodule(module_path, parent):
    return None if importlib.util.find_spec("torch") else _WithoutTorch.from_parent(parent, path=module_path)


@pytest.fixture(autouse=True)
def _seeded_with_default_settings():
    from tilewright import ops

    ops.rand.set_seed(0)
    yield
    ops.config.reset_runtime_config()
