#pragma once

#include <string>

namespace tilewright::runtime {

// The linker's digest of the library or program that holds this code, or empty if it recorded none.
// It is read from memory, since the file may have been replaced while the process ran.
const std::string& build_identifier();

}  // namespace tilewright::runtime
