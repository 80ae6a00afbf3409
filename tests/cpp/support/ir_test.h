// Tests of passes, written as IR text (see src/ir/text/printer.h).
//
//   expect_rewrite(passes::simplify, R"(
//     argument a: global float32[100]
//     kernel clear(tx in 0..64):
//       if tx < 100: a[tx] = 0.0)", R"(
//     kernel clear(tx in 0..64):
//       a[tx] = 0.0)");
#pragma once

#include <gtest/gtest.h>

#include "ir/text/parser.h"
#include "ir/text/printer.h"
#include "ir/verify.h"
#include "support/function_ref.h"
#include "targets/cuda/ops.h"

namespace tilewright::test {

// Parsed and verified. Every target's statements may appear.
inline ir::Program parse(std::string_view text) {
  ir::Program program = ir::parse_program(text, cuda::ops::all);
  ir::verify(program);
  return program;
}

// The program with the pass run on each kernel, verified again.
template <typename Pass>
ir::Program run_pass(const Pass& pass, std::string_view text) {
  ir::Program program = parse(text);
  for (ir::Kernel& kernel : program.kernels) pass(kernel, program);
  ir::verify(program);
  return program;
}

// Both sides are compared as the printer writes them. If `after` starts at its kernel, it takes the
// parameters of `before`, and must be indented like them.
template <typename Pass>
void expect_rewrite(const Pass& pass, std::string_view before, std::string_view after) {
  std::string expected(after);
  if (after.substr(after.find_first_not_of(" \n")).starts_with("kernel ")) {
    expected = format("{}\n{}", before.substr(0, before.find("kernel ")), after);
  }
  EXPECT_EQ(to_string(run_pass(pass, before)), to_string(parse(expected)));
}

template <typename Pass>
void expect_unchanged(const Pass& pass, std::string_view text) {
  expect_rewrite(pass, text, text);
}

// The whole message of the CompileError that `action` throws, or "no error".
inline std::string error_of(FunctionRef<void()> action) {
  try {
    action();
  } catch (const ir::CompileError& error) {
    return error.what();
  }
  return "no error";
}

// Its first line, without the "error: ".
inline std::string headline_of(FunctionRef<void()> action) {
  const std::string message = error_of(action);
  const size_t start = message.starts_with("error: ") ? std::string_view("error: ").size() : 0;
  return message.substr(start, message.find('\n') - start);
}

}  // namespace tilewright::test
