"""Data types."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING, Any

from tilewright import _core
from tilewright.language._context import builder, fail

if TYPE_CHECKING:
    from tilewright.language._values import PrimExpr, Value

__all__ = ["dtype"]

_SYNONYMS = {
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "uint": "uint32",
    "ulong": "uint64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "pointer": "handle",
    "void": "handle",
    "e4m3_float8": "float8_e4m3",
    "e5m2_float8": "float8_e5m2",
    "custom[tfloat32]": "tfloat32",
    "float4_e2m1fn_x2": "float4_e2m1fnx2",
}
# Names that the language tells apart, but the compiler does not.
_STORED_AS = {"float8_e4m3": "float8_e4m3fn", "tfloat32": "float32", "handle": "pointer"}
# Other vendors' and generations' formats. Programs may name them, but not compute with them.
_FOREIGN = (
    "float8_e3m4",
    "float8_e4m3b11fnuz",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1_unpacked",
)
_TORCH_NAMES = {
    "int4": "int8",
    "uint4": "uint8",
    "float4_e2m1fn": "float4_e2m1fn_x2",
    "float4_e2m1fnx2": "float4_e2m1fn_x2",
}


def _split(name: str) -> tuple[str, str]:
    """The scalar's name, and the suffix that gives the lanes."""
    match = re.fullmatch(r"(.*?)(x\d+)?", name, re.DOTALL)
    assert match
    return match[1], match[2] or ""


def _parse(name: str) -> _core.Type | None:
    scalar, lanes = _split(name)
    return _core.Type.parse(_STORED_AS.get(scalar, scalar) + lanes)


def is_dtype_name(name: str) -> bool:
    name = _SYNONYMS.get(name, name)
    return _split(name)[0] in _FOREIGN or _parse(name) is not None


class dtype(str):
    """A data type. It is equal to its name, and calling it converts a value.

    `dtype(x)` takes a name, or a type of Python, NumPy or torch.

    Example:
        T.float16(0.5), T.dtype(torch.bfloat16).bits, T.bfloat16x2(a, b)
    """

    _name: str  # As a plain string, which Dynamo can read where it cannot convert one.

    def __new__(cls, value: object) -> dtype:
        if isinstance(value, dtype):
            return value
        if isinstance(value, type):
            return _named(value.__name__.rstrip("_"))
        return _named(str(value).removeprefix("torch."))

    def __call__(self, *values: Value, **ignored: object) -> PrimExpr:
        """Convert one value, pack several into a vector, or with none make a new symbol."""
        from tilewright.language._values import Var, node, wrap

        if not values or isinstance(values[0], str):
            return Var("symbol", self)
        if len(values) == 1:
            return wrap(builder().convert(self._type, node(values[0])))
        lanes = [builder().convert(self.with_lanes(1)._type, node(value)) for value in values]
        return wrap(builder().convert(self._type, builder().pack_lanes(lanes)))

    @functools.cached_property
    def _type(self) -> _core.Type:
        return _parse(self) or fail(f"the dtype {self} belongs to other hardware, and is not supported")

    @property
    def lanes(self) -> int:
        return int(_split(self)[1][1:] or 1)

    @property
    def bits(self) -> int:
        """Of one lane."""
        scalar = _split(self)[0]
        width = re.search(r"\d+", scalar)
        return int(width[0]) if width and not scalar.endswith("unpacked") else 64 if scalar == "handle" else 8

    @property
    def bytes(self) -> int:
        """Of all lanes, rounded up."""
        return (self.bits * self.lanes + 7) // 8

    itemsize = bytes

    def with_lanes(self, lanes: int) -> dtype:
        return dtype(_split(self)[0] + (f"x{lanes}" if lanes != 1 else ""))

    def as_torch(self) -> Any:
        """The torch dtype of a tensor that holds this one. Four-bit types are packed two to an element."""
        import torch

        name = _TORCH_NAMES.get(self) or _STORED_AS.get(self) or str(self)
        found = getattr(torch, name, torch.int8 if name == "float4_e2m1fn_x2" else None)
        if found is None:
            raise ValueError(f"torch has no dtype for {self}")
        return found

    def is_float4_e2m1fn(self) -> bool:
        return _split(self)[0] == "float4_e2m1fn"

    def is_float4_e2m1_unpacked(self) -> bool:
        return _split(self)[0] == "float4_e2m1_unpacked"

    def is_float4(self) -> bool:
        return self.startswith("float4")

    def __reduce__(self) -> tuple[type[dtype], tuple[str]]:
        return dtype, (str(self),)


@functools.cache
def _named(name: str) -> dtype:
    if not is_dtype_name(name):
        fail(f"{name!r} is not a dtype", 'write it as T.float16 or "float16"')
    made = str.__new__(dtype, _SYNONYMS.get(name, name))
    made._name = str(made)
    return made


def core_type(value: object) -> _core.Type:
    return dtype(value)._type


def is_dtype(value: object) -> bool:
    """Whether it is something that `dtype` takes, rather than a value."""
    return isinstance(value, str | type) or type(value).__name__ == "dtype" or type(value).__module__ == "numpy.dtypes"
