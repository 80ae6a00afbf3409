"""Operators and kernels under autograd and torch.compile."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from operator_support import DEVICE, PACKED, floats, normal, refuses, same, same_gradients, with_gradients

import tilewright
import tilewright.language as T
from tilewright.ops import modeling, moe, quant, transform, transpose
from tilewright.ops import torch as reference

# On a CPU, Inductor would spend a minute in the C++ compiler. This back end does all of the tracing too.
BACK_END = "inductor" if DEVICE == "cuda" else "aot_eager"


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, backend=BACK_END, **options)


def test_gradients_of_the_norm_and_swiglu():
    def ours(x, weight, residual, weights):
        out, _, total = quant.norm_forward(x, weight, 1e-6, residual, 2.0)
        return quant.swiglu_forward(out.flatten(0, 1), "fp32", None, weights, 1.5, 1.0), total

    def theirs(x, weight, residual, weights):
        out, _, total = reference.norm_forward_ref(x, weight, 1e-6, residual, 2.0)
        return reference.swiglu_forward(out.flatten(0, 1), None, weights, 1.5, 1.0), total

    same_gradients(ours, theirs, (floats(2, 5, 48), floats(48), floats(2, 5, 48), floats(10)), 1e-12)


def rotated(x, cache):
    both = x * 2
    transform.apply_rotary(both[:, :3], cache, both[:, 3:4], seqlen_offset=1)
    return both


def test_gradients_of_rotary_views():
    cache = floats(9, 16)

    def theirs(x):
        return torch.cat([reference.rotary_embedding_ref(x[:, :4] * 2, *cache.chunk(2, 1), None, 1), x[:, 4:] * 2], 1)

    same_gradients(lambda x: rotated(x, cache), theirs, [floats(7, 5, 16)], 1e-13)
    leaf = floats(7, 5, 16).requires_grad_()
    before = leaf.detach().clone()
    with refuses("query"):
        transform.apply_rotary(leaf[:, :3], cache)
    same(leaf.detach(), before)


def test_gradients_of_casts_and_transposes():
    same_gradients(
        lambda x: transpose.transpose(quant.cast(x, torch.bfloat16)), lambda x: x.bfloat16().T, [floats(9, 20)], 0
    )


def test_gradients_through_a_mixture_of_experts():
    def ours(x, logits):
        chosen, weights = moe.moe_topk_gate_forward(logits, 2, False, 0, 2.5, 0)
        pos_to_expert, _, _, slot_to_pos, *_ = moe.get_fused_mapping(chosen, 8, 0, 4)
        rows = moe.expand_to_fused(x, slot_to_pos, pos_to_expert) * pos_to_expert[:, None]
        return moe.reduce_fused(rows, weights, slot_to_pos)

    def theirs(x, logits):
        scores, chosen = torch.nn.functional.softplus(logits).sqrt().topk(2)
        return x * (2.5 * scores / scores.sum(1, keepdim=True) * chosen).sum(1, keepdim=True)

    same_gradients(ours, theirs, (floats(11, 24), floats(11, 8)), 1e-11)


def test_compiled_operators_serve_every_token_count_with_one_graph():
    def layer(x, weight):
        pair = quant.per_token_cast(quant.norm_forward(x, weight, 1e-6)[0], "e4m3", 32, **PACKED)
        restored = quant.per_token_cast_back(pair, "bf16", 32)
        return pair[0], restored, moe.topk_gate(restored, 3)

    fast, weight = compiled(layer, dynamic=True), normal(128)
    for tokens, stance in ((12, "default"), (37, "fail_on_recompile")):
        x = normal(tokens, 128)
        with torch.compiler.set_stance(stance):
            same(fast(x, weight), layer(x, weight))


def test_compiled_gradients_are_the_eager_ones():
    cache = floats(9, 16)

    def layer(x, fn, scale, base):
        layer_input, mixes = modeling.mhc.mhc_pre(x, fn, scale, base)
        return modeling.mhc.mhc_post(layer_input, x, *mixes)

    for function, inputs in (
        (lambda x: rotated(x, cache), [floats(7, 5, 16)]),
        (layer, (normal(5, 4, 72), floats(24, 288), floats(3), floats(24))),
    ):
        same(with_gradients(compiled(function), inputs), with_gradients(function, inputs))


@tilewright.jit(out_idx=[2])
def _pair_sums():
    count = T.dynamic("count")

    @T.prim_func
    def pair_sums(
        x: T.Tensor((count,), "float32"),
        calls: T.Tensor((1,), "int32"),
        out: T.Tensor((T.ceildiv(count, 2),), "float32"),
        factor: T.float32,
    ):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                out[i] = (x[2 * i] + x[2 * i + 1]) * factor
            for i in T.Parallel(1):
                calls[i] += 1

    return pair_sums


@tilewright.jit
def _doubled(x):
    count = T.const("count")
    x: T.Tensor((count,), "float32")
    out = T.empty((count,), "float32")
    with T.Kernel(1, threads=32):
        for i in T.Parallel(count):
            out[i] = 2 * x[i]
    return out


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_kernel_is_a_custom_operator_with_its_shapes_and_writes(dynamic):
    kernel, calls = _pair_sums(), torch.zeros(1, dtype=torch.int32, device=DEVICE)
    fast = compiled(lambda x: kernel(_doubled(x + 1), calls, 0.5) + 1, dynamic=dynamic)
    for count in (5, 8):
        x = torch.arange(count, dtype=torch.float32, device=DEVICE)
        assert fast(x).tolist() == {5: [4, 8, 6], 8: [4, 8, 12, 16]}[count]
    assert calls.item() == 2


@tilewright.jit(out_idx=[1])
def _shifter(count, shift, dtype=T.float32):
    assert isinstance(dtype, T.dtype)

    @T.prim_func
    def shifter(x: T.Tensor((count,), dtype), out: T.Tensor((count,), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(count):
                out[i] = x[i] + shift

    return shifter


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_factory_can_be_called_inside_a_graph(dynamic):
    def both(x, shift):
        first, second = _shifter(len(x), shift), _shifter(x.shape[0], shift=10.5, dtype=T.float32)
        return second(first(x) * 2)

    fast = compiled(both, dynamic=dynamic)
    for count, shift in [(2, 1), (3, 1), (3, 4), (2, 1)]:
        assert fast(torch.ones(count, device=DEVICE), shift).tolist() == [12.5 + 2 * shift] * count


def test_a_kernel_that_is_made_inside_a_graph_serves_outside_it():
    x = torch.ones(2, device=DEVICE)
    _, kernel = compiled(lambda x: (x + 1, _shifter(2, 1)))(x)
    assert kernel(x).tolist() == [2, 2]
    assert kernel.out_idx == [1]


@tilewright.jit
def _counted(start: T.int32, threads=32):
    out = T.empty((3,), "int32")
    with T.Kernel(1, threads=threads):
        for i in T.Parallel(3):
            out[i] = start + i
    return out


def test_a_kernel_that_takes_no_tensor():
    fast = compiled(lambda start: _counted(start) * 2, dynamic=True)
    assert [fast(start).tolist() for start in (2, 5)] == [[4, 6, 8], [10, 12, 14]]


def test_a_tuned_factory_stays_in_the_graph(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))  # A remembered choice would not be checked again.
    checked = []

    def shifted(x):
        checked.append(x.sum().item())  # This needs a tensor that has memory.
        return x + 1

    tuned = tilewright.autotune(configs=[{"shift": 2}, {"shift": 1}], ref_prog=shifted, warmup=1, rep=1)(_shifter)
    assert compiled(lambda x: tuned(2)(x * 2) + 1)(torch.ones(2, device=DEVICE)).tolist() == [4, 4]
    assert checked


@pytest.mark.filterwarnings("error:Dynamo")
def test_a_search_on_the_callers_tensors_happens_outside_the_graph():
    @tilewright.autotune(configs=[{"threads": 32}], warmup=1, rep=1)
    @tilewright.jit
    def doubled(x, threads=64):
        x: T.Tensor((2,), T.float32)
        y = T.empty((2,), T.float32)
        with T.Kernel(1, threads=threads):
            for i in T.Parallel(2):
                y[i] = x[i] * 2
        return y

    fast = torch.compile(lambda x: doubled(x + 1) + 1, backend=BACK_END)
    assert fast(torch.ones(2, device=DEVICE)).tolist() == [5, 5]


@pytest.mark.parametrize("source_type, result_type", [("int4", "int32"), ("int32", "int4"), ("float32x2", "float32x2")])
def test_the_shape_function_counts_packed_and_vector_elements(source_type, result_type):
    count = T.dynamic("count")

    @T.prim_func
    def convert(x: T.Tensor((2, count), source_type), out: T.Tensor((2, count), result_type)):
        with T.Kernel(1, threads=1):
            for i, j in T.grid(2, count):
                out[i, j] = x[i, j]

    kernel = tilewright.compile(convert, out_idx=1)
    x = torch.ones(2, 6, dtype=T.dtype(source_type).with_lanes(1).as_torch(), device=DEVICE)
    with torch._subclasses.FakeTensorMode() as mode:
        predicted = kernel(mode.from_tensor(x))
    assert (predicted.shape, predicted.dtype) == (kernel(x).shape, kernel(x).dtype)


def train_the_example(*launcher, **environment):
    """The example itself compares each loss with that of its twin."""
    script = Path(__file__).parents[2] / "examples" / "transformer_block.py"
    command = [sys.executable, *launcher, script]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.gpu
def test_a_transformer_block_trains_under_torch_compile():
    assert "of torch's" in train_the_example()


def test_two_ranks_train_a_transformer_block_and_compile_each_kernel_once(tmp_path):
    compiler, log = tmp_path / "cc", tmp_path / "log"
    # It notes a checksum of each library that it makes.
    note = f'for each; do [ "$last" != -o ] || cksum < "$each" >> {log}; last=$each; done'
    compiler.write_text(f'#!/bin/sh\ncc "$@" || exit\n{note}\n')
    compiler.chmod(0o755)
    environment = {"CC": str(compiler), "TILEWRIGHT_CACHE_DIR": str(tmp_path / "cache"), "CUDA_VISIBLE_DEVICES": ""}
    output = train_the_example("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", **environment)
    assert output.count("of torch's") == 2
    built = log.read_text().splitlines()
    assert len(built) == len(set(built)) >= 10
