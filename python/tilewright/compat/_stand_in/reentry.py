"""Keeps the mode active wherever a program's own code runs.

A mode belongs to one thread, and torch suspends it while a call that it handled is running. So it has to be
entered again in new threads, in backward passes, in custom operators and in the hooks of saved tensors.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from tilewright.compat._stand_in.tensors import StandInMode, adopt, first_claim, running, tag, tensors_in

_TORCH_NAMESPACES = ("aten", "prim", "quantized", "c10d", "inductor", "debugprims", "rngprims", "_")
_DISPATCH_KEYS = {None: "CPU", "cuda": "CUDA", "npu": "PrivateUse1"}


def _in_mode(func: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(func)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        if any(isinstance(mode, StandInMode) for mode in torch.overrides._get_current_function_mode_stack()):
            return func(*arguments, **keywords)
        outer, running.call = running.call, None
        try:
            with StandInMode():
                return func(*arguments, **keywords)
        finally:
            running.call = outer

    return wrapper


def _cover_backward() -> None:
    """The engine computes gradients below the mode, so those that reach a custom function are tagged there."""
    run_engine = _in_mode(torch.autograd._engine_run_backward)
    state = threading.local()

    def run_backward(outputs: Any, *arguments: Any, **keywords: Any) -> Any:
        outer_kind = getattr(state, "kind", None)
        state.kind = first_claim(outputs)
        try:
            return run_engine(outputs, *arguments, **keywords)
        finally:
            state.kind = outer_kind

    apply = torch.autograd.function.BackwardCFunction.apply

    def apply_backward(context: Any, *gradients: Any) -> Any:
        if kind := getattr(state, "kind", None):
            for gradient in tensors_in(gradients):
                tag(gradient, kind)
        return apply(context, *gradients)

    torch.autograd._engine_run_backward = run_backward
    torch.autograd.function.BackwardCFunction.apply = apply_backward


def _cover_saved_tensor_hooks() -> None:
    """A hook, such as a checkpoint's, may be given a result before the call that makes it has returned."""
    push = torch._C._autograd._push_saved_tensors_default_hooks

    def push_hooks(pack: Callable[[Any], Any], unpack: Callable[[Any], Any]) -> None:
        @functools.wraps(pack)
        def adopt_and_pack(tensor: Any) -> Any:
            adopt(tensor)
            return _in_mode(pack)(tensor)

        push(adopt_and_pack, _in_mode(unpack))

    torch._C._autograd._push_saved_tensors_default_hooks = push_hooks


def _cover_custom_operators() -> None:
    """torch dispatches every call to the CPU's kernel, so that one picks among the program's kernels."""
    register = torch.library.Library.impl

    def impl(library: Any, name: Any, func: Callable[..., Any], dispatch_key: str = "", **keywords: Any) -> None:
        key = dispatch_key or library.dispatch_key
        if library.ns.startswith(_TORCH_NAMESPACES) or func is torch.library.fallthrough_kernel:
            register(library, name, func, dispatch_key, **keywords)
        elif key not in _DISPATCH_KEYS.values():
            is_kernel = not key or key.startswith("Composite")
            register(library, name, _in_mode(func) if is_kernel else func, dispatch_key, **keywords)
        else:
            kernels = vars(library).setdefault("_tilewright_kernels", {}).setdefault(str(name), {})
            is_first = not kernels
            kernels[key] = func
            if is_first:
                register(library, name, _in_mode(_dispatcher(kernels)), "CPU", **keywords)

    torch.library.Library.impl = impl


def _dispatcher(kernels: dict[str, Callable[..., Any]]) -> Callable[..., Any]:
    def dispatch(*arguments: Any, **keywords: Any) -> Any:
        key = _DISPATCH_KEYS[first_claim(arguments)]
        return (kernels.get(key) or next(iter(kernels.values())))(*arguments, **keywords)

    return dispatch


@functools.cache
def install() -> None:
    StandInMode().__enter__()
    thread: Any = threading.Thread
    thread._bootstrap_inner = _in_mode(thread._bootstrap_inner)
    _cover_backward()
    _cover_saved_tensor_hooks()
    _cover_custom_operators()
