"""Tiles that are worth trying for a product on Ascend."""

from __future__ import annotations

import dataclasses
import itertools

from tilewright import _core
from tilewright.carver.arch.ascend import Ascend
from tilewright.language import dtype

_SIDES = (16, 32, 64, 128, 256, 512)


@dataclasses.dataclass(frozen=True)
class Hint:
    block: tuple[int, int]  # The rows and columns of a block's part of the result.
    rstep: tuple[int]  # The depth that it loads into L1 at a time.


@dataclasses.dataclass(frozen=True)
class MatmulTemplate:
    """A product of M by K with K by N. The cube accumulates in 32 bits, whatever `accum_dtype` says."""

    M: int
    N: int
    K: int
    trans_A: bool = False
    trans_B: bool = True
    in_dtype: str = "float16"
    out_dtype: str = "float16"
    accum_dtype: str = "float16"
    with_bias: bool = False
    arch: object = None

    def with_arch(self, arch: object) -> MatmulTemplate:
        return dataclasses.replace(self, arch=arch)

    def recommend_hints(self, topk: int = 10) -> list[Hint]:
        """Tiles that fit the chip, and divide the matrices if any do. The first load the least on any one core."""
        chip = self.arch
        if not isinstance(chip, Ascend):
            raise _core.CompileError("error: `carver` suggests tiles only for Ascend: call `with_arch(Ascend())`")
        bits = dtype(self.in_dtype).bits

        def fits(rows: int, columns: int, depth: int) -> bool:
            return rows * columns * 4 <= chip.l0c_cap and 2 * (rows + columns) * depth * bits // 8 <= chip.l1_cap

        def cost(tile: tuple[int, ...]) -> tuple[int, int]:
            rows, columns, depth = tile
            blocks = -(-self.M // rows) * -(-self.N // columns)
            return -(-blocks // chip.compute_max_core) * (rows + columns), -depth

        sides = [[side for side in _SIDES if size % side == 0] or list(_SIDES) for size in (self.M, self.N, self.K)]
        tiles = sorted((tile for tile in itertools.product(*sides) if fits(*tile)), key=cost)
        return [Hint((rows, columns), (depth,)) for rows, columns, depth in tiles[:topk]]
