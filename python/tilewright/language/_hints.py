"""The `annotations=` of a statement. Most keys are hints, but TileLang lets some change what a statement does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilewright.language._context import fail

Annotations = Mapping[str, Any] | None

_WITH_MEANING = frozenset({
    "barrier", "cluster_mask", "dst_block", "emit_arrive", "gather4_col", "gather4_rows", "is_async_copy", "is_gather4",
    "is_scatter4", "is_tcgen05", "is_tma_copy", "leader_scope_threads", "memory_order", "nan_propagate",
    "parallel_loop_predicate", "seed", "sf_a_granularity_k", "sf_b_granularity_k", "sf_layout", "use_2cta", "wg_wait",
})  # fmt: skip


def read_annotations(annotations: Annotations, /, **keywords: Any) -> dict[str, Any]:
    """The statement's `keywords`, each replaced by an annotation of its name. One that would be lost is refused."""
    given = annotations or {}
    if not isinstance(given, Mapping):
        fail(f"`annotations` must be a dict, not a {type(given).__name__}")
    for key, value in given.items():
        is_off = value is None or (isinstance(value, int) and value == 0 and key != "dst_block")
        if key in _WITH_MEANING and key not in keywords and not is_off:
            fail(f"the annotation {key!r} is not supported on this statement")
    return {name: given.get(name, value) for name, value in keywords.items()}
