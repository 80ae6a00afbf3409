// Scalar expressions as C.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/program.h"
#include "support/function_ref.h"
#include "support/names.h"

namespace tilewright::cpu {

// C text, and how tightly it binds.
struct Code {
  enum Binding : uint8_t { conditional, logical, bitwise, comparison, sum, product, unary, primary };

  std::string text;
  Binding binding = primary;

  std::string at_least(Binding wanted) const { return binding >= wanted ? text : "(" + text + ")"; }
};

inline const std::string& to_string(const Code& code) { return code.text; }

// The names that are visible at one place in a C function.
class Scope {
 public:
  explicit Scope(bool has_fast_math) : has_fast_math_(has_fast_math) { taken_.reserve("TW_INLINE"); }

  const std::string& declare(const ir::Expr& variable) { return declare(variable->id, variable->name); }
  const std::string& declare(const ir::Buffer& storage) { return declare(storage->id, storage->name); }
  const std::string& name_of(const ir::Buffer& buffer) const { return names_.at(ir::storage_of(buffer)->id); }

  // What `body` declares, and the loop that it enters, last until it returns.
  void nest(FunctionRef<void()> body);

  // Offsets that move with this variable are written so that the C compiler can see them move evenly.
  void enter_loop(const ir::Expr& index, const ir::Expr& extent);

  Code print(const ir::Expr& value) const;

  Code pointer(const ir::Buffer& buffer) const;  // To its first element, with its own type.
  Code offset(const ir::Region& place) const;    // In elements.
  Code element(const ir::Region& place) const;   // Not for 4-bit types.

 private:
  const std::string& declare(uint64_t id, std::string_view wanted);
  Code print_legal(const ir::Expr& value) const;
  Code print_load(const ir::Expr& load) const;
  Code print_cast(ir::Type type, const ir::Expr& value) const;
  Code print_reinterpret(ir::Type type, const ir::Expr& value) const;
  Code print_binary(const ir::Expr& value) const;
  Code print_division(const ir::Expr& value) const;
  Code print_call(const ir::Expr& call) const;
  Code print_rounded(const ir::Expr& call) const;
  ir::Expr widen_index(const ir::Expr& index) const;

  bool has_fast_math_;
  Names taken_;
  std::vector<uint64_t> declared_;         // The keys of `names_`, outermost first.
  std::map<uint64_t, std::string> names_;  // By the id of a variable or a buffer.
  ir::Expr loop_index_;
  int64_t longest_even_step_ = 0;  // That keeps the whole loop's stride within an int32.
};

}  // namespace tilewright::cpu
