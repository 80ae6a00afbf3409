"""Re-expressing e2m1 as e4m3 with coarser scales, which loses nothing while the finer scales are close enough."""

from typing import Any

import tilewright.language as T
from tilewright.ops._checks import check_choice, require
from tilewright.ops._launch import kernel_factory, strided
from tilewright.ops._tiling import tile_matrix
from tilewright.ops.quant._scaling import QuantTensor, Scaling, check_block, output_scaling, read_quantized
from tilewright.ops.quant._tile_scales import block_maxima, exponent_of, from_exponent, scale_at, store_scales

_HEADROOM = 6  # 6 * 2^6 is the last such product that e4m3 holds.


@kernel_factory
def _kernel(hidden: int, source: Scaling, scaling: Scaling) -> Any:
    tokens = T.dynamic("tokens")
    tiling = tile_matrix(hidden, scaling.block, 8192)
    down, across = scaling.block

    @T.prim_func
    def cast_lossless(
        x: strided("x", (tokens, hidden), source.dtype),
        x_sf: source.declare("x_sf", tokens, hidden),
        out: T.Tensor((tokens, hidden), scaling.dtype),
        sf: scaling.declare("sf", tokens, hidden),
    ) -> None:
        with T.Kernel(tiling.blocks(tokens), threads=tiling.threads) as block:
            top, left = tiling.corner(block)
            codes = T.alloc_fragment(tiling.shape, x.dtype)
            fine = T.alloc_fragment(tiling.shape, T.float32)
            T.copy(x[top, left], codes)
            for i, j in T.Parallel(*tiling.shape):
                exists = top + i < tokens and left + j < hidden
                fine[i, j] = T.Select(exists, scale_at(x_sf, source, top + i, left + j), 0.0)
            coarse = block_maxima(fine, scaling.block)
            factors = T.alloc_fragment(coarse.shape, T.float32)
            for i, j in T.Parallel(*coarse.shape):
                exponent = T.max(exponent_of(coarse[i, j]) - _HEADROOM, 1)
                coarse[i, j] = from_exponent(exponent)
                factors[i, j] = from_exponent(254 - exponent)
            store_scales(coarse, sf, scaling, top, left)
            for i, j in T.Parallel(*tiling.shape):
                out[top + i, left + j] = T.float32(codes[i, j]) * (fine[i, j] * factors[i // down, j // across])

    return cast_lossless


def per_block_cast_lossless(
    x: QuantTensor,
    fmt: str,
    x_block_size: tuple[int, int],
    out_block_size: tuple[int, int],
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
) -> QuantTensor:
    """e2m1 with power-of-two scales, as e4m3. A block's scale is the largest within it, divided by 64.

    It is exact while the scales within a block differ by at most 2^14. Values with smaller scales are rounded.
    """
    check_choice("fmt", fmt, ("e4m3",))
    data, x_sf, source, tokens, hidden = read_quantized("x", x, check_block("x_block_size", x_block_size))
    require(source.fmt == "e2m1", "`x` must hold e2m1")
    scaling = output_scaling(
        fmt, check_block("out_block_size", out_block_size), use_tma_aligned_col_major_sf, round_sf, use_packed_ue8m0
    )
    out, scales = scaling.new_data(data, tokens, hidden), scaling.new_scales(data, tokens, hidden)
    _kernel(hidden, source, scaling)(data, x_sf, out, scaling.argument(scales))
    return out, scales
