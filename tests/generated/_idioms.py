"""Patterns that real kernels use, and that statements picked one by one would seldom form."""

from __future__ import annotations

from generated import _tile_statements as tiles
from generated._scope import Index, Scope, Tile, joined
from generated._values import Elements, integer_of, narrowed, sink, source


def softmax_step(scope: Scope, scores: Tile | None = None) -> None:
    """A scale and a mask, a running maximum, and its subtraction."""
    draft = scope.draft
    scores = scores or tiles.elementwise(
        scope, scope.allocate(scope.shape(2), "float32", space="fragment", is_wide=True)
    )
    rows = scores.shape[:1]
    peak = tiles.destination_for(scope, rows, is_wide=True)
    if peak.dtype != "float32":
        peak = scope.allocate(rows, "float32", space="fragment", is_wide=True)
    if not scope.holds(peak):
        tiles.fill(scope, peak)
    element, header = f"{scope.read(scores)}[i, j]", f"for i, j in T.Parallel({joined(scores.shape)}):"
    masked = draft.pick(["0.0", '-T.infinity("float32")'])
    values = Elements(scope, scores.shape, scores, "int32")
    condition = values.edge() if draft.chance(0.75) else values.condition()
    scope.inner(header).emit(
        f'{element} = T.if_then_else({condition}, T.cast({narrowed(element)}, "float32") * 2.0, {masked})'
    )
    scope.emit(f"T.reduce_max({scores.name}, {peak.name}, dim=1, clear={masked == '0.0' and draft.chance(0.5)})")
    scope.inner(header).emit(f"{element} = T.max({element} - {peak.name}[i], -100.0)")
    scope.publish(peak)
    scope.publish(scores)


def running_sum(scope: Scope, total: Tile) -> None:
    """Rescales the sums of earlier trips, and adds this trip's rows."""
    rows = total.shape[0]
    terms = scope.find(lambda tile: len(tile.shape) == 2 and tile.shape[0] == rows and not tile.is_wide)
    terms = terms or tiles.load(scope, scope.allocate((rows, scope.draft.pick([8, 32, 48])), scope.draft.dtype()))
    sign = f"T.max(T.min({Elements(scope, total.shape, total, 'float32').small(0)}, 1), -1)"
    scope.inner(f"for i in T.Parallel({rows}):").emit(f"{total.name}[i] *= {sign}")
    scope.emit(f"T.reduce_sum({scope.read(terms)}, {total.name}, dim=1, clear=False)")
    scope.publish(total)


def round_trip(scope: Scope) -> None:
    """A tile goes out to a tensor and comes back, so that the load must wait for the store."""
    tile = tiles.some_tile(scope)
    window = sink(scope, tile.shape, tile.dtype)
    scope.emit(f"T.copy({scope.read(tile)}, {window.region(scope)})", "T.sync_threads()")
    back = scope.allocate(tile.shape, tile.dtype, is_wide=tile.is_wide)
    scope.emit(f"T.copy({window.region(scope)}, {back.name})")
    scope.publish(back)


def in_place(scope: Scope) -> None:
    """A tile of a tensor is loaded, changed and stored back. In a loop it may be the one that the last trip stored."""
    draft = scope.draft
    tile = scope.allocate(scope.shape(), draft.dtype())
    is_carried = scope.loops and draft.chance(0.5)
    window = sink(scope.outside_loops() if is_carried else scope, tile.shape, tile.dtype)
    scope.emit(f"T.copy({window.region(scope)}, {tile.name})")
    tiles.elementwise(scope, scope.publish(tile))
    scope.emit("T.sync_threads()", f"T.copy({tile.name}, {window.region(scope)})", "T.sync_threads()")


def gather(scope: Scope) -> None:
    """A load that is spelled as a loop, with rows picked by data or masked."""
    draft = scope.draft
    rows, columns = shape = scope.shape(2)
    tile = scope.allocate(shape, draft.dtype())
    row = f"{source(scope, (rows,), 'int32').element(['i'])} + 7" if draft.chance(0.6) else "i"
    value = source(scope, (max(rows, 12), columns), tile.dtype).element([row, "j"])
    if draft.chance(0.4):
        value = (
            f'T.if_then_else(i < {draft.between(0, rows)}, {value}, T.cast({draft.pick([0, 0, 3])}, "{tile.dtype}"))'
        )
    scope.inner(f"for i, j in T.Parallel({rows}, {columns}):").emit(f"{tile.name}[i, j] = {value}")
    scope.publish(tile)


def transpose(scope: Scope) -> None:
    tile = scope.find(lambda tile: len(tile.shape) == 2)
    if tile is None:
        return
    turned = tiles.destination_for(scope, tile.shape[::-1], tile.is_wide, apart_from=tile)
    if tile.space == turned.space == "shared" and scope.draft.chance(0.5):
        scope.emit(f"T.transpose({scope.read(tile)}, {turned.name})")
    else:
        scope.inner(f"for i, j in T.Parallel({joined(tile.shape)}):").emit(
            f"{turned.name}[j, i] = {scope.read(tile)}[i, j]"
        )
    scope.publish(turned)


def run_time_extent(scope: Scope) -> None:
    draft = scope.draft
    tile = scope.find(lambda tile: tile.space == "shared", to_write=True)
    if tile is None:
        return
    axis = draft.between(0, len(tile.shape) - 1)
    extent = draft.name("extent")
    loaded = source(scope, (1,), "int32").element(["0"])
    scope.emit(f"{extent} = ({loaded} + {integer_of(scope, [])}) % {tile.shape[axis] + 1}")
    values = Elements(scope, tile.shape, tile, "float32")
    extents = [extent if index == axis else size for index, size in enumerate(tile.shape)]
    loop = scope.inner(f"for {joined(values.names)} in T.Parallel({joined(extents)}):")
    loop.emit(f"{tile.name}[{joined(values.names)}] = {values.small(1)}")
    scope.publish(tile)


def row_walk(scope: Scope) -> None:
    """A serial loop along the rows of a tile, inside or outside a parallel loop over them."""
    draft = scope.draft
    tile = scope.find(lambda tile: len(tile.shape) == 2 and not tile.is_wide)
    if tile is None:
        return
    rows, columns = tile.shape
    sums = tiles.fill(scope, scope.allocate((rows,), draft.wide_dtype(), is_wide=True))
    headers = [f"for i in T.Parallel({rows}):", f"for r in T.{draft.pick(['serial', 'unroll'])}({min(columns, 16)}):"]
    draft.random.shuffle(headers)
    body = scope.inner(headers[0]).inner(headers[1])
    body.emit(f'{sums.name}[i] += T.cast({scope.read(tile)}[i, r], "{sums.dtype}") * (r % 3 + 1)')


def scalar_update(scope: Scope) -> None:
    """Every thread updates its own copy of a small fragment."""
    tile = scope.find(lambda tile: tile.space == "fragment" and tile.size <= 32, to_write=True)
    if tile is None or scope.threads != scope.draft.threads:
        return
    element = f"{tile.name}[{joined([f'{integer_of(scope, [])} % {size}' for size in tile.shape])}]"
    total = f'T.cast({element}, "int32") + {integer_of(scope, [])}'
    scope.emit(f"{element} = {narrowed(total)}")
    scope.publish(tile)


def packed(scope: Scope) -> None:
    """Four-bit tiles, which hold fewer values than the others and so never meet them."""
    draft = scope.draft
    tile = scope.find(lambda tile: tile.shape[-1] % 2 == 0 and not tile.is_wide)
    if tile is None:
        return
    dtype, names = draft.pick(["int4", "float4_e2m1fn"]), joined("ijk"[: len(tile.shape)])
    narrow = scope.allocate(tile.shape, dtype)
    loop = scope.inner(f"for {names} in T.Parallel({joined(tile.shape)}):")
    loop.emit(f'{narrow.name}[{names}] = T.cast(T.cast({scope.read(tile)}[{names}], "int32") % 9 - 4, "{dtype}")')
    if draft.chance(0.5):
        moved = scope.allocate(tile.shape, dtype)
        scope.emit(f"T.copy({narrow.name}, {moved.name})")
        narrow = moved
    result = scope.allocate(tile.shape, draft.pick(["float32", "float16", "int8"]))
    scope.emit(f"T.copy({narrow.name}, {result.name})")
    scope.publish(result)


def explicit_transfer(scope: Scope) -> None:
    """Asynchronous copies that the program waits for itself."""
    draft = scope.draft
    shape, dtype = scope.shape(2), draft.dtype()
    if not scope.has_room(shape, dtype):
        return
    tile = scope.allocate(shape, dtype, space="shared")
    region = source(scope, shape, dtype).region(scope)
    if scope.loops or draft.chance(0.5):
        scope.emit(f"T.async_copy({region}, {tile.name})", "T.ptx_wait_group(0)")
    else:
        barrier = draft.name("landed")
        scope.emit(
            f"{barrier} = T.alloc_barrier({scope.threads})",
            f"T.tma_copy({region}, {tile.name}, barrier={barrier})",
            f"T.barrier_arrive({barrier})",
            f"T.barrier_wait({barrier}, 0)",
        )
    scope.publish(tile)
    if draft.chance(0.3):
        scope.emit(f"T.tma_copy({tile.name}, {sink(scope, shape, dtype).region(scope)})", "T.tma_store_wait()")


def producer_and_consumer(scope: Scope) -> Scope:
    """A hand-written ring between the last warps and the rest. Gives the consumers' scope, with their product in it."""
    draft = scope.draft
    consumers = draft.pick([count for count in (32, 64, 128, 128, 256) if count < scope.threads])
    stages, trips, depth = draft.between(1, 3), draft.between(1, 5), draft.pick([16, 32, 64])
    rows, columns = draft.pick([32, 64, 64, 128]), draft.pick([16, 32, 64])
    left = scope.allocate((stages, rows, depth), "float16", space="shared")
    right = scope.allocate((stages, depth, columns), "float16", space="shared")
    full, empty, turn = draft.name("full"), draft.name("empty"), Index(draft.name("turn"), trips)
    scope.emit(f"{full} = T.alloc_barrier({[scope.threads - consumers] * stages})")
    scope.emit(f"{empty} = T.alloc_barrier({[consumers] * stages})")
    slot, lap, header = (
        f"{turn.name} % {stages}",
        f"{turn.name} // {stages} % 2",
        f"for {turn.name} in T.serial({trips}):",
    )

    filling = scope.inner(f"if tx >= {consumers}:").inner(header, index=turn)
    filling.emit(f"T.barrier_wait({empty}[{slot}], {lap} ^ 1)")
    for ring in (left, right):
        places = f"{source(filling, ring.shape[1:], 'float16').region(filling)}, {ring.name}[{slot}, :, :]"
        filling.emit(f"T.tma_copy({places}, barrier={full}[{slot}])" if draft.chance(0.6) else f"T.copy({places})")
    filling.emit(f"T.barrier_arrive({full}[{slot}])")

    team = scope.inner("else:", threads=consumers, tiles=[])
    total = tiles.fill(team, team.allocate((rows, columns), "float32", space="fragment", is_wide=True))
    using = team.inner(header, index=turn)
    operands = f"({left.name}[{slot}, :, :], {right.name}[{slot}, :, :], {total.name})"
    using.emit(f"T.barrier_wait({full}[{slot}], {lap})")
    using.emit(*([f"T.wgmma_gemm{operands}", "T.wait_wgmma(0)"] if draft.chance(0.5) else [f"T.gemm{operands}"]))
    using.emit(f"T.barrier_arrive({empty}[{slot}])")
    return team
