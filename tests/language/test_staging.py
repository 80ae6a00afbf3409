"""Which parts of a body Python runs, and which the device does."""

import numpy as np
import pytest
from language_support import LANES, assert_rows, program, refused, results

import tilewright.language as T


def test_compile_time_branch_skips_the_other_arm_and_opens_no_scope():
    def body(x, y, t):
        if len("ab") == 2:
            value = x[t] + 1
        else:
            value = undefined_name  # noqa: F821
        y[0, t] = value

    assert_rows(results(body), LANES + 1)


def test_run_time_branches_and_logical_operators():
    def body(x, y, t):
        if t < 4:
            y[0, t] = 1
        elif 8 <= t < 12 or not t % 16:
            y[0, t] = 2
        else:
            y[0, t] = 3
        y[1, t] = 5 if t & 1 and t > 9 else 6
        y[2, t] = t in (3, 7)
        y[3, t] = t not in range(30)

    first = np.where(LANES < 4, 1, np.where((LANES // 4 == 2) | (LANES == 16), 2, 3))
    assert_rows(
        results(body), first, np.where((LANES % 2 == 1) & (LANES > 9), 5, 6), np.isin(LANES, (3, 7)), LANES >= 30
    )


@pytest.mark.parametrize("bounds", [(5,), (2, 9), (1, 10, 4), (9, -3, -4), (4, 4), (5, 1), (0, 5, -1)])
def test_range_counts_as_in_python(bounds):
    def body(x, y, t):
        for i in range(*bounds):
            y[0, t] = y[0, t] * 3 + i + 100

    expected = 0
    for i in range(*bounds):
        expected = expected * 3 + i + 100
    assert_rows(results(body), expected)


def test_loop_bounds_are_read_once():
    def body(x, y, t):
        for i in T.serial(x[t], x[t] + 6, x[t] % 3 + 1):
            x[t] += 1
            y[0, t] += i

    assert_rows(results(body), [sum(range(t, t + 6, t % 3 + 1)) for t in range(32)])


def test_loop_over_a_list_is_expanded():
    def body(x, y, t):
        for row, factor in enumerate([2, None, 3, 0, 9]):
            if factor is None:
                continue
            if factor == 0:
                break
            last = t * [factor][0]
            y[row, t] = last
        y[3, t] = last

    assert_rows(results(body), LANES * 2, 0, LANES * 3, LANES * 3)


def test_while_break_and_continue():
    def body(x, y, t):
        count = T.alloc_var(T.int32, init=0)
        while count < t:
            count += 1
            if count % 2 == 0:
                continue
            if count > 10:
                break
            y[0, t] += count
        for i in T.Parallel(32):
            if i % 4:
                continue
            y[1, i] = 7

    assert_rows(results(body), [sum(range(1, min(t, 10) + 1, 2)) for t in range(32)], (LANES % 4 == 0) * 7)


def test_names_are_snapshots_and_variables_are_not():
    def body(x, y, t):
        variable = T.alloc_var(T.int32, init=t)
        before = variable
        listed = [x[t]]
        variable = variable * 2.75
        x[t] += 100
        y[0, t], y[1, t], y[2, t] = before, variable, listed[0]

    assert_rows(results(body), LANES, (LANES * 2.75).astype(int), LANES + 100)


def test_tuple_assignment_swaps():
    def body(x, y, t):
        a, b = T.alloc_var(T.int32, t), T.alloc_var(T.int32, 50)
        a, b = b, a
        y[0, t], y[1, t] = a, b
        y[0, t], y[1, t] = y[1, t], y[0, t]

    assert_rows(results(body), LANES, 50)


def test_macro_passes_by_value_unless_annotated():
    @T.macro
    def bump(value, variable: T.Ref, element: T.Ref, step=10):
        value += step
        variable += 1
        element = value
        return value, variable

    def body(x, y, t):
        kept, index = T.alloc_var(T.int32, init=t), T.alloc_var(T.int32)
        first, second = bump(kept, index, y[index, t])
        y[1, t], y[2, t], y[3, t] = kept, first, second

    assert_rows(results(body), LANES + 10, LANES, LANES + 10, 1)


def test_closure_is_read_when_decorated():
    macros = []
    for row in range(2):

        @T.macro
        def mark(y, t):
            y[row, t] = row + 1

        macros.append(mark)

    def body(x, y, t):
        for mark in macros:
            mark(y, t)

    assert_rows(results(body), 1, 2)


def test_plain_helper_may_hold_statements():
    def helper(x, y):
        T.copy(x, y[2, :])

    def body(x, y, t):
        helper(x, y)

    assert_rows(results(body), 0, 0, LANES)


def test_effects_happen_once_and_under_their_guard(run):
    def squared(value):
        return value * value

    def body(x, y, t):
        def ticket():
            return T.atomic_add(y[0, t], 1, return_prev=True) + 3

        y[1, t] = squared(ticket())
        y[2, t] = T.if_then_else(t < 8, ticket(), -1)
        if t >= 24 and ticket() % 1 == 0:
            y[3, t] = 1

    assert_rows(results(body, run), 1 + (LANES < 8) + (LANES >= 24), 9, np.where(LANES < 8, 4, -1), LANES >= 24)


def test_effect_in_a_while_condition_happens_on_each_trip(run):
    def body(x, y, t):
        while T.atomic_add(y[0, t], 1, return_prev=True) < t:
            y[1, t] += 2

    assert_rows(results(body, run), LANES + 1, LANES * 2)


def test_python_value_assigned_under_a_branch_warns():
    def body(x, y, t):
        flag = 0
        if t < 3:
            flag = 1
        y[0, t] = flag

    with pytest.warns(UserWarning, match="`flag` is a Python value, so it stays 1"):
        assert_rows(results(body), 1)


def test_long_chain_of_elif():
    def body(x, y, t):
        @T.macro
        def chain(depth):
            if t == depth:
                y[0, t] = depth * 2
            elif depth < 31:
                chain(depth + 1)

        chain(0)

    assert_rows(results(body), LANES * 2)


def test_directly_nested_parallel_loops_merge():
    def body(x, y, t):
        for i in T.Parallel(4):
            base = i * 100
            for j in T.Parallel(32):
                y[i, j] = base + j

    assert str(program(body)).count("parallel") == 1
    assert_rows(results(body), *(LANES + 100 * row for row in range(4)))


def test_names_do_not_escape_run_time_scopes():
    @refused("`total` is used outside")
    def _(x, y, t):
        total = 0
        for i in range(4):
            total += x[i]
        y[0, t] = total  # here

    @refused("`chosen` is used outside")
    def _(x, y, t):
        chosen = x
        if t < 3:
            chosen = T.alloc_local((32,), T.int32)
        y[0, t] = chosen[0]  # here

    @refused("`inner` is used outside")
    def _(x, y, t):
        kept = []
        if t < 3:
            inner = x[t] + 1
            kept.append(inner)
        y[0, t] = kept[0]  # here


def test_control_flow_that_cannot_be_staged_is_refused():
    @refused("`return` cannot stand under a run-time branch")
    def _(x, y, t):
        if t < 3:
            return  # here

    @refused("a run-time condition cannot leave it")
    def _(x, y, t):
        for row in [0, 1]:
            if t < row:
                break  # here

    @refused("always true")
    def _(x, y, t):
        count = 0
        while count < 4:  # here
            count += 1

    @refused("`break` cannot leave T.Parallel")
    def _(x, y, t):
        for i in T.Parallel(32):
            break  # here

    @refused("only known at run time")
    def _(x, y, t):
        for i in range(2):
            y[0, t] = [1, 2][i]  # here

    @refused("must stand directly in a `for` statement")
    def _(x, y, t):
        y[0, t] = sum(x[i] for i in T.serial(4))  # here

    @refused("cannot run in an operand that may be skipped")
    def _(x, y, t):
        @T.macro
        def clear():
            x[t] = 0

        y[0, t] = clear() if t < 3 else 1  # here


def test_control_flow_as_with_blocks():
    def halve_or_negate(y, t):  # No macro.
        with T.If(T.GE(t, 16)):
            with T.Then():
                y[0, t] = T.Div(-t, 2)
            with T.Else(), T.If(T.NE(t, 3)), T.Then():
                y[0, t] = -t

    def body(x, y, t):
        halve_or_negate(y, t)
        with T.While(y[1, t] < t):
            y[1, t] += 3

    assert_rows(results(body), np.where(LANES >= 16, -(LANES // 2), -LANES * (LANES != 3)), (LANES + 2) // 3 * 3)

    @refused("T.Else is out of place")
    def _(x, y, t):
        with T.If(t > 0), T.Else():  # here
            y[0, t] = 1
