"""Inputs and comparisons for the kernel tests.

Most inputs are small whole numbers, so a result is exact whatever the order of summation.
"""

import ml_dtypes
import numpy as np

FENCE = 77  # Marks memory that a kernel must neither read nor write.


def numpy_type(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def whole(*shape, dtype="float32", low=-8, high=9, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(numpy_type(dtype))


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(numpy_type(dtype))


def filled(*shape, dtype="float32", value=FENCE):
    return np.full(shape, value).astype(numpy_type(dtype))


def fenced(values):
    """A copy of `values` with FENCE on both sides, and the storage that holds it all."""
    storage = filled(values.size + 4096, dtype=values.dtype.name)
    view = storage[2048:-2048].reshape(values.shape)
    view[...] = values
    return view, storage


def exact(values):
    """The values in a type in which NumPy's own arithmetic is exact for these tests."""
    return values.astype(np.int64 if values.dtype.kind in "iub" else np.float64)


def same(actual, expected):
    np.testing.assert_array_equal(exact(actual), exact(np.asarray(expected).astype(actual.dtype)), strict=True)


def pack_nibbles(codes):
    """Two to a byte along the last axis, the first in the low half."""
    codes = codes.astype(np.uint8) & 15
    return (codes[..., 0::2] | codes[..., 1::2] << 4).view(np.int8)


def unpack_nibbles(packed):
    packed = packed.view(np.uint8)
    return np.stack([packed & 15, packed >> 4], axis=-1).reshape(*packed.shape[:-1], -1)
