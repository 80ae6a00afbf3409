// Printing and assertions.
#include <algorithm>
#include <cstdio>

#include "ir/ops.h"
#include "sim/ascend/port.h"
#include "targets/ascend/ops.h"

namespace tilewright::sim::npu {
namespace {

std::string number_text(ir::Type type, Number value) {
  if (!type.is_float()) return type.is_signed() ? format("{}", value.integer()) : format("{}", value.bits);
  const double real = decode(type.scalar, value.bits);
  return type == Scalar::float64 ? format("{}", real) : format("{}", static_cast<float>(real));
}

// `flags` are what stands between the % and the letter.
std::string conversion_text(std::string flags, char letter, ir::Type type, Number value) {
  std::erase_if(flags, [](char flag) { return std::string_view("0123456789.+- #").find(flag) == std::string::npos; });
  std::array<char, 128> text{};
  if (std::string_view("feg").find(letter) != std::string::npos) {
    std::snprintf(text.data(), text.size(), ("%" + flags + letter).c_str(), decode(type.scalar, value.bits));
  } else if (std::string_view("diuxX").find(letter) != std::string::npos && !type.is_float()) {
    std::snprintf(text.data(), text.size(), ("%" + flags + "ll" + letter).c_str(), static_cast<long long>(value.bits));
  } else {
    return number_text(type, value);
  }
  return text.data();
}

void run_printf(const Work& work) {
  const std::string_view pattern = work.op.attributes.text("message");
  std::string text;
  size_t used = 0;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const size_t end = pattern[at] == '%' ? pattern.find_first_of("diuxXfegscp%", at + 1) : std::string::npos;
    if (end == std::string::npos || (pattern[end] != '%' && used == work.operands.size())) {
      text += pattern[at];
      continue;
    }
    if (pattern[end] == '%') {
      text += '%';
    } else {
      text += conversion_text(std::string(pattern.substr(at + 1, end - at - 1)), pattern[end],
                              work.op.operands[used].type(), work.operands[used]);
      ++used;
    }
    at = end;
  }
  if (text.ends_with('\n')) text.pop_back();
  work.port.machine.settings.print(text);
}

void run_print(const Work& work) {
  std::string text(work.op.attributes.text("message"));
  size_t at = 0;
  for (size_t index = 0; index < work.operands.size() && (at = text.find("{}", at)) != std::string::npos; ++index) {
    text.replace(at, 2, number_text(work.op.operands[index].type(), work.operands[index]));
  }
  work.port.machine.settings.print(text);
}

// It shows memory as it is, so looking is never a finding.
void run_dump(const Work& work) {
  const Tile tile = work.port.read(work.views[0], Reading::unchecked);
  const int64_t count = std::min(tile.count, work.op.attributes.integer("count", tile.count));
  const int64_t columns = std::max<int64_t>(work.op.attributes.integer("columns", work.views[0].columns), 1);
  const auto& print = work.port.machine.settings.print;
  print(format("{}, on {}:", work.op.attributes.text("message"), work.port.machine.core_name(work.port.core)));
  for (int64_t first = 0; first < count; first += columns) {
    std::vector<std::string> row;
    for (int64_t index = first; index < std::min(first + columns, count); ++index) {
      row.push_back(number_text(tile.type, tile.get(index)));
    }
    print(format("[{}]", join(row)));
  }
}

void run_assertion(const Work& work) {
  if (work.meaningful(work.operands[0]) != 0) return;
  throw ir::DeviceError(work.op.span, "{}", work.op.attributes.text("message", "an assertion failed"))
      .note("on {}", work.port.machine.core_name(work.port.core));
}

}  // namespace

Model find_output_model(const ir::Op& op) {
  if (op.is(ascend::ops::printf)) return run_printf;
  if (op.is(ascend::ops::dump)) return run_dump;
  if (op.is(ir::ops::print)) return run_print;
  return op.is(ir::ops::assertion) ? run_assertion : nullptr;
}

}  // namespace tilewright::sim::npu
