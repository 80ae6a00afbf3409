"""The host standing in for "cuda". It changes torch for good, so the checks run in a process of their own."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="torch is not installed")
def test_torch_behaves_as_if_it_had_a_gpu():
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    checks = Path(__file__).with_name("stand_in_checks.py")
    command = [sys.executable, "-m", "tilewright", "run", "-m", "pytest", "-qsp", "no:cacheprovider", checks]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=500)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stderr.count('the host stands in for "cuda"') == 1
