"""Times each operator beside a copy of as many bytes. Results are checked against the references first.

python benchmarks/operators.py [--tokens 8192 64 1] [--json FILE] [NAME ...]
"""

import argparse
import json
import statistics
import sys
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from timing import make_timer

from tilewright import ops
from tilewright.ops import moe, quant, transform, transpose
from tilewright.ops import torch as reference
from tilewright.ops.testing.numeric import calc_diff, count_bytes

HIDDEN, INNER, EXPERTS, TOP = 7168, 4096, 256, 8
ROTATED_BYTES = 200 << 20  # Inputs take turns until this much has passed, so that none is found in the L2 cache.
MOST_SETS = 24
PACKED = {"use_tma_aligned_col_major_sf": True, "round_sf": True, "use_packed_ue8m0": True}


class Case(NamedTuple):
    inputs: Callable[[int], list[torch.Tensor]]
    run: Callable[..., Any]
    expected: Callable[..., Any]
    rival: Callable[..., Any] | None = None


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return ops.rand.randn(shape, dtype=dtype)


def rows(*widths: int, dtype: torch.dtype = torch.bfloat16) -> Callable[[int], list[torch.Tensor]]:
    return lambda tokens: [normal(tokens, width, dtype=dtype) for width in widths]


def quantized(fmt: str, group: int, width: int = HIDDEN) -> Callable[[int], list[torch.Tensor]]:
    return lambda tokens: list(quant.per_token_cast(normal(tokens, width), fmt, group, round_sf=True))


def norm_inputs(tokens: int) -> list[torch.Tensor]:
    return [normal(tokens, HIDDEN), normal(HIDDEN)]


def rotary_inputs(tokens: int) -> list[torch.Tensor]:
    cache = normal(tokens, 128, dtype=torch.float32)
    return [normal(tokens, 32, 128), normal(tokens, 8, 128), cache, torch.randperm(tokens, device=cache.device)]


def rotary(interleaved: bool) -> Case:
    def run(query, key, cache, positions):
        transform.apply_rotary(query, cache, key, positions, interleaved)
        return query, key

    def expected(query, key, cache, positions):
        return [reference.rotary_embedding_ref(x, *cache.chunk(2, 1), positions, 0, interleaved) for x in (query, key)]

    return Case(rotary_inputs, run, expected)


def gate_inputs(tokens: int) -> list[torch.Tensor]:
    return [normal(tokens, EXPERTS, dtype=torch.float32), normal(EXPERTS, dtype=torch.float32)]


def gate_results(tokens: int) -> list[torch.Tensor]:
    logits, _ = gate_inputs(tokens)
    indices, weights = reference.moe_topk_gate_forward(logits, TOP, False, 0, 2.5, 0)
    return [reference.sqrt_softplus_ref(logits), indices, weights, torch.randn_like(weights)]


def mapping(tokens: int) -> tuple[torch.Tensor, torch.Tensor]:
    pos_to_expert, _, _, slot_to_pos, *_ = moe.get_fused_mapping(gate_results(tokens)[1], EXPERTS, 0, 1)
    return slot_to_pos, pos_to_expert


def both(inputs: Callable[[int], list[torch.Tensor]], call: Callable[..., Any], ours: Any = moe) -> Case:
    """For an operator whose reference has the same name and arguments."""
    return Case(inputs, lambda *tensors: call(ours, *tensors), lambda *tensors: call(reference, *tensors))


def scaled_cast(operator: Callable[..., Any], fmt: str, size: Any, block: tuple[int, int], **flags: bool) -> Case:
    return Case(
        rows(HIDDEN), lambda x: operator(x, fmt, size, **flags), lambda x: reference.cast(x, fmt, block, **flags)
    )


def cast_back(fmt: str, group: int) -> Case:
    return Case(
        quantized(fmt, group),
        lambda *x: quant.per_token_cast_back(x, "bf16", group),
        lambda *x: reference.cast_back(x, "bf16", (1, group)),
    )


def transposition(dtype: torch.dtype) -> Case:
    return Case(lambda tokens: [normal(tokens, HIDDEN).to(dtype)], transpose.transpose, lambda x: x.T)


CASES = {
    "cast e4m3": Case(rows(HIDDEN), lambda x: quant.cast(x, torch.float8_e4m3fn), lambda x: x.to(torch.float8_e4m3fn)),
    "per_token_cast e4m3/128": scaled_cast(quant.per_token_cast, "e4m3", 128, (1, 128)),
    "per_token_cast e4m3/32 packed": scaled_cast(quant.per_token_cast, "e4m3", 32, (1, 32), **PACKED),
    "per_token_cast e2m1/32": scaled_cast(quant.per_token_cast, "e2m1", 32, (1, 32), round_sf=True),
    "per_block_cast 32": scaled_cast(quant.per_block_cast, "e4m3", (32, 32), (32, 32)),
    "per_block_cast 128": scaled_cast(quant.per_block_cast, "e4m3", (128, 128), (128, 128)),
    "per_channel_cast 32": scaled_cast(quant.per_channel_cast, "e4m3", 32, (32, 1)),
    "per_channel_cast 128": scaled_cast(quant.per_channel_cast, "e4m3", 128, (128, 1)),
    "per_channel_cast_and_transpose": Case(
        rows(HIDDEN),
        lambda x: quant.per_channel_cast_and_transpose(x, "e4m3", 128),
        lambda x: [reference.cast(x, "e4m3", (128, 1))[0].T],
    ),
    "cast_back e4m3/128": cast_back("e4m3", 128),
    "cast_back e2m1/32": cast_back("e2m1", 32),
    "swiglu_forward": Case(rows(2 * INNER), lambda x: quant.swiglu_forward(x, "bf16"), reference.swiglu_forward),
    "swiglu_forward + cast": Case(
        rows(2 * INNER),
        lambda x: quant.swiglu_forward_and_per_token_cast(x, "e4m3", 128),
        lambda x: reference.cast(reference.swiglu_forward(x), "e4m3", (1, 128)),
    ),
    "swiglu_backward": Case(
        rows(2 * INNER, INNER), lambda *x: quant.swiglu_backward(*x, "bf16"), reference.swiglu_backward
    ),
    "swiglu_backward + cast": Case(
        lambda t: [*quantized("e4m3", 128, 2 * INNER)(t), normal(t, INNER), normal(t, dtype=torch.float32)],
        lambda x, sf, g, w: quant.swiglu_backward_and_per_token_cast((x, sf), g, "e4m3", 128, None, w),
        lambda x, sf, g, w: reference.swiglu_backward(reference.cast_back((x, sf), "fp32", (1, 128)), g, None, w)[:1],
    ),
    "norm_forward": Case(
        norm_inputs, lambda *x: quant.norm_forward(*x, 1e-6)[0], lambda *x: reference.norm_forward_ref(*x, 1e-6)
    ),
    "norm_forward + residual": Case(
        lambda tokens: [*norm_inputs(tokens), normal(tokens, HIDDEN)],
        lambda x, w, r: quant.norm_forward(x, w, 1e-6, r, with_rstd=True),
        lambda x, w, r: reference.norm_forward_ref(x, w, 1e-6, r),
    ),
    "norm_forward + cast": Case(
        norm_inputs,
        lambda *x: quant.norm_forward_and_per_token_cast(*x, 1e-6, "e4m3", 32)[0],
        lambda *x: reference.cast(reference.norm_forward_ref(*x, 1e-6)[0], "e4m3", (1, 32)),
    ),
    "norm_backward": Case(
        lambda tokens: [normal(tokens, HIDDEN), *norm_inputs(tokens), normal(tokens, dtype=torch.float32)],
        quant.norm_backward,
        reference.norm_backward_ref,
    ),
    "apply_rotary": rotary(False),
    "apply_rotary interleaved": rotary(True),
    "transpose bf16": transposition(torch.bfloat16),
    "transpose e4m3": transposition(torch.float8_e4m3fn),
    "transpose fp32": transposition(torch.float32),
    "topk_gate": Case(
        rows(EXPERTS, dtype=torch.float32),
        lambda x: moe.topk_gate(x, TOP),
        lambda x: reference.stable_topk(x, TOP),
        rival=lambda x: torch.topk(x, TOP),
    ),
    "moe_topk_gate_forward": both(
        gate_inputs, lambda m, x, b: m.moe_topk_gate_forward(x, TOP, False, 0, 2.5, 0, bias=b)
    ),
    "moe_topk_gate_backward": both(gate_results, lambda m, *x: m.moe_topk_gate_backward(*x, 2.5)),
    "top2_sum_gate": both(
        gate_inputs, lambda m, *x: m.top2_sum_gate(*x, TOP, 4, 8, False, 0, 2.5, 0, 1, 0, 1, "sigmoid")
    ),
    "normalize_weight": both(lambda tokens: [gate_results(tokens)[2]], lambda m, x: m.normalize_weight(x)),
    "get_fused_mapping": Case(
        lambda tokens: [gate_results(tokens)[1]],
        lambda x: moe.get_fused_mapping(x, EXPERTS, x.numel(), 1)[:4],
        lambda x: x.flatten().sort().values,
    ),
    "expand_to_fused": both(lambda t: [normal(t, 2048), *mapping(t)], lambda m, *x: m.expand_to_fused(*x)),
    "reduce_fused": both(
        lambda t: [normal(t * TOP, 2048), gate_results(t)[2], mapping(t)[0]], lambda m, *x: m.reduce_fused(*x)
    ),
}


def flatten(results: Any) -> list[torch.Tensor]:
    return [each for part in results for each in flatten(part)] if isinstance(results, tuple | list) else [results]


def check(case: Case, inputs: list[torch.Tensor]) -> int:
    """Returns the bytes that a call must move. The tests are the stricter check; this one keeps a timing honest."""
    expected = flatten(case.expected(*inputs))
    results = flatten(case.run(*inputs))
    for result, wanted in zip(results, expected, strict=False):
        if result.shape != wanted.shape or not calc_diff(result.float(), wanted.float()) < 1e-5:
            raise AssertionError(f"a result of shape {tuple(result.shape)} differs from the reference")
    return count_bytes(inputs, results)


def seconds(function: Callable[..., Any], sets: list[list[torch.Tensor]], moved: int) -> float:
    turns = max(1, min(48, (1 << 30) // moved) // len(sets)) if sets[0][0].is_cuda else 1
    function(*sets[0])
    timer = make_timer(function, sets, turns)
    return statistics.median(timer() for _ in range(5))


def measure(case: Case, tokens: int) -> dict[str, float]:
    inputs = case.inputs(tokens)
    moved = check(case, inputs)
    count = min(MOST_SETS, -(-ROTATED_BYTES // count_bytes(inputs))) if inputs[0].is_cuda else 1
    sets = [inputs, *([tensor.clone() for tensor in inputs] for _ in range(count - 1))]
    result = {"bytes": moved, "seconds": seconds(case.run, sets, moved)}
    if case.rival:
        result["torch"] = seconds(case.rival, sets, moved)
    sources = [[inputs[0].new_zeros(max(1, moved // 8), dtype=torch.float32)] for _ in range(count)]
    result["copy"] = seconds(torch.neg, sources, moved)  # A kernel, since a graph would turn `clone` into a DMA.
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="run only the operators whose names contain one of these")
    parser.add_argument("--tokens", type=int, nargs="+", default=[8192, 64, 1])
    parser.add_argument("--json", type=argparse.FileType("w"), help="write the measurements here too")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(torch.cuda.get_device_name() if ops.get_device() == "cuda" else "CPU")
    print(f"{'tokens':>32}" + "".join(f"{tokens:>25}" for tokens in options.tokens))
    print(" " * 32 + f"{'us':>10}{'GB/s':>7}{'of copy':>8}" * len(options.tokens))
    records, failures = [], 0
    for name, case in CASES.items():
        if options.names and not any(part in name for part in options.names):
            continue
        line, notes = f"{name:32}", ""
        try:
            for tokens in options.tokens:
                result = measure(case, tokens)
                records.append({"name": name, "tokens": tokens, **result})
                time = result["seconds"]
                line += f"{time * 1e6:10.1f}{result['bytes'] / time / 1e9:7.0f}{result['copy'] / time:8.2f}"
                notes += f"  {result['torch'] / time:.1f}x torch" if "torch" in result else ""
        except Exception:
            failures += 1
            notes = "  FAILED\n" + traceback.format_exc(limit=-2)
        print(line + notes, flush=True)
    if options.json:
        json.dump(records, options.json, indent=1)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
