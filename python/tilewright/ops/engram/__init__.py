"""Engram: embeddings of hashed n-grams, the gate that adds them to a residual, and their optimiser's steps."""

from tilewright.ops.engram._gate import engram_gate_bwd, engram_gate_fwd
from tilewright.ops.engram._hash import engram_hash
from tilewright.ops.engram._optimizer import (
    engram_sinkhorn_finalize,
    engram_sinkhorn_momentum_update,
    engram_sinkhorn_step,
    engram_sinkhorn_step_reduce,
)
from tilewright.ops.engram._weights import fused_weight, grad_w_reduce

__all__ = [
    "engram_hash", "engram_gate_fwd", "engram_gate_bwd", "fused_weight", "grad_w_reduce",
    "engram_sinkhorn_momentum_update", "engram_sinkhorn_step", "engram_sinkhorn_step_reduce",
    "engram_sinkhorn_finalize",
]  # fmt: skip
