// What one core runs, decoded once: a list of steps with jumps, over trees of scalar operations.
#pragma once

#include <deque>

#include "sim/ascend/work.h"
#include "sim/machine/code.h"
#include "targets/ascend/lower.h"

namespace tilewright::sim::npu {

// One mention of a buffer in the program.
struct Place {
  uint32_t index = 0;
  ir::Buffer buffer;
  ir::Span span;
  ascend::Memory memory = ascend::Memory::global;
  bool is_local = false;  // It lies with the registers, and is no concern of the pipes.
  bool is_atomic = false;
  bool is_cached = false;  // Scalar stores to it wait in the cache.
  bool is_bound = false;   // It is a tensor made from a pointer, and a register holds the number of its part.
  bool is_fixed = false;   // The author chose its address.
  int vector_core = 0;     // Whose UB the cube means.
  size_t storage = 0;      // A tensor's parameter, or the register that holds the buffer's version.
  int64_t address = 0;
  int64_t version_bytes = 0;
  int64_t bytes = 0;  // Of the storage, unless it is a tensor.
  ir::Scalar type = ir::Scalar::uint8;
  int bits = 8;
  Width width{type};
};

struct Node {
  enum class Kind : uint8_t {
    constant,
    variable,
    load,
    add,  // These two are on integers.
    multiply,
    integers,
    reals,
    cast,
    select,
    call,
    extract,  // The bits from `value` up.
    append,   // The first operand's bits below `value`, and the second's above them.
  };

  Kind kind = Kind::constant;
  ir::ExprKind operation = ir::ExprKind::constant;
  ir::Scalar type = ir::Scalar::int64;
  ir::Scalar source = ir::Scalar::int64;  // The first operand's type.
  uint64_t value = 0;                     // A constant, a register or a shift.
  std::array<const Node*, 3> in{};
  const Place* place = nullptr;
  const Instruction* function = nullptr;
  Width width{type};
};

// A view, before its numbers are known.
struct Operand {
  const Place* place = nullptr;
  std::array<const Node*, 4> window{};  // Offset, rows, columns and pitch.

  template <typename Evaluate>
  View view(const Evaluate& part) const {
    return {place, place->type, part(0), std::max<int64_t>(part(1), 0), std::max<int64_t>(part(2), 0), part(3)};
  }
};

struct Step {
  enum class Kind : uint8_t {
    assign,       // Register `target` = values[0].
    store,        // values[1] at the offset values[0] of the first operand.
    jump,         // To `target`.
    jump_unless,  // The same, unless values[0].
    inline_work,  // A model, as part of the present instruction.
    // The rest are issued to a pipe.
    work,
    function,  // The steps up to `target` are its body.
    set_flag,
    wait_flag,
    barrier,
    set_cross_flag,
    wait_cross_flag,
    flush,
  };

  Kind kind = Kind::assign;
  ascend::Pipe pipe = ascend::Pipe::s;
  ascend::Pipe other = ascend::Pipe::s;  // The far end of a flag.
  int reach = -1;                        // Of a cross-core flag, if the statement says.
  size_t target = 0;
  const ir::Op* op = nullptr;
  Model model = nullptr;
  std::vector<const Node*> values;
  std::vector<Operand> operands;
  std::vector<View> known_views;  // Those of the operands, if all their numbers are constants.
};

inline constexpr int reaches_every_core = 8;

struct Routine {
  std::vector<Step> steps;  // None for a core with nothing to do.
  size_t registers = 0;     // The first hold the group, the vector core, and then the program's parameters.
  int64_t local_bytes = 0;
  bool tells_cores_apart = false;
};

// A kernel. Its parts point into it.
struct Decoded {
  Decoded(const ascend::LoweredKernel& lowered, const ir::Program& program, std::deque<Place>& places);

  const ascend::LoweredKernel& lowered;
  Routine cube;
  Routine vector;
  bool joins_groups = false;  // All its groups must be resident at once.
  std::deque<Node> nodes;
  std::deque<Instruction> functions;
  std::deque<ir::Block> bodies;
};

}  // namespace tilewright::sim::npu
