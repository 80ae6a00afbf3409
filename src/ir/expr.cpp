#include "ir/expr.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <tuple>

#include "ir/make.h"
#include "support/integer.h"

namespace tilewright::ir {
namespace {

uint64_t next_id() {
  static std::atomic<uint64_t> counter = 0;
  return ++counter;
}

uint64_t mix(uint64_t hash, uint64_t value) { return std::rotl((hash ^ value) * 0x9E3779B97F4A7C15, 27); }

// Everything that tells two nodes apart, but for names and operands.
auto fields(const ExprNode& node) {
  return std::tuple(node.kind, node.type.scalar, node.type.lanes, node.integer, std::bit_cast<uint64_t>(node.real),
                    node.buffer ? node.buffer->id : node.id, node.operands.size());
}

}  // namespace

Expr::Expr(int64_t value)
    : Expr(ExprNode{.type = value == static_cast<int32_t>(value) ? Scalar::int32 : Scalar::int64, .integer = value}) {}

Expr::Expr(ExprNode node) {
  if (node.kind == ExprKind::variable) node.id = next_id();
  node.hash = 0;
  std::apply([&](auto... field) { ((node.hash = mix(node.hash, static_cast<uint64_t>(field))), ...); }, fields(node));
  node.depth = 1;
  node.reads_memory = node.kind == ExprKind::load;
  for (const Expr& operand : node.operands) {
    node.hash = mix(node.hash, operand->hash);
    node.depth = std::max(node.depth, operand->depth + 1);
    node.reads_memory = node.reads_memory || operand->reads_memory;
  }
  node_ = std::make_shared<const ExprNode>(std::move(node));
}

Buffer make_buffer(BufferNode node) {
  node.id = next_id();
  if (node.base) node.base = Buffer(storage_of(node.base));
  return std::make_shared<const BufferNode>(std::move(node));
}

std::vector<Expr> strides_of(const Buffer& buffer) {
  if (!buffer->strides.empty()) return buffer->strides;
  std::vector<Expr> strides(buffer->shape.size());
  Expr stride = integer(Scalar::int64, 1);  // A product of int32 extents need not fit in one.
  for (size_t axis = strides.size(); axis-- > 0;) {
    strides[axis] = as_integer(stride) ? Expr(stride->integer) : stride;
    stride = stride * buffer->shape[axis];
  }
  return strides;
}

std::vector<int64_t> constant_shape(const Buffer& buffer) {
  std::vector<int64_t> shape;
  for (const Expr& extent : buffer->shape) {
    if (!as_integer(extent)) internal_error("the shape of {} is not constant", buffer->name);
    shape.push_back(extent->integer);
  }
  return shape;
}

int64_t element_count(const Buffer& buffer) {
  int64_t count = 1;
  for (const int64_t extent : constant_shape(buffer)) count *= extent;
  return count;
}

int64_t byte_count(const Buffer& buffer) { return ceil_divide(element_count(buffer) * buffer->element.bits(), 8); }

std::string to_string(Space space) {
  switch (space) {
    case Space::global: return "global";
    case Space::shared: return "shared";
    case Space::fragment: return "fragment";
    case Space::reducer: return "reducer";
    case Space::local: return "local";
  }
  internal_error("unknown memory space");
}

bool same(const Expr& left, const Expr& right) { return left->hash == right->hash && compare(left, right) == 0; }

int compare(const Expr& left, const Expr& right) {
  if (left.get() == right.get()) return 0;
  if (const auto order = fields(*left) <=> fields(*right); order != 0) return order < 0 ? -1 : 1;
  if (const int order = left->name.compare(right->name); order != 0) return order;
  for (size_t index = 0; index < left->operands.size(); ++index) {
    if (const int order = compare(left.operand(index), right.operand(index)); order != 0) return order;
  }
  return 0;
}

std::optional<int64_t> as_integer(const Expr& value) {
  if (!value.is(ExprKind::constant) || value.type().is_float()) return std::nullopt;
  return value->integer;
}

}  // namespace tilewright::ir
