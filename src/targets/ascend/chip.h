// The hardware: a group is one cube core and two vector cores, each with its own memories and pipes.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tilewright::ascend {

enum class Chip : uint8_t { a3, a5 };  // An A2 is an A3 to the compiler, and the 950 is the A5.
enum class Core : uint8_t { cube, vector };
// Each vector core has a UB, and the scalar units of a group share SS. The others but `global` are the cube core's.
// The scales of a tile in L0A or L0B lie in a memory beside it, at a sixteenth of its address.
enum class Memory : uint8_t { ub, l1, l0a, l0b, l0c, scale_a, scale_b, ss, global };
// The scalar pipe issues work to the others, which run concurrently.
enum class Pipe : uint8_t { s, v, m, mte1, mte2, mte3, fix };

inline constexpr std::array on_chip_memories{Memory::ub,  Memory::l1,      Memory::l0a,     Memory::l0b,
                                             Memory::l0c, Memory::scale_a, Memory::scale_b, Memory::ss};
inline constexpr size_t pipe_count = 7;
inline constexpr int64_t block_bytes = 32;  // Operands in UB start on this grid, and so do their rows.
inline constexpr int64_t repeat_bytes = 256;
inline constexpr int64_t cache_line_bytes = 64;
inline constexpr int64_t scale_block = 32;   // Along the depth of a product, this many elements share a scale.
inline constexpr int64_t scale_step = 64;    // Scales move in pairs.
inline constexpr int64_t scale_shrink = 16;  // From an address in L0A or L0B to that of its scales.
inline constexpr int flag_ids = 8;
inline constexpr int cross_flag_ids = 16;
inline constexpr int user_cross_flag_ids = 11;  // The global barrier takes the others.
inline constexpr int cross_flag_limit = 15;     // The most that a counter holds.

struct Capacity {
  int64_t physical = 0;
  int64_t usable = 0;
  int64_t alignment = 0;
  std::string_view reserve;  // What the difference is for.
};

Capacity capacity_of(Chip chip, Memory memory, bool has_threads);
inline bool is_scale_memory(Memory memory) { return memory == Memory::scale_a || memory == Memory::scale_b; }
int group_count(Chip chip);
bool has_pipe(Core core, Pipe pipe);
// Whether each instruction of the pipe sees the effects of the one before, with no barrier.
bool is_in_order(Chip chip, Pipe pipe);
// The pipe that moves data this way, if the chip has one.
std::optional<Pipe> path_between(Chip chip, Memory source, Memory destination);

// In capitals, as Huawei writes them: "UB", "MTE2". Parsing takes either case.
std::string to_string(Chip chip);
std::string to_string(Core core);
std::string to_string(Memory memory);
std::string to_string(Pipe pipe);
std::optional<Memory> parse_memory(std::string_view name);
std::optional<Pipe> parse_pipe(std::string_view name);

}  // namespace tilewright::ascend
