"""Whether this process works with an Ascend NPU."""

import os

DRIVER_NODE = "/dev/davinci_manager"


def is_present() -> bool:
    """Of real hardware. `os.path.exists` would also answer for the stand-in."""
    return os.access(DRIVER_NODE, os.F_OK)


def is_chosen() -> bool:
    """By `tilewright run --device`, or else by being there."""
    device = os.environ.get("TILEWRIGHT_DEVICE")
    return device == "npu" if device else is_present()
