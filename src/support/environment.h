// Every environment variable that the core reads goes through these.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tilewright {

// Empty if it is not set.
std::string environment_text(const char* name);

// Set to anything but "", "0", "false", "no" or "off".
bool environment_flag(const char* name);

// Nothing unless it is set to a positive whole number.
std::optional<int64_t> environment_count(const char* name);

}  // namespace tilewright
