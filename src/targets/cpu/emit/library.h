// The C helpers that generated code calls. Only those that a program uses are pasted in front of it.
//
// The library is C text in paragraphs. Each defines the first "tw_" name outside its comments. A name that
// ends in `@` stands for one helper for each scalar type, such as tw_minimum_float32. In its paragraph,
//
//   @       is the type's name, $T its C type, $U the unsigned C type of its size, and $B its width in bits;
//   $f      is the suffix of C's math functions for it.
#pragma once

#include <string>
#include <string_view>

#include "ir/type.h"

namespace tilewright::cpu {

// The definitions that `code` needs, each after those that it needs itself.
std::string helpers_for(std::string_view code);

// How a value is held. A float narrower than float32 is held as its bits, and a 4-bit value in a byte.
std::string_view c_type(ir::Scalar scalar);

// The library's parts.
extern const std::string_view number_helpers;
extern const std::string_view math_helpers;
extern const std::string_view gemm_helpers;
extern const std::string_view memory_helpers;

}  // namespace tilewright::cpu
