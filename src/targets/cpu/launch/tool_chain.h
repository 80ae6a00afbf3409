// The system's C compiler, and the processor that it compiles for.
#pragma once

#include <string>
#include <string_view>

namespace tilewright::cpu {

// A shared library's bytes, from the disk cache or else from the compiler. Throws a DeviceError.
std::string build_library(std::string_view source);

// The compiler's path and version. Throws a DeviceError that says how to get one.
std::string describe_compiler();

// The widest vectors that this processor has.
std::string_view vector_extension();

}  // namespace tilewright::cpu
