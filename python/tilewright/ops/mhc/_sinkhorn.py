"""Balancing a small matrix, so that its rows and its columns each add up to 1.

One thread holds a whole matrix, so the many sums need no exchange.
"""

from typing import Any, NamedTuple

import torch

import tilewright.language as T
from tilewright.ops._checks import check_integer, check_number, check_tensor, require
from tilewright.ops._launch import kernel_factory
from tilewright.ops.mhc._streams import MOST_STREAMS

TOKENS = 32  # To a block.
_MOST_ROUNDS = 100  # The backward pass keeps each round's sums in shared memory.
_DOWN, _ACROSS = 1, 2


class Balancing(NamedTuple):
    rounds: int
    eps: float


def read_balancing(names: tuple[str, str], repeat: int, eps: float) -> Balancing:
    require(check_number(names[1], eps) >= 0, f"`{names[1]}` must not be negative")
    return Balancing(check_integer(names[0], repeat, 1, _MOST_ROUNDS), float(eps))


@T.macro
def alloc_matrices(size: int) -> Any:
    matrices = T.alloc_fragment((TOKENS, size, size), T.float32)
    T.annotate_layout({matrices: T.Fragment(matrices.shape, forward_fn=lambda i, j, k: (i, j * size + k))})
    return matrices


@T.macro
def _divide(x: Any, divisors: Any, axis: int, least: float) -> None:
    """The quick reciprocal is right to the last bit but one, unless the divisor may be subnormal."""
    factors = T.alloc_fragment(divisors.shape, T.float32)
    for i, j in T.Parallel(*divisors.shape):
        factors[i, j] = T.fast_rcp(divisors[i, j]) if least > 2.0**-126 else 1.0 / divisors[i, j]
    for i, j, k in T.Parallel(*x.shape):
        x[i, j, k] = T.ieee_mul(x[i, j, k], factors[i, k if axis == _DOWN else j])


@T.macro
def _softmax(x: Any) -> None:
    peaks, sums = T.alloc_fragment(x.shape[:2], T.float32), T.alloc_fragment(x.shape[:2], T.float32)
    T.reduce_max(x, peaks, dim=_ACROSS)
    for i, j, k in T.Parallel(*x.shape):
        x[i, j, k] = T.exp(x[i, j, k] - peaks[i, j])
    T.reduce_sum(x, sums, dim=_ACROSS)
    _divide(x, sums, _ACROSS, 1.0)


@T.macro
def _normalize(x: Any, axis: int, eps: float, history: Any, step: Any) -> None:
    divisors = T.alloc_fragment(x.shape[:2], T.float32)
    T.reduce_sum(x, divisors, dim=axis)
    for i, j in T.Parallel(*divisors.shape):
        divisors[i, j] += eps
    if history is not None:
        T.copy(divisors, history[step, :, :])
    _divide(x, divisors, axis, eps)


@T.macro
def _alternate(x: Any, balancing: Balancing, history: Any = None) -> None:
    """The softmax has stood in for the first round's pass along the rows."""
    for i, j, k in T.Parallel(*x.shape):
        x[i, j, k] += balancing.eps
    _normalize(x, _DOWN, balancing.eps, history, 0)
    for turn in T.serial(1, balancing.rounds):
        _normalize(x, _ACROSS, balancing.eps, history, 2 * turn - 1)
        _normalize(x, _DOWN, balancing.eps, history, 2 * turn)


@T.macro
def balance(x: Any, balancing: Balancing) -> None:
    _softmax(x)
    _alternate(x, balancing)


@T.macro
def _center(gradients: Any, weights: Any, axis: int) -> None:
    products, means = T.alloc_fragment(weights.shape, T.float32), T.alloc_fragment(weights.shape[:2], T.float32)
    for i, j, k in T.Parallel(*weights.shape):
        products[i, j, k] = gradients[i, j, k] * weights[i, j, k]
    T.reduce_sum(products, means, dim=axis)
    for i, j, k in T.Parallel(*weights.shape):
        gradients[i, j, k] -= means[i, k if axis == _DOWN else j]


@T.macro
def _step_back(x: Any, gradients: Any, axis: int, eps: float, history: Any, step: Any) -> None:
    """For `y = x / d`, the gradient of `x` is `(g - <g, y>) / d`. Multiplying by `d` brings `x` itself back."""
    divisors = T.alloc_fragment(x.shape[:2], T.float32)
    T.copy(history[step, :, :], divisors)
    _center(gradients, x, axis)
    _divide(gradients, divisors, axis, eps)
    for i, j, k in T.Parallel(*x.shape):
        x[i, j, k] *= divisors[i, k if axis == _DOWN else j]


@kernel_factory
def _forward_kernel(size: int, balancing: Balancing) -> Any:
    tokens = T.dynamic("tokens")
    Matrices = T.Tensor((tokens, size, size), T.float32)

    @T.prim_func
    def mhc_sinkhorn(comb_res_mix: Matrices, comb_res_mix_out: Matrices) -> None:
        T.annotate_restrict_buffers(comb_res_mix)  # The result may replace it.
        with T.Kernel(T.ceildiv(tokens, TOKENS), threads=TOKENS) as block:
            matrices = alloc_matrices(size)
            T.copy(comb_res_mix[block * TOKENS, 0, 0], matrices)
            balance(matrices, balancing)
            T.copy(matrices, comb_res_mix_out[block * TOKENS, 0, 0])

    return mhc_sinkhorn


@kernel_factory
def _backward_kernel(size: int, balancing: Balancing) -> Any:
    tokens, (rounds, eps) = T.dynamic("tokens"), balancing
    Matrices = T.Tensor((tokens, size, size), T.float32)

    @T.prim_func
    def mhc_sinkhorn_backward(x: Matrices, grad_output: Matrices, grad_input: Matrices) -> None:
        with T.Kernel(T.ceildiv(tokens, TOKENS), threads=TOKENS) as block:
            shares, matrices, gradients = (alloc_matrices(size) for _ in range(3))
            history = T.alloc_shared((2 * rounds - 1, TOKENS, size), T.float32)
            T.copy(x[block * TOKENS, 0, 0], shares)
            T.copy(grad_output[block * TOKENS, 0, 0], gradients)
            _softmax(shares)
            T.copy(shares, matrices)
            _alternate(matrices, balancing, history)
            for undone in T.serial(1, rounds):
                _step_back(matrices, gradients, _DOWN, eps, history, 2 * (rounds - undone))
                _step_back(matrices, gradients, _ACROSS, eps, history, 2 * (rounds - undone) - 1)
            _step_back(matrices, gradients, _DOWN, eps, history, 0)
            _center(gradients, shares, _ACROSS)
            for i, j, k in T.Parallel(TOKENS, size, size):
                grad_input[block * TOKENS + i, j, k] = gradients[i, j, k] * shares[i, j, k]

    return mhc_sinkhorn_backward


def _size(name: str, matrices: torch.Tensor) -> int:
    return check_integer(f"{name}.shape[-1]", check_tensor(name, matrices, (3,))[-1], 1, MOST_STREAMS)


def mhc_sinkhorn_fwd(comb_res_mix: torch.Tensor, comb_res_mix_out: torch.Tensor, repeat: int, eps: float) -> None:
    """Balance float32 (tokens, streams, streams) matrices of logits.

    Rows get a softmax plus `eps`. Then columns and rows in turn are divided by their sum plus `eps`, columns last and
    `repeat` times.
    """
    balancing = read_balancing(("repeat", "eps"), repeat, eps)
    _forward_kernel(_size("comb_res_mix", comb_res_mix), balancing)(comb_res_mix, comb_res_mix_out)


def mhc_sinkhorn_bwd(
    grad_output: torch.Tensor, x: torch.Tensor, grad_input: torch.Tensor, repeat: int, eps: float
) -> None:
    """Fill `grad_input` with the gradient of the logits `x`."""
    _backward_kernel(_size("x", x), read_balancing(("repeat", "eps"), repeat, eps))(x, grad_output, grad_input)
