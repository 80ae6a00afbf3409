// Text formatting. Only fmt's light header is included here; the formatting itself is compiled once.
#pragma once

#include <fmt/base.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace tilewright {
namespace detail {

std::string format_arguments(std::string_view pattern, fmt::format_args arguments);

template <typename Value>
auto printable(const Value& value) {
  if constexpr (std::is_arithmetic_v<Value>) {
    return value;
  } else if constexpr (std::is_convertible_v<const Value&, std::string_view>) {
    return std::string_view(value);
  } else {
    return to_string(value);
  }
}

template <typename... Values>
std::string format_printable(std::string_view pattern, const Values&... values) {
  return format_arguments(pattern, fmt::make_format_args(values...));
}

}  // namespace detail

// fmt's syntax. Takes numbers, strings, and anything with a `to_string` in its namespace.
template <typename... Values>
std::string format(std::string_view pattern, const Values&... values) {
  return detail::format_printable(pattern, detail::printable(values)...);
}

template <typename Range>
std::string join(const Range& values, std::string_view separator = ", ") {
  std::string text;
  bool is_first = true;
  for (const auto& value : values) {
    if (!is_first) text += separator;
    text += format("{}", value);
    is_first = false;
  }
  return text;
}

}  // namespace tilewright
