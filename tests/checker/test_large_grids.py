"""Grids that are too large to check in full, or to wait for."""

import signal

import numpy as np
import pytest

import tilewright
import tilewright.language as T


@pytest.fixture(autouse=True)
def checking(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CHECK", "1")
    monkeypatch.delenv("TILEWRIGHT_CHECK_BLOCKS", raising=False)


@T.prim_func
def races_in_one_block(y: T.Tensor((1000,), "int32")):
    with T.Kernel(1000, threads=2) as block:
        y[block] = T.if_then_else(block == 500, T.get_thread_binding(), block)


def test_a_sample_is_announced_once(capfd):
    kernel = tilewright.compile(races_in_one_block, out_idx=-1)
    for _ in range(2):
        assert np.flatnonzero(np.asarray(kernel()) != np.arange(1000)).tolist() == [500]
    assert capfd.readouterr().err == (
        "tilewright: checking 64 of the 1000 blocks of races_in_one_block; the others are computed unchecked "
        "(TILEWRIGHT_CHECK_BLOCKS sets the number)\n"
    )


def test_every_block_can_be_checked(monkeypatch, capfd):
    kernel = tilewright.compile(races_in_one_block, out_idx=-1)
    monkeypatch.setenv("TILEWRIGHT_CHECK_BLOCKS", "all")
    with pytest.raises(tilewright.CheckError, match=r"race on `y\[500\]`"):
        kernel()
    assert capfd.readouterr().err == ""
    monkeypatch.setenv("TILEWRIGHT_CHECK_BLOCKS", "64k")
    with pytest.raises(tilewright.ArgumentError, match="must be a positive number or `all`, not `64k`"):
        kernel()


@pytest.mark.parametrize("slow_block", [0, 500])
def test_a_signal_stops_a_long_simulation(slow_block):
    @T.prim_func
    def slow(y: T.Tensor((1000,), "int32")):
        with T.Kernel(1000, threads=1) as block:
            for _ in T.serial(T.if_then_else(block == slow_block, 2**31 - 1, 0)):
                y[block] = y[block] * 3 + 1

    kernel = tilewright.compile(slow)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            kernel(np.zeros(1000, np.int32))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
