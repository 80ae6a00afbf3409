"""The data types by name. A vector type, such as `float16x2`, is found on first use."""

from tilewright.language._types import dtype, is_dtype_name

__all__ = [
    "AnyDType", "bfloat16", "bool", "double", "float", "float16", "float32", "float4_e2m1fn", "float64", "float8_e4m3",
    "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "get_tvm_dtype", "half", "handle", "int", "int16", "int32",
    "int4", "int64", "int8", "long", "ptr", "short", "tfloat32", "uint", "uint16", "uint32", "uint4", "uint64", "uint8",
]  # fmt: skip

bool = dtype("bool")
int4 = dtype("int4")
int8 = dtype("int8")
int16 = dtype("int16")
int32 = dtype("int32")
int64 = dtype("int64")
uint4 = dtype("uint4")
uint8 = dtype("uint8")
uint16 = dtype("uint16")
uint32 = dtype("uint32")
uint64 = dtype("uint64")
float16 = dtype("float16")
bfloat16 = dtype("bfloat16")
float32 = dtype("float32")
tfloat32 = dtype("tfloat32")
float64 = dtype("float64")
float4_e2m1fn = dtype("float4_e2m1fn")
float8_e4m3 = dtype("float8_e4m3")
float8_e4m3fn = dtype("float8_e4m3fn")
float8_e5m2 = dtype("float8_e5m2")
float8_e8m0fnu = dtype("float8_e8m0fnu")
short = dtype("short")
int = dtype("int")
long = dtype("long")
uint = dtype("uint")
half = dtype("half")
float = dtype("float")
double = dtype("double")
handle = dtype("handle")
ptr = handle
AnyDType = object
get_tvm_dtype = dtype


class _Names(dict[object, dtype]):
    def __missing__(self, key: object) -> dtype:
        return dtype(key)


_TORCH_DTYPE_TO_STR = _Names()  # Programs import this table from TileLang, private as it is.


def __getattr__(name: str) -> dtype:
    if not is_dtype_name(name):
        raise AttributeError(f"there is no dtype {name!r}")
    return dtype(name)
