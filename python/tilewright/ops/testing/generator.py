"""Grids of shapes, and random inputs. A level is 0 for the core cases, 1 for the usual ones and 2 for all."""

import itertools
import os
import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from tilewright.ops._checks import check_choice
from tilewright.ops.config import get_device, get_device_num_sms
from tilewright.ops.utils import align as _align

__all__ = [
    "get_test_level", "generate_samples", "generate_num_tokens", "generate_hidden_sizes", "generate_cast_config",
    "generate_num_sms", "generate_moe_params", "generate_topk_idx", "generate_psum_layout", "generate_rand_float",
    "generate_e5m6_inputs",
]  # fmt: skip


def get_test_level() -> int:
    """From `TK_TEST_LEVEL`."""
    level = os.environ.get("TK_TEST_LEVEL", "1")
    check_choice("TK_TEST_LEVEL", level, ("0", "1", "2"))
    return int(level)


def generate_samples(level: int, **dimensions: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Every combination at level 2. Below it, just enough for each value to appear."""
    axes = [list(values) for values in dimensions.values()]
    diagonal = itertools.islice(zip(*map(itertools.cycle, axes), strict=False), max(map(len, axes), default=0))
    for values in itertools.product(*axes) if level >= 2 else diagonal:
        yield dict(zip(dimensions, values, strict=True))


def generate_num_tokens(
    level: int = 1, alignment: int = 1, backward_only: bool = False, *, is_benchmark: bool = False
) -> list[int]:
    """Before 2.0 there was no level, and the first argument was the alignment."""
    level, alignment = (1, level) if level > 2 else (level, alignment)
    counts = [0, 1, 512, 8001] if level >= 2 else [8001] if backward_only and level == 0 else [512, 8001]
    return [_align(count, alignment) for count in counts]


def generate_hidden_sizes(align: int = 64) -> list[int]:
    return [size for size in (128, 192, 384, 768, 2048, 2560, 3072, 4096, 6144, 7168) if size % align == 0]


def generate_cast_config(level: int, fmt: str) -> list[tuple[bool, bool, bool]]:
    """Values for `use_tma_aligned_col_major_sf`, `round_sf` and `use_packed_ue8m0`."""
    plain, rounded, packed = (False, False, False), (False, True, False), (True, True, True)
    return [plain] if fmt in ("fp32", "bf16") else [rounded, plain, packed] if level else [packed]


def generate_num_sms(level: int = 1) -> list[int]:
    whole = get_device_num_sms()
    return [1, max(1, whole - 19), whole][2 - level :]


def generate_moe_params(level: int = 1, *, is_benchmark: bool = False) -> Iterator[dict[str, int]]:
    """`num_experts` counts those of one rank. Before 2.0 the argument was `is_benchmark`, which changes nothing."""
    level = 1 if isinstance(level, bool) else level
    cases = [(4001, 6, 256, 8), (4001, 8, 256, 64)]
    if level == 1:
        cases = list(itertools.product([4001], [2, 6, 8, 9], [72, 256], [8, 64]))
    elif level == 2:
        grid = itertools.product([4001], [1, 2, 6, 7, 8, 9], [72, 256, 288, 384], [1, 8, 64, 72, 256])
        cases = [(0, 1, 1, 1), (1, 8, 2048, 8), *grid]
    for tokens, slots, experts, ranks in cases:
        if experts % ranks == 0:
            yield {"num_send_tokens": tokens, "num_topk": slots, "num_experts": experts // ranks, "num_ep_ranks": ranks}


def generate_topk_idx(params: Mapping[str, Any]) -> torch.Tensor:
    """What one rank receives when all route at random: its own experts, with -1 for those of the others."""
    ranks, experts = params["num_ep_ranks"], params["num_experts"]
    scores = torch.rand(params["num_send_tokens"] * ranks, experts * ranks, device=get_device())
    chosen = scores.topk(params["num_topk"], sorted=False).indices
    is_local = chosen < experts
    return torch.where(is_local, chosen, -1)[is_local.any(1)]


def generate_psum_layout(params: Mapping[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """For such routing, whether each expanded row is used, and `psum_num_tokens_per_expert`."""
    chosen = generate_topk_idx(params)
    used: list[bool] = []
    ends = []
    for count in torch.bincount(chosen[chosen >= 0], minlength=params["num_experts"]).tolist():
        ends.append(len(used) + count)
        used += [True] * count + [False] * (-count % params["alignment"])
    device = chosen.device
    return torch.tensor(used, dtype=torch.bool, device=device), torch.tensor(ends, dtype=torch.int32, device=device)


def generate_rand_float(shape: tuple[int, ...]) -> torch.Tensor:
    """Finite normal samples, all scaled by one power of two from nearly the whole range of float32."""
    bound = torch.finfo(torch.float32).max / 8
    return (torch.randn(shape, device=get_device()) * 2.0 ** random.randint(-110, 126)).clamp(-bound, bound)


def generate_e5m6_inputs(num_tokens: int, hidden: int, dtype: torch.dtype) -> Iterator[tuple[torch.Tensor, bool]]:
    """Normal samples with False. Then, with True, rows of each edge of the subnormals that end in the largest value."""
    yield torch.randn(num_tokens, hidden, dtype=dtype, device=get_device()), False
    for steps in (1, 63, 64):
        row = torch.tensor([steps * 2.0**-20] * (hidden - 1) + [65024.0], dtype=dtype, device=get_device())
        yield row.repeat(num_tokens, 1), True
