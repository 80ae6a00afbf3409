// Reads expressions and regions, and keeps the names that are in scope.
#pragma once

#include <map>

#include "ir/text/lexer.h"
#include "ir/text/syntax.h"
#include "support/function_ref.h"

namespace tilewright::ir::syntax {

// Nodes are built as they are written, with no folding, and their types are left to the verifier.
class ExpressionParser {
 public:
  explicit ExpressionParser(Lexer& lexer) : lexer_(lexer) {}

  Expr expression(Precedence loosest = Precedence::logical_or);
  std::vector<Expr> expressions(std::string_view open, std::string_view close);
  Region region();
  Type type();
  Buffer buffer();

  // Calls `item` for each of a list with commas between `open` and `close`.
  void each(std::string_view open, std::string_view close, FunctionRef<void()> item);

  // A name stands for a variable or for a buffer.
  struct Meaning {
    Expr variable;
    Buffer buffer;
    bool is_announced = false;  // Named by a `variable` line, ahead of its definition.
  };
  const Meaning* find(std::string_view name) const;
  void declare(const Token& name, Meaning meaning);
  Expr define_variable(const Token& name, Type type);
  size_t open_scope() const { return declared_.size(); }
  void close_scope(size_t mark);

 private:
  Expr prefixed();
  Expr named();
  Expr applied(const Token& name, std::optional<Type> result);
  Expr number(bool is_negative);
  Expr checked(ExprNode node) const;

  Lexer& lexer_;
  std::map<std::string_view, Meaning> meanings_;
  std::vector<std::string_view> declared_;
  int nesting_ = 0;
};

}  // namespace tilewright::ir::syntax
