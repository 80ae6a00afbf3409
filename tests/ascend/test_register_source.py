"""The device source of T.SimdVF. No compiler for it is public, so it is checked for its types and its spelling."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import tilewright
import tilewright.ascend.language as T
from tilewright.ascend.language import simd as S
from tilewright.ascend.language.simd._arithmetic import _CONVERSIONS
from tilewright.ascend.language.simd._memory import _LOADS, _STORES


def load(memory, dtype, *distribution):
    return S.vld(T.view(memory, (8192 // T.dtype(dtype).bits,), dtype)[0], *distribution)


def each(names):
    return [getattr(S, name) for name in names.split()]


def arithmetic(memory, number):
    for dtype in ("float32", "float16"):
        x, mask, variable = load(memory, dtype), S.update_mask(number), S.alloc_var(dtype)
        for instruction in each("vabs vneg vrelu vnot vexp vln vsqrt vcadd vcmax vcmin vcpadd vcgadd vcgmax vcgmin"):
            instruction(x, mask)
        for instruction in each("vadd vsub vmul vdiv vmax vmin vand vor vxor vabsdif vprelu vcmp vintlv vdintlv"):
            instruction(x, x)
        for instruction in each("vadds vmuls vmaxs vmins vlrelu vcmps"):
            instruction(x, number)
        S.vmula(variable, x, x), S.vmadd(variable, x, x, mask, "MODE_MERGING"), S.vaxpy(variable, x, 0.5)
        S.vsel(x, S.vdupv(x), mask), S.vsqz(S.vci(number, dtype), mask)
    for dtype in ("bfloat16", "int16", "uint32"):
        S.vadds(S.vmul(S.vdup(number, dtype), load(memory, dtype)), 3)
    x, whole, mask = load(memory, "float32"), load(memory, "int32"), S.pset(32, "PAT_H")
    for instruction in each("vexp vln vsqrt"):
        instruction(x, mask, precision="ftz_false")
    for instruction in each("vshl vshr vaddc vsubc vmull vselr"):
        instruction(whole, whole)
    S.vexpdif(x, x), S.vshls(whole, 1), S.vshrs(whole, number), S.vunpack(S.vpack(whole)), S.vusqz(mask)
    S.vaddcs(whole, whole, mask), S.vsubcs(whole, whole, mask), S.vcadd(load(memory, "int16"))
    for instruction in each("pand por pxor psel"):
        instruction(mask, mask, mask)
    S.pnot(S.punpack(S.ppack(mask)), mask), S.pintlv(mask, mask), S.pdintlv(mask, mask, 16)
    for source, targets in _CONVERSIONS.items():
        for target in targets:
            S.vcvt(load(memory, source), target)


def accesses(memory):
    for distribution in _LOADS:
        load(memory, f"uint{distribution.partition('_B')[2] or 32}", distribution)
    for distribution in _STORES:
        S.vsts(memory[0], load(memory, f"int{distribution.partition('_B')[2]}"), dist=distribution)
    x, whole = S.vld2(memory[0], "DINTLV_B32")[1], load(memory, "int32")
    S.mem_bar("VST_VLD"), S.pst(memory[0], S.pld(memory[8])), S.vst2(memory[0], x, x)
    S.vgatherb(memory[0], whole), S.vscatter(S.vgather2(memory[0], whole), memory[0], whole)
    S.vgather2(T.view(memory, (1024,), "int8")[0], load(memory, "uint16"))
    S.vsstb(x, S.make_ubuf_ptr(memory[0], "float32"), 65537, update=True)


def source_of(body, **settings):
    @T.prim_func
    def kernel(number: T.int32):
        with T.Kernel(1):
            memory = T.alloc_shared((256,), "float32")
            with T.SimdVF():
                kept = S.alloc_local(2, "float32")
                for trip in T.serial(number):
                    kept[trip % 2] = S.vld(memory[64 * trip])
                body(memory, number)

    return tilewright.compile(kernel, **settings).get_kernel_source()


@pytest.fixture(scope="module")
def source():
    whole = source_of(lambda memory, number: (arithmetic(memory, number), accesses(memory)))
    return re.sub("#include.*", "", whole.partition('extern "C"')[0])


def test_every_instruction_has_operands_of_the_declared_types(source):
    header = Path(__file__).parent / "cann/registers.h"
    command = ["c++", "-std=c++20", "-fsyntax-only", "-include", header, "-xc++", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "for (uint16_t trip" in source


def calls_in(text):
    """Each name, with how many operands it is given. A mode at the end is optional."""
    text, found = re.sub(r"//.*|,\s*MODE_ZEROING", "", text), set()
    while inner := re.findall(r"(\w*)\(([^()]*)\)", text):
        found |= {(re.sub(r"_(b\d+|eq|ne|[lg][te])$", "", name), operands.count(",") + 1) for name, operands in inner}
        text = re.sub(r"\([^()]*\)", " ", text)
    return {(name, count) for name, count in found if re.fullmatch("[vp][a-z2]+", name)}


@pytest.mark.skipif("TILEWRIGHT_PTO_INCLUDE" not in os.environ, reason="no PTO headers")
def test_the_vendor_spells_the_instructions_alike(source):
    headers = Path(os.environ["TILEWRIGHT_PTO_INCLUDE"], "pto/npu/a5").rglob("*.hpp")
    known = set().union(*(calls_in(path.read_text(errors="replace")) for path in headers))
    unseen = {name for name, _ in calls_in(source) - known}
    # The library never uses these, and `vsstb` only in its form that advances a pointer.
    assert " ".join(sorted(unseen)) == "psel vabsdif vcgadd vcgmin vcpadd vgatherb vsstb vsubc vsubcs vunpack vusqz"


@pytest.mark.parametrize(
    ("precision", "has_fast_math", "is_corrected"),
    [(None, False, True), (None, True, False), ("exact", True, True), ("ftz_true", False, False)],
)
def test_a_quotient_is_exact_unless_speed_is_asked_for(precision, has_fast_math, is_corrected):
    text = source_of(
        lambda memory, _: S.vdiv(S.vld(memory[0]), S.vld(memory[64]), precision=precision),
        pass_configs={tilewright.PassConfigKey.TL_ENABLE_FAST_MATH: has_fast_math},
    )
    assert ("DivPrecisionImpl" in text, "::vdiv(" in text) == (is_corrected, not is_corrected)


@pytest.mark.parametrize(
    ("dtype", "precision", "message"),
    [
        ("float32", "exact", "not supported as the precision of T.simd.vexp"),
        ("float16", "ftz_false", "only for float32"),
    ],
)
def test_a_precision_that_does_not_exist_is_refused(dtype, precision, message):
    with pytest.raises(tilewright.CompileError, match=message):
        source_of(lambda memory, _: S.vexp(load(memory, dtype), precision=precision))
