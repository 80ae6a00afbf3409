// ldmatrix, stmatrix, mma.sync and wgmma.
//
// In all their register fragments a lane belongs to row `lane / 4` of eight, and takes the
// `lane % 4`-th 32-bit word of each 16 bytes of that row.
#include <algorithm>

#include "sim/check/findings.h"
#include "sim/check/names.h"
#include "sim/cuda/models.h"
#include "sim/models/barriers.h"
#include "sim/models/matrix.h"
#include "targets/cuda/ops.h"

namespace tilewright::sim {
namespace {

using ir::CheckError;

constexpr int row_bytes = 16;    // Of an 8 x 8 matrix, and of a core matrix of wgmma.
constexpr int depth_bits = 256;  // The K of one product.
constexpr int warp_rows = 16;

bool converge_all(Warp& warp, const Statement& statement) {
  if (!warp.converge(statement)) return false;
  if (warp.active == all_lanes) return true;
  throw CheckError(statement.span, "{} needs all 32 lanes of a warp, but only {} run it", statement.op->info->name,
                   name_threads(warp, warp.active))
      .hint("use a multiple of 32 threads, and let none of them exit early");
}

// The bit offset of a register operand of `bits` bits.
int64_t locate_registers(Warp& warp, const Place& place, int64_t bits) {
  if (place.storage->memory != Memory::local) report_wrong_memory(place, "local");
  const Location location = locate(warp, place, all_lanes, bits);
  if (!location.is_uniform || location.bit_offsets[0] % 32 != 0) {
    throw CheckError(place.span, "the lanes of a warp must all name the same whole registers of `{}`",
                     place.buffer->name);
  }
  return location.bit_offsets[0];
}

// Lane `8 * matrix + row` gives the address of that row. Registers hold two 16-bit elements of each matrix.
// A store counts as that lane's own, so the other lanes need a barrier to see it.
template <bool is_load>
void move_matrices(Warp& warp, const Statement& statement) {
  if (!converge_all(warp, statement)) return;
  const Place& shared = *statement.places[is_load ? 0 : 1];
  const Place& registers = *statement.places[is_load ? 1 : 0];
  const int64_t count = statement.op->attributes.integer("count");
  const bool is_transposed = statement.op->attributes.flag("transpose");
  if (shared.storage->memory != Memory::shared) report_wrong_memory(shared, "shared");
  if (count != 1 && count != 2 && count != 4) {
    throw CheckError(statement.span, "{} moves 1, 2 or 4 matrices, not {}", statement.op->info->name, count);
  }
  const Width half(Scalar::uint16);
  const Location rows = locate(warp, shared, Team{0, static_cast<int>(8 * count)}.lanes_of(0), int64_t{row_bytes} * 8);
  int64_t offset = locate_registers(warp, registers, 32 * count);
  std::array<Register, 2> halves;
  for (int matrix = 0; matrix < count; ++matrix, offset += 32) {
    for (int side = 0; side < 2 && !is_load; ++side) {
      read_local(warp, registers, all_lanes, offset + int64_t{16} * side, half, halves[side]);
    }
    for (int row = 0; row < 8; ++row) {
      const int owner = 8 * matrix + row;
      require_aligned(warp, owner, shared, rows.byte_offset(owner), row_bytes);
      Port port(warp, lane_bit(owner), shared, is_load ? Channel::warp : Channel::thread);
      Chunk chunk = is_load ? port.read(rows.byte_offset(owner), row_bytes) : Chunk{.bytes = row_bytes};
      for (int column = 0; column < 8; ++column) {
        const int position = is_transposed ? 8 * column + row : 8 * row + column;
        Register& holder = halves[position % 2];
        if (is_load) {
          holder.set(position / 2, chunk.get(16 * column, 16), chunk.origin(16 * column, 16));
        } else {
          chunk.set(16 * column, 16, holder.bits[position / 2], holder.origin(position / 2));
        }
      }
      if (!is_load) port.write(rows.byte_offset(owner), chunk);
    }
    for (int side = 0; side < 2 && is_load; ++side) {
      write_local(warp, registers, all_lanes, offset + int64_t{16} * side, half, halves[side]);
    }
  }
}

// A matrix in the registers of a warp.
class Fragment {
 public:
  enum class Role : uint8_t { left, right, accumulator };

  Fragment(Warp& warp, const Place& place, Role role, int columns, bool is_plain)
      : warp_(warp),
        place_(place),
        role_(role),
        is_plain_(is_plain),
        width_(place.buffer->element),
        rows_(role == Role::right ? depth_bits / width_.bits() : warp_rows),
        columns_(role == Role::left ? depth_bits / width_.bits() : columns),
        count_(rows_ * columns_ / warp_size),
        offset_(locate_registers(warp, place, int64_t{count_} * width_.bits())) {}

  Matrix zeros() const { return {rows_, columns_, place_.buffer->element.scalar, role_ != Role::accumulator}; }

  Matrix read() const {
    Matrix matrix = zeros();
    const Positions positions = lane_positions(matrix);
    Register values;
    for (int index = 0; index < count_; ++index) {
      read_local(warp_, place_, all_lanes, offset_of(index), width_, values, is_plain_);
      const int64_t first = first_position(matrix, index);
      matrix.set(
          warp_size, [&](int lane) { return first + positions[lane]; }, [&](int lane) { return values.bits[lane]; });
      for (const int lane : EachLane{values.undefined}) matrix.undefine(first + positions[lane], values.origins[lane]);
    }
    return matrix;
  }

  void write(const Matrix& matrix) const {
    const Positions positions = lane_positions(matrix);
    Register values;
    for (int index = 0; index < count_; ++index) {
      const int64_t first = first_position(matrix, index);
      for (int lane = 0; lane < warp_size; ++lane) values.bits[lane] = matrix.bits(first + positions[lane]);
      for (const int lane : EachLane{matrix.is_defined() ? 0 : all_lanes}) {
        values.set(lane, values.bits[lane], matrix.origin(first + positions[lane]));
      }
      write_local(warp_, place_, all_lanes, offset_of(index), width_, values, is_plain_);
    }
  }

  // Hands the registers to an asynchronous product, which a fence must have parted from their last plain use.
  void lend() const {
    if (!warp_.block->is_checked) return;
    const bool is_accumulator = role_ == Role::accumulator;
    for (int64_t offset = offset_ / 8; offset < offset_of(count_) / 8; offset += 4) {
      WordState& word = warp_.local_states[(place_.storage->address + offset) / 4];
      if (word.is_accumulator != is_accumulator && word.product_time > warp_.queue(Channel::product).complete) {
        report_register_in_flight(warp_, all_lanes, place_, offset, is_accumulator, *word.product);
      }
      if (word.fences_when_written == warp_.register_fences ||
          (is_accumulator && word.fences_when_read == warp_.register_fences)) {
        report_missing_fence(offset, word.last_access);
      }
      word.product = &place_;
      word.product_time = warp_.block->grid->now;
      word.is_accumulator = is_accumulator;
      word.is_tied = !is_accumulator;
    }
  }

 private:
  using Positions = std::array<int, warp_size>;

  int64_t offset_of(int index) const { return offset_ + int64_t{index} * width_.bits(); }

  // A lane holds runs of neighbouring elements: a register's worth of an operand, or two sums. Runs go down
  // through the bands of eight rows first, then along. The right operand is laid out as its transpose.
  int run() const { return role_ == Role::accumulator ? 2 : std::max(32 / width_.bits(), 1); }
  int position(const Matrix& matrix, int row, int column) const {
    return role_ == Role::right ? matrix.position(column, row) : matrix.position(row, column);
  }
  // Where the first lane's element `index` lies,
  int first_position(const Matrix& matrix, int index) const {
    const int runs = index / run();
    const int bands = role_ == Role::right ? 1 : 2;
    return position(matrix, runs % bands * 8, runs / bands * 4 * run() + index % run());
  }
  // and how far from it each lane's does.
  Positions lane_positions(const Matrix& matrix) const {
    const int down = position(matrix, 1, 0);
    const int along = position(matrix, 0, run());
    Positions positions;
    for (int lane = 0; lane < warp_size; ++lane) positions[lane] = lane / 4 * down + lane % 4 * along;
    return positions;
  }

  [[noreturn]] void report_missing_fence(int64_t offset, const Place* last_access) const {
    CheckError error(place_.span, "missing wgmma fence: the asynchronous product of {} may start too early on {}",
                     name_threads(warp_, all_lanes), name_element(*warp_.block, place_, offset));
    if (last_access != nullptr) error.note_at(last_access->span, "no fence follows this use of the register");
    throw error.hint("put a wgmma fence before the first product, and after every plain use of its registers");
  }

  Warp& warp_;
  const Place& place_;
  Role role_;
  bool is_plain_;
  Width width_;
  int rows_;
  int columns_;
  int count_;  // Elements in each lane.
  int64_t offset_;
};

void require_instruction_types(const Statement& statement, bool is_wgmma) {
  using enum Scalar;
  const Scalar a = statement.places[0]->buffer->element.scalar;
  const Scalar b = statement.places[1]->buffer->element.scalar;
  const Scalar c = statement.places[2]->buffer->element.scalar;
  const auto both = [&](Scalar first, Scalar second) {
    return (a == first || a == second) && (b == first || b == second);
  };
  const bool takes_half_sums = both(float16, float16) || both(float8_e4m3fn, float8_e5m2);
  bool exists = c == float32 && (takes_half_sums || both(bfloat16, bfloat16) || both(float32, float32));
  exists = exists || (c == float16 && takes_half_sums) || (c == int32 && both(int8, uint8));
  exists = exists || (!is_wgmma && ((c == int32 && both(int4, uint4)) || (c == float64 && both(float64, float64))));
  if (!exists) {
    throw CheckError(statement.span, "{} cannot multiply {} by {} into {}", statement.op->info->name, ir::Type(a),
                     ir::Type(b), ir::Type(c));
  }
}

void mma(Warp& warp, const Statement& statement) {
  if (!converge_all(warp, statement)) return;
  require_instruction_types(statement, false);
  constexpr int columns = 8;
  const Fragment accumulator(warp, *statement.places[2], Fragment::Role::accumulator, columns, true);
  const Matrix left = Fragment(warp, *statement.places[0], Fragment::Role::left, columns, true).read();
  const Matrix right = Fragment(warp, *statement.places[1], Fragment::Role::right, columns, true).read();
  Matrix sums = accumulator.read();
  sums.add_product(left, right);
  accumulator.write(sums);
}

// A shared operand of wgmma: a grid of core matrices, each 8 rows of 16 bytes.
struct Descriptor {
  int64_t start = 0;
  int64_t swizzle = row_bytes;
  int64_t leading = 0;
  int64_t stride = 0;
  bool is_transposed = false;  // Rows then run along M or N, not along K.

  // The address of the 16 bytes from `byte` on in `row`.
  int64_t address(int64_t row, int64_t byte) const {
    int64_t band_pitch = stride;    // From eight rows to the next eight.
    int64_t panel_pitch = leading;  // From one swizzle width of a row to the next.
    if (is_transposed && swizzle == row_bytes) std::swap(band_pitch, panel_pitch);
    const int64_t panel = byte >> std::countr_zero(static_cast<uint64_t>(swizzle));
    return swizzled(start + row / 8 * band_pitch + row % 8 * swizzle + panel * panel_pitch + (byte - panel * swizzle),
                    swizzle);
  }
};

Descriptor descriptor_of(Warp& warp, const Statement& statement, const Place& place, const std::string& side) {
  if (place.storage->memory != Memory::shared) report_wrong_memory(place, "shared");
  const ir::Attributes& attributes = statement.op->attributes;
  const Location location = locate(warp, place, all_lanes, place.element_bits);
  const int64_t offset = location.byte_offset(0);
  require_aligned(warp, 0, place, offset, row_bytes);
  const Descriptor descriptor{place.storage->address + offset, attributes.integer(side + "_swizzle", row_bytes),
                              attributes.integer(side + "_leading"), attributes.integer(side + "_stride"),
                              attributes.flag(side + "_transpose")};
  const auto refuse = [&](const std::string& reason) {
    throw CheckError(statement.span, "bad descriptor for `{}`: {}", place.buffer->name, reason);
  };
  if (std::ranges::count(location.bit_offsets, location.bit_offsets[0]) != warp_size) {
    refuse("the lanes of a warp disagree on its start");
  }
  if (!is_swizzle(descriptor.swizzle)) refuse(format("there is no swizzle of {} bytes", descriptor.swizzle));
  if (descriptor.is_transposed && place.element_bits != 16) refuse("only 16-bit operands can be transposed");
  for (const int64_t field : {descriptor.start, descriptor.leading, descriptor.stride}) {
    constexpr int64_t field_bits = 0x3FFF0;
    if ((field & ~field_bits) != 0) refuse(format("{} is not a multiple of 16 below 256 KiB", field));
  }
  return descriptor;
}

// Indices `first` to `first + extent - 1` along M or N, and all of K.
Matrix read_shared_operand(Warp& warp, const Statement& statement, bool is_left, int first, int extent) {
  const Place& place = *statement.places[is_left ? 0 : 1];
  const Descriptor descriptor = descriptor_of(warp, statement, place, is_left ? "a" : "b");
  const int bits = place.buffer->element.scalar_bits();
  const int depth = depth_bits / bits;
  const int per_chunk = row_bytes * 8 / bits;
  Matrix matrix(is_left ? extent : depth, is_left ? depth : extent, place.buffer->element.scalar, true);
  const bool is_transposed = descriptor.is_transposed;
  const bool is_upright = is_left != is_transposed;
  const int64_t down = is_upright ? matrix.position(1, 0) : matrix.position(0, 1);
  const int64_t along = is_upright ? matrix.position(0, 1) : matrix.position(1, 0);
  Port port(warp, all_lanes, place, Channel::product);
  for (int row = 0; row < (is_transposed ? depth : extent); ++row) {
    for (int column = 0; column < (is_transposed ? extent : depth); column += per_chunk) {
      const int64_t address = is_transposed ? descriptor.address(row, (first + column) * bits / 8)
                                            : descriptor.address(first + row, column * bits / 8);
      const int64_t offset = address - place.storage->address;
      require_inside(warp, 0, place, offset, row_bytes);
      const Chunk chunk = port.read(offset, row_bytes);
      const auto position_of = [&](int element) { return row * down + (column + element) * along; };
      const auto set_as = [&]<typename Word>(Word) {
        matrix.set(row_bytes / sizeof(Word), position_of,
                   [&](int element) { return chunk.get<Word>(element * sizeof(Word)); });
      };
      bits == 16 ? set_as(uint16_t{}) : bits == 8 ? set_as(uint8_t{}) : set_as(uint32_t{});
      for (int element = 0; element < per_chunk && !chunk.is_defined; ++element) {
        matrix.undefine(position_of(element), chunk.origin(element * bits, bits));
      }
    }
  }
  return matrix;
}

// Each of the group's four warps computes its own 16 rows, and its wait covers only its own reads.
void wgmma(Warp& warp, const Statement& statement) {
  if (!converge_all(warp, statement)) return;
  require_instruction_types(statement, true);
  const int64_t n = statement.op->attributes.integer("n");
  const bool is_integer = statement.places[2]->buffer->element.is_integer();
  if (n < 8 || n > 256 || n % (is_integer && n > 32 ? 16 : 8) != 0) {
    throw CheckError(statement.span, "wgmma has no shape with n = {} for these types", n);
  }
  const auto columns = static_cast<int>(n);
  const Register& accumulates = warp.operand(statement, 0);
  require_defined(warp, accumulates, all_lanes, statement.span, Use::operand);
  start_work(warp, Channel::product, statement, 0);

  const auto read_left = [&] {
    if (statement.places[0]->storage->memory != Memory::local) {
      return read_shared_operand(warp, statement, true, warp.index % 4 * warp_rows, warp_rows);
    }
    const Fragment registers(warp, *statement.places[0], Fragment::Role::left, columns, false);
    registers.lend();
    return registers.read();
  };
  const Matrix left = read_left();
  const Fragment accumulator(warp, *statement.places[2], Fragment::Role::accumulator, columns, false);
  accumulator.lend();
  Matrix sums = accumulates.bits[0] != 0 ? accumulator.read() : accumulator.zeros();
  sums.add_product(left, read_shared_operand(warp, statement, false, 0, columns));
  accumulator.write(sums);
}

void wgmma_fence(Warp& warp, const Statement& statement) {
  if (converge_all(warp, statement)) ++warp.register_fences;
}

void wgmma_commit(Warp& warp, const Statement& statement) {
  if (warp.block->code->is_lowered && converge_all(warp, statement)) close_group(warp, Channel::product);
}

}  // namespace

ModelTable tensor_core_models() {
  static constexpr auto table = std::to_array<ModelEntry>({
      {&cuda::ops::load_matrix, move_matrices<true>},
      {&cuda::ops::store_matrix, move_matrices<false>},
      {&cuda::ops::mma, mma},
      {&cuda::ops::wgmma, wgmma},
      {&cuda::ops::wgmma_fence, wgmma_fence},
      {&ir::ops::gemm_commit, wgmma_commit},
  });
  return table;
}

}  // namespace tilewright::sim
