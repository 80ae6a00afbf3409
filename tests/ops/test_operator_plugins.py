import json
import subprocess
import sys

CONFTEST = """
pytest_plugins = [f"tile_kernels.testing.pytest.{name}" for name in ("benchmark", "random", "gpu_mem", "precompile")]
"""

TESTS = """
import pytest, torch
from tile_kernels.moe.topk_gate_kernel import topk_gate
from tile_kernels.testing.moe import construct_logits
from tile_kernels.torch.cast import cast

def test_inputs(seed):
    assert torch.initial_seed() == seed >= 7
    sizes = {"num_tokens": 5, "num_padded_tokens": 1, "num_routed_experts": 8, "num_topk": 2}
    assert topk_gate(construct_logits(sizes, {"bias": None, "image_token_mask": None}), 2).shape == (6, 2)

@pytest.mark.benchmark
def test_speed(benchmark_record):
    benchmark_record(kernel="cast", operation="fwd", params={"hidden": 8}, time_us=1.5, bandwidth_gbs=20)
"""


def test_a_suite_written_for_tile_kernels_finds_its_plugins(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_theirs.py").write_text(TESTS)
    command = [sys.executable, "-m", "tilewright", "run", "--ops", "-m", "pytest", "--strict-markers", "--seed", "7"]
    command += ["--run-benchmark", "--benchmark-output", "records"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert "2 passed" in result.stdout, result.stdout + result.stderr
    assert "1.5 us     20 GB/s  cast fwd hidden=8" in result.stdout
    assert json.loads((tmp_path / "records").read_text())["params"] == {"hidden": 8}
