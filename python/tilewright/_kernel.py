"""Compiled kernels. A call goes straight to the core; what is here only describes and shows them."""

from __future__ import annotations

import concurrent.futures
import functools
import numbers
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, cast

from tilewright import _core, _dynamo, _options
from tilewright import language as T
from tilewright._log import log
from tilewright._sized import SizedKernel
from tilewright.engine.param import KernelParam
from tilewright.language._prim_func import PrimFunc, SizedPrimFunc
from tilewright.utils.tensor import TensorSupplyType

if TYPE_CHECKING:
    from tilewright.profiler import Profiler


# Each is told of every new kernel. That is how `explain` and `export` find those of a script.
observers: list[Callable[[JITKernel], object]] = []


class JITKernel(_core.Kernel):
    """A verified program. Calling it runs it where its tensors are: on their GPU, or on the CPU.

    Args:
        func: A `@T.prim_func`.
        out_idx: The parameters that a call allocates and returns, rather than takes.
        execution_backend: Accepted for TileLang's sake. There is one launch path.
        target: What is planned at once and shown by `get_kernel_source`: "auto", "cpu", "cuda", or "sm_90a" and
            the like. It needs no device.
        target_host: Accepted for TileLang's sake.
        verbose: Accepted for TileLang's sake. `set_log_level` turns on messages.
        pass_configs: Settings by `PassConfigKey`.
        compile_flags: Flags for NVRTC, or for Ascend's compiler.
        workspace_idx: The parameters of an Ascend program that a call allocates and drops.
        platform: The chip of the adapter's Ascend dialect: "A2", "A3" or "A5".
    """

    def __init__(
        self,
        func: PrimFunc,
        out_idx: int | Sequence[int] | None = None,
        execution_backend: str | None = None,
        target: object = None,
        target_host: object = None,
        verbose: bool | None = None,
        pass_configs: _options.PassConfigs | None = None,
        compile_flags: _options.Flags = None,
        workspace_idx: int | Sequence[int] | None = None,
        platform: str | None = None,
    ) -> None:
        if not isinstance(func, PrimFunc):
            raise _core.CompileError(
                f"error: only a @T.prim_func can be compiled, and this is of type {type(func).__name__}\n"
                "   = hint: a function under @jit compiles itself when it is called, or with its own `compile`"
            )
        attributes: dict[str, Any] = func.attrs
        self.prim_func = func
        self.execution_backend = execution_backend or "auto"
        self.pass_configs = _options.merge_configs(attributes.get("tilelang_pass_configs"), pass_configs)
        self.compile_flags = _options.split_flags(attributes.get("tilelang_compile_flags"))
        self.compile_flags += _options.split_flags(compile_flags)
        # The autotuner compiles variants with the same arguments, and sets the next three.
        self._requested: dict[str, Any] = {
            "out_idx": out_idx, "execution_backend": execution_backend, "target": target, "pass_configs": pass_configs,
            "compile_flags": compile_flags, "workspace_idx": workspace_idx, "platform": platform,
        }  # fmt: skip
        self.config: dict[str, Any] | None = None
        self.latency: float | None = None
        self.ref_latency: float | None = None

        log.info("compiling %s", func._program.name)
        options = _options.make_options(self.pass_configs, self.compile_flags)
        program, outputs = func._program, _outputs(func, out_idx)
        if dialect := _core.ascend_dialect(program):
            settings = _options.ascend_settings(dialect, self.pass_configs, self.compile_flags, platform)
            program, outputs = _core.ascend_configure(program, settings, outputs, _positions(workspace_idx)), []
        elif workspace_idx is not None:
            raise _core.CompileError("error: `workspace_idx` is for Ascend kernels\n   = hint: use T.alloc_global")
        super().__init__(program, outputs, options, _options.target_text(target))
        self.__name__ = func._program.name
        _dynamo.keep_whole(self)
        for observer in observers:
            observer(self)

    @property
    def target(self) -> str:
        """Either "cpu", "ascend", or CUDA with its architecture, as in "cuda -arch=sm_90a"."""
        return _options.tvm_spelling(self._target())

    @property
    def params(self) -> list[KernelParam]:
        """The declared parameters, outputs included."""
        return list(self._declared().values())

    @property
    def out_idx(self) -> list[int]:
        """The positions in `params` of the outputs, in the order returned."""
        slots = list(self._declared())
        return [slots.index(slot) for slot in self._results()]

    @functools.cached_property
    def _argument_names(self) -> list[str]:
        return [name for name, role, *_ in self._parameters() if role == "argument"]

    def _is_pointer(self, name: str) -> bool:
        """The core asks this when it is given an integer for a tensor."""
        return f"is_pointer.{name}" in self.prim_func.attrs

    def _declared(self) -> dict[int, KernelParam]:
        return {
            slot: KernelParam(T.dtype(dtype), shape or [], name=name, strides=strides, is_tensor=shape is not None)
            for slot, (name, role, dtype, shape, strides) in enumerate(self._parameters())
            if role in ("argument", "output")
        }

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The generated CUDA C++ or C."""
        return self._source()

    def get_host_source(self) -> str:
        """No host code is generated. This is the program from which the launcher reads parameters and grids."""
        return self._traced_text()

    kernel_source = property(get_kernel_source)
    host_source = property(get_host_source)

    @property
    def torch_function(self) -> Callable[..., Any]:
        """The kernel itself: no adapter stands between it and torch."""
        return self

    def get_lowered_ir(self) -> str:
        """The per-thread program that the CUDA source is printed from, and that the checker runs."""
        return self._lowered_text()

    def get_ptx(self) -> str:
        return self._ptx()

    def get_cubin(self) -> bytes:
        """The machine code for the target's architecture, or for sm_90a if the target is the CPU. Needs no GPU."""
        return self._binary().cubin

    def get_sass(self) -> str:
        """The disassembled machine code. Needs the CUDA toolkit's `nvdisasm`."""
        tool = shutil.which("nvdisasm")
        if tool is None:
            raise _core.DeviceError("error: `nvdisasm` is not on the PATH\n   = hint: it comes with the CUDA toolkit")
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            Path(file.name).write_bytes(self.get_cubin())
            return subprocess.run([tool, file.name], check=True, capture_output=True, text=True).stdout

    @property
    def n_regs(self) -> int:
        """The most registers that a thread of any of its kernels starts with."""
        return max((report.registers for report in self._binary().kernels), default=0)

    @property
    def n_spills(self) -> int:
        """The most registers that any of its kernels spills."""
        return max((report.spill_bytes // 4 for report in self._binary().kernels), default=0)

    def show_source(self, which: str = "kernel") -> None:
        if which not in ("kernel", "host", "both"):
            raise ValueError(f'`which` must be "kernel", "host" or "both", not {which!r}')
        if which != "host":
            print(self.get_kernel_source())
        if which != "kernel":
            print(self.get_host_source())

    def explain(self, html: str | Path | None = None, code: bool = False) -> str:
        """What the compiler chose for the device, as text. With `html`, it also writes a page with pictures there.

        It needs no GPU, and describes sm_90a if the target is the CPU. `code` adds the CUDA source to the text.
        """
        from tilewright import _explain

        explanations = [_explain.explanation_of(self)]
        if html is not None:
            _write(html, _explain.as_page(explanations))
        return _explain.as_text(explanations, code)

    def show_ptx(self) -> None:
        print(self.get_ptx())

    def show_sass(self) -> None:
        print(self.get_sass())

    def export_sources(self, kernel_path: str | Path | None = None, host_path: str | Path | None = None) -> None:
        if kernel_path is None and host_path is None:
            raise ValueError("give `kernel_path`, `host_path` or both")
        if kernel_path is not None:
            _write(kernel_path, self.get_kernel_source())
        if host_path is not None:
            _write(host_path, self.get_host_source())

    def export_ptx(self, path: str | Path) -> None:
        _write(path, self.get_ptx())

    def export_sass(self, path: str | Path) -> None:
        _write(path, self.get_sass())

    def export_library(self, kernel_file: str | Path, target: object = None) -> Path:
        """Write a shared library that needs no Tilewright, and a C header beside it, whose path is returned.

        "dist/libmatmul.so" exports `matmul_launch`, which "dist/matmul.h" declares. `target` replaces the kernel's own.
        """
        path = Path(kernel_file)
        if ".so" not in path.suffixes:
            raise _core.ArgumentError(f"error: `{kernel_file}` is no name for a library\n   = hint: end it in .so")
        name = path.name.partition(".")[0].removeprefix("lib")
        declarations, binary = self._export(name, "" if target is None else _options.target_text(target))
        header = path.with_name(f"{name}.h")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # Writing into the old file would crash a process that has it loaded.
        path.write_bytes(binary)
        _write(header, declarations)
        return header

    def get_profiler(self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto) -> Profiler:
        from tilewright.profiler import Profiler

        return Profiler(self.params, self.out_idx, tensor_supply_type, self)

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        """Call the kernel, or `func`, on generated inputs."""
        return self.get_profiler().run_once(func)

    def update_tuner_result(self, latency: float, config: dict[str, Any], ref_latency: float | None) -> JITKernel:
        self.latency, self.config, self.ref_latency = latency, config, ref_latency
        return self

    def get_tuner_result(self) -> dict[str, Any]:
        if self.latency is None:
            raise ValueError("this kernel did not come from the autotuner")
        return {"latency": self.latency, "config": self.config, "ref_latency": self.ref_latency}

    def __deepcopy__(self, memo: object = None) -> JITKernel:
        """A model that holds a kernel can be copied, and the copies share it."""
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"the compiled kernel `{self.__name__}` cannot be pickled. Send the function under @jit that makes it: "
            "the other process then finds the machine code in the disk cache"
        )

    def __repr__(self) -> str:
        return f"<JITKernel {self.prim_func._program.name} for {self._target()}>"


def _positions(out_idx: object) -> list[int]:
    positions = [] if out_idx is None else out_idx if isinstance(out_idx, list | tuple) else [out_idx]
    valid = [int(each) for each in positions if isinstance(each, numbers.Integral) and abs(int(each)) < 2**31]
    if len(valid) != len(positions):
        raise _core.CompileError(f"error: `out_idx` must be a position or a list of positions, not {out_idx!r}")
    return valid


def _outputs(func: PrimFunc, out_idx: int | Sequence[int] | None) -> list[int]:
    given, declared = _positions(out_idx), _positions(func.attrs.get("tilelang_out_idx"))
    first, second = ([each + len(func.params) if each < 0 else each for each in side] for side in (given, declared))
    if given and declared and first != second:
        raise _core.CompileError(f'error: `out_idx` is {given}, but the program\'s "tilelang_out_idx" is {declared}')
    return given or declared


def _write(path: str | Path, text: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def compile(
    func: PrimFunc,
    out_idx: int | Sequence[int] | None = None,
    execution_backend: str | None = None,
    target: object = None,
    target_host: object = None,
    verbose: bool | None = None,
    pass_configs: _options.PassConfigs | None = None,
    compile_flags: _options.Flags = None,
    workspace_idx: int | Sequence[int] | None = None,
    platform: str | None = None,
) -> JITKernel:
    """Verify and plan a `@T.prim_func`. Machine code is made on the first call. See `JITKernel` for the arguments."""
    settings = out_idx, execution_backend, target, target_host, verbose, pass_configs, compile_flags, workspace_idx
    if isinstance(func, SizedPrimFunc):
        sized = SizedKernel(func, _positions(out_idx), lambda traced: compile(traced, *settings, platform))
        return cast(JITKernel, sized)
    return JITKernel(func, *settings, platform)


def compiler_pool(workers: int | None = None) -> concurrent.futures.ThreadPoolExecutor:
    """Threads are enough, since the core compiles without the GIL."""
    return concurrent.futures.ThreadPoolExecutor(workers or len(os.sched_getaffinity(0)), "tilewright-compile")


def par_compile(
    funcs: Iterable[PrimFunc],
    *arguments: Any,
    num_workers: int | None = None,
    ignore_error: bool = False,
    **keywords: Any,
) -> list[JITKernel | None]:
    """Compile several programs at once, down to machine code. The other arguments are those of `compile`.

    With `ignore_error`, a program that is refused gives None and a warning.
    """

    def build(func: PrimFunc) -> JITKernel | None:
        try:
            kernel = compile(func, *arguments, **keywords)
            kernel._prepare()
        except (_core.CompileError, _core.DeviceError) as error:
            if not ignore_error:
                raise
            log.warning("%s", error)
            return None
        return kernel

    with compiler_pool(num_workers) as pool:
        return list(pool.map(build, funcs))
