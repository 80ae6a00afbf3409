"""Whether this process works with an Ascend NPU."""

import os
import sys

from tilewright import _core

DRIVER_NODE = "/dev/davinci_manager"


def is_present() -> bool:
    """Of real hardware. `os.path.exists` would also answer for the stand-in."""
    return os.access(DRIVER_NODE, os.F_OK)


def is_chosen() -> bool:
    """By `tilewright run --device`, or else by being there."""
    device = os.environ.get("TILEWRIGHT_DEVICE")
    return device == "npu" if device else is_present()


def _installed_chip() -> str:
    npu = getattr(sys.modules.get("torch"), "npu", None) if is_present() else None
    name = npu.get_device_name() if npu is not None and npu.is_available() else ""
    return "A5" if "950" in name or "910_95" in name else "A2" if "910B" in name else "A3"


def platform(given: str | None = None) -> str:
    """The chip that the adapter's dialect compiles for: the given one, TL_PLATFORM's, torch's NPU, or "A3"."""
    name = (given if given not in (None, "auto") else os.environ.get("TL_PLATFORM")) or _installed_chip()
    if name not in ("A2", "A3", "A5"):
        raise _core.CompileError(f"error: the platform must be A2, A3 or A5, not {name!r}")
    return name
