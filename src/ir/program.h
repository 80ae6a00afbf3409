// A program: its parameters, and the kernels that one call launches in order.
#pragma once

#include <array>

#include "ir/op.h"

namespace tilewright::ir {

struct Kernel {
  std::string name;
  std::array<Expr, 3> grid{1, 1, 1};  // Over the program's scalars. An extent under 1 launches nothing.
  std::array<Expr, 3> block_index;    // int32 variables.
  std::array<int64_t, 3> cluster{1, 1, 1};
  int64_t threads = 128;
  Expr thread_index;  // An int32 variable. Threads are numbered in one dimension.
  // Every buffer and view that the body names, but for the program's tensors. All live for the whole
  // kernel and start undefined. A base comes before its views.
  std::vector<Buffer> buffers;
  Block body;
  // From the source:  block_order_panel, block_order ("row" or "column"), min_blocks_per_processor.
  // Set by lowering:  shared_bytes.
  Attributes attributes;
  std::vector<Remark> remarks;
  Span span;
};

enum class Role : uint8_t {
  argument,  // The caller passes it.
  output,    // Allocated by the call and returned.
  scratch,   // Allocated by the call and dropped.
  symbol,    // A scalar, bound from the shapes and strides of tensor arguments.
};

// A tensor if it has a buffer, and otherwise a scalar.
struct Parameter {
  Role role = Role::argument;
  Buffer buffer;
  Expr variable;
  Span span;

  const std::string& name() const { return buffer ? buffer->name : variable->name; }
};

struct Options {
  bool fast_math = false;
  bool implicit_barriers = true;
  bool bounds_guards = true;
  bool tensors_may_overlap = false;
  bool wide_indices = false;  // 64-bit offsets even where 32 bits provably do.
  std::vector<std::string> compile_flags;
  // Optimisations switched off by name, such as "tma", "wgmma" and "warp_specialization".
  std::vector<std::string> disabled;

  bool allows(std::string_view optimization) const {
    for (const std::string& name : disabled) {
      if (name == optimization) return false;
    }
    return true;
  }
};

struct Program {
  std::string name;
  std::vector<Parameter> parameters;  // Arguments are in the caller's order.
  std::vector<size_t> results;        // The outputs, as indices into `parameters`, in the order returned.
  std::vector<Expr> assumptions;      // Promises about scalars. A call that breaks one is refused.
  // What a lowered variant relies on. A call that does not meet these runs the general variant.
  std::vector<Expr> requirements;
  int64_t tensor_alignment = 1;  // Bytes. The launcher checks it for the tensors where it matters.
  // If defined, an int32 variable that the launcher sets to the device's number of processors.
  Expr processor_count;
  std::vector<Kernel> kernels;
  std::string foreign_source;  // Device code that the user pasted.
  Options options;
  Span span;
};

}  // namespace tilewright::ir
