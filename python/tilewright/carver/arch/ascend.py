"""The Ascend chip that the adapter's dialect compiles for."""

from __future__ import annotations

from tilewright import _core, _npu

__all__ = ["Ascend"]


class Ascend:
    """The chip of TL_PLATFORM, whatever `target` and `chip_name` say. Capacities are the usable bytes."""

    def __init__(self, target: object = None, chip_name: str | None = None) -> None:
        self.chip_name = _npu.platform()
        self.compute_max_core, capacities = _core.ascend_chip(self.chip_name == "A5")
        self.ub_cap, self.l1_cap, self.l0a_cap, self.l0b_cap, self.l0c_cap = capacities[:5]
