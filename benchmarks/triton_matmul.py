"""The Triton peer for GEMM: persistent blocks, tensor descriptors and a banded tile order."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

TILE_M, TILE_N, TILE_K, BAND = 128, 256, 64, 8


@triton.jit
def _kernel(a, b, c, m, n, k, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr, BAND: tl.constexpr):
    rows, columns = tl.cdiv(m, TM), tl.cdiv(n, TN)
    for tile in tl.range(tl.program_id(0), rows * columns, tl.num_programs(0), flatten=True):
        top = tile // (BAND * columns) * BAND
        height = tl.minimum(rows - top, BAND)
        row, column = top + tile % (BAND * columns) % height, tile % (BAND * columns) // height
        total = tl.zeros((TM, TN), tl.float32)
        for step in range(tl.cdiv(k, TK)):
            total = tl.dot(a.load([row * TM, step * TK]), b.load([step * TK, column * TN]), total)
        c.store([row * TM, column * TN], total.to(c.dtype))


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    boxes = (a, [TILE_M, TILE_K]), (b, [TILE_K, TILE_N]), (c, [TILE_M, TILE_N])
    descriptors = [TensorDescriptor.from_tensor(tensor, box) for tensor, box in boxes]
    grid = (torch.cuda.get_device_properties(a.device).multi_processor_count,)
    _kernel[grid](*descriptors, m, n, k, TILE_M, TILE_N, TILE_K, BAND, num_warps=8, num_stages=3)
    return c
