// The text of one device function, and the names in it.
#pragma once

#include <map>
#include <set>

#include "ir/op.h"
#include "support/function_ref.h"
#include "support/names.h"
#include "targets/ascend/lower.h"

namespace tilewright::ascend {

// Rows in UB. PTO wants the bounds and the pitch of a tile as constants.
struct Operand {
  ir::Type type;
  ir::Expr address;  // In bytes.
  ir::Expr rows;
  ir::Expr columns;
  int64_t most_rows = 1;
  int64_t pitch = 0;  // Of a single row, a bound on its length.

  int64_t size() const { return type.bits() / 8; }
  bool is_dense() const { return most_rows == 1 || ir::is_constant(columns, pitch); }
  Operand as_one_row() const;  // Of a dense one.
};

class Writer {
 public:
  // `functions` receives those that this one calls.
  Writer(const LoweredKernel& lowered_kernel, Core kind, std::string& functions);

  const LoweredKernel& kernel;
  const Core core;
  std::string& callees;
  bool is_thread = false;      // In a SIMT function, which has UB buffers as pointers.
  bool has_registers = false;  // In a SIMD function.
  bool has_fast_math = false;
  std::optional<Operand> arena;  // The `tmp` of the statement being written.
  ir::Span span;                 // Of the statement being written.

  template <typename... Values>
  void line(std::string_view pattern, const Values&... values) {
    add_line(format(pattern, spelled(values)...));
  }
  template <typename... Values>
  void open(std::string_view pattern, const Values&... values) {
    const std::string head = format(pattern, spelled(values)...);
    add_line(head.empty() ? "{" : head + " {");
    ++depth_;
  }
  void close();
  const std::string& text() const { return text_; }

  void block(const ir::Block& body);
  void declare_locals(const ir::Block& body);  // Those that it names outside vector functions.
  void barrier(Pipe pipe);                     // Nothing if the pipe is in order anyway.
  void drain() { line("pipe_barrier(PIPE_ALL);"); }

  const std::string& name(const ir::Expr& variable);
  const std::string& name(const ir::Buffer& buffer);
  bool has_name(const ir::Buffer& buffer) const { return buffer_names_.contains(buffer->id); }
  std::string value(const ir::Expr& expression);
  std::string element(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices);
  std::string pointer(const ir::Buffer& buffer);       // To its first element, as the scalar type.
  std::string tile_value(const ir::Expr& expression);  // In the type that a tile's elements have.
  const ir::Expr& address_of(const ir::Buffer& buffer);

  // What is left of UB above the kernel's buffers, or the arena if that is larger. Nothing stays there from one
  // statement to the next.
  ir::Expr scratch_address() const;
  int64_t scratch_bytes(int64_t needed) const;

  template <typename... Values>
  [[noreturn]] void refuse(std::string_view pattern, const Values&... values) const {
    refuse_text(format(pattern, values...));
  }
  std::string scalar_type(ir::Type type) const;  // A float under 32 bits, but for float16, is held as its bits.
  std::string tile_type(ir::Type type) const;

 private:
  template <typename Value>
  auto spelled(const Value& given) {
    if constexpr (std::is_same_v<Value, ir::Expr>) {
      return value(given);
    } else {
      return detail::printable(given);
    }
  }
  void add_line(const std::string& content);
  [[noreturn]] void refuse_text(const std::string& what) const;
  void statement(const ir::Op& op);
  Operand scratch() const;
  bool skips_cache(const ir::Buffer& buffer);

  std::string operand(const ir::Expr& expression);
  std::string helper(std::string_view function) const;
  std::string constant(const ir::Expr& expression);
  std::string widened(const ir::Expr& expression);
  std::string narrowed(ir::Type type, const std::string& wide) const;
  std::string converted(ir::Type type, const ir::Expr& expression);
  std::string arithmetic(const ir::Expr& expression);
  std::string call(const ir::Expr& expression);

  std::string text_;
  int depth_ = 1;
  Names names_;
  std::map<uint64_t, std::string> variable_names_;
  std::map<uint64_t, std::string> buffer_names_;
  std::map<uint64_t, ir::Expr> addresses_;
  std::map<uint64_t, bool> are_written_;
};

// An extent that is not constant has its buffer's size as the bound.
Operand ub_operand(Writer& writer, const ir::Region& region);
void declare_tile(Writer& writer, std::string_view name, const Operand& operand);
// Calls `element` for the statement that handles one, between barriers.
void write_scalar_loop(Writer& writer, const ir::Expr& count, FunctionRef<ir::Op(const ir::Expr& index)> element);
// The region's storage as one row of its elements.
ir::Buffer flat_view(const ir::Region& region);
void write_conversion(Writer& writer, const Operand& destination, const Operand& source, std::string_view rounding);

void write_move(Writer& writer, const ir::Op& op);
void write_matmul(Writer& writer, const ir::Op& op);
void write_vector(Writer& writer, const ir::Op& op);
void write_vector_function(Writer& writer, const ir::Op& op);
void write_register_instruction(Writer& writer, const ir::Op& op);
std::string register_type(const Writer& writer, ir::Type element);
bool is_register_instruction(const ir::Op& op);

// The helpers that this code calls.
std::string prelude_for(std::string_view code);

}  // namespace tilewright::ascend
