"""Descriptions of hardware."""

from tilewright.carver.arch import ascend, driver

__all__ = ["ascend", "driver"]
