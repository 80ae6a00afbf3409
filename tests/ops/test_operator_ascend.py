"""The operators' Ascend kernels, on the simulator, against the portable ones."""

import contextlib

import pytest
import torch

from tilewright import ops
from tilewright.ops import _launch


@pytest.fixture
def on_ascend(monkeypatch):
    @contextlib.contextmanager
    def choose():
        with monkeypatch.context() as patch:
            patch.setattr(ops.config, "is_ascend", lambda: True)
            patch.setattr(ops.config, "get_device", lambda: "npu")
            patch.setattr(ops.config, "get_device_num_sms", lambda: 1)
            yield

    return choose


def sample(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def tensors_in(value):
    if isinstance(value, tuple | list):
        return [tensor for part in value for tensor in tensors_in(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def scores():
    tied = sample(150, 72, dtype=torch.float32).round()
    tied[1, 5], tied[2] = torch.nan, -torch.inf
    return tied


X = (70, 200)  # Its rows end inside a group and a block of UB.
PAIR = ops.torch.cast(sample(70, 256), "e4m3", (1, 32))
EXACT = {
    "top-k": lambda: (ops.moe.topk_gate, scores(), 6),
    "to e4m3": lambda: (ops.quant.cast, sample(70001) * 300, torch.float8_e4m3fn),
    "to float16": lambda: (ops.quant.cast, sample(99, dtype=torch.float32) * 5e4, torch.float16),
    "from e5m2": lambda: (ops.quant.cast, sample(99, dtype=torch.float8_e5m2), torch.float32),
    "per token": lambda: (ops.quant.per_token_cast, sample(*X), "e4m3", 128),
    "packed scales": lambda: (ops.quant.per_token_cast_with_sf_only, sample(9, 256), "e4m3", 32, True, True, True),
    "given scales": lambda: (ops.quant.per_token_cast_with_precomputed_sf, sample(70, 256), "e4m3", 32, PAIR[1]),
    "round trip": lambda: (ops.quant.per_token_cast_and_cast_back, sample(*X), "e4m3", 32, True),
    "back": lambda: (ops.quant.per_token_cast_back, PAIR, "bf16", 32),
    "rotary": lambda: (
        ops.transform.apply_rotary, sample(5, 3, 40), sample(9, 40, dtype=torch.float32), sample(5, 2, 40),
        torch.tensor([3, 8, 9, 0, -1]),
    ),
    "interleaved": lambda: (
        ops.transform.apply_rotary, sample(2, 5, 3, 64), sample(9, 64, dtype=torch.float32), None, None, True, True, 2,
    ),
}  # fmt: skip
CLOSE = {
    "swiglu": lambda: (
        ops.quant.swiglu_forward, sample(*X), "fp32", None, sample(70, dtype=torch.float32), 1.5, 1.0,
        torch.zeros(4, dtype=torch.int64),
    ),
    "swiglu and cast": lambda: (ops.quant.swiglu_forward_and_per_token_cast, sample(*X), "e4m3", 32),
    "norm": lambda: (
        ops.quant.norm_forward, sample(2, 9, 200, dtype=torch.float32), sample(200, dtype=torch.float32), 1e-6,
        sample(2, 9, 200, dtype=torch.float32), 0.5, None, None, True,
    ),
    "norm and cast": lambda: (ops.quant.norm_forward_and_per_token_cast, sample(9, 256), None, 1e-6, "e4m3", 64),
}  # fmt: skip


@pytest.mark.parametrize("name", [*EXACT, *CLOSE])
def test_both_back_ends_agree(name, on_ascend, monkeypatch):
    def run():
        operator, *arguments = (EXACT | CLOSE)[name]()
        results = tensors_in([operator(*arguments), arguments])
        return [result.float() if result.is_floating_point() else result for result in results]

    expected, sources = run(), []

    def compile_and_emit(function):
        kernel = compile_kernel(function)
        sources.append(kernel.get_kernel_source())
        return kernel

    compile_kernel = _launch.tilewright.compile
    monkeypatch.setattr(_launch.tilewright, "compile", compile_and_emit)
    with on_ascend():
        tolerance = 0 if name in EXACT else 1e-6
        torch.testing.assert_close(run(), expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    assert ["tilewright_launch" in source for source in sources] == [True]


@pytest.mark.parametrize(
    ("call", "what"),
    [
        (lambda: ops.moe.normalize_weight(sample(4, 6, dtype=torch.float32)), "`normalize_weight`"),
        (lambda: ops.quant.per_token_cast(sample(4, 64), "e2m1", 32), "the format e2m1"),
        (lambda: ops.quant.per_block_cast(sample(4, 64), "e4m3", (32, 32)), "scales shared by several tokens"),
        (lambda: ops.quant.norm_forward(sample(1, 32768), None, 1e-6), "32768 values at once"),
    ],
)
def test_what_has_no_ascend_kernel_says_so(call, what, on_ascend):
    with on_ascend(), pytest.raises(ops.OperatorError, match=f"no Ascend kernel for {what}"):
        call()
