"""Each example's own check, wherever a kernel can run."""

import importlib

import attention_backward
import pytest

EXAMPLES = "attention matmul matmul_fp8 matmul_int4 matmul_split_k mla_decode rms_norm softmax"


@pytest.mark.parametrize("name", EXAMPLES.split())
def test_example(run, name):
    importlib.import_module(name).check(run)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_backward(run, causal):
    attention_backward.check(run, causal)
