// Users' names and strings, made safe to write into generated C and C++.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace tilewright {

// The identifiers of one scope. A copy starts an inner scope.
//
// No name that it gives out starts with an underscore or with "tw_", so generated code can name its own
// helpers "tw_..." freely. Anything else that the code refers to (a library function, say) must be reserved.
class Names {
 public:
  void reserve(std::string_view name) { taken_.emplace(name); }

  // An unused ASCII identifier that is no keyword or predefined macro, as close to `wanted` as can be.
  std::string claim(std::string_view wanted);
  void release(const std::string& name) { taken_.erase(name); }  // Its scope has ended.

 private:
  std::set<std::string, std::less<>> taken_;
};

bool is_identifier(std::string_view text);

// A string literal, with its quotes, that holds exactly these bytes.
std::string string_literal(std::string_view text);

// Text that stays inside a comment of either kind, on one line.
std::string comment_text(std::string_view text);

// Text that printf prints as it is.
std::string printf_text(std::string_view text);

}  // namespace tilewright
