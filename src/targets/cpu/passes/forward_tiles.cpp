// A GPU kernel names a tile to get values into registers. Here that is a trip through the cache, so a tile's readers
// take its value from where it came, if that is no more work.
//
//   for j in 0..n: line[j] = x[row, j]
//   for j in 0..n: squares[j] = line[j] * line[j]      =>
//   for j in 0..n: sum[j % 16] += squares[j]                for j in 0..n: sum[j % 16] += x[row, j] * x[row, j]
//
// The value has the tile's type, so it is rounded as before. It is the same in its new place if nothing that it loads
// is written up to the last reader, by this block or, for a tensor, by any other. A load gets its guard afterwards.
#include <algorithm>

#include "ir/make.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "targets/cpu/ops.h"
#include "targets/cpu/passes/definitions.h"
#include "targets/cpu/passes/lowering.h"

namespace tilewright::cpu {
namespace {

constexpr double most_repeated_loads = 4;    // Of each element, where the value is only a load.
constexpr int64_t largest_moved_value = 48;  // Nodes. A chain of tiles could otherwise grow exponentially.

// tile[i, j] = other[i, j], between tiles of one shape.
bool is_second_name(const Definition& definition) {
  const ir::Expr& value = definition.value;
  return value.is(ir::ExprKind::load) && value->buffer->space != ir::Space::global && !value->buffer->base &&
         std::ranges::equal(value->buffer->shape, definition.tile->shape, ir::ExprSame{}) &&
         value->buffer->element == value.type() &&
         std::ranges::equal(value->operands, definition.indices, ir::ExprSame{});
}

// The value must vectorise where it goes, and leave the reader as fast as it was.
bool is_worth_forwarding(const Definition& definition) {
  const ir::Expr& value = definition.value;
  const bool is_load = value.is(ir::ExprKind::load);
  const ir::Expr& along = definition.indices.back();
  int64_t nodes = 0;
  const bool is_awkward = !along.is(ir::ExprKind::variable) || ir::any_node(value, [&](const ir::Expr& node) {
    if (++nodes > largest_moved_value || node.is(ir::ExprKind::address)) return true;
    if (!node->buffer) return false;
    const bool is_row =
        walks_along_row(node->operands, along) && ir::is_constant(ir::strides_of(node->buffer).back(), 1);
    return (ir::uses(node, along) && !is_row) || node.type().bits() < 8 ||
           (!is_load && node.type() == ir::Scalar::float16);
  });
  if (is_awkward) return false;

  double times = 0;
  for (const TileRead& read : definition.reads) {
    if (!read.is_inside || read.loop == nullptr || !is_innermost_loop(*read.loop) ||
        !stores_along_its_index(*read.loop) || !walks_along_row(read.indices, read.loop->results[0]) ||
        (!is_load && !is_plain_vector_loop(*read.loop))) {
      return false;
    }
    times += read.times;
  }
  const bool only_widens = value.is(ir::ExprKind::cast) && value.operand(0).is(ir::ExprKind::load) &&
                           value.operand(0).type() == ir::Scalar::bfloat16 && value.type() == ir::Scalar::float32;
  const int64_t elements = ir::byte_count(definition.tile) * 8 / value.type().bits();
  return times <= static_cast<double>(elements) * (is_load || only_widens ? most_repeated_loads : 1);
}

// Beside a product, a copy from a tensor is free, and stays so only if its reader is such a copy too.
bool is_left_for_a_product(const Definition& definition) {
  const auto is_copy = [](const ir::Expr& value) { return without_widening(value).is(ir::ExprKind::load); };
  return is_copy(definition.value) && without_widening(definition.value)->buffer->space == ir::Space::global &&
         !std::ranges::all_of(definition.reads,
                              [&](const TileRead& read) { return is_copy(read.statement->operands[0]); });
}

// Which of a block's statements write what.
class WritePositions {
 public:
  explicit WritePositions(const ir::Block& block) {
    for (size_t position = 0; position < block.size(); ++position) {
      for (const ir::Buffer& storage : passes::effects_of(block[position]).writes) {
        (storage->space == ir::Space::global ? of_tensors_ : of_tiles_[storage]).insert(position);
      }
    }
  }

  // Whether a statement from `first` to `last` writes that tile or, given a tensor, any tensor.
  bool has_any(const ir::Buffer& storage, size_t first, size_t last) {
    const std::set<size_t>& positions = storage->space == ir::Space::global ? of_tensors_ : of_tiles_[storage];
    return positions.lower_bound(first) != positions.upper_bound(last);
  }

 private:
  std::set<size_t> of_tensors_;
  std::map<ir::Buffer, std::set<size_t>, ir::BufferOrder> of_tiles_;
};

void take_from_source(ir::Op& reader, const Definition& definition) {
  ir::Block alone;
  alone.push_back(std::move(reader));
  if (is_second_name(definition)) {
    ir::rewrite_accesses(alone, [&](ir::Region place) {
      if (place.buffer == definition.tile) place.buffer = definition.value->buffer;
      return place;
    });
  } else {
    ir::rewrite_exprs(alone, [&](const ir::Expr& node) {
      return node->buffer == definition.tile ? definition.value_at(node->operands) : node;
    });
  }
  reader = std::move(alone[0]);
}

class Forwarder {
 public:
  Forwarder(const ir::Kernel& kernel, const ir::Program& program)
      : constant_tensors_(passes::read_only_tensors(kernel, program)),
        accesses_(count_accesses(kernel)),
        may_pass_stores_(program.options.allows(late_tensor_reads)) {}

  void visit(ir::Block& block, const arith::Facts& facts) {
    Definitions definitions(accesses_, block, facts);
    WritePositions writes(block);
    const bool has_product = std::ranges::any_of(block, [](const ir::Op& op) { return op.is(ops::gemm); });
    ir::Block kept;
    for (size_t position = 0; position < block.size(); ++position) {
      ir::Op& op = block[position];
      const std::optional<Definition> definition = definitions.at(position);
      if (definition && (is_second_name(*definition) || is_worth_forwarding(*definition)) &&
          !(has_product && is_left_for_a_product(*definition)) && keeps_its_value(op, position, *definition, writes)) {
        for (const size_t reader : definition->readers) {
          definitions.forget(reader);
          take_from_source(block[reader], *definition);
          definitions.recount(reader);
        }
        definitions.forget(position);
        removed_.insert(definition->tile);
        continue;
      }
      for (size_t inner = 0; inner < op.blocks.size(); ++inner) {
        visit(op.blocks[inner], definitions.facts_before(position).inside(op, inner));
      }
      kept.push_back(std::move(op));
    }
    block = std::move(kept);
  }

  bool has_removed(const ir::Buffer& buffer) const { return removed_.contains(ir::storage_of(buffer)); }

 private:
  bool keeps_its_value(const ir::Op& op, size_t position, const Definition& definition, WritePositions& writes) const {
    const size_t last = definition.readers.empty() ? position : definition.readers.back();
    return std::ranges::all_of(passes::effects_of(op).reads, [&](const ir::Buffer& source) {
      const bool passes_a_write = writes.has_any(source, position + 1, last);
      if (source->space != ir::Space::global) return !passes_a_write;
      return constant_tensors_.contains(source) && (may_pass_stores_ || !passes_a_write);
    });
  }

  passes::BufferSet constant_tensors_;
  AccessCounts accesses_;
  passes::BufferSet removed_;
  bool may_pass_stores_;
};

}  // namespace

void forward_tiles(ir::Kernel& kernel, const ir::Program& program) {
  if (binds_pointers(kernel)) return;
  Forwarder forwarder(kernel, program);
  forwarder.visit(kernel.body, arith::Facts(program, kernel));
  std::erase_if(kernel.buffers, [&](const ir::Buffer& buffer) { return forwarder.has_removed(buffer); });
}

}  // namespace tilewright::cpu
