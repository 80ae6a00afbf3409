#include "ir/op.h"

#include <algorithm>
#include <iterator>

namespace tilewright::ir {
namespace {

template <typename Wanted>
const Wanted& expect(const Attributes::Value& value, std::string_view name) {
  const auto* found = std::get_if<Wanted>(&value);
  if (found == nullptr) internal_error("the attribute {} holds the wrong kind of value", name);
  return *found;
}

}  // namespace

Region whole(const Buffer& buffer) { return {buffer, std::vector<Expr>(buffer->shape.size(), 0), buffer->shape}; }

bool is_whole(const Region& region) {
  return std::ranges::all_of(region.starts, [](const Expr& start) { return is_constant(start, 0); }) &&
         std::ranges::equal(region.extents, region.buffer->shape, ExprSame{});
}

Attributes::Attributes(std::initializer_list<Entry> entries) {
  for (const auto& [name, value] : entries) set(name, value);
}

const Attributes::Value* Attributes::find(std::string_view name) const {
  for (const auto& [key, value] : entries_) {
    if (key == name) return &value;
  }
  return nullptr;
}

int64_t Attributes::integer(std::string_view name, int64_t fallback) const {
  const Value* value = find(name);
  return value != nullptr ? expect<int64_t>(*value, name) : fallback;
}

std::string_view Attributes::text(std::string_view name, std::string_view fallback) const {
  const Value* value = find(name);
  return value != nullptr ? expect<std::string>(*value, name) : fallback;
}

std::vector<int64_t> Attributes::list(std::string_view name) const {
  const Value* value = find(name);
  return value != nullptr ? expect<std::vector<int64_t>>(*value, name) : std::vector<int64_t>{};
}

void Attributes::set(std::string_view name, Value value) {
  erase(name);
  const auto place = std::ranges::find_if(entries_, [name](const Entry& entry) { return entry.first > name; });
  entries_.emplace(place, name, std::move(value));
}

void Attributes::erase(std::string_view name) {
  std::erase_if(entries_, [name](const Entry& entry) { return entry.first == name; });
}

Op::Op() = default;
Op::Op(const OpInfo& kind, std::vector<Region> op_regions, std::vector<Expr> op_operands, Attributes op_attributes,
       Span op_span)
    : info(&kind),
      regions(std::move(op_regions)),
      operands(std::move(op_operands)),
      attributes(std::move(op_attributes)),
      blocks(kind.blocks),
      span(std::move(op_span)) {}
Op::Op(const Op&) = default;
Op::Op(Op&&) noexcept = default;
Op& Op::operator=(const Op&) = default;
Op& Op::operator=(Op&&) noexcept = default;
Op::~Op() = default;

void append(Block& block, Block more) {
  block.insert(block.end(), std::make_move_iterator(more.begin()), std::make_move_iterator(more.end()));
}

}  // namespace tilewright::ir
