"""Runs a faulty kernel and its sound twin under the checker."""

import re
import textwrap

import numpy as np
import pytest
from runners import RUNNERS

import tilewright

# Without this the compiler adds the barriers that these kernels leave out.
BY_HAND = {tilewright.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True}
HOPPER = next(runner for runner in RUNNERS if runner.name == "sim_sm90a")


def _without_positions(message):
    """Each excerpt becomes `> source line`, so that editing a test file does not change its messages."""
    message = re.sub(r"\n *--> .*\n *\d+ \| (.*)\n *\|.*", r"\n> \1", message)
    return re.sub(r"\n += ", "\n", message.removeprefix("error: "))


def expect_finding(factory, inputs, result, message):
    """`factory(faulty=True)` gives exactly `message`, and `factory(faulty=False)` gives `result`.

    A line of `message` that ends in " &" goes on in the next.
    """
    with pytest.MonkeyPatch.context() as patch:
        for name, value in HOPPER.environment.items():
            patch.setenv(name, value)
        np.testing.assert_array_equal(factory(faulty=False)(*(array.copy() for array in inputs)), result)
        with pytest.raises(tilewright.CheckError) as caught:
            factory(faulty=True)(*(array.copy() for array in inputs))
    assert _without_positions(str(caught.value)) == textwrap.dedent(message).strip().replace("&\n", "")
