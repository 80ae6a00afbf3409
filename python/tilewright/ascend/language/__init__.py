"""The mainline Ascend dialect: `import tilewright.ascend.language as T`. docs/ascend.md is its guide."""

# ruff: noqa: F403
import re as _re
import types as _modules
import typing as _typing

from tilewright import language as _portable
from tilewright.ascend.language import _registers
from tilewright.ascend.language import simd as simd
from tilewright.ascend.language._memories import *
from tilewright.ascend.language._order import *
from tilewright.ascend.language._registers import *
from tilewright.ascend.language._schedulers import *
from tilewright.ascend.language._structure import *
from tilewright.ascend.language._tiles import *
from tilewright.language import _annotations, _dialects, _refused

# The compiler finds dependences and capacities itself, and float32 products keep their full precision.
assume_conflict = assume_no_conflict = annotate_unlimit_memory = _annotations.unneeded_hint
set_hf32_mode = set_mmad_direction = _annotations.unneeded_hint

# The rest is the portable language's.
for _name, _value in vars(_portable).items():
    if _name.endswith("__") or isinstance(_value, _modules.ModuleType):
        continue
    if _dialects.objection_to(_name, "mainline") is None:
        globals().setdefault(_name, _value)

_UNSUPPORTED = (
    (r"ascend_(get|rls)_buf", "orders pipes by buffer locks", "use T.ascend_set_flag and T.ascend_wait_flag"),
    (r"ascend_threadfence", "orders threads of several cores", "use T.ascend_sync_inter_arrive and its wait"),
    (r"vmi", "is the vector language of TileLang's PTO back end", "use T.simd, or T.Parallel in a T.SimdVF"),
)


def __getattr__(name: str) -> _typing.Any:
    if element := _registers.register_dtype(name):
        return _registers.dtype_of_register(element)
    for pattern, reason, hint in _UNSUPPORTED:
        if _re.fullmatch(pattern, name):
            return _refused.Refused(f"T.{name}", reason, hint)
    return _dialects.foreign(name, "mainline") or getattr(_portable, name)
