"""From `pass_configs`, `compile_flags` and `target`, as programs write them, to the core's settings."""

from __future__ import annotations

import difflib
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from tilewright import _core, _npu
from tilewright.transform import PassConfigKey as Key

PassConfigs = Mapping[Any, Any]
Flags = str | Iterable[str] | None

_FAST_MATH_FLAGS = {"--use_fast_math", "-use_fast_math"}
_SWITCHES = {Key.TL_DISABLE_TMA_LOWER: "tma", Key.TL_DISABLE_WGMMA: "wgmma"}


def _key(name: object) -> Key:
    # TVM's "tir" was renamed, and programs have both spellings.
    for spelling in (name, str(name).replace("tir.", "tirx.", 1)):
        try:
            return Key(spelling)
        except ValueError:
            pass
    nearest = difflib.get_close_matches(str(name), [key.value for key in Key], n=1)
    hint = f'did you mean "{nearest[0]}"?' if nearest else "the keys are the members of PassConfigKey"
    raise _core.CompileError(f"error: `pass_configs` has the unknown key {name!r}\n   = hint: {hint}")


def merge_configs(*layers: PassConfigs | None) -> dict[Key, Any]:
    """Later layers take priority."""
    for layer in layers:
        if layer and not isinstance(layer, Mapping):
            raise _core.CompileError(f"error: `pass_configs` must be a dictionary, not {layer!r}")
    return {_key(name): value for layer in layers for name, value in (layer or {}).items()}


def split_flags(flags: Flags) -> list[str]:
    return [word for text in ([flags] if isinstance(flags, str) else flags or []) for word in shlex.split(text)]


def make_options(configs: Mapping[Key, Any], flags: list[str]) -> _core.Options:
    flags = split_flags(configs.get(Key.TL_DEVICE_COMPILE_FLAGS)) + flags
    options = _core.Options()
    wants_fast_math = configs.get(Key.TL_ENABLE_FAST_MATH, not configs.get(Key.TL_DISABLE_FAST_MATH, True))
    options.fast_math = bool(wants_fast_math) or not _FAST_MATH_FLAGS.isdisjoint(flags)
    options.compile_flags = [flag for flag in flags if flag not in _FAST_MATH_FLAGS]
    options.implicit_barriers = not configs.get(Key.TL_DISABLE_THREAD_STORAGE_SYNC)
    options.bounds_guards = not configs.get(Key.TL_DISABLE_SAFE_MEMORY_ACCESS)
    options.tensors_may_overlap = not configs.get(Key.TIR_NOALIAS, True)
    options.wide_indices = configs.get(Key.TL_CONFIG_INDEX_BITWIDTH) == 64
    switched_off = [name for key, name in _SWITCHES.items() if configs.get(key)]
    options.disabled = switched_off + split_flags(configs.get(Key.TILEWRIGHT_DISABLE))
    return options


# The flags that give up a part of the 950's reserve of UB.
_ASCEND_RESERVES = {"--cce-disable-vf-stack-reserved-ubuf": 6144, "--cce-disable-asc-reserved-ubuf": 2048}


def ascend_settings(
    dialect: str, configs: Mapping[Key, Any], flags: list[str], platform: str | None
) -> dict[str, int | str]:
    """The attributes of src/targets/ascend/ops.h."""
    if dialect == "mainline":
        is_automatic = configs.get(Key.TL_ENABLE_AUTO_SCHEDULE, True)
        orders = dict.fromkeys(["auto_flags", "auto_cross_flags"], 1 if is_automatic else 0)
        return {**orders, "released_bytes": sum(size for flag, size in _ASCEND_RESERVES.items() if flag in flags)}
    last_sync_flag = [flag for flag in flags if flag.startswith("--cce-auto-sync")][-1:]
    switches = {
        "auto_flags": configs.get(Key.TL_ASCEND_AUTO_SYNC),
        "auto_cross_flags": configs.get(Key.TL_ASCEND_AUTO_CV_SYNC),
        "reuse_memory": configs.get(Key.TL_ASCEND_MEMORY_PLANNING),
        "scalar_flags": configs.get(Key.TL_ASCEND_AUTO_SYNC_VS) or last_sync_flag != ["--cce-auto-sync=off"],
    }
    chip = "a5" if _npu.platform(platform) == "A5" else "a3"
    return {"chip": chip, **{name: 1 if is_on else 0 for name, is_on in switches.items()}}


def target_text(target: object) -> str:
    """Takes a string, a `tvm.target.Target`, or a dictionary such as {"kind": "cuda", "arch": "sm_90"}."""
    if isinstance(target, Mapping):
        return f"{target.get('kind', 'auto')} {target.get('arch', '')}".strip()
    return "auto" if target is None else str(target).strip()


def tvm_spelling(name: str) -> str:
    """From the core's name for a target to the one that programs expect, such as "cuda -arch=sm_90a"."""
    return name if name in ("cpu", "ascend") else f"cuda -arch={name}"
