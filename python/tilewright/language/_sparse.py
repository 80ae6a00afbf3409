"""Products with a 2:4 sparse operand."""

from __future__ import annotations

from tilewright.language._buffers import Buffer, Tile, buffer_of, region
from tilewright.language._context import program
from tilewright.language._hints import Annotations
from tilewright.language._tiles import GemmWarpPolicy, gemm
from tilewright.language._types import dtype
from tilewright.language._values import Value

__all__ = ["gemm_sp"]

# How many values are kept of each group, and the size of a group.
GROUP_CONFIG = {
    dtype(name): (1, 2) if dtype(name).bits == 32 else (2, 4)
    for name in ("float32", "float16", "bfloat16", "int8", "uint8", "float8_e4m3", "float8_e4m3fn", "float8_e5m2")
}


def get_e_factor(a_dtype: object, meta_dtype: object) -> int:
    """How many dense elements one element of the metadata describes."""
    return GROUP_CONFIG[dtype(a_dtype)][1] * dtype(meta_dtype).bits // 4


def get_e_replicate_factor(a_dtype: object) -> int:
    """How many lanes hold each element of the metadata in a sparse tensor-core instruction."""
    return 2 if dtype(a_dtype).bits > 8 else 1


def gemm_sp(
    A_sparse: Tile,
    E: Tile,
    B: Tile,
    C: Tile,
    transpose_A: bool = False,
    transpose_E: bool = False,
    transpose_B: bool = False,
    policy: int = GemmWarpPolicy.Square,
    clear_accum: Value = False,
    wg_wait: int = 0,
    annotations: Annotations = None,
) -> None:
    """T.gemm, where A keeps two values of every four along K and `E` says which.

    A is expanded in shared memory first, so this is no faster than a dense product.
    """
    dense = program().expand_sparse(region(A_sparse), region(E), bool(transpose_A), bool(transpose_E))
    gemm(Buffer(dense, buffer_of(A_sparse).dtype), B, C, False, transpose_B, policy, clear_accum, None, annotations)
