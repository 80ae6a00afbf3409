#include "runtime/environment.h"

#include <cctype>
#include <cstdlib>

namespace tilewright::runtime {

std::string environment_text(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool environment_flag(const char* name) {
  std::string text = environment_text(name);
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return !(text.empty() || text == "0" || text == "false" || text == "no" || text == "off");
}

}  // namespace tilewright::runtime
