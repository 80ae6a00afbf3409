// Damaged IR text, made from the programs that the C++ tests hold as raw strings.
#pragma once

#include <algorithm>
#include <set>

#include "fuzzer.h"
#include "ir/text/parser.h"
#include "ir/verify.h"
#include "targets/cuda/ops.h"

namespace tilewright::fuzz {

// Nothing if the text is refused.
inline std::optional<ir::Program> parse(std::string_view text) {
  try {
    ir::Program program = ir::parse_program(text, cuda::ops::all);
    ir::verify(program);
    return program;
  } catch (const ir::CompileError&) {
    return std::nullopt;
  }
}

class Programs {
 public:
  Programs() {
    std::set<std::filesystem::path> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator("tests/cpp")) files.insert(entry.path());
    for (const std::filesystem::path& file : files) {
      if (file.extension() == ".cpp") collect(read_file(file));
    }
    if (texts_.empty()) throw std::runtime_error("tests/cpp holds no program");
  }

  std::string damaged(Random& random) const {
    std::string text = pick(texts_, random);
    for (uint64_t edits = 1 + random() % 3; edits > 0; --edits) edit(text, random);
    return text;
  }

 private:
  struct Piece {
    size_t start = 0;
    size_t length = 0;
  };

  void collect(std::string_view source) {
    for (size_t start = source.find("R\"("); start != std::string_view::npos; start = source.find("R\"(", start)) {
      start += 3;
      const std::string_view text = source.substr(start, source.find(")\"", start) - start);
      if (const auto program = parse(text); program && !program->kernels.empty()) texts_.emplace_back(text);
    }
  }

  // A longest run of characters that all pass `belongs`. It is empty if there is none.
  static Piece pick_run(std::string_view text, Random& random, bool (*belongs)(unsigned char)) {
    std::vector<Piece> runs;
    for (size_t index = 0; index < text.size(); ++index) {
      if (!belongs(text[index])) continue;
      if (runs.empty() || runs.back().start + runs.back().length != index) runs.push_back({index});
      ++runs.back().length;
    }
    return runs.empty() ? Piece{} : pick(runs, random);
  }

  // Most edits keep the syntax, so that they reach what lies behind the parser.
  void edit(std::string& text, Random& random) const {
    // clang-format off
    constexpr std::array numbers{
        "0", "1", "2", "3", "4", "7", "8", "16", "31", "32", "33", "64", "127", "128", "256", "1024", "1025", "65536",
        "-1", "-32", "2147483647", "-2147483648", "4294967296", "9223372036854775807", "-9223372036854775808", "tx"};
    // clang-format on
    const auto in_number = [](unsigned char character) { return std::isdigit(character) != 0; };
    const auto in_word = [](unsigned char character) { return std::isalnum(character) != 0 || character == '_'; };
    const auto in_line = [](unsigned char character) { return character != '\n'; };
    const auto replace = [&](Piece piece, const std::string& with) { text.replace(piece.start, piece.length, with); };
    const auto transplant = [&](const std::string& donor, bool (*belongs)(unsigned char)) {
      const Piece piece = pick_run(donor, random, belongs);
      replace(pick_run(text, random, belongs), donor.substr(piece.start, piece.length));
    };
    switch (random() % 10) {
      case 0: return damage_bytes(text, random);
      case 1: return transplant(text, in_word);
      case 2: return transplant(pick(texts_, random), in_word);
      case 3: return transplant(text, in_line);
      case 4: return transplant(pick(texts_, random), in_line);
      case 5: return replace(pick_run(text, random, in_line), "");
      default: {
        const Piece number = pick_run(text, random, in_number);
        return replace(number, pick(numbers, random));
      }
    }
  }

  std::vector<std::string> texts_;
};

}  // namespace tilewright::fuzz
