// Expressions as CUDA C++. The printer's methods are spread over expressions.cpp (integers and memory),
// floats.cpp (arithmetic and math functions), conversions.cpp and vectors.cpp.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "arith/facts.h"
#include "targets/cuda/emit/prelude.h"
#include "targets/cuda/target.h"

namespace tilewright::cuda {

// How tightly a piece of C++ holds together, loosest first.
enum class Binding : uint8_t { conditional, logical, bitwise, comparison, sum, product, unary, primary };

// Its C++ type is `type_name` of the expression's, or `int` with the same value if that is narrower.
struct Code {
  std::string text;
  Binding binding = Binding::primary;

  std::string at_least(Binding wanted) const { return binding >= wanted ? text : "(" + text + ")"; }
};

inline const std::string& to_string(const Code& code) { return code.text; }

template <typename... Values>
Code primary(std::string_view pattern, const Values&... values) {
  return {format(pattern, values...)};
}

Code infix(const Code& left, std::string_view symbol, const Code& right);
// An integer converted to `type`, which keeps its low bits.
Code wrap_to(ir::Type type, const Code& integer);

inline bool is_half(ir::Type type) { return type.is_float() && type.scalar_bits() == 16; }
std::string ptx_type_name(ir::Type type);                    // "s32", "bf16x2".
std::string_view rounding_suffix(const ir::Expr& rounding);  // PTX's, for a constant ir::Rounding.
void reserve_math_names(Names& names);

// What the code printed so far refers to, so that the kernel declares nothing else. Holds ids.
struct Usage {
  std::set<uint64_t> variables;
  std::set<uint64_t> pointers;   // Of buffers' storage.
  std::set<uint64_t> addresses;  // Of shared storage, as 32-bit offsets.
};

class ExpressionPrinter {
 public:
  ExpressionPrinter(Prelude& prelude, const Target& target, bool fast_math)
      : prelude_(prelude), target_(target), fast_math_(fast_math) {}

  arith::Facts facts;
  std::map<uint64_t, std::string> names;  // Of variables and storage, by id.
  // For some integers of the form 32 * w + lane, w. ptxas keeps what it knows to be the same across a warp in
  // uniform registers, so quotients and comparisons that ignore the lane are printed in these terms.
  std::map<uint64_t, ir::Expr> warp_parts;
  Usage usage;

  Code print(const ir::Expr& value);
  // An index that overflows is wrong anyway, so its sums and products are left for NVRTC to reason about.
  Code index(const ir::Expr& value);
  ir::Expr warp_part(const ir::Expr& value) const;  // Undefined if it has none.

  Code base(const ir::Buffer& buffer);                                      // A pointer to its first element.
  Code pointer(const ir::Buffer& buffer, const ir::Expr& at);               // To the byte, for a four-bit element.
  Code place(const ir::Buffer& buffer, const ir::Expr& at, ir::Type type);  // An lvalue of at least a byte.
  Code shared_address(const ir::Buffer& buffer, const ir::Expr& at);        // In the shared window.
  bool is_aligned(const ir::Buffer& buffer, const ir::Expr& at, ir::Type type) const;  // From the buffer's start.

  // The name of a helper function with these parameters, which returns `body` of them.
  using Body = FunctionRef<ir::Expr(const std::vector<ir::Expr>&)>;
  std::string outline(const std::string& name, const std::vector<ir::Type>& parameters, Body body);

 private:
  Code constant(const ir::Expr& value);
  Code load(const ir::Expr& value);
  Code integer_operation(const ir::Expr& value, bool is_index);
  Code integer_division(const ir::Expr& value);
  Code integer_shift(const ir::Expr& value);
  Code integer_function(const ir::Expr& value);
  Code comparison(const ir::Expr& value);
  bool cannot_overflow(const ir::Expr& value) const;

  static uint64_t narrow_float_bits(const ir::Expr& constant);
  Code float_constant(const ir::Expr& value);
  Code float_operation(const ir::Expr& value);
  Code float_function(const ir::Expr& value);
  Code exact_function(const ir::Expr& value);
  Code through_float32(const ir::Expr& value);
  std::optional<Code> half_instruction(const ir::Expr& value);  // Of one or two lanes.

  Code cast(ir::Type type, const ir::Expr& value);
  Code float_to_integer(ir::Type type, const ir::Expr& value);
  Code widen(const ir::Expr& value);
  Code narrow(ir::Type type, const Code& value);
  std::string pair_narrowing(ir::Scalar scalar);
  Code for_narrowing(const ir::Expr& value);
  Code rounded_cast(const ir::Expr& value);
  Code stochastic_cast(const ir::Expr& value);
  std::optional<Code> pair_cast(ir::Type type, const ir::Expr& value);
  bool converts_natively(ir::Scalar scalar) const;
  Code reinterpret(ir::Type type, const ir::Expr& value);

  Code make_vector(const ir::Expr& value);
  Code lane(const ir::Expr& vector, int number);
  Code lane_by_lane(const ir::Expr& value);
  std::optional<Code> pair_instruction(const ir::Expr& value);

  Code call(std::string_view function, const std::vector<ir::Expr>& arguments);
  Code instruction(const std::string& opcode, ir::Type result, const std::vector<ir::Expr>& operands);
  Code call_outlined(const std::string& name, const std::vector<ir::Expr>& arguments, Body body);

  Prelude& prelude_;
  Target target_;
  bool fast_math_;
};

// The same bytes as one-dimensional scalars, and where element `at` of the buffer starts there.
ir::Region as_scalars(const ir::Buffer& buffer, const ir::Expr& at);

}  // namespace tilewright::cuda
