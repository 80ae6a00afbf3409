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
GEMM_TILE = "tile_m tile_n tile_k stages threads"
_translations = tempfile.TemporaryDirectory()

Function = Callable[..., Any]  # Returns a tensor, or several.
Inputs = list[torch.Tensor]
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
    inputs: Callable[[str], Inputs]  # Draws new ones on a device.
    work: float  # In one call: floating-point operations, or the bytes that must be read and written.
    reference: Function  # On inputs widened to float32.
    baseline_name: str
    baseline: Function
    example: str  # The file, and the function in it.
    arguments: dict[str, Any]  # Of that function.
    settings: list[Setting]
    unit: str = "TFLOP/s"  # Of `work` per second.
    baseline_inputs: Callable[..., Inputs] = lambda *inputs: list(inputs)  # Made from the inputs, before any timing.
    # Rounding to bfloat16 moves an element by up to 2^-8 of itself, and attention also rounds the weights of its row.
    tolerance: float = 2.0**-7
    dynamic: tuple[str, ...] = ()  # The arguments that a twin of each kernel leaves open until it is called.
    is_default: bool = False

    def jit_call(self, compiler: str, setting: Setting, is_dynamic: bool = False) -> tuple[Any, dict[str, Any]]:
        module = example(self.example, compiler)
        symbols = {name: module.T.dynamic(name) for name in self.dynamic if is_dynamic}
        return getattr(module, self.example), self.arguments | symbols | setting

    def compile(self, compiler: str, setting: Setting, is_dynamic: bool = False) -> Function:
        function, arguments = self.jit_call(compiler, setting, is_dynamic)
        return function.compile(**arguments)


def _settings(names: str, *rows: tuple[int, ...]) -> list[Setting]:
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def _normal(dtype: torch.dtype, *shapes: tuple[int, ...]) -> Callable[[str], Inputs]:
    return lambda device: [torch.randn(shape, device=device).to(dtype) for shape in shapes]


def _by(*extents: int) -> str:
    return "x".join(map(str, extents))


def _gemm(m: int, n: int, k: int, dtype: str, *tiles: tuple[int, ...], **options: Any) -> Case:
    return Case(
        name=f"gemm {dtype} {_by(m, n, k)}",
        inputs=_normal(getattr(torch, dtype), (m, k), (k, n)),
        work=2 * m * n * k / 1e12,
        reference=torch.mm,
        baseline_name="cuBLAS",
        baseline=torch.mm,
        example="matmul",
        arguments={"m": m, "n": n, "k": k, "dtype": dtype},
        settings=_settings(GEMM_TILE, *tiles),
        **options,
    )


def _gemm_split_k(m: int, n: int, k: int, *tiles: tuple[int, ...]) -> Case:
    return dataclasses.replace(
        _gemm(m, n, k, "bfloat16"),
        name=f"gemm split-k {_by(m, n, k)}",
        example="matmul_split_k",
        settings=_settings(f"splits {GEMM_TILE}", *tiles),
    )


def _gemm_fp8(m: int, n: int, k: int, *tiles: tuple[int, ...]) -> Case:
    def inputs(device: str) -> Inputs:
        return [*_normal(torch.float8_e4m3fn, (m, k), (n, k))(device), torch.full((1,), 0.25, device=device)]

    def cublas(a: torch.Tensor, b: torch.Tensor, scale: torch.Tensor, one: torch.Tensor) -> torch.Tensor:
        # As in the example, the sums stay in the tensor cores. That is the quicker of cuBLAS's two modes.
        return torch._scaled_mm(a, b.T, scale, one, out_dtype=torch.bfloat16, use_fast_accum=True)

    return Case(
        name=f"gemm fp8 {_by(m, n, k)}",
        inputs=inputs,
        work=2 * m * n * k / 1e12,
        reference=lambda a, b, scale: scale * (a @ b.T),
        baseline_name="cuBLAS",
        baseline=cublas,
        baseline_inputs=lambda a, b, scale: [a, b, scale[0], torch.ones_like(scale[0])],
        example="matmul_fp8",
        arguments={"m": m, "n": n, "k": k},
        settings=_settings(GEMM_TILE, *tiles),
        tolerance=2.0**-6,  # The 8-bit tensor cores truncate their running sums to about 14 bits.
        is_default=True,
    )


def _gemm_int4(m: int, n: int, k: int, *tiles: tuple[int, ...]) -> Case:
    group = 128

    def inputs(device: str) -> Inputs:
        packed = torch.randint(256, (n, k // 2), dtype=torch.uint8, device=device)
        scales = 0.1 + torch.rand(k // group, n, device=device) / 10
        return [torch.randn(m, k, device=device).half(), packed, scales.half()]

    def widen(x: torch.Tensor, packed: torch.Tensor, scales: torch.Tensor) -> Inputs:
        nibbles = torch.stack([packed % 16, packed // 16], -1).flatten(1).to(x.dtype)
        return [x, (nibbles - 8) * scales.T.repeat_interleave(group, 1)]

    return Case(
        name=f"gemm int4 {_by(m, n, k)}",
        inputs=inputs,
        work=2 * m * n * k / 1e12,
        reference=lambda *inputs: torch.nn.functional.linear(*widen(*inputs)),
        baseline_name="cuBLAS fp16",
        baseline=torch.nn.functional.linear,
        baseline_inputs=widen,
        example="matmul_int4",
        arguments={"m": m, "n": n, "k": k},
        settings=_settings(GEMM_TILE, *tiles),
    )


def _logits(queries: torch.Tensor, keys: torch.Tensor, causal: bool) -> torch.Tensor:
    logits = queries @ keys.mT / keys.shape[-1] ** 0.5
    return logits.masked_fill(torch.ones_like(logits, dtype=torch.bool).triu(1), -torch.inf) if causal else logits


def _head_by_head(function: Function, *tensors: torch.Tensor) -> torch.Tensor:
    """All the heads' logits at once would not fit in memory."""
    heads = zip(*(tensor.flatten(0, 1) for tensor in tensors), strict=True)
    return torch.stack([function(*head) for head in heads]).unflatten(0, tensors[0].shape[:2])


def _cudnn(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if q.is_cuda else SDPBackend.FLASH_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def _attention(shape: tuple[int, ...], causal: bool, *tiles: tuple[int, ...]) -> Case:
    batch, heads, length, dim = shape
    return Case(
        name=f"attention forward {_by(*shape)}{' causal' * causal}",
        inputs=_normal(torch.bfloat16, shape, shape, shape),
        work=4 * batch * heads * length**2 * dim / (1 + causal) / 1e12,
        reference=functools.partial(_head_by_head, lambda q, k, v: _logits(q, k, causal).softmax(-1) @ v),
        baseline_name="cuDNN",
        baseline=functools.partial(_cudnn, causal=causal),
        example="attention",
        arguments={"batch": batch, "heads": heads, "length": length, "dim": dim, "causal": causal, "dtype": "bfloat16"},
        settings=_settings("tile_q tile_k stages threads", *tiles),
        dynamic=("length",),
        is_default=True,
    )


def _attention_backward(shape: tuple[int, ...], causal: bool, *tiles: tuple[int, ...]) -> Case:
    forward = _attention(shape, causal, *tiles)

    def record(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return _cudnn(*(x.detach().requires_grad_() for x in (q, k, v)), causal)

    def inputs(device: str) -> Inputs:
        q, k, v, d_out = _normal(torch.bfloat16, *[shape] * 4)(device)
        log_mass = _head_by_head(lambda q, k: _logits(q.float(), k.float(), causal).logsumexp(-1), q, k)
        return [q, k, v, record(q, k, v).detach().contiguous(), log_mass, d_out]

    def gradients(*head: torch.Tensor) -> torch.Tensor:
        q, k, v, out, _, d_out = head
        weights = _logits(q, k, causal).softmax(-1)
        d_logits = weights * (d_out @ v.T - (out * d_out).sum(-1, keepdim=True)) / shape[-1] ** 0.5
        return torch.stack([d_logits @ k, d_logits.T @ q, weights.T @ d_out])

    @torch.no_grad()
    def cudnn(out: torch.Tensor, d_out: torch.Tensor) -> Inputs:
        # The autograd engine would go back to the forward pass's stream, where a graph cannot capture it.
        return out.grad_fn(d_out)[:3]

    return dataclasses.replace(
        forward,
        name=forward.name.replace("forward", "backward"),
        inputs=inputs,
        work=2.5 * forward.work,
        reference=lambda *inputs: _head_by_head(gradients, *inputs).unbind(2),
        baseline=cudnn,
        baseline_inputs=lambda q, k, v, out, log_mass, d_out: [record(q, k, v), d_out],
        example="attention_backward",
        dynamic=(),
        is_default=False,
    )


def _mla_decode(batch: int, heads: int, length: int, *tiles: tuple[int, ...]) -> Case:
    dim, width = 512, 576

    def unfused(q: torch.Tensor, cache: torch.Tensor) -> torch.Tensor:
        return _logits(q, cache, causal=False).softmax(-1) @ cache[..., :dim]

    return Case(
        name=f"mla decode {_by(batch, heads, length)}",
        inputs=_normal(torch.float16, (batch, heads, width), (batch, length, width)),
        work=2 * batch * heads * length * (width + dim) / 1e12,
        reference=unfused,
        baseline_name="unfused torch",
        baseline=unfused,
        example="mla_decode",
        arguments={"batch": batch, "heads": heads, "length": length},
        settings=_settings("tile_h tile_k stages threads", *tiles),
    )


def _rms_norm(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * gain


def _row_wise(name: str, reference: Function, shapes: list[tuple[int, ...]], *threads: int) -> Case:
    rows, width = shapes[0]
    return Case(
        name=f"{name} {_by(rows, width)}",
        inputs=_normal(torch.bfloat16, *shapes),
        work=2 * rows * width * torch.bfloat16.itemsize / 1e9,
        unit="GB/s",
        reference=reference,
        baseline_name="copy",
        baseline=lambda x, *others: x.clone(),
        example=name,
        arguments={"width": width},
        settings=[{"threads": count} for count in threads],
        is_default=True,
    )


def all_cases(shrink: int = 1) -> Iterator[Case]:
    """With every long extent divided by `shrink`. The first setting of a case is its best on an H100."""

    def sizes(*extents: int) -> tuple[int, ...]:
        return tuple(max(1, extent // shrink) for extent in extents)

    large = (128, 256, 64, 4, 256), (128, 256, 64, 3, 256)
    for shape in (4096,) * 3, (8192,) * 3, (4096, 14336, 4096), (8192, 8192, 512):
        yield _gemm(*sizes(*shape), "bfloat16", *large, dynamic=("m", "n", "k"), is_default=True)
        yield _gemm(*sizes(*shape), "float16", *large)
    yield _gemm(*sizes(1024, 1024, 1024), "bfloat16", (128, 64, 64, 6, 128), (64, 128, 64, 6, 128))
    yield _gemm(*sizes(128, 8192, 8192), "bfloat16", (128, 64, 64, 8, 128), (128, 64, 128, 4, 256))
    yield _gemm(*sizes(16, 8192, 8192), "bfloat16", (16, 64, 256, 4, 128), (16, 64, 128, 8, 128))
    yield _gemm_split_k(*sizes(128, 1024, 32768), (16, 128, 128, 64, 6, 256), (8, 128, 64, 64, 8, 128))
    yield _gemm_fp8(*sizes(8192, 8192, 8192), (128, 256, 128, 4, 256), (256, 128, 128, 4, 256))
    yield _gemm_int4(*sizes(16, 8192, 8192), (16, 64, 256, 6, 128), (16, 64, 512, 4, 128), (16, 32, 256, 4, 64))
    yield _gemm_int4(*sizes(4096, 8192, 8192), (256, 128, 128, 2, 256), (128, 192, 128, 3, 384))

    wide, narrow = (*sizes(4, 32, 4096), 128), (*sizes(4, 32, 4096), 64)
    for causal in False, True:
        yield _attention(wide, causal, (128, 128, 2, 256), (192, 128, 2, 384))
    yield _attention(narrow, False, (192, 128, 2, 384))
    yield _attention(narrow, True, (128, 128, 2, 256), (192, 128, 2, 384))
    for causal in False, True:
        yield _attention_backward(wide, causal, (64, 128, 2, 256), (64, 128, 3, 256))
        yield _attention_backward(narrow, causal, (128, 128, 2, 256), (64, 128, 3, 256), (64, 64, 2, 128))
    yield _mla_decode(*sizes(128), 128, *sizes(4096), (64, 64, 2, 256), (64, 32, 4, 256))

    yield _row_wise("rms_norm", _rms_norm, [sizes(8192, 7168), sizes(7168)], 128, 448)
    yield _row_wise("softmax", lambda x: x.softmax(-1), [sizes(8192, 8192)], 256, 128, 512)
