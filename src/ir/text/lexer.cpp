#include "ir/text/lexer.h"

#include <algorithm>
#include <charconv>

#include "ir/text/syntax.h"

namespace tilewright::ir::syntax {
namespace {

constexpr size_t max_text_bytes = size_t{1} << 30;  // Lines and columns are ints.
constexpr auto pairs = std::to_array<std::string_view>({"==", "!=", "<=", ">=", "<<", ">>", "//", "..", "+:"});
constexpr std::string_view singles = "()[]{}<>=+-*/%&|^~,:;.";

// Takes the suffix too. A point belongs to a number only before a digit, so that `0..4` is a range.
size_t number_length(std::string_view text) {
  size_t length = 1;
  for (; length < text.size(); ++length) {
    const char character = text[length];
    const bool joins = character == '.' || ((character == '+' || character == '-') && text[length - 1] == 'e');
    if (!is_name_character(character) && !(joins && length + 1 < text.size() && is_digit(text[length + 1]))) break;
  }
  return length;
}

// Zero if the string is not closed.
size_t string_length(std::string_view text) {
  for (size_t length = 1; length < text.size(); ++length) {
    if (text[length] == '"') return length + 1;
    if (text[length] == '\\') ++length;
  }
  return 0;
}

std::pair<TokenKind, size_t> scan_token(std::string_view text) {
  if (is_digit(text[0])) return {TokenKind::number, number_length(text)};
  if (text[0] == '"') return {TokenKind::string, string_length(text)};
  if (is_name_character(text[0])) {
    const size_t length = std::ranges::find_if_not(text, is_name_character) - text.begin();
    return {is_special_number(text.substr(0, length)) ? TokenKind::number : TokenKind::name, length};
  }
  if (std::ranges::count(pairs, text.substr(0, 2)) != 0) return {TokenKind::symbol, 2};
  return {TokenKind::symbol, singles.find(text[0]) == std::string_view::npos ? 0 : 1};
}

}  // namespace

Lexer::Lexer(std::string_view text) {
  if (text.size() > max_text_bytes) throw CompileError({}, "IR text is limited to {} bytes", max_text_bytes);
  file_ = std::make_shared<const SourceFile>(SourceFile{"<ir>", std::string(text)});
  for (std::string_view rest = file_->text; !rest.empty();) {
    const size_t length = std::min(rest.find('\n'), rest.size());
    scan_line(rest.substr(0, length), ++end_.line);
    rest.remove_prefix(std::min(length + 1, rest.size()));
  }
}

void Lexer::scan_line(std::string_view line, int number) {
  const size_t count_before = tokens_.size();
  size_t column = line.find_first_not_of(" \r");
  while (column != std::string_view::npos && line[column] != '#') {
    const auto [kind, length] = scan_token(line.substr(column));
    const Token token{kind, line.substr(column, std::max<size_t>(length, 1)), number, static_cast<int>(column)};
    if (length == 0) {
      throw CompileError(span_of(token), kind == TokenKind::string ? "this string is not closed"
                                                                   : "this character has no meaning in the IR");
    }
    tokens_.push_back(token);
    column = line.find_first_not_of(" \r", column + length);
  }
  if (tokens_.size() > count_before) tokens_.push_back({.line = number});
}

const Token& Lexer::peek(size_t ahead) const {
  if (is_done()) return end_;
  size_t index = position_;
  for (; ahead > 0 && tokens_[index].kind != TokenKind::end_of_line; --ahead) ++index;
  return tokens_[index];
}

Token Lexer::next() {
  const Token token = peek();
  if (token.kind != TokenKind::end_of_line) ++position_;
  return token;
}

void Lexer::end_line() {
  if (peek().kind != TokenKind::end_of_line) fail_expecting("the end of the line");
  ++position_;
}

void Lexer::skip_line() {
  while (next().kind != TokenKind::end_of_line) {
  }
  end_line();
}

bool Lexer::is_at(std::string_view text, size_t ahead) const { return peek(ahead).text == text; }

bool Lexer::accept(std::string_view text) {
  if (!is_at(text)) return false;
  next();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) fail_expecting(format("`{}`", text));
}

Token Lexer::name() {
  if (peek().kind != TokenKind::name) fail_expecting("a name");
  return next();
}

int64_t Lexer::integer() {
  const std::string text = (accept("-") ? "-" : "") + std::string(peek().text);
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != '\0') fail_expecting("a 64-bit integer");
  next();
  return value;
}

std::string Lexer::string() {
  if (peek().kind != TokenKind::string) fail_expecting("a string");
  const Token token = next();
  std::string value;
  for (std::string_view rest = token.text.substr(1, token.text.size() - 2); !rest.empty();) {
    size_t length = 1;
    unsigned code = static_cast<unsigned char>(rest[0]);
    if (rest.starts_with("\\n") || rest.starts_with("\\\"") || rest.starts_with("\\\\")) {
      length = 2;
      code = rest[1] == 'n' ? '\n' : static_cast<unsigned char>(rest[1]);
    } else if (rest[0] == '\\') {
      length = 4;
      if (rest.size() < length || rest[1] != 'x' ||
          std::from_chars(&rest[2], rest.data() + length, code, 16).ptr != rest.data() + length) {
        throw CompileError(span_of(token), "this string has an unknown escape");
      }
    }
    value += static_cast<char>(code);
    rest.remove_prefix(length);
  }
  return value;
}

Span Lexer::span_of(const Token& token) const {
  return {file_, token.line, token.column, token.column + static_cast<int>(token.text.size())};
}

void Lexer::fail_expecting(std::string_view wanted) const {
  throw CompileError(span_of(peek()), "expected {}", wanted);
}

}  // namespace tilewright::ir::syntax
