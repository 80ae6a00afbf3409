"""Run by test_stand_in.py, under `tilewright run` and with no GPU."""

import concurrent.futures
import copy
import io
import multiprocessing

import pytest
import tilelang
import tilelang.language as T
import torch
from torch.utils.checkpoint import checkpoint


def doubler():
    @T.prim_func
    def double(x: T.Tensor((8,), T.float32), y: T.Tensor((8,), T.float32)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(8):
                y[i] = x[i] * 2

    return tilelang.compile(double, out_idx=-1)


def double_on_cuda():
    result = doubler()(torch.ones(8, device="cuda"))
    return result.is_cuda, result.sum().item()


@pytest.mark.parametrize("device", ["cuda", "cuda:0", 0, torch.device("cuda")])
def test_every_spelling_of_the_device(device):
    host = torch.ones(4)
    for tensor in (
        torch.ones(4, device=device),
        torch.ones_like(host, device=device),
        torch.tensor([1.0] * 4, device=device),
        torch.as_tensor(host, device=device),
        host.to(device),
        host.to(device=device, dtype=torch.float16),
        host.cuda(device),
    ):
        assert (tensor.device, tensor.is_cuda, tensor.is_cpu) == (torch.device("cuda", 0), True, False)
        assert tensor.sum().item() == 4
    assert host.device == torch.device("cpu")


def test_a_second_gpu_is_refused():
    with pytest.raises(RuntimeError, match="there is no cuda:1"):
        torch.ones(1, device="cuda:1")


def test_results_follow_their_inputs():
    x = torch.randn(4, 4, device="cuda")
    results = [x + 1, x.T, x[1:], x.half(), torch.cat([x, x]), x.max(0).indices, x.new_empty(0), copy.deepcopy(x)]
    assert all(tensor.is_cuda for tensor in [*results, torch.ones(2).to(x), torch.ones(2).type_as(x)])
    assert not torch.zeros(4, 4).copy_(x).is_cuda
    assert not torch.zeros_like(x, device="cpu").is_cuda


def test_moving_copies_and_staying_does_not():
    host = torch.zeros(4)
    gpu = host.cuda()
    back = gpu.cpu()
    gpu += 1
    assert (host.sum(), back.sum(), back.is_cuda) == (0, 0, False)
    assert gpu.cuda() is gpu
    assert host.cpu() is host


def test_default_device():
    with torch.device("cuda"):
        assert torch.ones(1).is_cuda
        assert not torch.ones(1, device="cpu").is_cuda
    torch.set_default_device("cuda")
    try:
        assert torch.arange(3).is_cuda
    finally:
        torch.set_default_device(None)
    assert not torch.ones(1).is_cuda


def test_kernels_return_cuda_tensors_for_cuda_inputs():
    assert double_on_cuda() == (True, 16)
    assert not doubler()(torch.ones(8)).is_cuda


def test_threads_and_processes():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(double_on_cuda).result() == (True, 16)
    for method in ("spawn", "fork"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply(double_on_cuda) == (True, 16)


def test_autograd_function():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return doubler()(x)

        @staticmethod
        def backward(context, gradient):
            assert gradient.is_cuda
            return doubler()(gradient.contiguous()) + torch.zeros(8, device="cuda")

    x = torch.ones(8, device="cuda", requires_grad=True)
    Double.apply(x).sum().backward()
    assert x.grad.is_cuda
    assert x.grad.tolist() == [2] * 8
    assert torch.autograd.grad(Double.apply(x).sum(), x)[0].is_cuda


def test_custom_operator():
    @torch.library.custom_op("checks::double", mutates_args=(), device_types="cuda")
    def double(x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda
        return doubler()(x) + torch.zeros(8, device="cuda")

    double.register_kernel("cpu")(lambda x: x * 3)
    assert double(torch.ones(8, device="cuda")).sum() == 16
    assert torch.ops.checks.double(torch.ones(8)).sum() == 24


def test_modules_and_optimizers():
    model = torch.nn.Linear(4, 4).cuda()
    before = model.weight.detach().clone()
    optimizer = torch.optim.AdamW(model.parameters())
    with torch.autocast("cuda", torch.bfloat16):
        output = torch.compile(model)(torch.ones(2, 4, device="cuda"))
    output.sum().backward()
    optimizer.step()
    assert output.dtype == torch.bfloat16
    assert model.weight.is_cuda
    assert not torch.equal(model.weight, before)
    assert not model.cpu().weight.is_cuda


def test_autocast_is_the_devices_own():
    class InFloat32(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(context, x):
            return x @ x

    host, x = torch.ones(2, 2), torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        assert (torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")) == (True, torch.bfloat16)
        assert not torch.is_autocast_enabled("cpu")
        narrow = [x @ x, x.half() @ x.half(), torch.addbmm(x, x[None], x[None])]
        wide = [host @ host, InFloat32.apply(narrow[0]), narrow[0].softmax(0), narrow[0].sum()]
    with torch.autocast("cpu"):
        narrow.append(host @ host)
        wide.append(x @ x)
    assert [tensor.dtype for tensor in narrow + wide] == [torch.bfloat16] * 4 + [torch.float32] * 5


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_activation_checkpoints(use_reentrant):
    factor = torch.tensor(2.0)

    def layer(x):
        return torch.nn.functional.linear((x * factor).exp(), x).sin()

    x, y = (torch.full((2, 2), 0.5, device="cuda", requires_grad=True) for _ in range(2))
    with torch.autocast("cuda", torch.bfloat16):
        results = checkpoint(layer, x, use_reentrant=use_reentrant), layer(y)
    sum(results).sum().backward()
    assert torch.equal(x.grad, y.grad)
    assert (x.grad.is_cuda, factor.is_cuda) == (True, False)


@pytest.mark.parametrize(
    ("location", "expected"), [(None, [False, True]), ("cuda", [True, True]), ("cpu", [False, False])]
)
def test_saving_and_loading(location, expected):
    file = io.BytesIO()
    torch.save([torch.ones(2), torch.ones(2, device="cuda")], file)
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location=location)
    assert [(tensor.is_cuda, tensor.tolist()) for tensor in loaded] == [(is_cuda, [1, 1]) for is_cuda in expected]


def test_operators_that_the_host_lacks():
    assert torch.histc(torch.tensor([1, 1, 3], device="cuda"), 4, 0, 3).tolist() == [0, 2, 0, 1]
    ones = torch.ones(1, 257, device="cuda", dtype=torch.bfloat16)
    assert torch.mm(ones, ones.T, out_dtype=torch.float32).item() == 257


def test_narrow_products_accumulate_in_float32():
    a = torch.randn(16, 512, device="cuda").half()
    for product in (a @ a.T, torch.einsum("ik,jk->ij", a, a), torch.nn.functional.linear(a, a)):
        assert product.is_cuda
        torch.testing.assert_close(product, (a.double() @ a.double().T).half())


def test_generators_and_seeds():
    generator = torch.Generator(device="cuda")
    first, second = (torch.randn(4, device="cuda", generator=generator.manual_seed(1)) for _ in range(2))
    assert torch.equal(first, second)
    assert generator.device.type == "cuda"
    assert isinstance(torch.default_generator, torch.Generator)
    torch.cuda.manual_seed(3)
    with torch.random.fork_rng():
        inside = torch.rand(2, device="cuda")
    states = torch.cuda.get_rng_state_all()
    assert torch.equal(inside, torch.rand(2, device="cuda"))
    torch.cuda.set_rng_state_all(states)
    assert torch.equal(inside, torch.rand(2, device="cuda"))


def test_properties_streams_and_events():
    assert torch.cuda.is_available()
    assert torch.cuda.get_device_capability() == (9, 0)
    assert torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count == 132
    side, start, end = torch.cuda.Stream(), torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    with torch.cuda.device(0), torch.cuda.stream(side):
        assert torch.cuda.current_stream() is side
        start.record()
        torch.ones(4, pin_memory=True).to("cuda", non_blocking=True).record_stream(side)
        end.record()
    torch.cuda.current_stream().wait_stream(side)
    torch.cuda.synchronize()
    assert torch.cuda.current_stream() is torch.cuda.default_stream()
    assert start.elapsed_time(end) >= 0
    with torch.Stream("cuda") as stream:
        assert torch.cuda.current_stream() is stream
        assert isinstance(stream.record_event(torch.Event("cuda")), torch.Event)
    assert torch.Stream("cpu").device.type == "cpu"


def test_graphs_are_refused():
    with pytest.raises(tilelang.DeviceError, match="CUDA graphs need a real GPU"):
        torch.cuda.CUDAGraph()


def test_an_npu_graph_runs_only_when_it_is_replayed():
    @T.prim_func
    def increment(x: T.Tensor((8,), "float32")):
        with T.Kernel(1, threads=1, is_npu=True):
            for i in T.serial(8):
                x[i] += 1

    kernel, x, graph = tilelang.compile(increment), torch.zeros(8, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        kernel(x)
        y = x[2:].mul_(2) + 10
        with pytest.raises(RuntimeError, match="while a graph is captured"):
            y[0].item()
    assert not x.any()
    graph.replay()
    assert (x.tolist(), y.tolist()) == ([1, 1, *[2] * 6], [12] * 6)
    x.fill_(4)
    graph.replay()
    kernel(x)
    assert (x.tolist(), y.tolist()) == ([6, 6, *[11] * 6], [20] * 6)


def test_an_ascend_kernel_with_no_inputs_returns_an_npu_tensor():
    @T.prim_func
    def ones(x: T.Tensor((8,), "float32")):
        with T.Kernel(1, threads=1, is_npu=True):
            for i in T.serial(8):
                x[i] = 1.0

    torch.testing.assert_close(tilelang.compile(ones, out_idx=0)(), torch.ones(8, device="npu"))


def test_the_host_stands_in_for_an_npu_too():
    import torch_npu

    host = torch.ones(4)
    for tensor in (host.npu(), host.to("npu:0"), torch.ones(4, device="npu") * 1, host.cuda().to(torch.device("npu"))):
        assert (str(tensor.device), tensor.is_npu, tensor.is_cuda, tensor.cpu().is_npu) == ("npu:0", True, False, False)
    layer = torch.nn.Linear(4, 1).npu()
    layer(host.npu()).sum().backward()
    assert layer.weight.grad.tolist() == [[1.0] * 4]
    with torch.autocast("npu"):
        assert layer(host.npu()).dtype == torch.float16
    assert torch.npu.get_device_properties(torch.npu.current_device()).cube_core_num == 24
    import tilelang.ascend.language  # noqa: F401

    assert torch.npu.get_device_properties(torch.npu.current_device()).cube_core_num == 32
    with pytest.raises(RuntimeError, match="there is no npu:1"):
        torch.npu.set_device(1)
    with pytest.raises(RuntimeError, match=r"torch_npu\.npu_fusion_attention` needs a real NPU"):
        torch_npu.npu_fusion_attention(host, host, host)
    tokens, experts = torch.tensor([[1.0], [2.0]]).npu(), torch.tensor([[2, 0], [1, 0]]).npu()
    permuted, rows = torch_npu.npu_moe_token_permute(tokens, experts)
    assert (permuted.flatten().tolist(), rows.tolist()) == ([1, 2, 2, 1], [3, 0, 2, 1])
    assert torch_npu.npu_moe_token_unpermute(permuted, rows, experts.float()).tolist() == [[2], [2]]
