#include "targets/ascend/chip.h"

#include <algorithm>
#include <cctype>
#include <span>

namespace tilewright::ascend {
namespace {

constexpr int64_t kibibyte = 1024;
constexpr std::array<std::string_view, 9> memory_names{"UB",      "L1",      "L0A", "L0B", "L0C",
                                                       "SCALE_A", "SCALE_B", "SS",  "GM"};
constexpr std::array<std::string_view, pipe_count> pipe_names{"S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX"};

template <typename Enumeration>
std::optional<Enumeration> parse(std::span<const std::string_view> names, std::string_view name) {
  const auto is_same = [](char known, unsigned char given) { return known == std::toupper(given); };
  for (size_t index = 0; index < names.size(); ++index) {
    if (std::ranges::equal(names[index], name, is_same)) return static_cast<Enumeration>(index);
  }
  return std::nullopt;
}

}  // namespace

Capacity capacity_of(Chip chip, Memory memory, bool has_threads) {
  const bool is_a5 = chip == Chip::a5;
  const auto plain = [&](int64_t bytes, int64_t a5_alignment) {
    return Capacity{bytes, bytes, is_a5 ? a5_alignment : block_bytes};
  };
  if (memory == Memory::l1) return plain(512 * kibibyte, 512);
  if (memory == Memory::l0c) return plain((is_a5 ? 256 : 128) * kibibyte, 1024);
  if (memory == Memory::ss) return plain(is_a5 ? 3 * kibibyte : 0, block_bytes);
  if (is_scale_memory(memory)) return plain(is_a5 ? 64 * kibibyte / scale_shrink : 0, block_bytes);
  if (memory != Memory::ub) return plain(64 * kibibyte, 512);
  if (!is_a5) return {192 * kibibyte, 192 * kibibyte - 256, block_bytes, "the runtime"};
  if (has_threads) return {256 * kibibyte, 216 * kibibyte, block_bytes, "the runtime and the SIMT data cache"};
  return {256 * kibibyte, 248 * kibibyte, block_bytes, "the runtime"};
}

int group_count(Chip chip) { return chip == Chip::a5 ? 32 : 24; }

bool has_pipe(Core core, Pipe pipe) {
  return pipe == Pipe::s || pipe == Pipe::mte2 || (core == Core::vector) == (pipe == Pipe::v || pipe == Pipe::mte3);
}

bool is_in_order(Chip chip, Pipe pipe) {
  return pipe == Pipe::v ? chip == Chip::a5 : pipe != Pipe::mte2 && pipe != Pipe::mte3;
}

std::optional<Pipe> path_between(Chip chip, Memory source, Memory destination) {
  using enum Memory;
  const bool is_a5 = chip == Chip::a5;
  if (source == global && (destination == ub || destination == l1)) return Pipe::mte2;
  if (source == ub && (destination == global || (is_a5 && destination == l1))) return Pipe::mte3;
  if (source == ub && destination == ub) return Pipe::v;
  if (source == l1 && (destination == l0a || destination == l0b || is_scale_memory(destination))) return Pipe::mte1;
  if (source == l0c && (destination == global || destination == l1 || (is_a5 && destination == ub))) return Pipe::fix;
  return std::nullopt;
}

std::string to_string(Chip chip) { return chip == Chip::a5 ? "950" : "A2/A3"; }
std::string to_string(Core core) { return core == Core::cube ? "cube" : "vector"; }
std::string to_string(Memory memory) { return std::string(memory_names[static_cast<size_t>(memory)]); }
std::string to_string(Pipe pipe) { return std::string(pipe_names[static_cast<size_t>(pipe)]); }
std::optional<Memory> parse_memory(std::string_view name) { return parse<Memory>(memory_names, name); }
std::optional<Pipe> parse_pipe(std::string_view name) { return parse<Pipe>(pipe_names, name); }

}  // namespace tilewright::ascend
