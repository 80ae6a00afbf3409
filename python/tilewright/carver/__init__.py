"""The part of TileLang's `carver` that describes the GPU. Its schedule recommender is not provided."""

from tilewright.carver import arch

__all__ = ["arch"]
