"""A quick slice of what `tests/fuzz.py` runs."""

import pytest

from generated.comparison import compare
from generated.programs import generate
from generated.shrinking import shrink


@pytest.mark.parametrize("seed", range(24))
def test_agrees_with_the_source(run, seed):
    text = generate(seed)
    failure = compare(text, [run])
    assert failure is None, f"{failure.message}\n{text}"


def test_a_seed_names_one_program():
    assert generate(5) == generate(5) != generate(6)


def test_shrinking_keeps_only_what_fails():
    text = next(text for text in map(generate, range(100)) if "T.gemm" in text and text.count("\n") > 50)
    body = shrink(text, lambda smaller: "T.gemm" in smaller).partition("T.Kernel")[2].splitlines()[1:]
    assert [line.split("(")[0].strip() for line in body if "T.alloc_" not in line] == ["T.gemm"]
