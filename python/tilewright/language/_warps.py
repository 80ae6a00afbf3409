"""Values that the 32 lanes of a warp exchange. The mask of lanes comes last, unlike in CUDA."""

from __future__ import annotations

from tilewright.language._context import program
from tilewright.language._values import PrimExpr, Value, node, wrap

__all__ = [
    "activemask", "all_sync", "any_sync", "ballot_sync", "match_all_sync", "match_any_sync", "shfl_down", "shfl_sync",
    "shfl_up", "shfl_xor", "warp_reduce_bitand", "warp_reduce_bitor", "warp_reduce_max", "warp_reduce_min",
    "warp_reduce_sum",
]  # fmt: skip

ALL_LANES = 0xFFFFFFFF


def _shuffle(mode: str, value: Value, lane: Value, width: Value, mask: Value) -> PrimExpr:
    return wrap(program().shuffle(mode, node(value), node(lane), node(width), node(mask)))


def shfl_sync(value: Value, srcLane: Value, width: Value = 32, mask: Value = ALL_LANES) -> PrimExpr:
    """The value of lane `srcLane` in this lane's run of `width`."""
    return _shuffle("index", value, srcLane, width, mask)


def shfl_xor(value: Value, delta: Value, width: Value = 32, mask: Value = ALL_LANES) -> PrimExpr:
    """The value of lane `this ^ delta`."""
    return _shuffle("xor", value, delta, width, mask)


def shfl_up(value: Value, delta: Value, width: Value = 32, mask: Value = ALL_LANES) -> PrimExpr:
    """The value of lane `this - delta`, or this lane's own if there is none."""
    return _shuffle("up", value, delta, width, mask)


def shfl_down(value: Value, delta: Value, width: Value = 32, mask: Value = ALL_LANES) -> PrimExpr:
    """The value of lane `this + delta`, or this lane's own if there is none."""
    return _shuffle("down", value, delta, width, mask)


def _vote(mode: str, value: Value, mask: Value, dtype: str) -> PrimExpr:
    return wrap(program().vote(mode, node(value), node(mask))).astype(dtype)


def any_sync(predicate: Value, mask: Value = ALL_LANES) -> PrimExpr:
    """1 if the predicate holds in any lane."""
    return _vote("any", predicate, mask, "int32")


def all_sync(predicate: Value, mask: Value = ALL_LANES) -> PrimExpr:
    """1 if the predicate holds in every lane."""
    return _vote("all", predicate, mask, "int32")


def ballot_sync(predicate: Value, mask: Value = ALL_LANES) -> PrimExpr:
    """A uint64 with a bit for each lane where the predicate holds."""
    return _vote("ballot", predicate, mask, "uint64")


def activemask() -> PrimExpr:
    """A uint64 with a bit for each lane that is here."""
    return _vote("active", True, ALL_LANES, "uint64")


def match_any_sync(value: Value, mask: Value = ALL_LANES) -> PrimExpr:
    """The lanes that hold the same value as this one."""
    return _vote("match_any", value, mask, "uint32")


def match_all_sync(value: Value, mask: Value = ALL_LANES) -> PrimExpr:
    """`mask` if all its lanes hold the same value, and otherwise 0."""
    return _vote("match_all", value, mask, "uint32")


def warp_reduce_sum(value: Value) -> PrimExpr:
    """The sum over the warp, in every lane. The other `warp_reduce` functions are alike."""
    return wrap(program().warp_reduce(node(value), "sum"))


def warp_reduce_max(value: Value) -> PrimExpr:
    return wrap(program().warp_reduce(node(value), "max"))


def warp_reduce_min(value: Value) -> PrimExpr:
    return wrap(program().warp_reduce(node(value), "min"))


def warp_reduce_bitand(value: Value) -> PrimExpr:
    return wrap(program().warp_reduce(node(value), "bit_and"))


def warp_reduce_bitor(value: Value) -> PrimExpr:
    return wrap(program().warp_reduce(node(value), "bit_or"))
