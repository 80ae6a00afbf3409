import math

import pytest
import torch

from tilewright import ops
from tilewright.ops.testing.numeric import assert_equal, calc_diff

DEVICE = ops.get_device()
PACKED = {"use_tma_aligned_col_major_sf": True, "round_sf": True, "use_packed_ue8m0": True}


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape).to(dtype).to(DEVICE)


def floats(*shape):
    return normal(*shape, dtype=torch.float32)


def integers(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, dtype=dtype).to(DEVICE)


def coins(count):
    return integers(0, 2, count).bool()


def within_wider(x, offset=8):
    """The same values, in a view whose rows are apart. An odd offset also misaligns them."""
    wide = x.new_zeros(*x.shape[:-1], x.shape[-1] + 2 * offset)
    return wide[..., offset:-offset].copy_(x)


def with_special_values(x):
    x[0], x[1] = 0, x[1] * 1e-30
    x[2, :3] = torch.tensor([math.nan, -0.0, 1e30])
    x[3, 1], x[4, -1] = math.inf, -math.inf
    return x


def same(actual, expected):
    """The same bytes and strides, through tuples. Only the sign and payload of a NaN may differ between devices."""
    if isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            same(*pair)
        return
    if expected.is_floating_point() and actual.shape == expected.shape and actual.dtype == expected.dtype:
        bits = getattr(torch, f"int{8 * expected.itemsize}")
        is_nan = actual.float().isnan() & expected.float().isnan()
        expected.view(bits)[is_nan] = actual.view(bits)[is_nan]
    assert_equal(actual, expected)


def with_gradients(function, inputs):
    """The results, and then the inputs' gradients for fixed random gradients of those."""
    leaves = [x.detach().clone().requires_grad_() for x in inputs]
    results = function(*leaves)
    results = list(results) if isinstance(results, tuple | list) else [results]
    generator = torch.Generator().manual_seed(1)
    incoming = [torch.randn(x.shape, generator=generator).to(x) for x in results]
    return [x.detach() for x in results] + list(torch.autograd.grad(results, leaves, incoming))


def same_gradients(function, expected_function, inputs, limit):
    pairs = zip(with_gradients(function, inputs), with_gradients(expected_function, inputs), strict=True)
    for position, (actual, expected) in enumerate(pairs):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert calc_diff(actual, expected) <= limit, position


def refuses(argument):
    return pytest.raises(AssertionError, match=f"`{argument}")
