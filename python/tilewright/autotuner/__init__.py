"""Choosing the fastest of several configurations of a kernel."""

from tilewright.autotuner._decorator import autotune
from tilewright.autotuner._inputs import get_autotune_inputs, set_autotune_inputs
from tilewright.autotuner._tuner import AutoTuner, AutotuneResult

__all__ = ["AutoTuner", "AutotuneResult", "autotune", "get_autotune_inputs", "set_autotune_inputs"]
