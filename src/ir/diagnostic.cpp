#include "ir/diagnostic.h"

#include <algorithm>

namespace tilewright::ir {
namespace {

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

// One mark per character rather than per byte, and tabs kept, so that carets line up.
std::string underline(std::string_view text, char mark) {
  std::string marks;
  for (const char byte : text) {
    if (!continues_character(byte)) marks += byte == '\t' && mark == ' ' ? '\t' : mark;
  }
  return marks;
}

}  // namespace

std::string_view SourceFile::line(int number) const {
  if (number < 1) return {};
  std::string_view rest = text;
  for (int skipped = 1; skipped < number; ++skipped) {
    const size_t end = rest.find('\n');
    if (end == std::string_view::npos) return {};
    rest.remove_prefix(end + 1);
  }
  return rest.substr(0, rest.find_first_of("\r\n"));
}

std::string to_string(const Span& span) {
  return span.file ? format("{}:{}", span.file->path, span.line) : "an unknown line";
}

std::string excerpt(const Span& span) {
  if (!span.file) return {};
  const std::string_view line = span.file->line(span.line);
  const size_t indent = line.find_first_not_of(" \t");
  if (indent == std::string_view::npos) return format("\n  --> {}", span);

  const bool has_columns = span.column >= 0 && span.end_column > span.column;
  const size_t begin = has_columns ? std::clamp<size_t>(span.column, indent, line.size()) : indent;
  const size_t end = has_columns ? std::clamp<size_t>(span.end_column, begin, line.size()) : line.size();
  const std::string number = format("{:>2}", span.line);
  return format("\n  --> {}:{}\n{} | {}\n{} | {}{}", span, begin + 1, number, line.substr(indent),
                std::string(number.size(), ' '), underline(line.substr(indent, begin - indent), ' '),
                underline(line.substr(begin, end - begin), '^'));
}

}  // namespace tilewright::ir
