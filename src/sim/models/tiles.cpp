#include "sim/models/tiles.h"

#include "sim/check/findings.h"
#include "sim/models/matrix.h"
#include "sim/models/models.h"

namespace tilewright::sim {
namespace {

void stop_at_step(Warp& warp, const Statement& statement) {
  ++warp.jumps;
  warp.divert({warp.position, warp.active, Wait::step, &statement});
}

std::map<uint32_t, const Statement*> steps_in(const ThreadBlock& block) {
  std::map<uint32_t, const Statement*> steps;
  for (const Warp& warp : block.warps) {
    for (const Path& path : warp.paths) {
      if (path.wait == Wait::step) steps.emplace(path.position, path.statement);
    }
  }
  return steps;
}

bool is_ready(const ThreadBlock& block, uint32_t position, Team team) {
  for (const Warp& warp : block.warps) {
    for (const Path& path : warp.paths) {
      const bool is_behind = path.wait != Wait::step || path.position < position;
      if (is_behind && (path.lanes & team.lanes_of(warp.index)) != 0) return false;
    }
  }
  return true;
}

void leave(ThreadBlock& block, uint32_t position) {
  std::vector<std::pair<Warp*, Lanes>> leavers;
  Clock clock;
  for (Warp& warp : block.warps) {
    for (Path& path : warp.paths) {
      if (path.wait != Wait::step || path.position != position) continue;
      path.wait = Wait::none;
      leavers.emplace_back(&warp, path.lanes);
      release(warp, path.lanes, clock);
    }
  }
  for (const auto& [warp, lanes] : leavers) acquire(*warp, lanes, clock);
}

// Calls `visit(row, column, byte offset, first bit)` for each element of a matrix whose corner is `place`.
template <typename Visit>
void for_each_element(Warp& warp, const Place& place, int64_t rows, int64_t columns, Visit visit) {
  const int lane = first_lane(warp.active);
  if (place.storage->memory != Memory::shared) report_wrong_memory(place, "shared or a fragment");
  const int bits = place.element_bits;
  const int64_t corner = locate(warp, place, warp.active, columns * bits).bit_offsets[lane];
  const Place::Axis& row_axis = place.axes.at(place.axes.size() - 2);
  const int64_t pitch = warp[row_axis.stride].integer(lane) * bits;
  if (warp[row_axis.index].integer(lane) + rows > warp[row_axis.extent].integer(lane)) {
    report_bad_index(warp, lane, place, rows * columns);
  }
  require_inside(warp, lane, place, 0, (corner + (rows - 1) * pitch + columns * bits + 7) / 8);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t start = corner + row * pitch + column * bits;
      visit(row, column, start / 8, static_cast<int>(start % 8));
    }
  }
}

Matrix read_matrix(Warp& warp, const Place& place, int64_t rows, int64_t columns, bool is_transposed) {
  Matrix matrix(rows, columns, place.buffer->element.scalar);
  const int bits = matrix.width().bits();
  Port port(warp, warp.active, place);
  if (is_transposed) std::swap(rows, columns);
  for_each_element(warp, place, rows, columns, [&](int64_t row, int64_t column, int64_t offset, int bit) {
    const Chunk chunk = port.read(offset, (bits + 7) / 8);
    const int64_t position = is_transposed ? matrix.position(column, row) : matrix.position(row, column);
    matrix.set(1, [&](int) { return position; }, [&](int) { return chunk.get(bit, bits); });
    matrix.undefine(position, chunk.origin(bit, bits));
  });
  return matrix;
}

void multiply(Warp& warp, const Statement& statement) {
  warp.block->grid->poll();  // A loop of these is too slow to be polled by its jumps.
  const ir::Attributes& attributes = statement.op->attributes;
  const int64_t m = attributes.integer("m");
  const int64_t n = attributes.integer("n");
  const int64_t k = attributes.integer("k");
  const Place& place = *statement.places[2];
  const Register& clear = warp.operand(statement, 0);
  require_defined(warp, clear, warp.active, statement.span, Use::operand);
  const Matrix left = read_matrix(warp, *statement.places[0], m, k, attributes.flag("transpose_a"));
  const Matrix right = read_matrix(warp, *statement.places[1], k, n, attributes.flag("transpose_b"));
  Matrix sums = (clear.true_lanes() & warp.active) != 0 ? Matrix(m, n, place.buffer->element.scalar)
                                                        : read_matrix(warp, place, m, n, false);
  sums.add_product(left, right);
  const int bits = sums.width().bits();
  Port port(warp, warp.active, place);
  for_each_element(warp, place, m, n, [&](int64_t row, int64_t column, int64_t offset, int bit) {
    Chunk chunk = bits < 8 ? port.peek(offset, 1) : Chunk{.bytes = bits / 8};
    const int64_t position = sums.position(row, column);
    chunk.set(bit, bits, sums.bits(position), sums.origin(position));
    port.write(offset, chunk);
  });
}

}  // namespace

bool finish_steps(ThreadBlock& block) {
  bool has_finished = false;
  for (const auto& [position, statement] : steps_in(block)) {
    if (!is_ready(block, position, statement->team)) continue;
    leave(block, position);
    has_finished = true;
  }
  return has_finished;
}

bool leave_step_early(ThreadBlock& block) {
  for (const auto& [position, statement] : steps_in(block)) {
    if (statement->op->attributes.flag("required")) continue;
    leave(block, position);
    return true;
  }
  return false;
}

ModelTable tile_models() {
  static constexpr auto table = std::to_array<ModelEntry>({{&step, stop_at_step}, {&product, multiply}});
  return table;
}

}  // namespace tilewright::sim
