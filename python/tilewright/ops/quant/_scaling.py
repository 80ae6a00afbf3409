"""What a quantised matrix is: narrow values, and one scale for each block of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

import tilewright.language as T
from tilewright.ops import config
from tilewright.ops._checks import OperatorError, check_choice, check_integer, check_pair, check_tensor, require
from tilewright.ops.utils import align, ceil_div

QuantTensor = tuple[torch.Tensor, torch.Tensor]

EXPONENTS_PER_WORD = 4
PACKED = torch.int32  # The dtype of scales that keep only their exponent bytes.
_LARGEST_BLOCK = 1 << 16  # A block is held in registers while its scale is found.
_FORMATS = {torch.float8_e4m3fn: "e4m3", torch.int8: "e2m1", torch.uint8: "e2m1"}
if hasattr(torch, "float4_e2m1fn_x2"):
    _FORMATS[torch.float4_e2m1fn_x2] = "e2m1"


class Scaling(NamedTuple):
    fmt: str
    block: tuple[int, int]
    scale_dtype: torch.dtype
    is_column_major: bool
    is_rounded: bool = False

    @property
    def dtype(self) -> T.dtype:
        return T.float8_e4m3fn if self.fmt == "e4m3" else T.float4_e2m1fn

    @property
    def largest(self) -> float:
        return {"e4m3": 448.0, "e2m1": 6.0, "e5m6": 65024.0}[self.fmt]

    @property
    def floor(self) -> float:
        return config.get_amax_clamp_for_quant(self.fmt, self.scale_dtype == torch.float8_e4m3fn)

    @property
    def packing(self) -> tuple[int, int]:
        """How many blocks, down and across, share an element of the scales."""
        if self.scale_dtype != PACKED:
            return 1, 1
        return (EXPONENTS_PER_WORD, 1) if self.block[1] == 1 else (1, EXPONENTS_PER_WORD)

    def scale_shape(self, tokens: int, hidden: int) -> tuple[int, int]:
        down, across = self.packing
        return ceil_div(tokens, self.block[0] * down), ceil_div(hidden, self.block[1] * across)

    def new_data(self, like: torch.Tensor, *shape: int) -> torch.Tensor:
        if self.fmt == "e4m3":
            return like.new_empty(shape, dtype=torch.float8_e4m3fn)
        require(shape[-1] % 2 == 0, "the rows of `x` must be of even length, since e2m1 packs two values in a byte")
        return like.new_empty((*shape[:-1], shape[-1] // 2), dtype=torch.int8)

    def new_scales(self, like: torch.Tensor, *shape: int) -> torch.Tensor:
        """For data of this shape, which may start with a batch."""
        rows, columns = self.scale_shape(*shape[-2:])
        if self.is_column_major:
            return _new_column_major(like, (*shape[:-2], rows, columns), self.scale_dtype)
        return like.new_empty((*shape[:-2], rows, columns), dtype=self.scale_dtype)

    def check_scales(self, name: str, scales: torch.Tensor, *shape: int) -> None:
        expected = (*shape[:-2], *self.scale_shape(*shape[-2:]))
        if check_tensor(name, scales, dtypes=(self.scale_dtype,)) != expected:
            raise OperatorError(
                f"`{name}` must have shape {expected} for blocks of {self.block}, not {tuple(scales.shape)}"
            )

    def argument(self, scales: torch.Tensor) -> torch.Tensor:
        """Scales as a kernel takes them: packed ones have a last dimension of bytes."""
        return scales.unsqueeze(-1).view(torch.uint8) if self.scale_dtype == PACKED else scales

    def declare(self, name: str, *shape: Any) -> Any:
        """The type of `argument(scales)`, for data of this shape."""
        (down, across), (*batch, tokens, hidden) = self.packing, shape
        extents = (*batch, T.ceildiv(tokens, self.block[0] * down), ceil_div(hidden, self.block[1] * across))
        strides = [T.dynamic(f"{name}_stride{axis}", T.int64) for axis in range(len(extents))]
        strides[-2 if self.is_column_major else -1] = down * across
        if self.scale_dtype == PACKED:
            return T.StridedTensor((*extents, EXPONENTS_PER_WORD), (*strides, 1), T.uint8)
        return T.StridedTensor(extents, strides, T.dtype(self.scale_dtype))


# Stands in where a kernel has an optional quantised input or output, so that its signature can still be written.
# No real scaling equals it, since kernels are looked up by value.
UNUSED = Scaling("e4m3", (1, 1), torch.float64, False)


def _new_column_major(like: torch.Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Columns start at multiples of 16 bytes, as TMA needs."""
    *batch, rows, columns = shape
    pitch = align(rows, 16 // dtype.itemsize)
    memory = like.new_empty((*batch, columns, pitch), dtype=dtype)
    return memory.as_strided(shape, (*(columns * pitch for _ in batch), 1, pitch))


def check_block(name: str, block: tuple[int, int] | None) -> tuple[int, int]:
    if not isinstance(block, tuple | list) or len(block) != 2:
        raise OperatorError(f"`{name}` must be a pair (tokens, channels), not {block!r}")
    return check_integer(name, block[0]), check_integer(name, block[1])


def row_groups(num_per_channels: int) -> tuple[int, int]:
    return 1, check_integer("num_per_channels", num_per_channels)


def column_groups(num_per_tokens: int) -> tuple[int, int]:
    return check_integer("num_per_tokens", num_per_tokens), 1


def output_scaling(
    fmt: str,
    block: tuple[int, int],
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    use_e4m3_sf: bool = False,
    formats: tuple[str, ...] = ("e4m3", "e2m1"),
) -> Scaling:
    check_choice("fmt", fmt, formats)
    require(round_sf or not use_packed_ue8m0, "`use_packed_ue8m0` keeps only exponents, so it needs `round_sf`")
    require(not (round_sf and use_e4m3_sf), "`round_sf` and `use_e4m3_sf` cannot both be set")
    if block[0] * block[1] > _LARGEST_BLOCK:
        raise OperatorError(f"at most {_LARGEST_BLOCK} values can share a scale, but the block size is {block}")
    dtype = PACKED if use_packed_ue8m0 else torch.float8_e4m3fn if use_e4m3_sf else torch.float32
    return Scaling(fmt, block, dtype, bool(use_tma_aligned_col_major_sf), bool(round_sf))


class Quantized(NamedTuple):
    """A checked input. `scales` is as a kernel takes it."""

    data: torch.Tensor
    scales: torch.Tensor
    scaling: Scaling
    tokens: int
    hidden: int


def read_scales(name: str, scales: torch.Tensor, fmt: str, block: tuple[int, int], *shape: int) -> Scaling:
    check_tensor(name, scales, (2,), (torch.float32, torch.float8_e4m3fn, PACKED))
    scaling = Scaling(fmt, block, scales.dtype, bool(scales.stride(1) != 1 and scales.stride(0) == 1))
    scaling.check_scales(name, scales, *shape)
    return scaling


def read_quantized(name: str, pair: Sequence[torch.Tensor], block: tuple[int, int]) -> Quantized:
    """The format and the layout of the scales are read from the tensors."""
    data, scales = check_pair(name, pair)
    tokens, width = check_tensor(f"{name}[0]", data, (2,), tuple(_FORMATS))
    fmt = _FORMATS[data.dtype]
    hidden = width if fmt == "e4m3" else 2 * width
    scaling = read_scales(f"{name}[1]", scales, fmt, block, tokens, hidden)
    return Quantized(data, scaling.argument(scales), scaling, tokens, hidden)


def unpack_from_e2m1fn_x2(x: torch.Tensor, out_dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Decode packed e2m1 in plain torch, low nibble first. The last dimension doubles."""
    require(check_tensor("x", x, dtypes=(torch.int8, torch.uint8)), "`x` must have at least one dimension")
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=x.device)
    codes = torch.stack([x & 15, (x >> 4) & 15], dim=-1).flatten(-2)
    return torch.cat([magnitudes, -magnitudes]).to(out_dtype)[codes.int()]
