"""Descriptions of hardware."""

from tilewright.carver.arch import driver

__all__ = ["driver"]
