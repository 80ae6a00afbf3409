"""The plain cast, and the casts with a scale for each group of a row."""

from typing import Any

import torch

import tilewright.ascend.language as T
from tilewright.ops import config
from tilewright.ops._ascend._tiles import alloc_stage, check_scaling, cut, each_tile, elements_that_fit, lacks, load
from tilewright.ops._launch import back_end, strided
from tilewright.ops.quant import _cast, _cast_back, _quantize
from tilewright.ops.quant._quantize import Task
from tilewright.ops.quant._scaling import UNUSED, Scaling
from tilewright.ops.quant._tile_scales import choose_scales, scale_at, store_scales

_LANES = 64
# By an element's bytes: how a register gives it a lane of four.
_SPREADS = {1: "UNPK4_B8", 2: "UNPK_B16", 4: "NORM"}
_PACKS = {1: "PK4_B32", 2: "PK_B32", 4: "NORM_B32"}


@back_end("npu", _cast._kernel)
def _plain(source: torch.dtype, target: torch.dtype, is_stochastic: bool) -> Any:
    lacks("stochastic rounding", is_stochastic)
    count = T.dynamic("count", T.int64)
    registers = elements_that_fit(source.itemsize + target.itemsize) // _LANES

    @T.prim_func
    def cast(x: T.Tensor((count,), T.dtype(source)), out: T.Tensor((count,), T.dtype(target))) -> None:
        with T.Kernel(config.get_num_vec_cores()) as core:
            given, results = alloc_stage((registers * _LANES,), x.dtype), alloc_stage((registers * _LANES,), out.dtype)
            for block in each_tile(T.ceildiv(count, given.shape[0]), core):
                first = T.int64(block) * given.shape[0]
                T.copy(x[first], given)
                with T.SimdVF():
                    for index in T.serial(T.int32(T.min(T.ceildiv(count - first, _LANES), registers))):
                        loaded = T.simd.vld(given[index * _LANES], _SPREADS[source.itemsize])
                        wide = loaded if source == torch.float32 else T.simd.vcvt(loaded, T.float32)
                        is_eight_bits = target.itemsize == 1
                        narrow = wide if target == torch.float32 else T.simd.vcvt(wide, out.dtype, sat=is_eight_bits)
                        T.simd.vsts(results[index * _LANES], narrow, dist=_PACKS[target.itemsize])
                T.copy(results, out[first])

    return cast


@back_end("npu", _quantize._kernel)
def _scaled(hidden: int, dtype: torch.dtype, source: Scaling, scaling: Scaling, task: Task, gathers: bool) -> Any:
    check_scaling(scaling)
    lacks("stochastic rounding", task == Task.STOCHASTIC_CAST)
    lacks("an input that is quantised already", source is not UNUSED)
    tokens, group = T.dynamic("tokens"), scaling.block[1]
    tiling = cut(hidden, dtype.itemsize + (dtype.itemsize if task == Task.ROUND_TRIP else 1), group)

    @T.prim_func
    def quantize(
        x: strided("x", (tokens, hidden), dtype),
        x_sf: source.declare("x_sf", tokens, hidden),
        pos_to_token: T.Tensor((tokens,), T.int32),
        out: strided("out", (tokens, hidden), scaling.dtype),
        sf: scaling.declare("sf", tokens, hidden),
        floor: T.float32,
    ) -> None:
        with T.Kernel(config.get_num_vec_cores()) as core:
            target = x if task == Task.ROUND_TRIP else out
            for block in each_tile(tiling.blocks(tokens), core):
                top, left = tiling.corner(block)
                tile, results = load(x, (top, left), tiling.shape), alloc_stage(tiling.shape, target.dtype)
                with T.SimtVF(tiling.threads):
                    if task != Task.GIVEN_SCALES:
                        scales, factors = choose_scales(tile, scaling, floor)
                    if task in (Task.CAST, Task.SCALES_ONLY):
                        store_scales(scales, sf, scaling, top, left)
                    for i, j in T.Parallel(0 if task == Task.SCALES_ONLY else tiling.rows, tiling.columns):
                        if task == Task.GIVEN_SCALES:
                            results[i, j] = T.float32(tile[i, j]) * (1.0 / scale_at(sf, scaling, top + i, left + j))
                        else:
                            code = T.cast(T.float32(tile[i, j]) * factors[i, j // group], out.dtype)
                            results[i, j] = T.float32(code) * scales[i, j // group] if target is x else code
                if task != Task.SCALES_ONLY:
                    T.copy(results, target[top, left])

    return quantize


@back_end("npu", _cast_back._kernel)
def _back(hidden: int, scaling: Scaling, dtype: torch.dtype) -> Any:
    lacks("the format e2m1", scaling.fmt != "e4m3")
    tokens = T.dynamic("tokens")
    tiling = cut(hidden, 1 + dtype.itemsize)

    @T.prim_func
    def cast_back(
        x: strided("x", (tokens, hidden), scaling.dtype),
        x_sf: scaling.declare("x_sf", tokens, hidden),
        out: T.Tensor((tokens, hidden), T.dtype(dtype)),
    ) -> None:
        with T.Kernel(config.get_num_vec_cores()) as core:
            for block in each_tile(tiling.blocks(tokens), core):
                top, left = tiling.corner(block)
                codes, values = load(x, (top, left), tiling.shape), alloc_stage(tiling.shape, out.dtype)
                with T.SimtVF(tiling.threads):
                    for i, j in T.Parallel(*tiling.shape):
                        values[i, j] = T.float32(codes[i, j]) * scale_at(x_sf, scaling, top + i, left + j)
                T.copy(values, out[top, left])

    return cast_back
