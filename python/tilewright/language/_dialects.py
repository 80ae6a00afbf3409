"""What tells the dialects apart. `audit` and the tracer refuse a name from another one, with its equivalent."""

from __future__ import annotations

import re
from typing import NamedTuple, NoReturn

from tilewright.language._context import fail

TITLES = {
    "cuda": "the GPU language",
    "adapter": "the adapter's Ascend dialect",
    "mainline": "the mainline Ascend dialect",
}

# The adapter's name, then the mainline's. A name with a dot is in a namespace.
_PAIRS = [
    ("alloc_ub", "alloc_shared"), ("alloc_L1", "alloc_l1"), ("alloc_L0A", "alloc_l0a"), ("alloc_L0B", "alloc_l0b"),
    ("alloc_L0C", "alloc_l0c"), ("set_flag", "ascend_set_flag"), ("wait_flag", "ascend_wait_flag"),
    ("pipe_barrier", "ascend_pipe_barrier"), ("set_cross_flag", "ascend_cross_core_set_flag"),
    ("wait_cross_flag", "ascend_cross_core_wait_flag"), ("printf", "print"), ("dump_tensor", "print"),
    *((f"tile.{name}", f"simd.v{name}") for name in ("add", "sub", "mul", "div", "max", "min")),
    *((f"tile.{name}", f"simd.v{name}") for name in ("exp", "ln", "sqrt", "abs", "relu", "axpy")),
    *((f"tile.bitwise_{name}", f"simd.v{name}") for name in ("and", "or", "xor", "not")),
    ("tile.bitwise_lshift", "simd.vshls"), ("tile.bitwise_rshift", "simd.vshrs"), ("tile.leaky_relu", "simd.vlrelu"),
    ("tile.mul_add_dst", "simd.vmula"), ("tile.cast", "simd.vcvt"), ("tile.compare", "simd.vcmp"),
    ("tile.select", "simd.vsel"), ("tile.gather", "simd.vgather2"), ("tile.fill", "simd.vdup"),
    ("tile.createvecindex", "simd.vci"), ("tile.atomic_add", "set_atomic"),
]  # fmt: skip

# Patterns for the names that only one dialect has, and what the other writes.
_ONLY_ADAPTER = {
    **{re.escape(ours): f"T.{theirs}" for ours, theirs in _PAIRS},
    r"tile(\..*)?": "T.simd instructions in a T.SimdVF, or T.Parallel in a T.SimtVF",
    "Scope": "T.Cube() or T.Vector()",
    "gemm_v0|mma": "T.gemm(..., clear_accum=...)",
    "set_deq_scale": "T.simd.vmuls after the conversion",
    "barrier_all": 'T.ascend_pipe_barrier("PIPE_ALL")',
    "sync_all": "T.ascend_sync_inter_arrive and T.ascend_sync_inter_wait",
    "annotate_address": "T.annotate_buffer_addresses, or T.view to share a buffer's bytes",
}
_ONLY_MAINLINE = {
    **{re.escape(theirs): f"T.{ours}" for ours, theirs in _PAIRS if theirs not in ("alloc_shared", "print")},
    r"simd(\..*)?|SimdVF": "T.tile operations",
    "SimtVF": "T.Parallel or T.tile operations",
    "MixedKernel": "T.Kernel(..., is_npu=True) as (cid, vid)",
    "Cube": 'T.Scope("C")',
    "Vector": 'T.Scope("V")',
    "dual_copy": "T.copy, with the rows split by `vid`",
    "annotate_buffer_addresses": "T.annotate_address",
    "set_atomic_none": "T.tile.atomic_add",
    "ascend_sync_inter_(arrive|wait)": "T.sync_all",
    "ascend_set_copy_pad_value": "T.copy(..., pad_value=...)",
    "annotate_(buffer_versions|manual_multi_buffer)|Stage|(PerCore)?Task": "T.Pipelined(..., num_stages=...)",
}
_ONLY_GPU = re.compile(
    r".*(cluster|barrier_(arrive|wait|noinc|expect)|tma_|wgmma|warpgroup|warp_group|nreg|_reg_|im2col).*|ptx_.*|pdl_.*"
    r"|ws|WarpSpecialize|ClusterKernel|alloc_barrier|async_copy|fence_proxy_async|sync_grid|use_swizzle|(ld|st)[gs]\d+"
    r"|__ldg|gemm_sp|match_a(ll|ny)_sync|annotate_(l2_hit_ratio|min_blocks_per_sm|ws_pipeline_depth)"
)
_NEEDS_THREADS = re.compile(
    r"alloc_(local|reducer)|reducer_.*|finalize_reducer|shfl_.*|warp_reduce_.*|get_thread_.*|sync_?(threads|warp).*"
)
_KEYWORDS = {
    ("mainline", "Kernel", "threads"): "open threads inside the kernel, with T.SimtVF(threads=...)",
    ("mainline", "Kernel", "is_npu"): "leave it out, and use T.MixedKernel for the vector core's index",
    ("mainline", "gemm", "init"): "write clear_accum=",
    ("adapter", "gemm_v0", "clear_accum"): "write init=",
    ("adapter", "mma", "clear_accum"): "write init=",
}


class Objection(NamedTuple):
    message: str
    hint: str


def _equivalent(table: dict[str, str], name: str) -> str | None:
    return next((other for pattern, other in table.items() if re.fullmatch(pattern, name)), None)


def objection_to(name: str, dialect: str) -> Objection | None:
    """Why `T.name`, which may be "tile.add", belongs to another dialect."""
    for owner, table in (("adapter", _ONLY_ADAPTER), ("mainline", _ONLY_MAINLINE)):
        if owner != dialect and (other := _equivalent(table, name)):
            ways = {"adapter": "open the kernel with is_npu=True", "mainline": "import tilewright.ascend.language"}
            hint = ways[owner] if dialect == "cuda" else f"here it is {other}"
            return Objection(f"T.{name} belongs to {TITLES[owner]}, not to {TITLES[dialect]}", hint)
    is_own = name.startswith("ascend_") or (dialect, name) == ("adapter", "use_swizzle")
    if dialect != "cuda" and _ONLY_GPU.fullmatch(name) and not is_own:
        return Objection(f"T.{name} belongs to {TITLES['cuda']}, not to {TITLES[dialect]}", "see docs/ascend.md")
    if dialect == "adapter" and _NEEDS_THREADS.fullmatch(name):
        return Objection(f"T.{name} needs threads, which {TITLES[dialect]} lacks", "use T.alloc_ub and T.reduce_sum")
    return None


def objection_to_keyword(name: str, keyword: str, dialect: str) -> Objection | None:
    hint = _KEYWORDS.get((dialect, name, keyword))
    return None if hint is None else Objection(f"T.{name} takes no `{keyword}` in {TITLES[dialect]}", hint)


class Foreign:
    """Stands for a name of another dialect. Mentioning it is harmless, and using it gives its equivalent."""

    def __init__(self, name: str, dialect: str) -> None:
        self._name = name
        self._dialect = dialect

    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        objection = objection_to(self._name, self._dialect) or objection_to(self._name.split(".")[0], self._dialect)
        assert objection is not None
        if self._dialect == "adapter":
            fail(objection.message, f"{objection.hint}; or import tilewright.ascend.language")
        fail(*objection)

    def __getattr__(self, name: str) -> Foreign:
        if name.startswith("_"):
            raise AttributeError(name)
        return Foreign(f"{self._name}.{name}", self._dialect)


def foreign(name: str, dialect: str) -> Foreign | None:
    return Foreign(name, dialect) if objection_to(name, dialect) else None
