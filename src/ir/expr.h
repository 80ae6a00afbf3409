// Expressions and buffers: immutable trees, shared freely.
//
// An expression has no effect. It may read memory, and does so when the statement that holds it
// runs. Whatever writes, waits or talks to other threads is a statement (op.h).
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/diagnostic.h"
#include "ir/type.h"

namespace tilewright::ir {

// Operands of a binary kind have one type. Integer arithmetic wraps. Dividing an integer by zero,
// or shifting by the width or more, gives an unspecified value and never traps. Floats narrower
// than float32 compute in float32 and round once.
enum class ExprKind : uint8_t {
  constant,  // `integer` or `real`, already representable in the type. Never a vector.
  variable,  // Identified by `id`; the name is only for people.
  // `buffer[operands...]`. A type with more lanes than the element reads on along the last axis.
  // Until guard_accesses has run, a global element out of range reads as the safe value.
  load,
  address,  // The pointer to `buffer[operands...]`. Whoever takes it may read and write the buffer.
  // Floats narrow to nearest-even and truncate into integers, saturating (NaN gives 0). fp8 and fp4
  // saturate, and keep NaN if they have one. Integers wrap. Anything non-zero is true.
  cast,
  reinterpret,  // The same bits as another type of the same total width.
  negate,
  logical_not,
  bit_not,
  add,
  subtract,
  multiply,
  divide,  // Floats only.
  floor_divide,
  floor_modulo,
  truncate_divide,
  truncate_modulo,
  minimum,  // These two return the operand that is not NaN.
  maximum,
  equal,
  not_equal,
  less,
  less_equal,
  logical_and,  // These two evaluate the right side only if the left does not decide.
  logical_or,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,  // Arithmetic on signed types.
  select,       // (condition, if true, if false). Evaluates only the chosen arm.
  call,         // `name(operands...)`, a function of math_functions.h.
  vector,       // One scalar operand per lane.
  lane,         // (vector, constant index).
};

struct ExprNode;
struct BufferNode;
using Buffer = std::shared_ptr<const BufferNode>;

class Expr {
 public:
  Expr() = default;
  // An int32 constant, or an int64 if the value needs it. It takes the other side's type in arithmetic.
  Expr(int64_t value);
  Expr(int value) : Expr(int64_t{value}) {}
  Expr(double) = delete;
  // Takes the node as it is: no folding and no checks.
  explicit Expr(ExprNode node);

  bool defined() const { return node_ != nullptr; }
  const ExprNode* operator->() const { return node_.get(); }
  const ExprNode& operator*() const { return *node_; }
  const ExprNode* get() const { return node_.get(); }

  inline bool is(ExprKind kind) const;
  inline Type type() const;
  inline const Expr& operand(size_t index) const;

 private:
  std::shared_ptr<const ExprNode> node_;
};

struct ExprNode {
  ExprKind kind = ExprKind::constant;
  Type type;
  std::vector<Expr> operands;
  int64_t integer = 0;
  double real = 0;
  uint64_t id = 0;  // Grows with time of creation, so ordering by it is the same in every run.
  std::string name;
  Buffer buffer;

  // Set by Expr's constructor.
  uint64_t hash = 0;  // Structural. It differs between runs, so never order by it.
  int depth = 1;
  bool reads_memory = false;
};

bool Expr::is(ExprKind kind) const { return node_->kind == kind; }
Type Expr::type() const { return node_->type; }
const Expr& Expr::operand(size_t index) const { return node_->operands[index]; }

enum class Space : uint8_t {
  global,
  shared,    // One per block.
  fragment,  // One logical array per block, spread over threads' registers.
  reducer,   // Like a fragment, but touched only by the reducer operations.
  local,     // One per thread. A mutable scalar is a local of shape {1}.
};

// Who made a buffer. Accesses to the compiler's own are ordered even if the user places the other barriers.
enum class Origin : uint8_t {
  user,
  compiler,
  scratch,  // The compiler's, and each trip of a loop that holds all its uses writes what that trip reads.
};

// Named storage, or a view of some. Buffers are compared by identity.
struct BufferNode {
  std::string name;
  Type element;
  Space space = Space::global;
  std::vector<Expr> shape;    // Constant unless global.
  std::vector<Expr> strides;  // In elements. Empty means dense and row-major; only global ones have any.
  // A view starts at the same byte as `base`, and `base` is never a view itself.
  Buffer base;
  std::optional<int64_t> address;  // Byte offset in the block's shared memory, once planned.
  int64_t alignment = 0;           // Bytes that `address` must be a multiple of; 0 leaves it to the planner.
  Origin origin = Origin::user;
  Span span;
  uint64_t id = 0;  // Set by make_buffer.
};

Buffer make_buffer(BufferNode node);
inline const Buffer& storage_of(const Buffer& buffer) { return buffer->base ? buffer->base : buffer; }
std::vector<Expr> strides_of(const Buffer& buffer);  // Dense ones spelled out.
std::vector<int64_t> constant_shape(const Buffer& buffer);
int64_t element_count(const Buffer& buffer);  // For constant shapes.
int64_t byte_count(const Buffer& buffer);
std::string to_string(Space space);

// For maps and sets. Never order by pointer: generated code must be the same in every run.
struct BufferOrder {
  bool operator()(const Buffer& left, const Buffer& right) const { return left->id < right->id; }
};

// Structural comparison. Variables and buffers are the same only if they are one object.
bool same(const Expr& left, const Expr& right);
int compare(const Expr& left, const Expr& right);
struct ExprOrder {
  bool operator()(const Expr& left, const Expr& right) const { return compare(left, right) < 0; }
};
struct ExprHash {
  size_t operator()(const Expr& value) const { return value->hash; }
};
struct ExprSame {
  bool operator()(const Expr& left, const Expr& right) const { return same(left, right); }
};

std::optional<int64_t> as_integer(const Expr& value);  // Of an integer or boolean constant.
inline bool is_constant(const Expr& value, int64_t wanted) { return as_integer(value) == wanted; }

std::string to_string(const Expr& value);

}  // namespace tilewright::ir
