"""Streams, graphs, threads and odd arguments, on a real GPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from matmul import matmul

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def adder(amount):
    """A kernel that no other test has compiled, if `amount` is new."""
    n = T.dynamic("n")

    @T.prim_func
    def add(x: T.Tensor((n,), "float32"), y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 1024)) as block:
            for i in T.Parallel(1024):
                y[block * 1024 + i] = x[block * 1024 + i] + amount

    return tilewright.compile(add, out_idx=-1)


def small_integers(torch, *shape):
    """Their products are exact."""
    return torch.randint(-2, 3, shape, device="cuda").half()


def test_runs_on_the_current_stream(torch):
    kernel, x = adder(1), torch.zeros(4096, device="cuda")
    kernel(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # On any other stream, the kernel would run before the fill.
        x.fill_(2)
        assert kernel(x).eq(3).all()


def test_a_first_call_can_be_captured_and_outlives_its_kernel(torch):
    a, b = small_integers(torch, 256, 192), small_integers(torch, 192, 384)
    x = torch.zeros(4096, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        product, y = matmul.compile(256, 384, 192)(a, b), adder(2)(x)
    for turn in range(3):
        a.copy_(small_integers(torch, 256, 192))
        x.fill_(turn)
        graph.replay()
        assert torch.equal(product.float(), a.float() @ b.float())
        assert y.eq(turn + 2).all()


def test_threads_share_a_first_call(torch):
    kernel = adder(3)
    inputs = [torch.full((5000,), float(number), device="cuda") for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        for x, y in zip(inputs, pool.map(kernel, inputs), strict=True):
            assert torch.equal(y, x + 3)


@pytest.mark.parametrize("offset", [0, 1, 4, 8])
def test_misaligned_views(torch, offset):
    x = torch.arange(5000.0, device="cuda")[offset : offset + 4096]
    assert torch.equal(adder(1)(x), x + 1)
    a = small_integers(torch, 256 * 256 + 8)[offset : offset + 256 * 256].view(256, 256)
    assert torch.equal(matmul(256, 256, 256)(a, a).float(), a.float() @ a.float())


@pytest.mark.parametrize("shape", [(0, 128, 64), (128, 128, 0), (1, 8, 8), (130, 136, 72), (129, 131, 67)])
def test_dynamic_products_of_any_size(torch, shape):
    m, n, k = shape
    a, b = small_integers(torch, m, k), small_integers(torch, k, n)
    kernel = matmul.compile(T.dynamic("m"), T.dynamic("n"), T.dynamic("k"))
    assert torch.equal(kernel(a, b).float(), a.float() @ b.float())


def test_a_grid_taller_than_the_hardware_allows(torch):
    @T.prim_func
    def number(out: T.Tensor((2, 70000, 3), "int32")):
        with T.Kernel(3, 70000, 2, threads=1) as (x, y, z):
            out[z, y, x] = (z * 70000 + y) * 3 + x

    out = torch.full((2, 70000, 3), -1, dtype=torch.int32, device="cuda")
    tilewright.compile(number)(out)
    assert torch.equal(out.flatten().cpu(), torch.arange(out.numel(), dtype=torch.int32))


def test_blocks_meet_at_sync_grid(torch):
    @T.prim_func
    def rotate(cells: T.Tensor((6, 64), "int32")):
        with T.Kernel(64, threads=32) as block:
            for turn in T.serial(5):
                if T.get_thread_binding() == 0:
                    cells[turn + 1, block] = cells[turn, (block + 1) % 64]
                T.sync_grid()

    cells = torch.arange(6 * 64, dtype=torch.int32, device="cuda").view(6, 64)
    tilewright.compile(rotate)(cells)
    assert torch.equal(cells[5], cells[0].roll(-5))
