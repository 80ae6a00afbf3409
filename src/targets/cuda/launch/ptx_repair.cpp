#include "targets/cuda/launch/ptx_repair.h"

#include <algorithm>
#include <array>
#include <set>

#include "support/format.h"
#include "support/names.h"
#include "support/text.h"

namespace tilewright::cuda {
namespace {

std::vector<std::string_view> words_of(std::string_view line) {
  std::vector<std::string_view> words = split(line, " \t,;{}");
  if (!words.empty() && words.front().starts_with('@')) words.erase(words.begin());  // A predicate.
  return words;
}

// Values pass through moves, and ptxas turns some selections into maxima itself.
bool may_feed_fused_extremum(std::string_view opcode) {
  constexpr std::array opcodes{"min.s32", "max.s32",  "mov.b32",  "mov.s32",
                               "mov.u32", "selp.b32", "selp.s32", "selp.u32"};
  return std::ranges::find(opcodes, opcode) != opcodes.end();
}

}  // namespace

std::optional<std::string> with_negations_hidden(std::string_view ptx) {
  if (ptx.find("neg.s32") == std::string_view::npos) return std::nullopt;
  const std::vector<std::string_view> lines = split(ptx, "\n");
  std::set<std::string_view> exposed;  // Registers of all functions together, which can only hide too much.
  for (const std::string_view line : lines) {
    const std::vector<std::string_view> words = words_of(line);
    if (words.size() > 2 && may_feed_fused_extremum(words[0])) exposed.insert(words.begin() + 2, words.end());
  }
  std::string repaired;
  bool has_changed = false;
  for (const std::string_view line : lines) {
    repaired.append(line).push_back('\n');
    const std::vector<std::string_view> words = words_of(line);
    if (words.size() < 3 || words[0] != "neg.s32" || !exposed.contains(words[1])) continue;
    repaired += format("\tprmt.b32 {0}, {0}, 0, 0x3210;\n", words[1]);
    has_changed = true;
  }
  return has_changed ? std::optional(repaired) : std::nullopt;
}

// Inline assembly is pasted into the PTX as it is. This piece ends the function that holds it, and at its own end
// starts another to take that function's closing lines.
std::string source_that_assembles(std::string_view ptx) {
  std::string source = "extern \"C\" __global__ void tw_assembler() {\n  asm volatile(\"ret; }\\n\"\n";
  for (const std::string_view line : split(ptx, "\n")) {
    if (line.starts_with(".version") || line.starts_with(".target") || line.starts_with(".address_size")) continue;
    // printf's escape for a percent sign is also that of inline assembly.
    source += string_literal(printf_text(line) + "\n") + "\n";
  }
  return source + "\".func tw_assembler_end() {\" :: \"n\"(0));\n}\n";
}

}  // namespace tilewright::cuda
