"""torch tensors as arguments and results, and the profiler, which makes them."""

import numpy as np
import pytest

import tilewright
import tilewright.language as T
from tilewright.utils.tensor import TensorSupplyType

torch = pytest.importorskip("torch")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def copier(dtype="float32", size=64):
    @T.prim_func
    def copy(source: T.Tensor((size,), dtype), result: T.Tensor((size,), dtype)):
        with T.Kernel(1, threads=32):
            T.copy(source, result)

    return tilewright.compile(copy, out_idx=-1)


@on_each_device
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float8_e4m3fn"])
def test_results_are_ordinary_tensors_on_the_same_device(device, dtype):
    source = torch.arange(65, device=device).to(getattr(torch, dtype))[1:]
    result = copier(dtype)(source)
    assert (type(result), result.dtype, result.device) == (torch.Tensor, source.dtype, source.device)
    assert torch.equal(result.float(), source.float())
    assert result.untyped_storage().resizable()


@on_each_device
def test_parameters_and_tensors_that_require_grad(device):
    source = torch.nn.Parameter(torch.randn(64, device=device))
    for tensor in (source, source * 1):
        result = copier()(tensor)
        assert torch.equal(result, source)
        assert not result.requires_grad


@on_each_device
def test_torch_without_the_exchange_api(device):
    class Older(torch.Tensor):
        __dlpack_c_exchange_api__ = None

    source = torch.randn(64, device=device, requires_grad=True)
    assert torch.equal(copier()(source.as_subclass(Older)), source)


@pytest.mark.parametrize(
    "make", [lambda: torch.ones(64, device="meta"), lambda: torch.ones(64).to_sparse(), lambda: torch.ones(64) * 1j]
)
def test_tensors_without_plain_memory_are_refused(make):
    with pytest.raises(tilewright.ArgumentError, match="argument `source` of `copy`"):
        copier()(make())


def test_a_view_with_a_pending_negation_is_refused():
    @T.prim_func
    def gather(source: T.StridedTensor((4,), (2,), T.float32), result: T.Tensor((4,), T.float32)):
        with T.Kernel(1, threads=32):
            T.copy(source, result)

    kernel, numbers = tilewright.compile(gather, out_idx=-1), torch.arange(4) * 1j
    assert kernel(numbers.imag).tolist() == [0, 1, 2, 3]
    with pytest.raises(tilewright.ArgumentError, match=r"`source` .* has yet to negate"):
        kernel(numbers.conj().imag)


def test_packed_floats_come_back_packed():
    source = torch.arange(32, dtype=torch.uint8)
    result = copier("float4_e2m1fn")(source)
    assert result.dtype == getattr(torch, "float4_e2m1fn_x2", torch.int8)
    assert torch.equal(copier("float4_e2m1fn")(result).view(torch.uint8), source)


@pytest.mark.gpu
def test_launches_follow_the_current_stream_and_can_be_captured():
    kernel, source, side = copier(), torch.zeros(64, device="cuda"), torch.cuda.Stream()
    kernel(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(50_000_000)
        source.fill_(1)
        result = kernel(source)
    side.synchronize()
    assert result.sum() == 64

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = kernel(source)
    source.fill_(2)
    graph.replay()
    assert result.sum() == 128


@pytest.mark.gpu
def test_checking_copies_gpu_tensors_to_the_host_and_back(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CHECK", "1")
    source = torch.randn(65, device="cuda")[1:]
    assert torch.equal(copier()(source), source)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["event", "cupti", "cudagraph", "wall"])
def test_every_backend_gives_a_time(backend):
    assert copier().get_profiler().do_bench(warmup=1, rep=2, backend=backend) > 0


@pytest.mark.parametrize("supply", list(TensorSupplyType))
@pytest.mark.parametrize("dtype", ["float16", "uint8", "float8_e5m2"])
def test_the_profiler_makes_inputs_and_compares(dtype, supply):
    profiler = copier(dtype).get_profiler(supply)
    profiler.assert_allclose(lambda source: source, max_mismatched_ratio=0)
    profiler.assert_consistent(2)
    with pytest.raises(AssertionError, match="64 of 64 elements differ"):
        profiler.assert_allclose(lambda source: (source.float() + 32).to(source.dtype))


def test_the_profiler_needs_dynamic_sizes_spelled_out():
    size = T.dynamic("size")

    @T.prim_func
    def clear(x: T.Tensor((size,), T.float32)):
        with T.Kernel(size, threads=32) as block:
            x[block] = 0

    profiler = tilewright.compile(clear).get_profiler()
    assert profiler.do_bench(warmup=1, rep=1, dynamic_symbolic_constraints={"size": 8}) > 0
    with pytest.raises(tilewright.ArgumentError, match="no input can be made for `x`: its size depends on the call"):
        profiler.run_once()


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_assert_close_counts_and_locates_mismatches(convert):
    expected = convert([[1.0, float("nan")], [float("inf"), 4.0]])
    actual = convert([[1.0, float("nan")], [3.0, 4.0]])
    assert tilewright.testing.torch_assert_close(actual, expected, max_mismatched_ratio=0.25)
    with pytest.raises(AssertionError, match=r"1 of 4 elements .* at \[1, 0\], where LHS has 3.0 and RHS has inf"):
        tilewright.testing.torch_assert_close(actual, expected)
    with pytest.raises(AssertionError, match="LHS has shape"):
        tilewright.testing.torch_assert_close(actual[0], expected)
