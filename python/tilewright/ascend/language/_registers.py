"""Vector registers and predicates. Each is a local buffer of 256 bytes, which only `ascend.simd` statements touch."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NoReturn

from tilewright import _core
from tilewright.ascend.language._structure import SimdVF, state
from tilewright.language import _allocation, _math, _types
from tilewright.language._buffers import Buffer
from tilewright.language._context import fail, program
from tilewright.language._npu import Setting, emit
from tilewright.language._tensors import Shape, view
from tilewright.language._values import Held, Value, node

__all__ = ["alloc_local", "alloc_var", "reinterpret"]

BITS = 2048
PREDICATE = _types.dtype("bool")  # One lane for each byte of a register.


def lanes_of(element: _types.dtype) -> int:
    return BITS // element.bits


def register_dtype(name: object) -> _types.dtype | None:
    """What a name such as "uint16x128" holds, if it is that of a whole register."""
    match = re.fullmatch(r"(\w+)x(32|64|128|256|512)", name) if isinstance(name, str) else None
    if match is None or not _types.is_dtype_name(match[1]):
        return None
    element = _types.dtype(match[1])
    return element if int(match[2]) == lanes_of(element) else None


def dtype_of_register(element: _types.dtype) -> _types.dtype:
    return str.__new__(_types.dtype, f"{element}x{lanes_of(element)}")


def _open_function() -> SimdVF:
    function = state().function
    if not isinstance(function, SimdVF):
        fail("vector registers exist only inside `with T.SimdVF():`")
    return function


def _storage(element: _types.dtype, shape: Sequence[Value] = ()) -> Buffer:
    _open_function()
    if element.lanes != 1 or element == "handle":
        fail(f"a register cannot hold {element}", "name the dtype of one lane")
    return _allocation.alloc_local((*shape, lanes_of(element)), element)


class Register(Held):
    """A value of 256 bytes, or a predicate. Instructions give new ones, and only a variable's changes."""

    def __init__(self, storage: Buffer, index: Sequence[Value] = (), *, may_change: bool = False) -> None:
        self._storage = storage
        self._index = tuple(index)
        self._may_change = may_change
        self._function = _open_function()
        self._written_lanes: Register | None = None  # With MODE_MERGING, the variable that takes it keeps the others.

    @classmethod
    def fresh(cls, element: _types.dtype) -> Register:
        return cls(_storage(element))

    @property
    def element(self) -> _types.dtype:
        return self._storage.dtype

    @property
    def dtype(self) -> _types.dtype:
        return dtype_of_register(self.element)

    def _region(self) -> _core.Region:
        if self._function is not state().function:
            fail(f"`{self}` belongs to another vector function", "pass it through UB")
        return self._storage._locate([*self._index, slice(None)])._region

    def _source(self) -> _core.Region:
        if self._written_lanes is not None:
            fail("a result with MODE_MERGING must be assigned to a register variable", "make one with T.simd.alloc_var")
        return self._region()

    def _reading(self) -> Register:
        return Register(self._storage, self._index, may_change=True) if self._is_variable else self

    def _reference(self) -> Register:
        if not self._may_change:
            fail(f"`{self}` is a value, but a register variable is needed here", "make one with T.simd.alloc_var")
        variable = Register(self._storage, self._index, may_change=True)
        variable._is_variable = True
        return variable

    def _new_variable(self) -> Register:
        result = variable(self.element)
        result._store(self)
        return result

    def _now(self) -> Register:
        return compute("vmov", self.element, [self]) if self._may_change and not self._is_variable else self

    def _store(self, value: object) -> None:
        if not isinstance(value, Register) or value.element._type != self.element._type:
            given = getattr(value, "dtype", type(value).__name__)
            fail(
                f"`{self}` holds a {self.dtype}, but this is a {given}", "use T.simd.vdup, T.simd.vcvt or T.reinterpret"
            )
        if value._written_lanes is None:
            instruct("vmov", [self], [value])
        else:
            instruct("vsel", [self], [value._region(), self, value._written_lanes])

    def _as_node(self) -> NoReturn:
        fail(f"`{self}` is a vector register, but a scalar is needed here", "compute on it with T.simd")

    def __repr__(self) -> str:
        return self._storage.name


class RegisterArray:
    """Register variables that an index chooses among."""

    def __init__(self, shape: Shape, element: _types.dtype) -> None:
        self.shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        self.dtype = dtype_of_register(element)
        self._storage = _storage(element, self.shape)

    def __getitem__(self, key: Any) -> Register:
        index = key if isinstance(key, tuple) else (key,)
        if len(index) != len(self.shape) or any(isinstance(part, slice) for part in index):
            fail(f"`{self._storage.name}` takes {len(self.shape)} indices, and no slice")
        return Register(self._storage, index, may_change=True)

    def __setitem__(self, key: Any, value: Register) -> None:
        self[key]._store(value)

    def __iter__(self) -> NoReturn:
        fail(f"Python cannot iterate over the registers `{self._storage.name}`", "loop over them with T.unroll")


Place = Register | _core.Region


def instruct(
    instruction: str,
    written: Sequence[Place],
    read: Sequence[Place] = (),
    scalars: Sequence[Value | _core.Expr] = (),
    mask: Register | None = None,
    **attributes: Setting,
) -> None:
    """Emit an `ascend.simd` statement. With no mask, all lanes are active."""
    _open_function()
    regions = [place._region() if isinstance(place, Register) else place for place in written]
    sources = [*read, *([] if mask is None else [predicate(mask)])]
    regions += [place._source() if isinstance(place, Register) else place for place in sources]
    name = ("simd_fence", "simd", "simd_pair")[len(written)]
    emit(name, regions, scalars, instruction=instruction, masked=mask is not None, **attributes)


def compute(
    instruction: str,
    element: _types.dtype,
    read: Sequence[Place] = (),
    scalars: Sequence[Value | _core.Expr] = (),
    mask: Register | None = None,
    **attributes: Setting,
) -> Register:
    result = Register.fresh(element)
    instruct(instruction, [result], read, scalars, mask, **attributes)
    return result


def vector(value: object) -> Register:
    if not isinstance(value, Register) or value.element == PREDICATE:
        fail(f"a vector register is needed here, but this is `{value!r}`", "make one with T.simd.vld or T.simd.vdup")
    return value


def predicate(value: object) -> Register:
    if not isinstance(value, Register) or value.element != PREDICATE:
        fail(f"a predicate is needed here, but this is `{value!r}`", "make one with T.simd.pset or T.simd.vcmp")
    return value


def scalar(element: _types.dtype, value: Value) -> _core.Expr:
    return program().convert(element._type, node(value))


def variable(element: _types.dtype) -> Register:
    return Register(_storage(element), may_change=True)._reference()


def alloc_var(dtype: object, *arguments: Any, scope: str = "local.var", init: Any = None) -> Any:
    """A mutable scalar or, with a dtype such as T.float32x64, a register variable: `v = e` stores to it."""
    if (element := register_dtype(dtype)) is None:
        return _allocation.alloc_var(dtype, *arguments, scope=scope, init=init)
    result = variable(element)
    for value in (*arguments, init):
        if value is not None and not isinstance(value, str):
            result._store(value)
    return result


def alloc_local(shape: Shape, dtype: object, scope: str = "local") -> Any:
    """An array for each thread or, with a dtype such as T.float32x64, an array of register variables."""
    element = register_dtype(dtype)
    return _allocation.alloc_local(shape, dtype, scope) if element is None else RegisterArray(shape, element)


def reinterpret(value: Any, dtype: Any) -> Any:
    """The same bits as another dtype of the same width. The arguments may come in either order."""
    if _types.is_dtype(value):
        value, dtype = dtype, value
    if not isinstance(value, Register):
        return _math.reinterpret(value, dtype)
    element = register_dtype(dtype)
    if element is None or PREDICATE in (element, value.element):
        fail(f"a {value.dtype} cannot be read as a {dtype}", "name a dtype of 256 bytes, such as 'uint16x128'")
    value._source()
    storage = view(value._storage, (*value._storage.shape[:-1], lanes_of(element)), element)
    return Register(storage, value._index, may_change=value._may_change)
