"""The mode that makes host tensors claim to be on a GPU or an NPU."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.utils._device
from torch import Tensor

from tilewright.compat._stand_in import autocast

_TAG = "_tilewright_claimed_device"
_ANNOUNCED = "TILEWRIGHT_STAND_IN_ANNOUNCED"  # In the environment, so that child processes stay quiet.
_HARDWARE = {"cuda": "GPU", "npu": "NPU"}
_Keywords = dict[str, Any]

absent_kinds: set[str] = set()  # The kinds of device that the host stands in for.
# By kind and function, what a device does otherwise than the host.
variants: dict[tuple[str, Any], Callable[..., Any]] = {}


@functools.cache
def _announce(kind: str) -> None:
    if kind not in (announced := os.environ.get(_ANNOUNCED, "")):
        os.environ[_ANNOUNCED] = f"{announced} {kind}"
        print(f'tilewright: there is no {_HARDWARE[kind]}, so the host stands in for "{kind}"', file=sys.stderr)


@functools.cache
def device_of_kind(kind: str) -> Any:
    """Once torch knows the name "npu", it takes that for its accelerator. So it learns the name only when needed."""
    if kind == "npu" and torch._C._get_privateuse1_backend_name() != "npu":
        torch.utils.rename_privateuse1_backend("npu")
    with torch._C.DisableTorchFunction():
        return torch.device(kind, 0)


def _storage(tensor: Any) -> Any:
    """None for the tensors that have none, such as sparse ones."""
    try:
        with torch._C.DisableTorchFunction():
            return tensor.untyped_storage()
    except (RuntimeError, NotImplementedError):
        return None


def claim(tensor: Any) -> str | None:
    """The kind of device that a host tensor says it is on."""
    return storage_claim(_storage(tensor))


def storage_claim(storage: Any) -> str | None:
    return getattr(storage, _TAG, None)


def first_claim(values: object) -> str | None:
    return next(filter(None, map(claim, tensors_in(values))), None)


def tag(tensor: Any, kind: str) -> Any:
    tag_storage(_storage(tensor), kind)
    return tensor


def tag_storage(storage: Any, kind: str) -> None:
    if storage is not None and storage.device.type == "cpu":
        _announce(kind)
        setattr(storage, _TAG, kind)


class _Running(threading.local):
    """The call that the mode has passed on to torch: its device, and the storages of its inputs on the host."""

    call: tuple[str, list[Any]] | None = None


running = _Running()


def adopt(tensor: Any) -> None:
    """Tag a tensor that the running call made. As with `host.copy_(gpu)`, one that lies in a host input stays there."""
    if running.call and not any(_storage(tensor) is storage for storage in running.call[1]):
        tag(tensor, claim(tensor) or running.call[0])


def tensors_in(value: object) -> Iterator[Any]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def absent_kind(device: object) -> str | None:
    """The kind of `device`, if the host stands in for it. A bare number names a GPU."""
    if not isinstance(device, int | str | torch.device):
        return None
    kind, _, index = (f"cuda:{device}" if isinstance(device, int) else str(device)).partition(":")
    if kind not in absent_kinds:
        return None
    if index not in ("", "0"):
        raise RuntimeError(f"there is no {kind}:{index}: the host stands in for one {_HARDWARE[kind]}, {kind}:0")
    return kind


def _moved(result: Any, inputs: Sequence[Any], kind: str | None) -> Any:
    """A tensor that changes device must stop sharing memory with the one that it came from."""
    if not isinstance(result, Tensor) or claim(result) == kind:
        return result
    is_shared = any(_storage(source) is _storage(result) for source in inputs) or not _storage(result).resizable()
    result = result.clone() if is_shared else result
    return tag(result, kind) if kind else result


def _to(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
    destination = keywords.get("device", keywords.get("other", arguments[0] if arguments else None))
    if isinstance(destination, Tensor | str | torch.device) or type(destination) is int:
        kind = claim(destination) if isinstance(destination, Tensor) else absent_kind(destination)
    else:
        kind = claim(tensor)
    if not isinstance(destination, Tensor) and absent_kind(destination):
        if "device" in keywords:
            keywords["device"] = "cpu"
        else:
            arguments = ("cpu", *arguments[1:])
    return _moved(tensor.to(*arguments, **keywords), [tensor], kind)


def _cuda(tensor: Any, device: object = None, non_blocking: bool = False, **keywords: Any) -> Any:
    return _to(tensor, "cuda" if device is None else device, **keywords)


def _device(*arguments: Any, **keywords: Any) -> Any:
    if str(arguments[0] if arguments else keywords.get("type")).startswith("npu"):
        device_of_kind("npu")
    is_index = len(arguments) == 1 and isinstance(arguments[0], int)
    return torch.device("cuda", *arguments) if is_index else torch.device(*arguments, **keywords)


def _claimed(answer: Callable[[str], object], question: Callable[[Any], object]) -> Callable[[Any], object]:
    return lambda tensor: answer(kind) if (kind := claim(tensor)) else question(tensor)


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    Tensor.device.__get__: _claimed(device_of_kind, Tensor.device.__get__),
    Tensor.is_cuda.__get__: _claimed("cuda".__eq__, Tensor.is_cuda.__get__),
    Tensor.is_cpu.__get__: _claimed(lambda kind: False, Tensor.is_cpu.__get__),
    Tensor.get_device: _claimed(lambda kind: 0, Tensor.get_device),
    Tensor.to: _to,
    Tensor.cuda: _cuda,
    Tensor.cpu: lambda tensor, **keywords: _to(tensor, "cpu", **keywords),
    Tensor.type_as: _to,
    Tensor.pin_memory: lambda tensor, *device: tensor.clone(),
    torch.device: _device,
}

# On many hosts torch multiplies 16-bit floats a hundred times slower than float32. A GPU accumulates in float32 too.
_WIDENED = autocast.PRODUCTS | {Tensor.prod, torch.prod}


def _widened(func: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    dtypes = {tensor.dtype for tensor in tensors_in([*arguments, *keywords.values()]) if tensor.is_floating_point()}
    if dtypes not in ({torch.float16}, {torch.bfloat16}) or {"out", "dtype"} & keywords.keys():
        return func(*arguments, **keywords)
    (narrow,) = dtypes
    result_dtype = keywords.pop("out_dtype", None) or narrow
    arguments, keywords = autocast.cast((arguments, keywords), (narrow,), torch.float32)
    return func(*arguments, **keywords).to(result_dtype)


def _requested_device(func: Callable[..., Any], keywords: _Keywords) -> object:
    if keywords.get("device") is None and func in torch.utils._device._device_constructors():
        return torch.utils._device.CURRENT_DEVICE  # From `set_default_device`, whose own mode runs after this one.
    return keywords.get("device")


# References go through tensors element by element, so these calls are worth a short cut.
_ELEMENT_ACCESSES = {Tensor.__getitem__, Tensor.__setitem__, Tensor.item}


def _is_plain_access(tensor: Any, index: object = 0, value: object = 0) -> bool:
    """Whether it gives a number, nothing, or a view, which has its tensor's tag already."""
    is_element = type(index) is int or (type(index) is tuple and set(map(type, index)) == {int})
    return is_element and (not isinstance(value, Tensor) or value.dim() == 0) and tensor.layout is torch.strided


class StandInMode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, func: Callable[..., Any], types: object, arguments: Sequence[Any] = (), keywords: _Keywords | None = None
    ) -> Any:
        if not keywords and func in _ELEMENT_ACCESSES and _is_plain_access(*arguments):
            return func(*arguments)
        keywords = dict(keywords or {})
        if replacement := _REPLACEMENTS.get(func):
            return replacement(*arguments, **keywords)
        keywords.pop("pin_memory", None)
        inputs = list(tensors_in([*arguments, *keywords.values()]))

        if (device := _requested_device(func, keywords)) is not None:
            kind = absent_kind(device)
            keywords["device"] = "cpu" if kind else device
            return _moved(func(*arguments, **keywords), inputs, kind)

        if (kind := first_claim(inputs)) is None:
            return func(*arguments, **keywords)
        run = variants.get((kind, func)) or (functools.partial(_widened, func) if func in _WIDENED else func)
        outer, running.call = running.call, (kind, [_storage(tensor) for tensor in inputs if not claim(tensor)])
        try:
            if torch._C._is_any_autocast_enabled():
                result = autocast.call(device_of_kind(kind).type, func, run, arguments, keywords)
            else:
                result = run(*arguments, **keywords)
            for tensor in tensors_in(result):
                adopt(tensor)
        finally:
            running.call = outer
        return result
