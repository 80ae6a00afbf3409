"""Lowering a program without calling it."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, NoReturn

from tilewright import _core
from tilewright.engine.param import KernelParam

if TYPE_CHECKING:
    from tilewright.language import PrimFunc

__all__ = ["CompiledArtifact", "KernelParam", "lower", "register_cuda_postproc", "register_cuda_postproc_callback"]


@dataclasses.dataclass(frozen=True)
class CompiledArtifact:
    kernel_source: str
    params: list[KernelParam]


def lower(
    func: PrimFunc,
    target: object = "auto",
    target_host: object = None,
    runtime_only: bool = False,
    enable_host_codegen: bool = False,
    enable_device_compile: bool = False,
) -> CompiledArtifact:
    """The source generated for `target`. With `enable_device_compile` it is also compiled, so that errors show."""
    from tilewright._kernel import JITKernel

    kernel = JITKernel(func, target=target)
    if enable_device_compile:
        kernel._prepare()
    return CompiledArtifact(kernel.get_kernel_source(), kernel.params)


def register_cuda_postproc(func: object = None, override: bool = True) -> NoReturn:
    """Always refused: such a callback edits the text that TileLang generates, and Tilewright's is different."""
    raise _core.CompileError(
        "error: `register_cuda_postproc` is not supported\n"
        "   = hint: add CUDA source with T.import_source, and call it with T.call_extern"
    )


register_cuda_postproc_callback = register_cuda_postproc
