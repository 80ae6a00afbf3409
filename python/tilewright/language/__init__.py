"""The tile language: `import tilewright.language as T`. docs/language.md is its reference."""

# ruff: noqa: F401
import typing as _typing

from tilewright.language import _annotations, _refused, _types, dtypes
from tilewright.language._allocation import (alloc_barrier, alloc_buffer, alloc_cluster_barrier, alloc_fragment, alloc_global, alloc_local, alloc_shared, alloc_var)  # fmt: skip
from tilewright.language._annotations import (annotate_compile_flags, annotate_layout, annotate_min_blocks_per_sm, annotate_pass_configs, annotate_restrict_buffers, annotate_safe_value, assume, use_swizzle)  # fmt: skip
from tilewright.language._atomics import (atomic_add, atomic_addx2, atomic_addx4, atomic_load, atomic_max, atomic_min, atomic_or, atomic_store)  # fmt: skip
from tilewright.language._barriers import (cluster_sync, cp_async_barrier_noinc, dec_max_nreg, fence_proxy_async, inc_max_nreg, mbarrier_arrive, mbarrier_arrive_expect_tx, mbarrier_expect_tx, mbarrier_wait_parity, named_barrier_arrive, pdl_sync, pdl_trigger, ptx_commit_group, ptx_cp_async, ptx_wait_group, set_max_nreg, sync_grid, sync_threads, sync_warp, syncthreads_and, syncthreads_count, syncthreads_or, tma_store_wait, wait_wgmma)  # fmt: skip
from tilewright.language._buffers import (BufferLoad, BufferRegion, Ramp, Ref)  # fmt: skip
from tilewright.language._device import (__ldg, access_ptr, address_of, call_extern, device_assert, import_source, ldg128, ldg256, ldg32, ldg64, lds128, lds32, lds64, print, rng_init, rng_rand, rng_rand_float, stg128, stg256, stg32, stg64, sts128, sts32, sts64)  # fmt: skip
from tilewright.language._kernel import (Kernel, block_rank_in_cluster, get_block_binding, get_block_bindings, get_block_extent, get_block_extents, get_cluster_dims, get_cluster_extent, get_cluster_extents, get_cluster_id, get_cluster_ids, get_cluster_size, get_lane_idx, get_thread_binding, get_thread_bindings, get_thread_extent, get_thread_extents, get_warp_group_idx, get_warp_idx, shuffle_elect, thread_return, ws)  # fmt: skip
from tilewright.language._layouts import (Fragment, Layout, index_to_coordinates)  # fmt: skip
from tilewright.language._legacy import (attr, comm_reducer, evaluate, match_buffer, thread_binding, tvm_storage_sync, tvm_thread_allreduce, tvm_warp_activemask, tvm_warp_shuffle, tvm_warp_shuffle_down, tvm_warp_shuffle_up)  # fmt: skip
from tilewright.language._loops import (Parallel, Persistent, Pipelined, grid, loop_break, serial, unroll, vectorized)  # fmt: skip
from tilewright.language._math import (And, Broadcast, Cast, Not, Or, Select, Shuffle, __cos, __exp, __exp10, __ffs, __log, __log10, __log2, __sin, __tan, abs, acos, acosh, add2, align_up, asin, asinh, atan, atan2, atanh, bitwise_and, bitwise_not, bitwise_or, bitwise_xor, cast, ceil, ceildiv, clamp, clz, copysign, cos, cosh, erf, exp, exp10, exp2, expm1, extract_lane, fast_rcp, floor, floordiv, floormod, fma, fmod, hypot, ieee_add, ieee_fdiv, ieee_fmaf, ieee_frcp, ieee_frsqrt, ieee_fsqrt, ieee_mul, ieee_sub, if_then_else, infinity, isfinite, isinf, isnan, ldexp, likely, log, log10, log1p, log2, max, max_value, min, min_value, mul2, nearbyint, nextafter, popcount, pow, reinterpret, round, rsqrt, shift_left, shift_right, sigmoid, sin, sinh, sqrt, sub2, tan, tanh, trunc, truncdiv, truncmod)  # fmt: skip
from tilewright.language._prim_func import (PrimFunc)  # fmt: skip
from tilewright.language._reductions import (all_of, alloc_reducer, any_of, cummax, cumsum, finalize_reducer, reduce, reduce_absmax, reduce_abssum, reduce_bitand, reduce_bitor, reduce_bitxor, reduce_max, reduce_min, reduce_sum, reducer_init, reducer_update)  # fmt: skip
from tilewright.language._schedulers import (BaseTileScheduler, PersistentTileScheduler)  # fmt: skip
from tilewright.language._tensors import (StridedTensor, Tensor, const, dynamic, empty, make_tensor, reshape, view)  # fmt: skip
from tilewright.language._tiles import (GemmWarpPolicy, async_copy, clear, copy, dp4a, fill, gemm, im2col, tma_copy, transpose, wgmma_gemm)  # fmt: skip
from tilewright.language._tracer import (macro, meta_class, prim_func)  # fmt: skip
from tilewright.language._types import (dtype)  # fmt: skip
from tilewright.language._values import (FloatImm, IntImm, PrimExpr, Var)  # fmt: skip
from tilewright.language._warps import (activemask, all_sync, any_sync, ballot_sync, match_all_sync, match_any_sync, shfl_down, shfl_sync, shfl_up, shfl_xor, warp_reduce_bitand, warp_reduce_bitor, warp_reduce_max, warp_reduce_min, warp_reduce_sum)  # fmt: skip
from tilewright.language.dtypes import (AnyDType, bfloat16, bool, double, float, float16, float32, float4_e2m1fn, float64, float8_e4m3, float8_e4m3fn, float8_e5m2, float8_e8m0fnu, get_tvm_dtype, half, handle, int, int16, int32, int4, int64, int8, long, ptr, short, tfloat32, uint, uint16, uint32, uint4, uint64, uint8)  # fmt: skip

# Other names for the same things.
Buffer = SharedBuffer = LocalBuffer = FragmentBuffer = Tensor
ClusterKernel = Kernel
WarpSpecialize = ws
Serial = parallel = serial
Unroll = unroll
Vectorized = vectorized
symbolic = dynamic
inline = macro
allocate = alloc_buffer
make_tensor_from_addr = make_tensor
c2d_im2col = im2col
cdiv = ceildiv
Min = min2 = min
Max = max2 = max
abs2 = abs
fma2 = fma
fmul = ieee_mul
pow_of_int = pow
call_pure_extern = call_extern
ballot = ballot_sync
get_warp_idx_sync = get_warp_idx
barrier_arrive = ptx_arrive_barrier = ptx_arrive_cluster_barrier = mbarrier_arrive
barrier_wait = mbarrier_wait_parity
ptx_arrive_barrier_expect_tx = mbarrier_arrive_expect_tx
warpgroup_wait = wait_wgmma
# The wait does the arriving too, which is later than asked and so orders at least as much.
cluster_wait = cluster_sync
cluster_arrive = cluster_arrive_relaxed = _annotations.unneeded_hint

# Each asynchronous store and product is committed as it starts, and registers and caches are the compiler's to manage.
tma_store_arrive = warpgroup_arrive = warpgroup_commit_batch = warpgroup_fence_operand = _annotations.unneeded_hint
annotate_producer_reg_dealloc = annotate_consumer_reg_alloc = _annotations.unneeded_hint
no_set_max_nreg = disable_warp_group_reg_alloc = _annotations.unneeded_hint
annotate_l2_hit_ratio = annotate_ws_pipeline_depth = func_attr = _annotations.unneeded_hint

__all__ = [name for name in dir() if not name.startswith("_")]


def __getattr__(name: str) -> _typing.Any:
    found = dtype(name) if _types.is_dtype_name(name) else _refused.refused(name)
    if found is None:
        raise AttributeError(f"the language has no name T.{name}")
    return found
