"""The tile language: `import tilewright.language as T`. docs/language.md is its reference."""

# ruff: noqa: F403, F405
import typing as _typing

from tilewright.language import _adapter, _annotations, _dialects, _refused, _types
from tilewright.language import tile as tile
from tilewright.language._adapter import *
from tilewright.language._allocation import *
from tilewright.language._annotations import *
from tilewright.language._atomics import *
from tilewright.language._barriers import *
from tilewright.language._blocks import *
from tilewright.language._buffers import *
from tilewright.language._device import *
from tilewright.language._kernel import *
from tilewright.language._layouts import *
from tilewright.language._legacy import *
from tilewright.language._loops import *
from tilewright.language._math import *
from tilewright.language._prim_func import *
from tilewright.language._reductions import *
from tilewright.language._schedulers import *
from tilewright.language._sparse import *
from tilewright.language._tensors import *
from tilewright.language._tiles import *
from tilewright.language._tracer import *
from tilewright.language._types import *
from tilewright.language._values import *
from tilewright.language._warps import *
from tilewright.language.dtypes import *

for _name in _adapter.OVERRIDES:
    globals()[_name] = _adapter.overridable(_name, globals()[_name])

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
abs2 = fabs = abs
Add, Sub, Mul, FloorDiv, FloorMod, Mod = add2, sub2, mul2, floordiv, floormod, truncmod
ramp, broadcast, SizeVar = Ramp, Broadcast, Var
break_loop = loop_break
gemm_v1 = gemm_v2 = gemm
type_annotation = dtype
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

# Registers and caches are the compiler's to manage.
warpgroup_arrive = warpgroup_fence_operand = _annotations.unneeded_hint
annotate_producer_reg_dealloc = annotate_consumer_reg_alloc = _annotations.unneeded_hint
no_set_max_nreg = disable_warp_group_reg_alloc = _annotations.unneeded_hint
annotate_l2_hit_ratio = annotate_ws_pipeline_depth = _annotations.unneeded_hint


def __getattr__(name: str) -> _typing.Any:
    found: object = dtype(name) if _types.is_dtype_name(name) else _refused.refused(name)
    if (found := found or _dialects.foreign(name, "adapter")) is None:
        raise AttributeError(f"the language has no name T.{name}")
    return found
