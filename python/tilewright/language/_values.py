"""Run-time values. Operators build expressions, whose types and meaning the core decides."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, Union

from tilewright import _core
from tilewright._core import Operator
from tilewright.language import _types
from tilewright.language._context import builder, fail

if TYPE_CHECKING:
    from tilewright.language._buffers import BufferRegion

__all__ = ["FloatImm", "IntImm", "PrimExpr", "Var"]

Value = Union["Operand", int, float]
_Expression = TypeVar("_Expression", bound="PrimExpr")


def node(value: object) -> _core.Expr:
    """The core's expression for a run-time value or a Python number."""
    if isinstance(value, Operand):
        return value._as_node()
    if isinstance(value, bool) or type(value).__name__ in ("bool", "bool_"):
        return _core.Expr.boolean(bool(value))
    if isinstance(value, int | numbers.Integral):
        number = int(value)
        if not -(2**63) <= number < 2**64:
            fail(f"an integer of {number.bit_length()} bits does not fit in any dtype", "write it as a float")
        return _core.Expr.signed(number) if number < 2**63 else _core.Expr.unsigned(number)
    if isinstance(value, float | numbers.Real):
        return _core.Expr.real(float(value))
    fail(f"a number or a run-time value is needed here, but this is of type {type(value).__name__}")


def nodes(values: object) -> list[_core.Expr]:
    """For shapes and the like, where one value stands for a list of one."""
    if isinstance(values, Iterable) and not isinstance(values, Operand | str):
        return [node(value) for value in values]
    return [node(values)]


def optional_node(value: object) -> _core.Expr | None:
    return None if value is None else node(value)


def blank(kind: type[_Expression], expression: _core.Expr) -> _Expression:
    """An instance that holds `expression`, made without the constructor that the language gives that class."""
    result = object.__new__(kind)
    result._node = expression
    return result


def wrap(expression: _core.Expr) -> PrimExpr:
    if expression.is_variable:
        return blank(Var, expression)
    value = expression.value
    return blank(PrimExpr if value is None else FloatImm if isinstance(value, float) else IntImm, expression)


def size(expression: _core.Expr) -> Size:
    """A plain integer if it is a constant."""
    value = expression.value
    return StaticInt(value) if isinstance(value, int) else wrap(expression)


def binary(operator: Operator, left: object, right: object) -> PrimExpr:
    if isinstance(left, int) != isinstance(right, int):
        return wrap(builder().apply_with_literal(operator, node(left), node(right), isinstance(left, int)))
    return wrap(builder().apply_binary(operator, node(left), node(right)))


def _method(operator: Operator, is_reflected: bool = False) -> Callable[[Operand, Any], PrimExpr]:
    def method(self: Operand, other: Any) -> Any:
        if not isinstance(other, Operand | int | float | numbers.Real):
            return NotImplemented
        return binary(operator, other, self) if is_reflected else binary(operator, self, other)

    return method


def _methods(operator: Operator) -> tuple[Callable[[Operand, Any], PrimExpr], Callable[[Operand, Any], PrimExpr]]:
    return _method(operator), _method(operator, is_reflected=True)


class Operand:
    """Anything that operators take."""

    __array_ufunc__ = None  # So that a NumPy scalar on the left leaves the operator to us.

    def _as_node(self) -> _core.Expr:
        raise NotImplementedError

    __add__, __radd__ = _methods(Operator.add)
    __sub__, __rsub__ = _methods(Operator.subtract)
    __mul__, __rmul__ = _methods(Operator.multiply)
    __truediv__, __rtruediv__ = _methods(Operator.divide)
    __floordiv__, __rfloordiv__ = _methods(Operator.floor_divide)
    __mod__, __rmod__ = _methods(Operator.floor_modulo)
    __and__, __rand__ = _methods(Operator.bit_and)
    __or__, __ror__ = _methods(Operator.bit_or)
    __xor__, __rxor__ = _methods(Operator.bit_xor)
    __lshift__, __rlshift__ = _methods(Operator.shift_left)
    __rshift__, __rrshift__ = _methods(Operator.shift_right)
    __lt__, __gt__ = _methods(Operator.less)
    __le__, __ge__ = _methods(Operator.less_equal)

    def __neg__(self) -> PrimExpr:
        return wrap(builder().apply_unary(Operator.negate, self._as_node()))

    def __pos__(self) -> PrimExpr:
        return wrap(self._as_node())

    def __invert__(self) -> PrimExpr:
        return wrap(builder().apply_unary(Operator.bit_not, self._as_node()))

    def __abs__(self) -> PrimExpr:
        return wrap(builder().apply_function("abs", [self._as_node()], "rn"))

    def __pow__(self, other: object) -> PrimExpr:
        fail("`**` does not take run-time values", "use T.pow or T.exp2")

    __rpow__ = __pow__

    def astype(self, dtype: object) -> PrimExpr:
        return _types.dtype(dtype)(self)


class Held(Operand):
    """A run-time value that a dialect keeps in storage of its own, such as a vector register."""

    _is_variable = False  # Assigning to its name stores to it.

    def _reading(self) -> Held:
        """What mentioning its name gives."""
        raise NotImplementedError

    def _reference(self) -> Held:
        """The variable that it was read from."""
        raise NotImplementedError

    def _new_variable(self) -> Held:
        """One that starts with this value."""
        raise NotImplementedError

    def _now(self) -> Held:
        """A value that later stores leave alone."""
        raise NotImplementedError

    def _store(self, value: object) -> None:
        raise NotImplementedError


class PrimExpr(Operand):
    """A value that exists on the device. A constant one also behaves as a Python number."""

    _node: _core.Expr
    _origin: BufferRegion | None = None  # The element that it was read from, which can stand for a position.
    _pointee: BufferRegion | None = None  # Of an address.
    _python_truth: bool | None = None  # Python's containers compare with `==`, and need an answer.

    def _as_node(self) -> _core.Expr:
        return self._node

    @property
    def dtype(self) -> _types.dtype:
        return _types.dtype(self._node.type_name)

    @property
    def value(self) -> int | float:
        value = self._node.value
        if value is None:
            fail(
                f"`{self}` is only known at run time, but Python needs its value now",
                "use T.min, T.max, T.cast or T.if_then_else, and make a helper that branches a @T.macro",
            )
        return value

    def same_as(self, other: object) -> bool:
        return isinstance(other, PrimExpr) and self._node.is_same(other._node)

    def _compare(self, operator: Operator, other: object) -> Any:
        if not isinstance(other, PrimExpr | int | float | numbers.Real):
            return NotImplemented
        result = binary(operator, self, other)
        if result._node.value is None:
            result._python_truth = self.same_as(other) == (operator is Operator.equal)
        return result

    def __eq__(self, other: object) -> Any:
        return self._compare(Operator.equal, other)

    def __ne__(self, other: object) -> Any:
        return self._compare(Operator.not_equal, other)

    def __hash__(self) -> int:
        value = self._node.value
        return hash(self._node if value is None else value)

    def __bool__(self) -> bool:
        return bool(self.value) if self._python_truth is None else self._python_truth

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __index__(self) -> int:
        value = self.value
        if not isinstance(value, int):
            raise TypeError(f"a {self.dtype} cannot be used as an integer")
        return int(value)

    def __repr__(self) -> str:
        value = self._node.value
        return str(self._node if value is None else value)

    def __deepcopy__(self, memo: object) -> PrimExpr:
        return self


class Var(PrimExpr):
    """A named value. Constructing one makes a symbol, as T.dynamic does."""

    _is_symbol = False

    def __init__(self, name: str, dtype: object = "int32") -> None:
        self._is_symbol = True
        self._node = _core.Expr.variable(name, _types.core_type(dtype))

    @property
    def name(self) -> str:
        return str(self._node)


class IntImm(PrimExpr):
    """An integer or boolean constant."""

    def __init__(self, dtype: object, value: Value) -> None:
        self._node = _types.dtype(dtype)(value)._node


class FloatImm(PrimExpr):
    """A floating-point constant."""

    def __init__(self, dtype: object, value: Value) -> None:
        self._node = _types.dtype(dtype)(value)._node


class StaticInt(int):
    """A Python integer that also answers as a constant expression does. Shapes are made of these."""

    @property
    def value(self) -> int:
        return int(self)

    @property
    def dtype(self) -> _types.dtype:
        return wrap(node(self)).dtype

    def astype(self, dtype: object) -> PrimExpr:
        return _types.dtype(dtype)(self)


Size = StaticInt | PrimExpr
