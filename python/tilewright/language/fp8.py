"""Choosing an 8-bit float format."""

from __future__ import annotations

from typing import Any

from tilewright.language._types import dtype


def determine_fp8_type(fp8_format: str = "e4m3", device: object = None) -> dtype:
    """The dtype for "e4m3" or "e5m2". Every supported device uses the same two."""
    if fp8_format not in ("e4m3", "e5m2"):
        raise ValueError(f'the format must be "e4m3" or "e5m2", not {fp8_format!r}')
    return dtype("float8_e4m3fn" if fp8_format == "e4m3" else "float8_e5m2")


def determine_torch_fp8_type(fp8_format: str = "e4m3", device: object = None) -> Any:
    return determine_fp8_type(fp8_format).as_torch()
