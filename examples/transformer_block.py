"""Trains a transformer block made of `tilewright.ops` beside its twin in plain torch, and compares their losses.

python examples/transformer_block.py                           # on a GPU, under torch.compile
torchrun --nproc-per-node 2 examples/transformer_block.py      # data parallel
"""

import os

import torch
from torch.nn import functional

from tilewright import ops

HIDDEN, HEADS, KEY_HEADS, WIDTH, INNER = 128, 4, 2, 32, 256
BATCH, LENGTH, STEPS = 2, 48, 8
TOLERANCE = 2e-3  # Of each loss. The block computes in bfloat16, and its twin in float32.


class Block(torch.nn.Module):
    """Parameters are float32, and are rounded for each step."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        shapes = (
            ((HEADS + 2 * KEY_HEADS) * WIDTH, HIDDEN),
            (HIDDEN, HEADS * WIDTH),
            (2 * INNER, HIDDEN),
            (HIDDEN, INNER),
        )
        self.matrices = torch.nn.ParameterList(torch.randn(shape) * shape[1] ** -0.5 for shape in shapes)
        self.gains = torch.nn.ParameterList(torch.ones(HIDDEN) for _ in range(2))
        angles = torch.outer(torch.arange(LENGTH), 1e4 ** (-torch.arange(0, WIDTH, 2) / WIDTH))
        self.register_buffer("rotations", torch.cat([angles.cos(), angles.sin()], dim=1))

    def forward(self, x):
        to_heads, from_heads, to_inner, from_inner = (matrix.bfloat16().T for matrix in self.matrices)
        normed, _, residual = ops.quant.norm_forward(x.bfloat16(), self.gains[0].bfloat16(), 1e-6)
        heads = ops.matmul(normed, to_heads).unflatten(2, (-1, WIDTH))
        ops.transform.apply_rotary(heads[:, :, : HEADS + KEY_HEADS], self.rotations)
        mixed = ops.attention(*heads.transpose(1, 2).split([HEADS, KEY_HEADS, KEY_HEADS], dim=1), causal=True)
        update = ops.matmul(mixed.transpose(1, 2).flatten(2), from_heads)
        normed, _, residual = ops.quant.norm_forward(update, self.gains[1].bfloat16(), 1e-6, residual)
        inner = ops.quant.swiglu_forward(ops.matmul(normed.flatten(0, 1), to_inner), "bf16")
        return residual + ops.matmul(inner, from_inner).view(x.shape)


class Twin(Block):
    def forward(self, x):
        to_heads, from_heads, to_inner, from_inner = (matrix.T for matrix in self.matrices)
        heads = (functional.rms_norm(x, [HIDDEN], self.gains[0], 1e-6) @ to_heads).unflatten(2, (-1, WIDTH))
        q, k, v = heads.split([HEADS, KEY_HEADS, KEY_HEADS], dim=2)
        q, k = (ops.torch.rotary_embedding_ref(each, *self.rotations.chunk(2, dim=1)) for each in (q, k))
        by_head = (each.transpose(1, 2) for each in (q, k, v))
        mixed = functional.scaled_dot_product_attention(*by_head, is_causal=True, enable_gqa=True)
        x = x + mixed.transpose(1, 2).flatten(2) @ from_heads
        gate, up = (functional.rms_norm(x, [HIDDEN], self.gains[1], 1e-6) @ to_inner).chunk(2, dim=2)
        return x + (functional.silu(gate) * up) @ from_inner


def train(model, device, rank):
    """The loss at each step of learning to repeat the previous token."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    x = torch.randn(BATCH, LENGTH, HIDDEN, generator=torch.Generator().manual_seed(1 + rank)).to(device)
    losses = []
    for _ in range(STEPS):
        loss = functional.mse_loss(model(x).float(), x.roll(1, dims=1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main():
    rank, is_parallel = int(os.environ.get("RANK", "0")), "RANK" in os.environ
    on_gpu = torch.cuda.device_count() >= int(os.environ.get("WORLD_SIZE", "1"))
    device = torch.device("cuda", rank) if on_gpu else torch.device("cpu")
    models = [Block().to(device), Twin().to(device)]
    if is_parallel:
        torch.distributed.init_process_group("nccl" if on_gpu else "gloo")
        models = [torch.nn.parallel.DistributedDataParallel(model) for model in models]
    elif on_gpu:
        models[0] = torch.compile(models[0], fullgraph=True)
    losses, expected = (train(model, device, rank) for model in models)
    if is_parallel:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close(losses, expected, rtol=TOLERANCE, atol=0)
    worst = max(abs(ours / theirs - 1) for ours, theirs in zip(losses, expected, strict=True))
    print(f"Rank {rank}: the loss went from {losses[0]:.3f} to {losses[-1]:.3f}, within {worst:.0e} of torch's.")


if __name__ == "__main__":
    main()
