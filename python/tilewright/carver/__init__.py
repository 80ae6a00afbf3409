"""The parts of TileLang's `carver` that describe the hardware, and that suggest tiles for a product on Ascend."""

from tilewright.carver import arch
from tilewright.carver._matmul import MatmulTemplate

__all__ = ["MatmulTemplate", "arch"]
