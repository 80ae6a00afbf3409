// Source positions, and the errors that point at them.
#pragma once

#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "support/format.h"

namespace tilewright::ir {

// The text is kept because notebooks and edited files cannot be read back when an error is shown.
struct SourceFile {
  std::string path;
  std::string text;

  // Counted from 1. Empty if there is no such line.
  std::string_view line(int number) const;
};

// Columns are byte offsets into the line, from 0. Equal columns mean the whole line.
struct Span {
  std::shared_ptr<const SourceFile> file;
  int line = 0;
  int column = 0;
  int end_column = 0;
};

// "scale.py:14", or "an unknown line".
std::string to_string(const Span& span);

// The arrow, the source line and its carets. Empty for an unknown position.
std::string excerpt(const Span& span);

// A message for the user. `Self` lets `throw CompileError(...).note(...)` keep its type.
template <typename Self>
class Diagnostic : public std::exception {
 public:
  template <typename... Values>
  Diagnostic(const Span& span, std::string_view pattern, const Values&... values)
      : text_("error: " + format(pattern, values...) + excerpt(span)) {}

  template <typename... Values>
  Self& note(std::string_view pattern, const Values&... values) {
    return append("\n   = note: " + format(pattern, values...));
  }
  // A note about a second place, with its own excerpt.
  template <typename... Values>
  Self& note_at(const Span& span, std::string_view pattern, const Values&... values) {
    return append("\n   = note: " + format(pattern, values...) + excerpt(span));
  }
  template <typename... Values>
  Self& hint(std::string_view pattern, const Values&... values) {
    return append("\n   = hint: " + format(pattern, values...));
  }

  const char* what() const noexcept override { return text_.c_str(); }

 private:
  Self& append(const std::string& text) {
    text_ += text;
    return static_cast<Self&>(*this);
  }

  std::string text_;
};

// The program is invalid, unsupported, or past a resource limit.
struct CompileError : Diagnostic<CompileError> {
  using Diagnostic::Diagnostic;
};
// A call does not match the program's parameters. Nothing has been written.
struct ArgumentError : Diagnostic<ArgumentError> {
  using Diagnostic::Diagnostic;
};
// The simulator found a race, a hang or a bad access.
struct CheckError : Diagnostic<CheckError> {
  using Diagnostic::Diagnostic;
};
// A driver or tool chain is missing or failed, or a running kernel stopped on an assertion.
struct DeviceError : Diagnostic<DeviceError> {
  using Diagnostic::Diagnostic;
};
// A broken invariant: a program that reaches one has found a bug in Tilewright.
struct InternalError : Diagnostic<InternalError> {
  using Diagnostic::Diagnostic;
};

template <typename... Values>
[[noreturn]] void internal_error(std::string_view pattern, const Values&... values) {
  throw InternalError({}, pattern, values...).hint("this is a bug in Tilewright; please report it");
}

// Why an optimisation stepped aside, or what the compiler chose. `tilewright explain` shows these.
struct Remark {
  Span span;
  std::string text;
};

}  // namespace tilewright::ir
