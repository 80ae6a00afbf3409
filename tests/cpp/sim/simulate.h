// Runs IR text on the simulator.
#pragma once

#include <numeric>

#include "sim/sim.h"
#include "support/ir_test.h"

namespace tilewright::test {

template <typename Element>
uint64_t slot_of(const std::vector<Element>& tensor) {
  return reinterpret_cast<uint64_t>(tensor.data());
}

template <typename Element>
std::vector<Element> counting(size_t size) {
  std::vector<Element> values(size);
  std::iota(values.begin(), values.end(), Element{});
  return values;
}

// The whole message of the finding, or nothing.
inline std::string simulate(const ir::Program& program, const std::vector<uint64_t>& slots,
                            const sim::Settings& settings = {.check = true}) {
  try {
    sim::load(program, settings)->launch({slots});
  } catch (const ir::CheckError& error) {
    return error.what();
  }
  return "";
}

inline std::string headline(const std::string& message) {
  const size_t start = message.empty() ? 0 : std::string_view("error: ").size();
  return message.substr(start, message.find('\n') - start);
}

// The finding's first line, or nothing.
inline std::string check(std::string_view text, const std::vector<uint64_t>& slots = {},
                         const sim::Settings& settings = {.check = true}) {
  return headline(simulate(parse(text), slots, settings));
}

// `text` with the first `from` replaced.
inline std::string edited(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

}  // namespace tilewright::test
