#include "support/names.h"

#include <algorithm>

#include "support/format.h"

namespace tilewright {
namespace {

constexpr size_t longest_name = 64;

// The keywords of C23 and C++20 with their GNU additions, and the macros that compilers predefine.
constexpr std::string_view keywords =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t char8_t class"
    " co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype"
    " default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline"
    " int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register"
    " reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch"
    " template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using"
    " virtual void volatile wchar_t while xor xor_eq"
    " assert defined i386 linux main offsetof unix va_arg va_copy va_end va_start INFINITY NAN NULL ";

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_alphanumeric(char letter) { return is_digit(letter) || ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z'); }
bool is_printable(char letter) { return letter >= ' ' && letter <= '~'; }

// Each run of other characters becomes one underscore, since C++ reserves names with two in a row.
std::string sanitize(std::string_view wanted) {
  std::string name;
  for (const char letter : wanted.substr(0, longest_name)) {
    if (is_alphanumeric(letter)) {
      name += letter;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  if (name.empty()) return "v";
  return is_digit(name.front()) || name == "tw" || name.starts_with("tw_") ? "v_" + name : name;
}

}  // namespace

std::string Names::claim(std::string_view wanted) {
  std::string stem = sanitize(wanted);
  if (keywords.find(" " + stem + " ") == std::string_view::npos && taken_.insert(stem).second) return stem;
  // Doubling, then bisecting, finds a free suffix quickly even when thousands of values share a name.
  const auto numbered = [&](size_t number) { return format("{}_{}", stem, number); };
  size_t used = 0;
  size_t unused = 1;
  while (taken_.contains(numbered(unused))) {
    used = unused;
    unused *= 2;
  }
  while (unused - used > 1) {
    const size_t middle = (used + unused) / 2;
    (taken_.contains(numbered(middle)) ? used : unused) = middle;
  }
  return *taken_.insert(numbered(unused)).first;
}

bool is_identifier(std::string_view text) {
  return !text.empty() && !is_digit(text.front()) &&
         std::ranges::all_of(text, [](char letter) { return is_alphanumeric(letter) || letter == '_'; });
}

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : text) {
    if (letter == '\n') {
      literal += "\\n";
    } else if (letter == '"' || letter == '\\' ||
               (letter == '?' && literal.back() == '?')) {  // "??" starts a trigraph.
      literal += {'\\', letter};
    } else if (is_printable(letter)) {
      literal += letter;
    } else {
      // Unlike a hexadecimal escape, an octal one cannot swallow the next character.
      literal += format("\\{:03o}", static_cast<unsigned char>(letter));
    }
  }
  return literal + '"';
}

std::string comment_text(std::string_view text) {
  std::string comment;
  for (const char letter : text) {
    const char last = comment.empty() ? '*' : comment.back();
    if (letter == '/' ? last == '*' || last == '?' : letter == '*' && last == '/') comment += ' ';
    // A backslash at the end of a line would join the next line to the comment.
    comment += is_printable(letter) && letter != '\\' ? letter : ' ';
  }
  comment.erase(comment.find_last_not_of(' ') + 1);
  return comment;
}

std::string printf_text(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '%') escaped += '%';
    escaped += letter == '\0' ? ' ' : letter;
  }
  return escaped;
}

}  // namespace tilewright
