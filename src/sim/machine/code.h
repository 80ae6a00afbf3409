// A kernel, decoded once into instructions that each work on the 32 lanes of a warp.
#pragma once

#include <bit>
#include <deque>
#include <optional>
#include <vector>

#include "ir/math_functions.h"
#include "ir/program.h"
#include "sim/machine/numbers.h"

namespace tilewright::sim {

inline constexpr int warp_size = 32;

using Lanes = uint32_t;  // One bit per lane.
inline constexpr Lanes all_lanes = ~Lanes{0};
constexpr Lanes lane_bit(int lane) { return Lanes{1} << lane; }
constexpr int first_lane(Lanes lanes) { return std::countr_zero(lanes); }

// for (int lane : EachLane{lanes})
struct EachLane {
  Lanes rest;

  EachLane begin() const { return *this; }
  static EachLane end() { return {0}; }
  int operator*() const { return first_lane(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const EachLane&) const = default;
};

using RegisterId = uint32_t;
using Value = std::vector<RegisterId>;  // One register for each element of a vector.

// Threads `first` to `first + count - 1` of a block.
struct Team {
  int first = 0;
  int count = 0;

  Lanes lanes_of(int warp) const;
};

inline Team team_of(const ir::Op& team) {
  return {static_cast<int>(team.attributes.integer("first")), static_cast<int>(team.attributes.integer("count"))};
}

// Fragments and reducers lie in the block's shared memory.
enum class Memory : uint8_t { global, shared, local };

// A buffer that is not a view.
struct Storage {
  ir::Buffer buffer;
  uint32_t index = 0;
  Memory memory = Memory::global;
  int64_t address = 0;  // Of a shared or local one.
  int64_t bytes = 0;
  std::optional<size_t> parameter;    // Of a global one, unless it has a `pointer`.
  std::optional<RegisterId> pointer;  // What `bind_pointer` sets.
  bool is_read = false;
  bool is_written = false;
};

// One mention of a buffer's element in the program.
struct Place {
  struct Axis {
    RegisterId index = 0;
    RegisterId extent = 0;
    RegisterId stride = 0;
  };

  uint32_t index = 0;
  ir::Buffer buffer;
  const Storage* storage = nullptr;
  std::vector<Axis> axes;
  int element_bits = 0;
  bool is_guarded = false;  // Elements outside the buffer are skipped, not reported.
  ir::Span span;
};

struct Warp;
struct Statement;
using Model = void (*)(Warp& warp, const Statement& statement);

// What an instruction needs beyond its registers. A load has one of its own.
struct Statement {
  const ir::Op* op = nullptr;
  Model model = nullptr;
  uint32_t start = 0;  // Its first instruction. Lanes that must wait come back here and evaluate it again.
  std::vector<Value> operands;
  std::vector<Value> results;
  std::vector<const Place*> places;
  ir::Type type;  // Of a load's result, and otherwise of the first operand or, with none, the first result.
  Width width{type};
  std::optional<RegisterId> guard;  // A load happens only in the lanes where this is true.
  Team team;
  ir::Span span;
};

struct Instruction;
using Handler = void (*)(Warp& warp, const Instruction& instruction);

// Arithmetic writes every lane of `out`, which is never one of its inputs.
struct Instruction {
  Handler run = nullptr;
  RegisterId out = 0;
  std::array<RegisterId, 3> in{};
  uint32_t immediate = 0;  // Where a jump goes, a shift, or which function.
  ir::Scalar type = ir::Scalar::int32;
  ir::Scalar source = ir::Scalar::int32;  // The type of the first input.
  ir::Rounding rounding = ir::Rounding::nearest_even;
  const Statement* statement = nullptr;
  Width width{type};
};

struct Code {
  // A register whose value is set before a block starts.
  struct Preset {
    enum class Kind : uint8_t { constant, parameter, block_index, thread_index, processor_count };

    Kind kind = Kind::constant;
    RegisterId id = 0;
    uint64_t value = 0;  // The constant, the parameter's number or the axis.
    ir::Type type;
  };

  ir::Kernel kernel;  // Statements point into it.
  bool is_lowered = false;
  std::vector<Instruction> instructions;
  std::deque<Statement> statements;
  std::deque<Place> places;
  std::deque<Storage> storages;
  std::vector<Preset> presets;
  uint32_t register_count = 0;
  int64_t shared_bytes = 0;
  int64_t local_bytes = 0;  // Per thread.
  int64_t phase_barriers = 0;
  bool has_memory_fence = false;  // Relaxed atomics may then order other accesses.
  bool has_ordered_atomics = false;
  bool has_async_loads = false;
  bool has_independent_blocks = true;  // They may run on several host threads with the same outcome.

  int warps() const { return static_cast<int>(kernel.threads + warp_size - 1) / warp_size; }
};

}  // namespace tilewright::sim
