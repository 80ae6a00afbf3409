"""Names of the language that are not supported. Mentioning one is harmless, and using one says why."""

from __future__ import annotations

import re
from typing import NoReturn

from tilewright.language._context import builder, fail

# A pattern for the names, why they are refused, and what to do.
_GROUPS = (
    (
        r".*tcgen05.*|.*tmem.*|clc_.*|.*_blockscaled.*|ptx_mma_block_scale|tma_(gather4.*|scatter4|load_2sm)",
        "needs a Blackwell GPU",
        "use T.gemm with a fragment as its accumulator, and T.copy",
    ),
    (
        r"WS[A-Z].*|ws_op|annotate_ws_schedule",
        "is part of Blackwell's schedule objects",
        "use T.Pipelined, or write the roles with T.ws",
    ),
    (r".*(mfma|wmma).*|ds_read_.*", "needs an AMD GPU", "use T.gemm"),
    (r"shmem_.*", "needs several NPUs", "exchange the tensors between calls"),
    (r".*simdgroup.*|cooperative_tensor_.*", "needs Metal", "use T.gemm"),
    (
        r"ptx_.*|mma_.*|wgmma_.*|warpgroup_.*|.*_descriptor.*|alloc_wgmma_desc|tma_load|.*IntrinEmitter.*",
        "issues a raw tensor-core or descriptor instruction",
        "use T.gemm, T.wgmma_gemm or T.tma_copy",
    ),
    (r"CUDASourceCodeKernel", "launches a whole kernel written in CUDA", "use T.import_source and T.call_extern"),
    (
        r"tvm_.*|TVM.*|call_.*|anylist_.*|s?block(_.*)?|reads|writes|axis|init|env_thread|decl_buffer|"
        r"buffer_store|LetStmt|bind|ret|undef|lookup_param|q_multiply_shift.*|vector(low|high|combine)|vscale|"
        r"KernelLaunchFrame|PartialFragment|StringImm|(get|has)_let_value|isnullptr|create_barriers|"
        r"Call|Let|Reduce|Range|IterVar|CommReducer|(start|end)_profile_intrinsic|buffer(_decl|_var)?|func_(name|ret)",
        "belongs to TVM's or TileLang's internals",
        "docs/language.md lists the language",
    ),
)


class Refused:
    def __init__(self, name: str, reason: str, hint: str) -> None:
        self._message = f"{name} {reason}, and is not supported", hint

    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        builder().postpone_refusal()
        fail(*self._message)

    def __getattr__(self, name: str) -> Refused:
        if name.startswith("_"):
            raise AttributeError(name)
        return self


def refused(name: str) -> Refused | None:
    return next((Refused(f"T.{name}", *why) for pattern, *why in _GROUPS if re.fullmatch(pattern, name)), None)
