// Reads the text that printer.h describes and writes.
//
// For text written by hand it also takes `#` comments, `>` and `>=`, a body of one statement on the
// line of its colon, and a kernel's parameters without a program around them:
//
//   argument a: global float32[100]
//   kernel clear(tx in 0..128):
//     if tx < 100: a[tx] = 0.0
#pragma once

#include <span>
#include <string_view>

#include "ir/program.h"

namespace tilewright::ir {

// `extra_ops` are a target's statements. Bad syntax and unknown names are CompileErrors that point
// into the text, as the statements' spans do. The result has not been verified.
Program parse_program(std::string_view text, std::span<const OpInfo* const> extra_ops = {});

}  // namespace tilewright::ir
