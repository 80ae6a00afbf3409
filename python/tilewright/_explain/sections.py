"""A kernel's facts as titled tables of words."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tilewright._explain.facts import Digit, Explanation, Fragment, Kernel, Shared


@dataclass(frozen=True)
class Section:
    title: str
    headers: Sequence[str]  # Empty for a list of labelled values.
    rows: list[Sequence[str]]
    note: str = ""


def size(count: int) -> str:
    return f"{count} B" if count < 1024 else f"{count / 1024:.4g} KiB"


def tile(buffer: Fragment | Shared) -> str:
    return f"{buffer.dtype}[{', '.join(map(str, buffer.shape))}]"


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(name if count == 1 else f"{count} x {name}" for name, count in counts.items())


def _digits(digits: Iterable[Digit], rank: int) -> str:
    names = "ijklmnpqrstuvwxyz"[:rank]
    steps = [
        f"{digit.extent} copies" if digit.axis < 0 else f"{digit.extent} of {names[digit.axis]}+{digit.stride}"
        for digit in digits
    ]
    return ", ".join(steps) or "one"


def _summary(kernel: Kernel, capacity: int) -> Section:
    added = kernel.threads - kernel.source_threads
    rows: list[Sequence[str]] = [
        ("grid", " x ".join(f"({extent})" if " " in extent else extent for extent in kernel.grid)),
        (
            "threads",
            f"{kernel.threads}" + (f": {kernel.source_threads} from the source, {added} added" if added else ""),
        ),
        ("shared memory", f"{size(kernel.shared_bytes)} of {size(capacity)}"),
    ]
    if report := kernel.report:
        limits = [
            f"{team.register_limit} for threads from {team.first}" for team in kernel.teams if team.register_limit
        ]
        rows.append(
            (
                "registers",
                f"{report.registers} a thread" + (f" at entry, then {' and '.join(limits)}" if limits else ""),
            )
        )
        local = f"{size(report.stack_bytes)} a thread, with {size(report.spill_bytes)} of spills"
        rows.append(("local memory", local if report.stack_bytes else "none"))
    else:
        rows.append(("registers", "unknown without NVRTC"))
    return Section("Resources", (), rows)


def _remarks(kernel: Kernel) -> Section:
    rows: list[Sequence[str]] = [(remark.line.place, remark.text) for remark in dict.fromkeys(kernel.remarks)]
    rows += [("ptxas", note) for note in (kernel.report.notes if kernel.report else [])]
    return Section("Remarks", (), rows)


def _pipeline(kernel: Kernel) -> Section:
    rows: list[Sequence[str]] = [(loop.line.place, f"asks for {loop.stages} stages") for loop in kernel.pipelines]
    rows += [
        (buffer.name, f"{buffer.slots} slot{'s' * (buffer.slots > 1)}, filled by {buffer.filled_by or 'plain stores'}")
        for buffer in kernel.shared
        if buffer.slots > 1 or buffer.filled_by
    ]
    rows += [
        (
            f"threads {team.first} to {team.first + team.count - 1}",
            "issue the loads" if team.is_producer else "run as a team",
        )
        for team in kernel.teams
    ]
    return Section("Pipeline", (), rows)


def _shared_memory(kernel: Kernel) -> Section:
    rows: list[Sequence[str]] = [
        (
            buffer.name,
            f"{buffer.slots} x " * (buffer.slots > 1) + tile(buffer),
            str(buffer.address),
            size(buffer.size),
            f"barriers for {buffer.arrivals} arrival{'s' * (buffer.arrivals > 1)}"
            if buffer.arrivals
            else buffer.arrangement,
            ", ".join(other.name for other in kernel.shared if buffer.overlaps(other)),
        )
        for buffer in kernel.shared
    ]
    return Section("Shared memory", ("buffer", "type", "offset", "size", "layout", "shares bytes with"), rows)


def _fragments(kernel: Kernel) -> Section:
    rows: list[Sequence[str]] = [
        (
            fragment.name,
            tile(fragment),
            str(math.prod(digit.extent for digit in fragment.registers)),
            _digits(fragment.threads, len(fragment.shape)),
            _digits(fragment.registers, len(fragment.shape)),
        )
        for fragment in kernel.fragments
    ]
    note = (
        'Elements are [i, j, ...]. "4 of j+2, 8 of i+1" counts four steps of 2 along j, then eight such runs along i.'
    )
    return Section("Fragments", ("fragment", "type", "per thread", "across threads", "within a thread"), rows, note)


def _banks(kernel: Kernel) -> Section:
    def verdict(ways: int) -> str:
        return {0: "depends on the data", 1: "none"}.get(ways, f"{ways}-way")

    rows: list[Sequence[str]] = [
        (use.line.place, use.buffer, f"{use.access} of {use.size} B", verdict(use.ways)) for use in kernel.banks
    ]
    note = "The worst seen for four warps on the first trips of each loop. An n-way conflict takes n times as long."
    return Section("Bank conflicts", ("line", "buffer", "access", "conflict"), rows, note)


def sections(kernel: Kernel, explanation: Explanation) -> list[Section]:
    """Those that have anything to say."""
    instructions: list[Sequence[str]] = [
        (work.line.place, work.line.text.strip(), _tally(work.instructions))
        for work in kernel.work
        if work.instructions
    ]
    barriers: list[Sequence[str]] = [
        (work.line.place, work.line.text.strip(), _tally(work.barriers)) for work in kernel.work if work.barriers
    ]
    everything = [
        _summary(kernel, explanation.shared_capacity),
        _remarks(kernel),
        _pipeline(kernel),
        _shared_memory(kernel),
        _fragments(kernel),
        Section(
            "Instructions", ("line", "source", "becomes"), instructions, "Unrolled loops count once for each trip."
        ),
        Section("Barriers and waits", ("line", "source", "needs"), barriers),
        _banks(kernel),
    ]
    return [section for section in everything if section.rows]


def heading(kernel: Kernel, explanation: Explanation) -> str:
    return f"{kernel.name} for {explanation.target}" + (f", from {kernel.line.place}" if kernel.line.number else "")


def pass_times(explanation: Explanation) -> str:
    times = sorted(explanation.pass_milliseconds, key=lambda entry: -entry[1])
    slowest = ", ".join(f"{name} {value:.1f}" for name, value in times[:3])
    return f"The passes took {sum(value for _, value in times):.1f} ms ({slowest})."
