// A program as one C function, for libraries that run without Tilewright.
//
// The function takes every parameter of the program: pointers for tensors, outputs and scratch included, and numbers
// for scalars and dynamic sizes. It checks them, packs them into the slots of runtime::Call, and hands over to a
// target.
#pragma once

#include "ir/program.h"

namespace tilewright::runtime {

// A target's part of the library.
struct CLauncher {
  // Defines `static const char *tw_launch(const uint64_t *tw_slots, <last_parameter>)`, which returns null or a
  // problem.
  std::string source;
  std::string last_parameter;  // Its declaration, ending in its name.
  std::string description;     // For the header: where the call runs, and what the last parameter means.
  std::string host_kernels;    // Code for the CPU, to be compiled once for each width of vectors.
};

// C that gives what HostExpression does, as an int64_t, from `tw_slots` and `tw_processors`.
// Throws a CompileError for an expression with floats or uint64s.
std::string c_expression(const ir::Expr& value, const ir::Program& program);

// The function is called "<name>_launch".
std::string c_header(const ir::Program& program, const std::string& name, const CLauncher& launcher);
std::string c_source(const ir::Program& program, const std::string& name, const CLauncher& launcher);

}  // namespace tilewright::runtime
