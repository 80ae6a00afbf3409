// Decodes expressions and places, and hands out registers.
//
// Arithmetic writes all lanes of its result, so results live only within their statement. Variables
// have registers of their own that are written lane by lane, because the lanes of a warp can be in
// different statements.
#pragma once

#include <map>
#include <unordered_map>

#include "sim/machine/code.h"

namespace tilewright::sim {

class ValueDecoder {
 public:
  ValueDecoder(Code& code, const ir::Program& program);

  // Frees the previous statement's results.
  void begin_statement(const ir::Span& span);
  Value value(const ir::Expr& expr);
  const Place* place(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices, ir::Access access);
  RegisterId constant(uint64_t bits);

  // Variables are freed in reverse order, back to a mark.
  Value allocate_variable(ir::Type type);
  void bind(const ir::Expr& variable, Value registers) { variables_[variable->id] = std::move(registers); }
  size_t variable_mark() const { return variable_pool_.used; }
  void free_variables(size_t mark) { variable_pool_.used = mark; }

 private:
  struct Pool {
    std::vector<RegisterId> registers;
    size_t used = 0;
  };
  using Known = std::unordered_map<ir::Expr, Value, ir::ExprHash, ir::ExprSame>;

  RegisterId take(Pool& pool);
  RegisterId preset(Code::Preset preset);
  Storage& storage(const ir::Buffer& buffer);
  RegisterId emit(Instruction instruction, const std::vector<RegisterId>& inputs);
  RegisterId cast(ir::Scalar to, ir::Scalar from, RegisterId input);
  RegisterId arithmetic(ir::ExprKind kind, ir::Type type, ir::Type source, std::vector<RegisterId> inputs);

  Value decode(const ir::Expr& expr);
  // Loads in `expr` happen only where `condition` is `wanted`.
  Value value_where(const ir::Expr& expr, const Value& condition, bool wanted);
  Value memory_access(const ir::Expr& expr);
  Value reinterpret(const ir::Expr& expr);
  Value call(const ir::Expr& expr);
  Value elementwise(const ir::Expr& expr);

  Code& code_;
  const ir::Program& program_;
  ir::Span span_;
  Pool result_pool_;
  Pool variable_pool_;
  std::map<uint64_t, RegisterId> constants_;
  std::map<uint64_t, Value> variables_;       // By id.
  std::map<uint64_t, Storage*> storages_;     // By buffer id.
  std::map<uint64_t, ir::Expr> safe_values_;  // By buffer id.
  Known known_;                               // This statement's results that read no memory,
  Known loaded_;                              // and those that do, under the present guard.
  std::optional<RegisterId> guard_;
};

}  // namespace tilewright::sim
