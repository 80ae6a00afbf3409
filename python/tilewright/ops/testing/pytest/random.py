"""Gives each test a seed of its own, so that its inputs do not depend on which other tests run."""

import random
import zlib

import pytest

from tilewright.ops.rand import set_seed

__all__ = ["pytest_addoption", "seed"]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--seed", type=int, default=0, help="added to each test's seed")


@pytest.fixture(autouse=True)
def seed(request: pytest.FixtureRequest) -> int:
    chosen: int = request.config.getoption("--seed") + zlib.crc32(request.node.nodeid.encode()) // 2
    random.seed(chosen)
    set_seed(chosen)
    return chosen
