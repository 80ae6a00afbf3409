"""Pointers, foreign code, random numbers and debugging."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from tilewright.language import _types
from tilewright.language._buffers import Buffer, BufferRegion, Tile, address, buffer_of, region
from tilewright.language._context import builder, fail, program
from tilewright.language._kernel import get_block_binding, get_thread_binding, get_thread_extent
from tilewright.language._values import PrimExpr, Value, node, optional_node, wrap

__all__ = [
    "__ldg", "access_ptr", "address_of", "call_extern", "device_assert", "import_source", "ldg128", "ldg256", "ldg32",
    "ldg64", "lds128", "lds32", "lds64", "print", "rng_init", "rng_rand", "rng_rand_float", "stg128", "stg256", "stg32",
    "stg64", "sts128", "sts32", "sts64",
]  # fmt: skip


def address_of(obj: Tile) -> PrimExpr:
    """The pointer to an element, or to the start of a buffer or slice."""
    return address(obj)


def access_ptr(
    base: Tile,
    access_type: str | int = "r",
    *extents: object,
    offset: Value = 0,
    extent: Value | None = None,
    ignore_last_ndim: int = 0,
) -> PrimExpr:
    """T.address_of, `offset` elements on. The compiler assumes that the whole buffer may be read and written."""
    if ignore_last_ndim:
        starts = [wrap(start) for start in region(base).starts]
        base = buffer_of(base)[(starts[:-ignore_last_ndim] + [0] * len(starts))[: len(starts)]]
    return address(base, offset)


def import_source(source: str | None = None) -> None:
    """Paste CUDA source before the kernels, for T.call_extern."""
    if source:
        program().import_source(source)


def call_extern(*arguments: Any, dtype: object = None) -> Any:
    """Call a CUDA function: `T.call_extern(dtype, name, ...)`, or `T.call_extern(name, ..., dtype=dtype)`.

    Well-known functions such as `__expf` and `__match_any_sync` run on every target, and the rest only on a GPU.
    With the dtype "handle" the call is a statement.
    """
    result, name, *values = arguments if dtype is None else (dtype, *arguments)
    if not isinstance(name, str) or any(isinstance(value, str) for value in values):
        fail("T.call_extern takes a dtype, a function's name, and then numbers and pointers")
    operands = [node(address(value) if isinstance(value, Buffer) else value) for value in values]
    if result == "" or _types.dtype(result) == "handle":
        program().call_foreign_procedure(name, operands)
        return None
    return wrap(builder().call_foreign(_types.core_type(result), name, operands))


def __ldg(load_or_buf: Any, index: Value | None = None) -> Any:
    """A plain load: the compiler finds the read-only tensors for itself."""
    return load_or_buf if index is None else load_or_buf[index]


def _loader(bits: int) -> Callable[..., PrimExpr]:
    def load(src: Tile, pred: Value | None = None) -> PrimExpr:
        """One aligned load, as uint32 lanes. It gives zeros where `pred` is false."""
        return wrap(program().load_words(region(src), bits, node(True if pred is None else pred)))

    return load


def _storer(bits: int) -> Callable[..., None]:
    def store(dst: Tile, value: Value, pred: Value | None = None) -> None:
        """One aligned store of the bits of `value`, unless `pred` is false."""
        program().store_words(region(dst), bits, node(value), node(True if pred is None else pred))

    return store


ldg32, ldg64, ldg128, ldg256 = map(_loader, (32, 64, 128, 256))
lds32, lds64, lds128 = map(_loader, (32, 64, 128))
stg32, stg64, stg128, stg256 = map(_storer, (32, 64, 128, 256))
sts32, sts64, sts128 = map(_storer, (32, 64, 128))


def rng_init(
    seed: Value, seq: Value | None = None, off: Value = 0, generator: str = "curandStatePhilox4_32_10_t"
) -> None:
    """Seed this thread's generator. `seq` picks an independent stream, and is by default the thread's number."""
    if generator != "curandStatePhilox4_32_10_t":
        if generator not in ("curandStateMRG32k3a_t", "curandStateXORWOW_t"):
            fail(f"there is no generator {generator!r}", "leave it out, for Philox")
        warnings.warn(f"Philox stands in for {generator}, so the numbers are not cuRAND's", stacklevel=2)
    stream = get_block_binding() * get_thread_extent() + get_thread_binding() if seq is None else seq
    program().seed_random(node(seed), node(stream), node(off))


def rng_rand() -> PrimExpr:
    """The next 32 random bits."""
    return wrap(program().random_bits())


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> PrimExpr:
    """The next random float: "uniform" in (0, 1], or standard "normal"."""
    if dist not in ("uniform", "normal"):
        fail(f"there is no distribution {dist!r}", "use 'uniform' or 'normal'")
    return wrap(program().random_float(_types.core_type(f"float{bit}"), dist == "normal"))


def print(obj: Value | None = None, msg: str = "", warp_group_id: int = 0, warp_id: int = 0) -> None:
    """Print a value from every thread, or a buffer. The first lane of the given warp prints a block's own tiles."""
    if isinstance(obj, Buffer | BufferRegion):
        program().print_region(str(msg), region(obj), node(warp_group_id * 128 + warp_id * 32))
    elif isinstance(obj, str):
        program().print_value(obj, None)
    else:
        program().print_value(str(msg), optional_node(obj))


def device_assert(condition: Value, msg: str = "", no_stack_info: bool = False) -> None:
    """Stop the kernel, and make the call raise, unless the condition holds."""
    program().require(node(condition), str(msg))
