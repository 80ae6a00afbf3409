"""Reductions, scans and reducers."""

from __future__ import annotations

from typing import Protocol

from tilewright.language._buffers import Buffer, Tile, buffer_of, region
from tilewright.language._context import program
from tilewright.language._hints import Annotations, read_annotations
from tilewright.language._tensors import Shape, element_dtype
from tilewright.language._values import PrimExpr, Value, node, nodes, optional_node, wrap

__all__ = [
    "all_of", "alloc_reducer", "any_of", "cummax", "cumsum", "finalize_reducer", "reduce", "reduce_absmax",
    "reduce_abssum", "reduce_bitand", "reduce_bitor", "reduce_bitxor", "reduce_max", "reduce_min", "reduce_sum",
    "reducer_init", "reducer_update",
]  # fmt: skip

_COMBINERS = {"abssum": "abs_sum", "absmax": "abs_max", "bitand": "bit_and", "bitor": "bit_or", "bitxor": "bit_xor"}


def combiner(kind: str) -> str:
    return _COMBINERS.get(kind, kind)


def reduce(
    buffer: Tile, out: Tile, reduce_type: str, dim: int, clear: bool, batch: int = 1, annotations: Annotations = None
) -> None:
    """Reduce one axis by "sum", "max", "min", "abssum", "absmax", "bitand", "bitor" or "bitxor"."""
    wants_nan = read_annotations(annotations, nan_propagate=False)["nan_propagate"]
    keeps_nan = wants_nan and buffer_of(out).dtype in ("float16", "bfloat16")
    suffix = "_nan" if keeps_nan and reduce_type in ("max", "min", "absmax") else ""
    program().reduce(region(buffer), region(out), combiner(reduce_type) + suffix, node(dim), bool(clear))


class Reduction(Protocol):
    def __call__(
        self,
        buffer: Tile,
        out: Tile,
        dim: int = -1,
        clear: bool = True,
        batch: int = 1,
        nan_propagate: bool = False,
        annotations: Annotations = None,
    ) -> None: ...


def _reduction(kind: str) -> Reduction:
    def reduction(
        buffer: Tile,
        out: Tile,
        dim: int = -1,
        clear: bool = True,
        batch: int = 1,
        nan_propagate: bool = False,
        annotations: Annotations = None,
    ) -> None:
        """Reduce axis `dim` of `buffer` into `out`, in the dtype of `out` and in no fixed order.

        Unless `clear`, the old value of `out` counts once. Maxima and minima ignore NaN, which `nan_propagate`
        changes for float16 and bfloat16. `batch` is a hint.
        """
        reduce(buffer, out, kind, dim, clear, batch, {"nan_propagate": nan_propagate, **(annotations or {})})

    reduction.__name__ = reduction.__qualname__ = f"reduce_{kind}"
    return reduction


reduce_sum = _reduction("sum")
reduce_max = _reduction("max")
reduce_min = _reduction("min")
reduce_absmax = _reduction("absmax")
reduce_bitand = _reduction("bitand")
reduce_bitor = _reduction("bitor")
reduce_bitxor = _reduction("bitxor")


def reduce_abssum(buffer: Tile, out: Tile, dim: int = -1, batch: int = 1, annotations: Annotations = None) -> None:
    """Sum the magnitudes along axis `dim` of `buffer` into `out`."""
    reduce(buffer, out, "abssum", dim, True)


def cumsum(
    src: Tile, dst: Tile | None = None, dim: int = 0, reverse: bool = False, annotations: Annotations = None
) -> None:
    """Inclusive running sums along an axis, in place unless `dst` is given."""
    program().scan(region(src), region(src if dst is None else dst), "sum", node(dim), bool(reverse))


def cummax(
    src: Tile, dst: Tile | None = None, dim: int = 0, reverse: bool = False, annotations: Annotations = None
) -> None:
    """Inclusive running maxima along an axis, in place unless `dst` is given."""
    program().scan(region(src), region(src if dst is None else dst), "max", node(dim), bool(reverse))


def any_of(buffer: Tile) -> PrimExpr:
    """Whether any element of a buffer or slice is non-zero."""
    return wrap(program().test_elements(region(buffer), False))


def all_of(buffer: Tile) -> PrimExpr:
    """Whether every element of a buffer or slice is non-zero."""
    return wrap(program().test_elements(region(buffer), True))


def alloc_reducer(shape: Shape, dtype: object, op: str = "sum", replication: str | None = None) -> Buffer:
    """A tile that collects contributions from parallel loops, by "sum", "max", "min", "bitand", "bitor" or "bitxor".

    Example:
        T.reducer_init(total)
        for i, j in T.Parallel(m, n):
            T.reducer_update(total[i], x[i, j])
        T.finalize_reducer(total, sums)
    """
    element = element_dtype(dtype)
    return Buffer(program().allocate_reducer(element._type, nodes(shape), combiner(op)), element)


def reducer_init(reducer: Buffer, init: Value | None = None) -> None:
    """Start collecting. `init` counts once in each element."""
    program().start_reducer(buffer_of(reducer)._handle, optional_node(init))


def reducer_update(target: Tile, value: Value) -> None:
    """Contribute to one element, once for this iteration of T.Parallel."""
    program().update_reducer(region(target), node(value))


def finalize_reducer(reducer: Buffer, dst: Tile | None = None, batch: int = 1, annotations: Annotations = None) -> None:
    """Combine the contributions into the fragment `dst`. Without one, the reducer itself becomes readable."""
    read_annotations(annotations)
    program().finalize_reducer(buffer_of(reducer)._handle, None if dst is None else region(dst))
