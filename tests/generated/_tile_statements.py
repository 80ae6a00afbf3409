"""Random tile statements. Each function adds one to the scope, with whatever it needs first."""

from __future__ import annotations

from generated._scope import Scope, Shape, Tile, as_tuple, joined
from generated._values import Elements, narrowed, sink, source


def load(scope: Scope, tile: Tile | None = None) -> Tile:
    draft = scope.draft
    if tile is None and draft.chance(0.2):
        tile = scope.find(to_write=True)
    tile = tile or scope.allocate(scope.shape(), draft.dtype())
    window = source(scope, tile.shape, tile.dtype if draft.chance(0.85) else draft.dtype())
    hint = draft.weighted({"": 20, ", disable_tma=True": 1, ", coalesced_width=2": 0.5})
    if draft.chance(0.03):
        scope.emit(f"T.annotate_safe_value({{{window.tensor}: {draft.between(-8, 8)}}})")
    scope.emit(f"T.copy({window.region(scope)}, {tile.name}{hint})")
    return scope.publish(tile)


def some_tile(scope: Scope) -> Tile:
    return scope.find() or load(scope)


def store(scope: Scope, tile: Tile | None = None) -> None:
    draft = scope.draft
    tile = tile or some_tile(scope)
    tile.storage.is_observed = True
    if draft.chance(0.08) and scope.runs <= 32:
        window = sink(scope, tile.shape, draft.wide_dtype(), is_exclusive=tile.is_wide)
        scope.emit(f"T.atomic_add({window.region(scope)}, {tile.name})")
        return
    converted = draft.pick(["float32", "float16", "bfloat16"]) if tile.is_wide else draft.dtype()
    dtype = converted if draft.chance(0.25) else tile.dtype
    if scope.loops and draft.chance(0.15):  # Each trip overwrites the last.
        window = sink(scope.outside_loops(), tile.shape, dtype)
        scope.emit(f"T.copy({tile.name}, {window.region(scope)})", "T.sync_threads()")
        return
    window = sink(scope, tile.shape, dtype)
    if draft.chance(0.8):
        scope.emit(f"T.copy({tile.name}, {window.region(scope)})")
        return
    names = "ijk"[: len(tile.shape)]
    loop = scope.inner(f"for {joined(names)} in T.Parallel({joined(tile.shape)}):")
    value = f"{tile.name}[{joined(names)}]"
    if draft.chance(0.3) and not tile.is_wide:
        value = f'T.cast({window.element(names)}, "float32") + T.cast({value}, "float32")'
    loop.emit(f"{window.element(names)} = {value}")


def _part(scope: Scope, tile: Tile, extents: Shape) -> str:
    draft = scope.draft
    parts = []
    for extent, size in zip(extents, tile.shape, strict=True):
        if size >= 2 * extent and draft.chance(0.5):
            start = f"{draft.pick(scope.indices).name} % {size // extent} * {extent}"
            parts.append(f"{start} : {start} + {extent}")
        else:
            first = draft.between(0, size - extent) if draft.chance(draft.oddity) else draft.pick([0, size - extent])
            parts.append(f"{first}:{first + extent}")
    return f"{tile.name}[{joined(parts)}]"


def _smaller(scope: Scope, shape: Shape) -> Shape:
    return tuple(scope.draft.pick([size, size, max(1, size // 2), scope.draft.between(1, size)]) for size in shape)


def destination_for(scope: Scope, shape: Shape, is_wide: bool, *, apart_from: Tile | None = None) -> Tile:
    """An old tile of this shape, or a new one."""
    draft = scope.draft

    def fits(tile: Tile) -> bool:
        return (
            tile.shape == shape and tile.is_wide == is_wide and not (apart_from and tile.storage is apart_from.storage)
        )

    old = scope.find(fits, to_write=True) if draft.chance(0.5) else None
    return old or scope.allocate(shape, draft.wide_dtype() if is_wide else draft.dtype(), is_wide=is_wide)


def copy(scope: Scope) -> None:
    tile = some_tile(scope)
    destination = destination_for(scope, tile.shape, tile.is_wide, apart_from=tile)
    scope.emit(f"T.copy({scope.read(tile)}, {destination.name})")
    scope.publish(destination)


def copy_part(scope: Scope) -> None:
    draft = scope.draft
    tile = some_tile(scope)
    shape = _smaller(scope, tile.shape)
    if draft.chance(0.5) or scope.find(lambda other: other is tile, to_write=True) is None:
        destination = destination_for(scope, shape, tile.is_wide, apart_from=tile)
        scope.emit(f"T.copy({_part(scope, tile, shape)}, {destination.name})")
        scope.publish(destination)
        return
    half = tile.shape[0] // 2
    if half and draft.chance(0.2):
        rest = ", :" * (len(tile.shape) - 1)
        halves = draft.random.sample([f"{tile.name}[0:{half}{rest}]", f"{tile.name}[{half}:{2 * half}{rest}]"], 2)
        scope.emit(f"T.copy({joined(halves)})")
    elif draft.chance(0.3):
        scope.emit(f"T.fill({_part(scope, tile, shape)}, {draft.between(-8, 8)})")
    else:
        scope.emit(f"T.copy({source(scope, shape, tile.dtype).region(scope)}, {_part(scope, tile, shape)})")
    scope.publish(tile)


def fill(scope: Scope, tile: Tile | None = None) -> Tile:
    draft = scope.draft
    tile = tile or destination_for(scope, scope.shape(), draft.chance(0.3))
    scope.emit(f"T.clear({tile.name})" if draft.chance(0.6) else f"T.fill({tile.name}, {draft.between(-8, 8)})")
    return scope.publish(tile)


def elementwise(scope: Scope, tile: Tile | None = None) -> Tile:
    draft = scope.draft
    if tile is None:
        model = some_tile(scope)
        tile = destination_for(scope, model.shape if draft.chance(0.85) else scope.shape(), draft.chance(0.4))
    is_old = scope.holds(tile)
    shape = _smaller(scope, tile.shape) if is_old and draft.chance(0.1) else tile.shape
    values = Elements(scope, shape, tile, draft.pick(["float32", "int32"] + ["float16"] * (not tile.is_wide)))
    element = f"{tile.name}[{joined(values.names)}]"
    loop = scope.inner(f"for {joined(values.names)} in T.Parallel({joined(shape)}):")
    if is_old and draft.chance(0.2):
        loop = loop.inner(f"if {values.condition()}:")
    elif is_old and draft.chance(0.1):
        loop.emit(f"if {values.condition()}:", "    continue")
    elif draft.chance(0.1):
        loop.inner(f"if {values.condition()}:").emit(f"{element} = {values.small(0)}")
        loop = loop.inner("else:")
    if is_old and tile.is_wide and draft.chance(0.2):
        loop.emit(f"for r in T.serial({draft.between(1, 3)}):", f"    {element} += {values.small(0)} + r")
    elif draft.chance(0.1):
        held, ticket = draft.name("held"), sink(scope, shape, values.dtype).element(values.names)
        fetched = ticket if values.dtype != "int32" else f"T.atomic_max({ticket}, 0, return_prev=True)"
        loop.emit(
            f'{held} = T.alloc_var("{values.dtype}", init={fetched})',
            f"{ticket} = {values.small(0)}",
            f"{element} = T.max({held}, {values.small(0)})",
        )
    else:
        loop.emit(f"{element} = {values.wide() if tile.is_wide else values.small()}")
    if draft.chance(0.1):
        loop.emit(f"{sink(scope, shape, tile.dtype).element(values.names)} = {element}")
    return scope.publish(tile)


def _is_plain_number(tile: Tile) -> bool:
    return not tile.dtype.startswith("float8")


def reduce(scope: Scope) -> None:
    draft = scope.draft
    tile = some_tile(scope)
    axis = len(tile.shape) - 1 if draft.chance(0.6) else draft.between(0, len(tile.shape) - 1)
    kept = (1,) if len(tile.shape) == 1 or draft.chance(0.1) else ()
    shape = tile.shape[:axis] + kept + tile.shape[axis + 1 :]
    combiner = draft.pick(["max", "min", "absmax"] + ["sum", "sum", "sum", "abssum"] * (not tile.is_wide))
    destination = destination_for(scope, shape, tile.is_wide or "sum" in combiner, apart_from=tile)
    if not _is_plain_number(destination):
        destination = scope.allocate(shape, "float32")
    if tile.dtype == destination.dtype == "int32" and destination.is_wide and draft.chance(0.3):
        combiner = draft.pick(["bitand", "bitor", "bitxor"])
    keeps = combiner != "abssum" and draft.chance(0.4)
    if keeps and not scope.holds(destination):
        (load if draft.chance(0.5) else fill)(scope, destination)
    scope.emit(f"T.reduce_{combiner}({scope.read(tile)}, {destination.name}, dim={axis}{', clear=False' * keeps})")
    scope.publish(destination)


def scan(scope: Scope) -> None:
    draft = scope.draft
    tile = scope.find(lambda tile: len(tile.shape) <= 2 and _is_plain_number(tile), to_write=True)
    if tile is None:
        return
    options = f"dim={draft.between(0, len(tile.shape) - 1)}, reverse={draft.chance(0.3)}"
    if tile.is_wide or draft.chance(0.3):
        scope.emit(f"T.cummax({tile.name}, {options})")
        scope.publish(tile)
        return
    sums = scope.allocate(tile.shape, draft.wide_dtype(), is_wide=True)
    scope.emit(f"T.copy({scope.read(tile)}, {sums.name})", f"T.cumsum({sums.name}, {options})")
    scope.publish(sums)


def reducer(scope: Scope) -> None:
    draft = scope.draft
    shape = some_tile(scope).shape
    axis = draft.between(0, len(shape) - 1)
    values = Elements(scope, shape, None, draft.wide_dtype())
    kept, place = (shape[axis], values.names[axis]) if draft.chance(0.8) else (1, "0")
    name = draft.name("reducer")
    result = scope.allocate((kept,), values.dtype, space="fragment", is_wide=True)
    scope.emit(
        f'{name} = T.alloc_reducer(({kept},), "{values.dtype}", op="{draft.pick(["sum", "sum", "max", "min"])}")',
        f"T.reducer_init({name}, {draft.between(-3, 3)})",
    )
    for _ in range(draft.pick([1, 1, 2])):
        loop = scope.inner(f"for {joined(values.names)} in T.Parallel({joined(shape)}):")
        if draft.chance(0.3):
            loop = loop.inner(f"if {values.condition()}:")
        loop.emit(f"T.reducer_update({name}[{place}], {values.small(1)})")
    scope.emit(f"T.finalize_reducer({name}, {result.name})")
    scope.publish(result)


def scatter(scope: Scope) -> None:
    """Atomics from a parallel loop, to places that depend on data."""
    draft = scope.draft
    values = Elements(scope, some_tile(scope).shape, None, "int32")
    dtype = draft.wide_dtype()
    bins = fill(scope, scope.allocate((17,), dtype, space="shared", is_wide=True)) if draft.chance(0.6) else None
    values.destination = bins and Tile("", "", (), "", base=bins)
    position = f"{values.small(1)} + 8"
    place = f"{bins.name}[{position}]" if bins else sink(scope, (17,), dtype, is_exclusive=False).element([position])
    loop = scope.inner(f"for {joined(values.names)} in T.Parallel({joined(values.shape)}):")
    loop.emit(f'T.atomic_{draft.pick(["add", "add", "max", "min"])}({place}, T.cast({values.small(0)}, "{dtype}"))')


def reshape(scope: Scope) -> None:
    draft = scope.draft
    tile = some_tile(scope)
    factor = draft.pick([factor for factor in range(1, 33) if tile.shape[-1] % factor == 0])
    shapes = [(tile.size // factor, factor), (tile.size,), (factor, tile.size // factor)]
    if len(tile.shape) < 3:
        shapes += [(*tile.shape[:-1], tile.shape[-1] // factor, factor)] * 3
    view = Tile(draft.name("v"), tile.space, draft.pick(shapes), tile.dtype, tile.is_wide, tile.storage)
    if tile.dtype == "int32" and draft.chance(0.3):
        shape = (*tile.shape[:-1], tile.shape[-1] * 2)
        scope.emit(f'{view.name} = T.view({tile.name}, {as_tuple(shape)}, "int16")')
        scope.emit(f"T.copy({view.name}, {sink(scope, shape, 'int16').region(scope)})")
        return
    scope.emit(f"{view.name} = T.reshape({tile.name}, {as_tuple(view.shape)})")
    scope.tiles.append(view)


def accumulator(scope: Scope, dtype: str = "float32") -> Tile:
    draft = scope.draft
    if draft.is_crowded and scope.depth == 0 and not scope.tiles:
        return scope.allocate((scope.threads, 224), dtype, space="fragment", is_wide=True)
    rows = draft.weighted({16: 1, 32: 2, 48: draft.oddity, 64: 6, 128: 4, 192: 0.3})
    columns = draft.pick([8, 24, 40, 72, 104]) if draft.chance(draft.oddity) else draft.pick([16, 32, 64, 64, 96, 128])
    if draft.has_warp_groups and scope.threads % 128 == 0:
        rows = draft.pick([64, scope.threads // 2, scope.threads // 2])
        columns = draft.pick([columns, 128]) if scope.threads > 256 else columns
    elif draft.chance(draft.oddity / 5):
        rows, columns = scope.shape(2)
    while rows * columns > 128 * scope.threads:
        rows, columns = (rows // 2, columns) if rows > columns else (rows, columns // 2)
    return scope.allocate((rows, columns), dtype, space="fragment", is_wide=True)


def _operand(scope: Scope, shape: Shape, dtype: str, space: str) -> str:
    draft = scope.draft
    old = scope.find(lambda tile: (tile.shape, tile.dtype, tile.is_wide) == (shape, dtype, False))
    if old and draft.chance(0.6):
        return scope.read(old)
    if space == "shared" and draft.chance(0.1):
        axis = draft.between(0, 1)
        doubled = tuple(2 * size if index == axis else size for index, size in enumerate(shape))
        if scope.has_room(doubled, dtype):
            return _part(scope, load(scope, scope.allocate(doubled, dtype, space=space)), shape)
    tile = scope.allocate(shape, dtype, space=space if scope.has_room(shape, dtype) else "fragment")
    (load if draft.chance(0.9) else elementwise)(scope, tile)
    tile.is_observed = draft.chance(0.9)
    return tile.name


def gemm(scope: Scope, total: Tile | None = None) -> Tile:
    """One product. Its left side may be an earlier product, narrowed."""
    draft = scope.draft
    earlier = scope.find(lambda tile: tile.is_wide and len(tile.shape) == 2 and tile.shape[1] % 16 == 0)
    if total is None:
        is_old = earlier and earlier.space == "fragment" and earlier.base is None and draft.chance(0.3)
        is_old = is_old and earlier and scope.may_write(earlier)
        total = earlier if is_old and earlier else accumulator(scope, draft.weighted({"float32": 8, "int32": 1}))
    is_new = not scope.holds(total)
    dtype = "int8" if total.dtype == "int32" else draft.weighted({"float16": 6, "bfloat16": 3, "float32": 1})
    depth = draft.pick([16, 32, 32, 64, 64, 128] + [8, 48, 80] * draft.chance(draft.oddity))
    # Hopper sums fp8 products in fewer bits, which are enough for one product that starts from zero.
    if is_new and total.dtype == "float32" and draft.chance(0.07):
        dtype = "float8_e4m3fn"
    if dtype in ("int8", "float8_e4m3fn"):
        depth = 64 if depth >= 64 else 32
    rows, columns = total.shape
    options = []
    if earlier and earlier is not total and earlier.shape[0] == rows and earlier.shape[1] <= 128 and draft.chance(0.7):
        depth = earlier.shape[1]
        left = scope.allocate(earlier.shape, dtype, space="fragment" if draft.chance(0.6) else None)
        loop = scope.inner(f"for i, j in T.Parallel({joined(left.shape)}):")
        loop.emit(f"{left.name}[i, j] = {narrowed(f'{scope.read(earlier)}[i, j]')}")
        a = left.name
    else:
        options += ["transpose_A=True"] * draft.chance(0.2)
        a = _operand(
            scope, (depth, rows) if options else (rows, depth), dtype, draft.weighted({"shared": 6, "fragment": 1})
        )
    is_transposed = draft.chance(0.5)
    options += ["transpose_B=True"] * is_transposed
    b_shape = (columns, depth) if is_transposed else (depth, columns)
    b = _operand(scope, b_shape, dtype, draft.weighted({"shared": 20, "fragment": 1}))
    if is_new and draft.chance(0.5):
        fill(scope, total)
    elif is_new:
        options.append("clear_accum=True")
    elif draft.chance(0.15):
        options.append(f"clear_accum={scope.indices[-1].name} == 0")
    if draft.chance(0.5):
        options.append(f"policy=T.GemmWarpPolicy.{draft.pick(['FullRow', 'FullRow', 'FullCol'])}")
    operands = joined([a, b, total.name, *options])
    scope.emit(*([f"T.wgmma_gemm({operands})", "T.wait_wgmma(0)"] if draft.chance(0.05) else [f"T.gemm({operands})"]))
    return scope.publish(total)
