"""What is measured: each case's inputs, its reference, its baseline, and the tile settings that are tried."""

import dataclasses
import functools
import importlib.util
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
_translations = tempfile.TemporaryDirectory()

Function = Callable[..., torch.Tensor]
Setting = dict[str, int]


@functools.cache
def example(name: str, compiler: str = "tilewright") -> ModuleType:
    """A file of examples/. For another compiler, only the name of the imported package changes."""
    path = EXAMPLES / f"{name}.py"
    if compiler != "tilewright":
        source = path.read_text().replace("tilewright", compiler)
        path = Path(_translations.name, path.name)
        path.write_text(source)
    specification = importlib.util.spec_from_file_location(f"{compiler}_{name}", path)
    module = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    shapes: list[tuple[int, ...]]  # Of the inputs.
    dtype: torch.dtype
    work: float  # In one call: floating-point operations, or the bytes that must be read and written.
    unit: str  # Of `work` per second.
    reference: Function  # On float32 inputs.
    baseline_name: str
    baseline: Function
    example: str  # The file, and the function in it.
    arguments: Callable[..., dict[str, Any]]  # Of that function, from its language module and the inputs.
    settings: list[Setting]
    is_default: bool = True

    def jit_call(self, compiler: str, setting: Setting, inputs: list[torch.Tensor]) -> tuple[Any, dict[str, Any]]:
        module = example(self.example, compiler)
        return getattr(module, self.example), self.arguments(module.T, *inputs) | setting

    def compile(self, compiler: str, setting: Setting, inputs: list[torch.Tensor]) -> Function:
        function, arguments = self.jit_call(compiler, setting, inputs)
        return function.compile(**arguments)


def _settings(names: str, *rows: tuple[int, ...]) -> list[Setting]:
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _gemm(m: int, n: int, k: int, dtype: torch.dtype, is_default: bool = False, is_dynamic: bool = False) -> Case:
    large = [(128, 256, 64, 3, 256), (128, 256, 64, 4, 256), (256, 128, 64, 4, 256), (128, 128, 64, 3, 128)]
    small = [(128, 128, 64, 4, 256), (128, 64, 64, 6, 128), (64, 128, 64, 6, 128), (64, 64, 128, 6, 128)]

    def arguments(language: Any, *inputs: torch.Tensor) -> dict[str, Any]:
        sizes = {name: language.dynamic(name) if is_dynamic else size for name, size in (("m", m), ("n", n), ("k", k))}
        return sizes | {"dtype": _name_of(dtype)}

    return Case(
        name=f"gemm {_name_of(dtype)} {m}x{n}x{k}{' dynamic' * is_dynamic}",
        shapes=[(m, k), (k, n)],
        dtype=dtype,
        work=2 * m * n * k / 1e12,
        unit="TFLOP/s",
        reference=torch.mm,
        baseline_name="cuBLAS",
        baseline=torch.mm,
        example="matmul",
        arguments=arguments,
        settings=_settings("tile_m tile_n tile_k stages threads", *(large if m * n >= 2048**2 else small)),
        is_default=is_default,
    )


def _attention(shape: tuple[int, ...], causal: bool, is_default: bool = True, is_dynamic: bool = False) -> Case:
    batch, heads, length, dim = shape

    def reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        hidden = torch.ones(length, length, dtype=torch.bool, device=q.device).triu(1 if causal else length)
        results = [
            (queries @ keys.T / dim**0.5).masked_fill(hidden, -torch.inf).softmax(-1) @ values
            for queries, keys, values in zip(q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), strict=True)
        ]
        return torch.stack(results).view(shape)

    def cudnn(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if q.is_cuda else SDPBackend.MATH):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def arguments(language: Any, *inputs: torch.Tensor) -> dict[str, Any]:
        tokens = language.dynamic("length") if is_dynamic else length
        return {"batch": batch, "heads": heads, "length": tokens, "dim": dim, "causal": causal, "dtype": "bfloat16"}

    tiles = [(128, 128, 2, 256), (192, 128, 2, 384)]
    tiles = [(64, 128, 2, 128), *tiles, (256, 128, 2, 512)] if dim == 64 else [*tiles, (256, 64, 2, 512)]
    return Case(
        name=f"attention {'x'.join(map(str, shape))}{' causal' * causal}{' dynamic' * is_dynamic}",
        shapes=[shape] * 3,
        dtype=torch.bfloat16,
        work=4 * batch * heads * length**2 * dim / (1 + causal) / 1e12,
        unit="TFLOP/s",
        reference=reference,
        baseline_name="cuDNN",
        baseline=cudnn,
        example="attention",
        arguments=arguments,
        settings=_settings("tile_q tile_k stages threads", *tiles),
        is_default=is_default,
    )


def _rms_norm(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * gain


def _softmax(x: torch.Tensor) -> torch.Tensor:
    return x.softmax(-1)


def _row_wise(name: str, reference: Function, **shapes: tuple[int, ...]) -> Case:
    rows, width = shapes["x"]
    return Case(
        name=f"{name} {rows}x{width}",
        shapes=list(shapes.values()),
        dtype=torch.bfloat16,
        work=2 * rows * width * torch.bfloat16.itemsize / 1e9,
        unit="GB/s",
        reference=reference,
        baseline_name="copy",
        baseline=lambda x, *others: x.clone(),
        example=name,
        arguments=lambda language, *inputs: dict(zip(shapes, inputs, strict=True)),
        settings=_settings("threads", (128,), (256,), (448 if width % 448 == 0 else 512,)),
    )


def all_cases(shrink: int = 1) -> Iterator[Case]:
    """With every long extent divided by `shrink`."""

    def sizes(*extents: int) -> tuple[int, ...]:
        return tuple(max(1, extent // shrink) for extent in extents)

    for dtype in torch.bfloat16, torch.float16:
        for shape in (4096,) * 3, (8192,) * 3, (4096, 14336, 4096), (8192, 8192, 512):
            yield _gemm(*sizes(*shape), dtype, is_default=dtype == torch.bfloat16)
    for shape in (1024,) * 3, (128, 8192, 8192), (16, 8192, 8192):
        yield _gemm(*sizes(*shape), torch.bfloat16)
    yield _gemm(*sizes(4096, 4096, 4096), torch.bfloat16, is_dynamic=True)
    for dim in 128, 64:
        for causal in False, True:
            yield _attention((*sizes(4, 32, 4096), dim), causal)
    yield _attention((*sizes(4, 32, 4096), 128), causal=False, is_default=False, is_dynamic=True)
    yield _row_wise("rms_norm", _rms_norm, x=sizes(8192, 7168), gain=sizes(7168))
    yield _row_wise("softmax", _softmax, x=sizes(8192, 8192))
