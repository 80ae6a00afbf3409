// The rules that the IR obeys between passes: arity, types, ranks, scopes, declared buffers and the
// kinds of attributes. Passes and back ends rely on them without checking again.
#pragma once

#include "ir/program.h"

namespace tilewright::ir {

// Passes recurse over the IR and copy it freely, and these limits keep that within the stack and quick.
inline constexpr int max_expression_depth = 500;
inline constexpr int64_t max_expression_nodes = 1 << 18;  // A shared operand counts each time.
inline constexpr int max_statement_depth = 200;
inline constexpr size_t max_rank = 16;
inline constexpr int64_t max_tile_elements = int64_t{1} << 28;  // Of a buffer that is not global.
inline constexpr int64_t max_threads = 1024;

// Whether all threads of the team must reach the statement. Tile statements on locals are per thread.
bool is_team_work(const Op& op);

// These throw a CompileError at the first statement that breaks a rule.
void verify(const Program& program);
// `program` gives the parameters. Its own kernels are not read.
void verify(const Kernel& kernel, const Program& program);

}  // namespace tilewright::ir
