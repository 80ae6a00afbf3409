// Every environment variable that the core reads goes through these.
#pragma once

#include <string>

namespace tilewright::runtime {

// Empty if it is not set.
std::string environment_text(const char* name);

// Set to anything but "", "0", "false", "no" or "off".
bool environment_flag(const char* name);

}  // namespace tilewright::runtime
