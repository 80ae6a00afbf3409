"""Plugins for a `conftest.py` to name in `pytest_plugins`: `benchmark` and `random`. Only they import pytest."""
