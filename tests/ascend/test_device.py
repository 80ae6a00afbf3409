"""Device source and the launch path. No test here has an NPU: the memory is the host's, and only claims to be one's.

With the PTO headers and g++ 14 (docs/ascend.md says how), the source also runs on the vendor's CPU model.
"""

import ctypes
import json
import os
import re
import sys
from pathlib import Path
from unittest import mock

import adapter_kernels
import mainline_kernels
import numpy as np
import pytest

import tilewright
import tilewright.ascend.language as Mainline
import tilewright.language as T
from tilewright.profiler import do_bench

needs_the_model = pytest.mark.skipif("TILEWRIGHT_PTO_INCLUDE" not in os.environ, reason="no PTO headers")
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class OnNpu:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self):
        is_brain_float = self.array.dtype.name == "bfloat16"
        capsule = (self.array.view(np.uint16) if is_brain_float else self.array).__dlpack__()
        tensor = _pointer_of(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + 8).value = 12  # The device's type.
        if is_brain_float:
            ctypes.c_uint8.from_address(tensor + 20).value = 4  # The dtype's code.
        return capsule


def empty(shape, dtype):
    """A call allocates with this function of the module that its tensors' class is from."""
    return OnNpu(np.full(shape, 77, dtype))


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(Path(__file__).parent / "cann"))


@needs_the_model
@pytest.mark.parametrize(
    "name",
    [
        "vector_add",
        "rms_norm",
        "softmax",
        "tall_softmax",
        "threads_that_trade",
        "narrow_floats",
        "gemm",
        "products_of_parts",
        "some_threads",
    ],
)
def test_mainline_on_the_vendor_model(model, name):
    function, inputs, expected = getattr(mainline_kernels, name)()
    result = tilewright.compile(function, out_idx=-1)(*map(OnNpu, inputs))
    np.testing.assert_allclose(result.array, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("place", ["simulator", pytest.param("vendor model", marks=needs_the_model)])
@pytest.mark.parametrize("name", ["vector_add", "rms_norm", "softmax", "gemm", "many_functions"])
def test_adapter(model, name, place):
    function, inputs, expected = getattr(adapter_kernels, name)()
    automatic = {"tl.ascend_auto_sync": True, "tl.ascend_auto_cv_combine": True, "tl.ascend_auto_cross_core_sync": True}
    kernel = tilewright.compile(function, out_idx=-1, pass_configs=automatic)
    assert "pto::TLOAD" in kernel.get_kernel_source()
    result = kernel(*inputs) if place == "simulator" else kernel(*map(OnNpu, inputs)).array
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=3e-5)


@pytest.mark.parametrize("place", ["simulator", pytest.param("vendor model", marks=needs_the_model)])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_functions_with_masks_and_strides(model, dtype, place):
    function, inputs, expected = adapter_kernels.repeats(dtype)
    kernel = tilewright.compile(function, out_idx=-1, pass_configs={"tl.ascend_auto_sync": True})
    assert all(f"pto::{name}(" in kernel.get_kernel_source() for name in ("TROWSUM", "TROWMAX", "TROWMIN", "TGATHERB"))
    result = kernel(*inputs) if place == "simulator" else kernel(*map(OnNpu, inputs)).array
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("place", ["simulator", pytest.param("vendor model", marks=needs_the_model)])
def test_rows_that_lie_far_apart(model, place):
    """Counted in bits, this pitch does not fit an int32."""
    shape = 3, 2**27 + 64

    @T.prim_func
    def main(a: T.Tensor(shape, "float32"), c: T.Tensor((3, 64), "float32")):
        with T.Kernel(1, is_npu=True) as (_, core):
            rows = T.alloc_ub(c.shape, "float32")
            if core == 0:
                T.copy(a[0, 0], rows)
                T.copy(rows, c)

    a = np.zeros(shape, np.float32)  # Only the start of each row is touched.
    a[:, :64] = [[1], [2], [3]]
    kernel = tilewright.compile(main, out_idx=-1, pass_configs={"tl.ascend_auto_sync": True})
    np.testing.assert_array_equal(kernel(a) if place == "simulator" else kernel(OnNpu(a)).array, a[:, :64])


RECORDER = r"""#!/bin/sh
echo "$@" >> "$ASCEND_HOME_PATH/commands"
while [ "$2" != -o ]; do shift; done
cp "$1" "$ASCEND_HOME_PATH/source"
cc -x c - -shared -fPIC -o "$3" <<END
int tilewright_launch(const long* slots, const long* grids, void* stream) {
  ((int*)slots[0])[0] = grids[0];
  return slots[1];
}
END
"""


@pytest.fixture
def cann(tmp_path, monkeypatch):
    """Its compiler keeps what it is given. Its library stores the grid in the tensor, and returns the scalar."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bisheng").write_text(RECORDER)
    (tmp_path / "bin/bisheng").chmod(0o755)
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path


def probe(**options):
    count = Mainline.dynamic("count")

    @Mainline.prim_func
    def kernel(x: Mainline.Tensor((count,), "int32"), status: Mainline.int32):
        with Mainline.Kernel(count) as core, Mainline.SimtVF(threads=1):
            x[core] = status

    return tilewright.compile(kernel, **options)


def test_a_call_builds_once_and_launches(cann):
    x = np.zeros(5, np.int32)
    for _ in range(2):
        probe()(OnNpu(x), 0)
    assert x[0] == 5
    assert (cann / "source").read_text() == probe().get_kernel_source()
    assert "<<<(grids[0] + 1) / 2, 221184, stream>>>" in probe().get_kernel_source()
    probe(compile_flags=["-O3"])(OnNpu(x), 0)
    first, second = (cann / "commands").read_text().splitlines()
    assert "--cce-aicore-arch=dav-c310 -DREGISTER_BASE -xcce" in first
    assert second.index("-O3") > second.index("-O2")


def test_failures_of_the_launch_path_are_errors(cann, monkeypatch):
    x = OnNpu(np.zeros(1, np.int32))
    with pytest.raises(tilewright.DeviceError, match="error 507015"):
        probe()(x, 507015)
    with pytest.raises(tilewright.ArgumentError, match="at most 65535 blocks"):
        probe()(OnNpu(np.zeros(65536, np.int32)), 0)
    (cann / "bin/bisheng").write_text("#!/bin/sh\necho no such header\nexit 1\n")
    with pytest.raises(tilewright.DeviceError, match=r"(?s)bisheng failed.*no such header"):
        probe()(x, 0)
    monkeypatch.delenv("ASCEND_HOME_PATH")
    with pytest.raises(tilewright.DeviceError, match="ASCEND_HOME_PATH is not set"):
        probe()(x, 0)


def test_msprof_adds_up_the_time_of_device_tasks(monkeypatch):
    trace = [
        {"dur": 500},
        {"dur": "30", "args": {"Task Type": "AI_VECTOR_CORE"}},
        {"dur": 10, "args": {"Task Type": "MIX_AIC"}},
    ]
    torch, torch_npu = mock.MagicMock(), mock.MagicMock()
    profile = torch_npu.profiler.profile.return_value.__enter__.return_value
    profile.export_chrome_trace = lambda path: Path(path).write_text(json.dumps(trace))
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "torch_npu", torch_npu)
    monkeypatch.setattr(tilewright._npu, "is_present", lambda: True)
    assert do_bench(lambda: None, backend="msprof", _n_warmup=1, _n_repeat=2) == 0.02
    profile = do_bench(lambda: None, backend="msprof_detail", _n_warmup=1, _n_repeat=2)
    assert (profile.dur_us, profile.tflops(2e7), profile.gbps(2e4)) == pytest.approx((20, 1, 1))


def test_msprof_times_one_call_if_there_is_no_npu():
    calls = []
    assert do_bench(lambda: calls.append(0), backend="msprof", _n_warmup=30, _n_repeat=500) > 0
    assert len(calls) == 1


def test_another_dialect_refuses_tensors_on_an_npu():
    @T.prim_func
    def kernel(x: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            x[0] = 1

    with pytest.raises(tilewright.ArgumentError, match=r"npu:0.*not in an Ascend dialect"):
        tilewright.compile(kernel, target="cpu")(OnNpu(np.zeros(1, np.int32)))


def test_what_has_no_device_form_is_refused_at_its_line():
    @Mainline.prim_func
    def kernel(x: Mainline.Tensor((1,), "float32")):
        with Mainline.Kernel(1):
            x[0] = Mainline.erf(x[0])

    compiled, x = tilewright.compile(kernel), np.full(1, 9, np.float32)
    compiled(x)
    assert x[0] == 1
    with pytest.raises(tilewright.CompileError, match=r"(?s)`erf` on the scalar unit.*test_device\.py:\d+"):
        compiled.get_kernel_source()


def source_of(body):
    @T.prim_func
    def kernel(width: T.int32):
        with T.Kernel(1, threads=1, is_npu=True):
            body(T.alloc_ub((4, 32), "float32"), T.alloc_ub((4, 5), "float32"), width)

    return tilewright.compile(kernel).get_kernel_source()


def test_a_cast_to_its_own_type_rounds():
    assert "TCVT(tw_o, tw_a, pto::RoundMode::CAST_FLOOR)" in source_of(
        lambda wide, *_: T.tile.cast(wide, wide, "CAST_FLOOR", 128)
    )


@pytest.mark.parametrize(
    "body",
    [
        lambda wide, narrow, _: T.tile.abs(wide[:, :5], narrow[:, :]),
        lambda wide, narrow, width: T.tile.abs(wide[:, :width], narrow[:, :]),
        lambda wide, *_: T.tile.abs(wide[:2, :16], wide[:, 16:24]),
    ],
)
def test_rows_that_no_instruction_can_pair_up_are_refused(body):
    with pytest.raises(tilewright.CompileError, match=r"no Ascend device source for operands .* gaps"):
        source_of(body)


@pytest.mark.parametrize(
    "body",
    [
        lambda wide, *_: T.tile.topk(wide[:2, :8], wide[2, :], 8, 32),
        lambda wide, *_: T.tile.sort(wide[:2, :], wide[2:, :16], 32),
        lambda wide, *_: T.tile.merge_sort(wide[0, :], wide[1:3, :8], wide[3, :16]),
        lambda wide, *_: T.tile.sort32(wide[:2, :], wide[2:, :16], T.alloc_ub((32,), "uint32")),
        lambda wide, *_: T.tile.compare(T.alloc_ub((4, 32), "uint8")[:, :4], wide, 0.0, "GT"),
        lambda wide, *_: T.tile.select(wide, T.alloc_ub((4, 32), "uint8")[:, :4], wide, wide, "VSEL_CMPMASK_SPR"),
    ],
)
def test_lists_and_masks_with_gaps_are_refused(body):
    with pytest.raises(tilewright.CompileError, match=r"no Ascend device source for .* that has gaps"):
        source_of(body)


def test_a_reduction_of_nothing_has_no_instruction():
    assert "TROW" not in source_of(lambda wide, narrow, _: T.reduce_sum(wide[:, :0], narrow))


@pytest.mark.parametrize(("name", "chip"), [("Ascend910B3", "A2"), ("Ascend910_9392", "A3"), ("Ascend950PR", "A5")])
def test_the_platform_is_that_of_the_npu_unless_it_is_given(monkeypatch, name, chip):
    monkeypatch.setitem(sys.modules, "torch", mock.MagicMock(**{"npu.get_device_name.return_value": name}))
    monkeypatch.setattr(tilewright._npu, "is_present", lambda: True)
    assert (tilewright._npu.platform(), tilewright._npu.platform("A3")) == (chip, "A3")


def test_only_a_copy_from_l0c_applies_relu():
    with pytest.raises(tilewright.CompileError, match="no Ascend device source for ReLU in a copy from UB"):
        source_of(lambda wide, *_: T.copy(wide[0, :], wide[1, :], enable_relu=True))


def test_rows_too_far_apart_for_a_load_into_l1_are_refused_or_tested():
    def source_for(pitch):
        @T.prim_func
        def kernel(x: T.Tensor((16, pitch), "float16"), y: T.Tensor((16, 16), "float32")):
            with T.Kernel(1, is_npu=True):
                operand, total = T.alloc_L1((16, 16), "float16"), T.alloc_L0C((16, 16), "float32")
                T.copy(x[0, 0], operand)
                T.gemm_v0(operand, operand, total, init=True)
                T.copy(total, y)

        return tilewright.compile(kernel).get_kernel_source()

    assert "too far apart" not in source_for(65535)
    assert re.search(r"if \(.*65535.*\) trap\(\)", source_for(T.dynamic("pitch")))
    with pytest.raises(tilewright.CompileError, match="from GM to L1 whose rows are more than 65535 elements apart"):
        source_for(65536)
