"""From n-grams to rows of the embedding tables."""

import functools
import operator
from typing import Any

import torch

import tilewright.language as T
from tilewright.ops._checks import check_integer, check_tensor
from tilewright.ops._launch import kernel_factory, strided

_THREADS = 256


@kernel_factory
def _kernel(length: int, tables: int, is_masked: bool) -> Any:
    tokens, layers = T.dynamic("tokens, layers")
    columns = (length - 1) * tables
    rows = max(1, _THREADS // columns)

    @T.prim_func
    def engram_hash(
        ngram_token_ids: strided("ngram_token_ids", (tokens, length), T.int32),
        multipliers: T.Tensor((layers, length), T.int64),
        vocab_sizes: T.Tensor((layers, length - 1, tables), T.int32),
        offsets: T.Tensor((layers, columns), T.int32),
        image_token_mask: T.Tensor((tokens,), T.bool),
        out: T.Tensor((layers, tokens, columns), T.int32),
    ) -> None:
        with T.Kernel(T.ceildiv(tokens, rows), layers, threads=_THREADS) as (block, layer):
            for i, j in T.Parallel(rows, columns):
                token, last = block * rows + i, j // tables + 1
                terms = [T.int64(ngram_token_ids[token, k]) * multipliers[layer, k] for k in range(length)]
                mixed = functools.reduce(operator.xor, [T.Select(k <= last, term, 0) for k, term in enumerate(terms)])
                row = T.int32(mixed % T.max(vocab_sizes[layer, last - 1, j % tables], 1)) + offsets[layer, j]
                out[layer, token, j] = T.Select(is_masked and image_token_mask[token], -1, row)

    return engram_hash


def engram_hash(
    ngram_token_ids: torch.Tensor,
    multipliers: torch.Tensor,
    vocab_sizes: torch.Tensor,
    offsets: torch.Tensor,
    image_token_mask: torch.Tensor | None = None,
) -> torch.Tensor:
    """int32 (layers, tokens, (n - 1) * tables): the hash of the first 2 to n ids, modulo each size, plus its offset.

    Args:
        ngram_token_ids: int32 (tokens, n).
        multipliers: int64 (layers, n). A hash is the exclusive or of the ids times these, in 64 bits.
        vocab_sizes: int32 (layers, n - 1, tables), all positive.
        offsets: int32 (layers, (n - 1) * tables).
        image_token_mask: Tokens where it is True get -1.
    """
    tokens, length = check_tensor("ngram_token_ids", ngram_token_ids, (2,))
    layers, _, tables = check_tensor("vocab_sizes", vocab_sizes, (3,))
    check_integer("ngram_token_ids.shape[1]", length, 2, 32)
    check_integer("vocab_sizes.shape[0]", layers, 0, 65535)
    check_integer("vocab_sizes.shape[2]", tables, 1, 1024)
    out = ngram_token_ids.new_empty((layers, tokens, (length - 1) * tables), dtype=torch.int32)
    kernel = _kernel(length, tables, image_token_mask is not None)
    kernel(ngram_token_ids, multipliers, vocab_sizes, offsets, image_token_mask, out)
    return out
