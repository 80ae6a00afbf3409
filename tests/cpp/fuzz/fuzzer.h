// What the fuzzers share. Each is run from the repository's root, as `fuzz_NAME FIRST_SEED SEED_COUNT`.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <sstream>
#include <stdexcept>

#include "support/format.h"
#include "support/function_ref.h"

// Declared here, because the linter comes without the sanitizers' headers.
extern "C" void __sanitizer_set_death_callback(void (*callback)());  // NOLINT(bugprone-reserved-identifier)

namespace tilewright::fuzz {

using Random = std::mt19937_64;

template <typename Range>
const auto& pick(const Range& choices, Random& random) {
  return choices[random() % std::size(choices)];
}

inline std::string read_file(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

inline void damage_bytes(std::string& bytes, Random& random) {
  const size_t place = random() % (bytes.size() + 1);
  const size_t length = 1 + random() % 12;
  switch (random() % 5) {
    case 0: bytes.erase(place, length); break;
    case 1: bytes.resize(place); break;
    case 2: bytes.replace(place, 1, 1, static_cast<char>(random())); break;
    case 3: bytes.insert(place, length, static_cast<char>(random())); break;
    default: bytes.insert(place, bytes.substr(random() % (bytes.size() + 1), length));
  }
}

// One input. It depends on its seed alone, so `fuzz_NAME SEED 1` repeats it.
struct Trial {
  uint64_t seed = 0;
  Random random;
  std::string input;  // Shown if the trial fails.
};

// `attempt` returns how the trial ended, for the tally. It fails by throwing, or by tripping a sanitizer.
inline int run_trials(int count, char** arguments, FunctionRef<std::string_view(Trial&)> attempt) {
  if (count != 3) {
    std::fprintf(stderr, "usage: %s FIRST_SEED SEED_COUNT\n", arguments[0]);
    return EXIT_FAILURE;
  }
  static Trial trial;
  const auto show_trial = [] { std::fputs(format("seed {}:\n{}\n", trial.seed, trial.input).c_str(), stderr); };
  __sanitizer_set_death_callback(show_trial);
  std::map<std::string_view, int64_t> tally;
  const uint64_t first = std::stoull(arguments[1]);
  const uint64_t end = first + std::stoull(arguments[2]);
  for (uint64_t seed = first; seed < end; ++seed) {
    trial = {seed, Random(seed)};
    try {
      ++tally[attempt(trial)];
    } catch (const std::exception& error) {
      show_trial();
      std::fprintf(stderr, "%s\n\n", error.what());
      ++tally["FAILED"];
    }
  }
  for (const auto& [outcome, trials] : tally) std::puts(format("{:>9}  {}", trials, outcome).c_str());
  return tally.contains("FAILED") ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace tilewright::fuzz
