"""Random valid programs, as the text of a Python module.

The module defines `main`, the values of its symbols in `SIZES`, the tensors to misalign in `MISALIGNED`, and its pass
settings in `CONFIGS`. Its tensors may hold any whole numbers from -8 to 8.
"""

from __future__ import annotations

from collections.abc import Callable

from generated import _idioms as idioms
from generated import _tile_statements as tiles
from generated._scope import Draft, Index, Scope, joined
from generated._thread_statements import thread_code
from generated._values import narrowed, uniform_condition
from tilewright._core import optimizations

_MAX_DEPTH = 3
_MAX_RUNS = 32


def _statements(scope: Scope, count: int) -> None:
    draft = scope.draft
    may_nest = scope.depth < _MAX_DEPTH
    may_loop = may_nest and scope.runs * 2 <= _MAX_RUNS
    has_warps = scope.threads % 32 == 0 and scope.first_thread % 32 == 0
    weights: dict[Callable[[Scope], object], float] = {
        tiles.load: 2,
        tiles.store: 1,
        tiles.copy: 3,
        tiles.copy_part: 1.5,
        tiles.fill: 0.5,
        tiles.elementwise: 6,
        tiles.reduce: 4,
        tiles.scan: 0.7,
        tiles.reducer: 0.7,
        tiles.scatter: 0.5,
        tiles.reshape: 1.2,
        tiles.gemm: 2 * has_warps,
        thread_code: 2,
        idioms.softmax_step: 0.4,
        idioms.round_trip: 0.5,
        idioms.in_place: 0.7,
        idioms.gather: 0.8,
        idioms.transpose: 0.8,
        idioms.run_time_extent: 0.6,
        idioms.row_walk: 0.7,
        idioms.scalar_update: 0.6,
        idioms.packed: 0.4,
        idioms.explicit_transfer: 0.4 * (scope.threads > 1),
        _ring: 0.5 * (scope.depth == 0 and has_warps and scope.threads > 32 and scope.has_room((48, 1024), "int8")),
        _loop: 2 * may_loop,
        _product_loop: (15 if draft.has_warp_groups else 2.5) * may_loop * has_warps / (1 + 3 * scope.loops),
        _attention: 6 * (draft.has_warp_groups and scope.depth == 0 and scope.has_room((64, 1024), "int8")),
        _branch: 1.2 * may_nest,
        _teams: 0.8 * may_nest * has_warps * (scope.threads > 32),
        _jump: 1.0 * scope.may_jump,
        _return: 0.15 * (scope.threads == draft.threads),
    }
    for _ in range(count):
        draft.weighted(weights)(scope)


def _close(scope: Scope, outer_tiles: int) -> None:
    """Sends to outputs what the scope computed and nothing has used."""
    if scope.draft.lines[-1].endswith(":"):
        tiles.load(scope)
    for tile in scope.tiles[outer_tiles:]:
        if tile.base is None and not tile.is_observed:
            tiles.store(scope, tile)


def _block(scope: Scope, count: int) -> None:
    outer_tiles = len(scope.tiles)
    _statements(scope, count)
    _close(scope, outer_tiles)


def _open_loop(scope: Scope, pipelined: float) -> Scope:
    draft = scope.draft
    trips = draft.weighted({0: 0.3, 1: 1, 2: 3, 3: 3, 4: 2, 5: 2, 7: 0.5, 9: 1})
    trips = min(trips, max(2, _MAX_RUNS // max(1, scope.runs)))
    index = Index(draft.name("step"), trips)
    extent = str(trips)
    if draft.chance(0.1 + draft.dynamism + 0.4 * draft.has_warp_groups):
        extent = draft.counter(trips)
    elif draft.chance(0.2):
        extent = f"T.min({trips}, {draft.pick(scope.indices).name} + {draft.between(0, 2)})"
    if draft.chance(0.08):
        cursor = draft.name("cursor")
        scope.emit(f'{cursor} = T.alloc_var("int32", init=0)')
        body = scope.inner(f"while {cursor} < {extent}:", index=index, loops=scope.loops + 1, may_jump=True)
        body.emit(f"{index.name} = {cursor} + 0", f"{cursor} += 1")
        return body
    stages = draft.weighted({0: 0.3, 1: 1, 2: 4, 3: 3, 4: 1}) if draft.chance(pipelined) else None
    kind = draft.pick(["serial", "serial", "unroll"]) if extent.isdigit() else "serial"
    first = draft.pick(["3", "bx"]) if kind == "serial" and draft.chance(0.1) else None
    bounds = f"{first}, {first} + {extent}" if first else extent
    header = f"T.{kind}({bounds})" if stages is None else f"T.Pipelined({bounds}, num_stages={stages})"
    may_jump = "serial" in header or ("Pipelined" in header and draft.chance(0.2))
    changes = {"loops": scope.loops + 1, "may_jump": may_jump, "stages": scope.stages * (stages or 1)}
    body = scope.inner(f"for {index.name}{'_from' if first else ''} in {header}:", index=index, **changes)
    if first:
        body.emit(f"{index.name} = {index.name}_from - {first}")
    return body


def _loop(scope: Scope) -> None:
    body = _open_loop(scope, pipelined=0.6)
    if scope.draft.chance(0.7):
        tiles.load(body, body.allocate(body.shape(), scope.draft.dtype()))
    _statements(body, scope.draft.between(1, 3))
    _close(body, len(scope.tiles))


def _product_loop(scope: Scope) -> None:
    """The shapes of GEMM and attention, with anything at all between their steps."""
    draft = scope.draft
    total = tiles.fill(scope, tiles.accumulator(scope, draft.weighted({"float32": 10, "int32": 1})))
    sums = None
    if draft.chance(0.4):
        sums = tiles.fill(scope, scope.allocate(total.shape[:1], "float32", space="fragment", is_wide=True))
    body = _open_loop(scope, pipelined=0.9)
    if draft.chance(0.2 if draft.is_crowded else 0.6):
        shape = (total.shape[0], draft.pick([16, 32] if draft.is_crowded else [16, 32, 64, 64, 64]))
        scores = tiles.gemm(body, body.allocate(shape, "float32", space="fragment", is_wide=True))
        if draft.chance(0.6):
            idioms.softmax_step(body, scores)
        if sums and draft.chance(0.6):
            idioms.running_sum(body, sums)
        if draft.chance(0.6):  # Then the second product ends the trip.
            _statements(body, draft.pick([0, 0, 1]))
            scores.is_observed = True
            _close(body, len(scope.tiles))
            tiles.gemm(body, total)
            return
        _statements(body, draft.pick([0, 1, 2, 3]))
    if draft.chance(0.1):
        guarded = body.inner(f"if {uniform_condition(body)}:")
        tiles.gemm(guarded, total)
    else:
        tiles.gemm(body, total)
    _statements(body, draft.pick([0, 0, 0, 1, 2]))
    _close(body, len(scope.tiles))
    total.is_observed = False


def _attention(scope: Scope) -> None:
    """The one form of two products that is regular enough for every rewrite, with a few statements to disturb it."""
    draft = scope.draft
    rows, keys, width = scope.threads // 2, draft.pick([32, 32, 64]), draft.pick([16, 32, 64])
    dtype = draft.pick(["float16", "bfloat16"])

    def operand(where: Scope, count: int) -> str:
        tile = tiles.load(where, where.allocate((count, width), dtype, space="shared"))
        tile.is_observed = True
        return tile.name

    query = operand(scope, rows)
    total = tiles.fill(scope, scope.allocate((rows, width), "float32", space="fragment", is_wide=True))
    sums = tiles.fill(scope, scope.allocate((rows,), "float32", space="fragment", is_wide=True))
    body = _open_loop(scope, pipelined=1)
    scores = body.allocate((rows, keys), "float32", space="fragment", is_wide=True)
    body.emit(f"T.gemm({query}, {operand(body, keys)}, {scores.name}, transpose_B=True, clear_accum=True)")
    idioms.softmax_step(body, body.publish(scores))
    weights = body.allocate(scores.shape, dtype, space="fragment")
    body.inner(f"for i, j in T.Parallel({rows}, {keys}):").emit(
        f"{weights.name}[i, j] = {narrowed(f'{scores.name}[i, j]')}"
    )
    body.publish(weights).is_observed = scores.is_observed = True
    if draft.chance(0.6):
        idioms.running_sum(body, sums)
    _statements(body, draft.pick([0, 0, 1]))
    _close(body, len(scope.tiles))
    body.emit(f"T.gemm({weights.name}, {operand(body, keys)}, {total.name})")
    total.is_observed = sums.is_observed = False


def _branch(scope: Scope) -> None:
    _block(scope.inner(f"if {uniform_condition(scope)}:"), scope.draft.between(1, 2))
    if scope.draft.chance(0.4):
        _block(scope.inner("else:"), scope.draft.between(1, 2))


def _jump(scope: Scope) -> None:
    scope.emit(f"if not ({uniform_condition(scope)}):", f"    {scope.draft.pick(['break', 'continue'])}")


def _return(scope: Scope) -> None:
    if scope.draft.has_team:
        scope.emit("T.sync_threads()")
    scope.emit(f"if not ({uniform_condition(scope)}):", "    T.thread_return()")


def _teams(scope: Scope) -> None:
    """Two teams that run side by side share only what both just read."""
    draft = scope.draft
    if draft.has_team or scope.loops:
        scope.emit("T.sync_threads()")
    draft.has_team = True
    count = 32 * draft.between(1, scope.threads // 32 - 1)
    shared = [tile for tile in scope.tiles if tile.space == "shared" or draft.chance(0.1)]
    halves = [
        (f"if tx < {scope.first_thread + count}:", scope.first_thread, count),
        (f"if tx >= {scope.first_thread + count}:", scope.first_thread + count, scope.threads - count),
    ]
    draft.random.shuffle(halves)
    has_sibling = draft.chance(0.4)
    if not has_sibling and draft.chance(0.3):
        first, count = scope.first_thread + count + draft.pick([0, 16]), draft.pick([1, 8, 16])
        halves = [(f"if {first} <= tx < {first + count}:", first, count)]
    frozen = [tile.storage for tile in shared] if has_sibling else scope.frozen
    for position, (header, first, threads) in enumerate(halves[: 1 + has_sibling]):
        changes = {"first_thread": first, "threads": threads, "tiles": list(shared), "frozen": frozen}
        _block(scope.inner("else:" if position else header, may_jump=False, **changes), draft.between(1, 3))


def _ring(scope: Scope) -> None:
    scope.emit("T.sync_threads()")
    scope.draft.has_team = True
    consumers = idioms.producer_and_consumer(scope)
    _statements(consumers, scope.draft.between(0, 2))
    _close(consumers, 0)


def generate(seed: int) -> str:
    draft = Draft(seed)
    threads = draft.threads
    grid = [Index("bx", draft.pick([1, 2, 2, 3]))] + [Index("by", 2)] * draft.chance(0.25)
    extents = [str(index.extent) for index in grid]
    if draft.chance(
        0.8 if threads > 256 or draft.is_crowded else 0.15
    ):  # More blocks than the simulator has processors.
        grid[0] = Index("bx", 6 // len(grid))
        extents[0] = draft.counter(grid[0].extent)
    scope = Scope(draft, 0, threads, grid)
    has_rows = threads % 16 == 0 and draft.chance(0.1)
    scope.emit("tx = T.get_thread_binding()" + " + T.get_thread_binding(1) * 16" * has_rows)
    if len(grid) == 2 and draft.chance(0.3):
        scope.emit(f"T.use_swizzle({draft.between(1, 3)})")
    if draft.is_crowded:
        _product_loop(scope)
        _statements(scope, draft.pick([0, 0, 1]))
    else:
        _statements(scope, draft.pick([1, 2, 3] if draft.has_warp_groups else [2, 3, 5, 8]))
    _close(scope, 0)

    switches = ["tl.disable_warp_specialized", "tl.disable_tma_lower", "tl.disable_wgmma"]
    chosen = [switch for switch in switches if draft.chance(0.08)] + ["tl.enable_fast_math"] * draft.chance(0.4)
    configs: dict[str, object] = dict.fromkeys(chosen, True)
    disabled = set(draft.random.sample(optimizations(), draft.between(1, 3)) if draft.chance(0.25) else [])
    if draft.chance(0.6):  # With a stage for each of a few trips, no slot of a ring would be used twice.
        disabled.add("deeper_pipelines")
    configs["tilewright.disable"] = sorted(disabled)
    blocks = f"T.Kernel({joined(extents)}, threads={(16, threads // 16) if has_rows else threads})"
    size_type = draft.weighted({"int32": 6, "int64": 1})
    lines = [
        "import tilewright.language as T",
        "from tilewright.layout import make_swizzled_layout",
        "",
        f"SIZES = {draft.sizes}",
        f"MISALIGNED = {draft.misaligned}",
        f"CONFIGS = {configs}",
        *(f'{name} = T.dynamic("{name}", "{size_type}")' for name in draft.sizes),
        "",
        "",
        "@T.prim_func",
        "def main(",
        *(f"    {parameter}," for parameter in draft.parameters),
        "):",
        f"    with {blocks} as ({joined([index.name for index in grid])}):",
        *(f"        {line}" for line in draft.lines),
    ]
    return "\n".join(lines) + "\n"
