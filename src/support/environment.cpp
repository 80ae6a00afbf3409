#include "support/environment.h"

#include <cctype>
#include <charconv>
#include <cstdlib>

namespace tilewright {

std::string environment_text(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool environment_flag(const char* name) {
  std::string text = environment_text(name);
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return !(text.empty() || text == "0" || text == "false" || text == "no" || text == "off");
}

std::optional<int64_t> environment_count(const char* name) {
  const std::string text = environment_text(name);
  int64_t count = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
  return *end == '\0' && count > 0 ? std::optional(count) : std::nullopt;
}

}  // namespace tilewright
