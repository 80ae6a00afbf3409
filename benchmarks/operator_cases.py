"""What benchmarks/operators.py measures: each operator's inputs, its call and its reference."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from tilewright import ops
from tilewright.ops import moe, quant
from tilewright.ops import torch as reference

HIDDEN, INNER, EXPERTS, TOP, STREAMS = 7168, 4096, 256, 8, 4
PACKED = {"use_tma_aligned_col_major_sf": True, "round_sf": True, "use_packed_ue8m0": True}


class Case(NamedTuple):
    inputs: Callable[[int], list[torch.Tensor]]
    run: Callable[..., Any]  # Of a library and the inputs. It returns all that is written.
    expected: Callable[..., Any] | None = None  # Without one, the two libraries are compared with each other.
    rival: Callable[..., Any] | None = None
    is_captured: bool = True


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
    def run(library, query, key, cache, positions):
        library.transform.apply_rotary(query, cache, key, positions, interleaved)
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


def both(inputs: Callable[[int], list[torch.Tensor]], call: Callable[..., Any]) -> Case:
    """For an operator whose reference has the same name and arguments."""
    return Case(inputs, lambda m, *x: call(m.moe, *x), lambda *x: call(reference, *x))


def scaled_cast(name: str, fmt: str, size: Any, block: tuple[int, int], **flags: bool) -> Case:
    return Case(
        rows(HIDDEN),
        lambda m, x: getattr(m.quant, name)(x, fmt, size, **flags),
        lambda x: reference.cast(x, fmt, block, **flags),
    )


def cast_back(fmt: str, group: int) -> Case:
    return Case(
        quantized(fmt, group),
        lambda m, *x: m.quant.per_token_cast_back(x, "bf16", group),
        lambda *x: reference.cast_back(x, "bf16", (1, group)),
    )


def transposition(dtype: torch.dtype) -> Case:
    return Case(
        lambda tokens: [normal(tokens, HIDDEN).to(dtype)],
        lambda m, x: m.transpose.transpose(x),
        lambda x: x.T,
    )


def shaped(*shapes: str) -> Callable[[int], list[torch.Tensor]]:
    """A letter is a size. A leading "*" means bfloat16, and "+" a positive float32."""

    def inputs(tokens: int) -> list[torch.Tensor]:
        sizes = {"t": tokens, "s": STREAMS, "k": STREAMS + 1, "h": HIDDEN, "c": STREAMS**2, "p": 24, "n": 16}
        sizes |= {"f": STREAMS * HIDDEN, "r": 32 * tokens, "d": 256, "b": 132, "1": 1, "3": 3}
        dtypes = [torch.bfloat16 if shape[0] == "*" else torch.float32 for shape in shapes]
        tensors = [
            normal(*map(sizes.get, shape.lstrip("*+")), dtype=dtype)
            for shape, dtype in zip(shapes, dtypes, strict=True)
        ]
        return [
            tensor.abs() + 0.5 if shape[0] == "+" else tensor for shape, tensor in zip(shapes, tensors, strict=True)
        ]

    return inputs


def filling(name: str, inputs: str, outputs: str, *numbers: float, updated: int = 0) -> Case:
    """An operator that fills tensors. The last `updated` inputs are written too."""
    family = "mhc" if "mhc" in name else "engram"
    blanks: dict[int, list[torch.Tensor]] = {}

    def make(tokens: int) -> list[torch.Tensor]:
        tensors = shaped(*inputs.split())(tokens)
        blanks[tensors[0].numel()] = [tensor.to("meta") for tensor in shaped(*outputs.split())(tokens)]
        return tensors

    def run(library, *tensors):
        results = [torch.empty_like(blank, device=tensors[0].device) for blank in blanks[tensors[0].numel()]]
        returned = getattr(getattr(library, family), name)(*tensors, *results, *numbers)
        return [*tensors[len(tensors) - updated :], *results, *([] if returned is None else [returned])]

    return Case(make, run)


def engram_gradient_inputs(tokens: int) -> list[torch.Tensor]:
    gradient, *inputs = shaped("*tsh", "*tsh", "*tkh", "sh")(tokens)
    return [gradient, *inputs, *ops.engram.engram_gate_fwd(*inputs, 1e-6, 1e-6)[1:]]


def hash_inputs(tokens: int) -> list[torch.Tensor]:
    shapes = (tokens, 3), (2, 3), (2, 2, 8), (2, 16)
    ids, multipliers, sizes, offsets = (torch.randint(10**5, 10**6, shape, device=ops.get_device()) for shape in shapes)
    return [ids.int(), multipliers, sizes.int(), offsets.int()]


def engram_backward(library, *inputs):
    return library.engram.engram_gate_bwd(*inputs, 1e-6)[:2]


def head_backward(library, *inputs):
    results = torch.empty_like(inputs[0]), inputs[0].new_empty(132, 1), inputs[0].new_empty(132, STREAMS)
    library.mhc.mhc_head_compute_mix_bwd(*inputs, *results, 132)
    return results[0]


def split_backward_inputs(tokens: int) -> list[torch.Tensor]:
    *gradients, mixes, scale, base = shaped("ts", "ts", "tc", "tp", "3", "p")(tokens)
    return [
        *gradients,
        mixes,
        2 * torch.sigmoid(mixes * scale[1] + base)[:, STREAMS : 2 * STREAMS].contiguous(),
        scale,
        base,
    ]


def split_backward(library, *inputs):
    results = [torch.empty_like(inputs[index]) for index in (3, 5, 6)]
    library.mhc.mhc_pre_split_mixes_bwd(*inputs, *results, 2.0)
    return results


def recompute(library, residual, *tensors):
    lists = [list(tensors[kind::4]) for kind in range(4)]
    inputs, residuals = [torch.empty_like(x) for x in lists[1]], [torch.empty_like(residual) for _ in lists[1]]
    library.mhc.mhc_multilayer_recompute(residual, *lists, inputs, residuals)
    return inputs, residuals


def heads(tokens: int) -> list[torch.Tensor]:
    return [normal(1, tokens, count, 128).transpose(1, 2) for count in (32, 8, 8)]


def torch_attention(q, k, v):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def gradients(attention: Callable[..., Any]) -> Callable[..., Any]:
    def run(*inputs):
        leaves = [x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(attention(*leaves), leaves, inputs[0])

    return run


def scaled_operands(tokens: int) -> list[torch.Tensor]:
    weight = quant.per_block_cast(normal(INNER, HIDDEN), "e4m3", (128, 128))
    return [*quant.per_token_cast(normal(tokens, HIDDEN), "e4m3", 128, use_tma_aligned_col_major_sf=True), *weight]


def scaled_product(x, x_sf, w, w_sf):
    return reference.cast_back((x, x_sf), "bf16", (1, 128)) @ reference.cast_back((w, w_sf), "bf16", (128, 128)).T


CASES = {
    "cast e4m3": Case(
        rows(HIDDEN), lambda m, x: m.quant.cast(x, torch.float8_e4m3fn), lambda x: x.to(torch.float8_e4m3fn)
    ),
    "per_token_cast e4m3/128": scaled_cast("per_token_cast", "e4m3", 128, (1, 128)),
    "per_token_cast e4m3/32 packed": scaled_cast("per_token_cast", "e4m3", 32, (1, 32), **PACKED),
    "per_token_cast e2m1/32": scaled_cast("per_token_cast", "e2m1", 32, (1, 32), round_sf=True),
    "per_block_cast 32": scaled_cast("per_block_cast", "e4m3", (32, 32), (32, 32)),
    "per_block_cast 128": scaled_cast("per_block_cast", "e4m3", (128, 128), (128, 128)),
    "per_channel_cast 32": scaled_cast("per_channel_cast", "e4m3", 32, (32, 1)),
    "per_channel_cast 128": scaled_cast("per_channel_cast", "e4m3", 128, (128, 1)),
    "per_channel_cast_and_transpose": Case(
        rows(HIDDEN),
        lambda m, x: m.quant.per_channel_cast_and_transpose(x, "e4m3", 128),
        lambda x: [reference.cast(x, "e4m3", (128, 1))[0].T],
    ),
    "cast_back e4m3/128": cast_back("e4m3", 128),
    "cast_back e2m1/32": cast_back("e2m1", 32),
    "swiglu_forward": Case(rows(2 * INNER), lambda m, x: m.quant.swiglu_forward(x, "bf16"), reference.swiglu_forward),
    "swiglu_forward + cast": Case(
        rows(2 * INNER),
        lambda m, x: m.quant.swiglu_forward_and_per_token_cast(x, "e4m3", 128),
        lambda x: reference.cast(reference.swiglu_forward(x), "e4m3", (1, 128)),
    ),
    "swiglu_backward": Case(
        rows(2 * INNER, INNER), lambda m, *x: m.quant.swiglu_backward(*x, "bf16"), reference.swiglu_backward
    ),
    "swiglu_backward + cast": Case(
        lambda t: [*quantized("e4m3", 128, 2 * INNER)(t), normal(t, INNER), normal(t, dtype=torch.float32)],
        lambda m, x, sf, g, w: m.quant.swiglu_backward_and_per_token_cast((x, sf), g, "e4m3", 128, None, w),
        lambda x, sf, g, w: reference.swiglu_backward(reference.cast_back((x, sf), "fp32", (1, 128)), g, None, w)[:1],
    ),
    "norm_forward": Case(
        norm_inputs, lambda m, *x: m.quant.norm_forward(*x, 1e-6)[0], lambda *x: reference.norm_forward_ref(*x, 1e-6)
    ),
    "norm_forward + residual": Case(
        lambda tokens: [*norm_inputs(tokens), normal(tokens, HIDDEN)],
        lambda m, x, w, r: m.quant.norm_forward(x, w, 1e-6, r, with_rstd=True),
        lambda x, w, r: reference.norm_forward_ref(x, w, 1e-6, r),
    ),
    "norm_forward + cast": Case(
        norm_inputs,
        lambda m, *x: m.quant.norm_forward_and_per_token_cast(*x, 1e-6, "e4m3", 32)[0],
        lambda *x: reference.cast(reference.norm_forward_ref(*x, 1e-6)[0], "e4m3", (1, 32)),
    ),
    "norm_backward": Case(
        lambda tokens: [normal(tokens, HIDDEN), *norm_inputs(tokens), normal(tokens, dtype=torch.float32)],
        lambda m, *x: m.quant.norm_backward(*x),
        reference.norm_backward_ref,
    ),
    "apply_rotary": rotary(False),
    "apply_rotary interleaved": rotary(True),
    "transpose bf16": transposition(torch.bfloat16),
    "transpose e4m3": transposition(torch.float8_e4m3fn),
    "transpose fp32": transposition(torch.float32),
    "topk_gate": Case(
        rows(EXPERTS, dtype=torch.float32),
        lambda m, x: m.moe.topk_gate(x, TOP),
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
        lambda m, x: m.moe.get_fused_mapping(x, EXPERTS, x.numel(), 1)[:4],
        lambda x: x.flatten().sort().values,
    ),
    "expand_to_fused": both(lambda t: [normal(t, 2048), *mapping(t)], lambda m, *x: m.expand_to_fused(*x)),
    "reduce_fused": both(
        lambda t: [normal(t * TOP, 2048), gate_results(t)[2], mapping(t)[0]],
        lambda m, *x: m.reduce_fused(*x),
    ),
    "engram_hash": Case(hash_inputs, lambda m, *x: m.engram.engram_hash(*x)),
    "engram_gate_fwd": Case(shaped("*tsh", "*tkh", "sh"), lambda m, *x: m.engram.engram_gate_fwd(*x, 1e-6, 1e-6)),
    "engram_gate_bwd": Case(engram_gradient_inputs, engram_backward),
    "fused_weight": filling("fused_weight", "*sh *sh", ""),
    "grad_w_reduce": filling("grad_w_reduce", "bsh *sh *sh sh sh", "", updated=2),
    "engram_sinkhorn_momentum_update": filling("engram_sinkhorn_momentum_update", "*rd rd", "", 0.9, updated=1),
    "engram_sinkhorn_step": Case(shaped("rd", "+r", "+d"), lambda m, *x: m.engram.engram_sinkhorn_step(*x, 1e-6)[0]),
    "engram_sinkhorn_finalize": filling("engram_sinkhorn_finalize", "rd +r +d", "", 1e-6, 2.0),
    "expand_to_mhc_fwd": filling("expand_to_mhc_fwd", "*th", "*tsh"),
    "expand_to_mhc_bwd": filling("expand_to_mhc_bwd", "*tsh", "*th"),
    "mhc_pre_apply_mix_fwd": filling("mhc_pre_apply_mix_fwd", "*tsh ts", "*th"),
    "mhc_pre_apply_mix_bwd": filling("mhc_pre_apply_mix_bwd", "*th *tsh ts *tsh", "", updated=1),
    "mhc_post_fwd": filling("mhc_post_fwd", "*1th *1tsh 1ts1 1tss", ""),
    "mhc_post_bwd": Case(shaped("*1th", "*1tsh", "1ts1", "1tss", "*1tsh"), lambda m, *x: m.mhc.mhc_post_bwd(*x)),
    "mhc_sinkhorn_fwd": filling("mhc_sinkhorn_fwd", "tss", "tss", 10, 1e-6),
    "mhc_sinkhorn_bwd": filling("mhc_sinkhorn_bwd", "tss tss", "tss", 10, 1e-6),
    "mhc_pre_split_mixes_fwd": filling("mhc_pre_split_mixes_fwd", "tp 3 p", "ts ts tc", 2.0, 1e-6),
    "mhc_pre_split_mixes_bwd": Case(split_backward_inputs, split_backward),
    "mhc_head_compute_mix_fwd": filling("mhc_head_compute_mix_fwd", "ts 1 s", "ts", 1e-6),
    "mhc_head_compute_mix_bwd": Case(shaped("ts", "ts", "1", "s"), head_backward),
    "mhc_fn_normw_merge_fwd": filling("mhc_fn_normw_merge_fwd", "pf f", "pf"),
    "mhc_fn_normw_merge_bwd": filling("mhc_fn_normw_merge_bwd", "pf f pf pf f", "", updated=2),
    "mhc_reduce_partials_and_rmsnorm_fwd": filling(
        "mhc_reduce_partials_and_rmsnorm_fwd", "nt1p +nt1", "t1p t1 tp", 16, 1e-6, 16
    ),
    "mhc_reduce_partials_and_rmsnorm_bwd": filling(
        "mhc_reduce_partials_and_rmsnorm_bwd", "tp t1p +t1", "t1p t1", 16, 1e-6
    ),
    "mhc_pre_big_fuse_fwd": filling("mhc_pre_big_fuse_fwd", "ntp +nt 3 p *tsh", "ts tc *th", 1.0, 1e-6, 1e-6, 2.0, 10),
    "mhc_multilayer_recompute": Case(shaped("*tsh", *["ts1", "*th", "ts1", "tss"] * 4), recompute, is_captured=False),
    "matmul bf16": Case(
        lambda tokens: [normal(tokens, HIDDEN), normal(INNER, HIDDEN)],
        lambda m, x, w: m.matmul(x, w.T),
        torch.nn.functional.linear,
        rival=torch.nn.functional.linear,
    ),
    "matmul e4m3 scaled": Case(
        scaled_operands, lambda m, x, x_sf, w, w_sf: m.matmul((x, x_sf), (w.T, w_sf.T)), scaled_product
    ),
    "attention": Case(heads, lambda m, *x: m.attention(*x, True), torch_attention, rival=torch_attention),
    "attention + backward": Case(
        heads,
        lambda m, *x: gradients(lambda *leaves: m.attention(*leaves, True))(*x),
        rival=gradients(torch_attention),
        is_captured=False,
    ),
}
