// Cuts IR text into lines of tokens, and hands them to the parser one at a time.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/diagnostic.h"

namespace tilewright::ir::syntax {

enum class TokenKind : uint8_t { name, number, string, symbol, end_of_line };

struct Token {
  TokenKind kind = TokenKind::end_of_line;
  std::string_view text;
  int line = 0;
  int column = 0;
};

class Lexer {
 public:
  explicit Lexer(std::string_view text);

  // Blank lines and comments do not count as lines.
  bool is_done() const { return position_ >= tokens_.size(); }
  const Token& peek(size_t ahead = 0) const;  // Never past the end of the line.
  Token next();                               // Nor this.
  void end_line();
  void skip_line();

  // These take a symbol or a word.
  bool is_at(std::string_view text, size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);

  Token name();
  int64_t integer();
  std::string string();

  size_t position() const { return position_; }
  void rewind(size_t position) { position_ = position; }

  Span span_of(const Token& token) const;
  Span line_span() const { return {file_, peek().line}; }
  [[noreturn]] void fail_expecting(std::string_view wanted) const;

 private:
  void scan_line(std::string_view line, int number);

  std::shared_ptr<const SourceFile> file_;
  std::vector<Token> tokens_;
  Token end_;
  size_t position_ = 0;
};

}  // namespace tilewright::ir::syntax
