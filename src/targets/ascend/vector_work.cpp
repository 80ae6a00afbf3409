// Turns T.Parallel, fills and reductions into work for pipe V, and checks the operands of all such work.
//
//   parallel i, j: s[i, j] = exp(s[i, j] - top[i])   =>   subtract [s, s, top] {expand="rows"}
//                                                         exp [s, s]
//
// Iterations are independent, so each store of the body may run for all of them before the next, and its destination
// may hold the partial results. A loop that does not fit that form becomes a vector function of its own.
#include <algorithm>

#include "ir/combiner.h"
#include "ir/make.h"
#include "ir/traverse.h"
#include "passes/rewrite_with_facts.h"
#include "targets/ascend/functions.h"
#include "targets/ascend/passes.h"
#include "targets/ascend/uses.h"
#include "targets/ascend/window.h"

namespace tilewright::ascend {
namespace {

using ir::Block;
using ir::Expr;
using ir::ExprKind;
using ir::Op;
using ir::Region;
using ir::Scalar;

bool supports(Chip chip, Numbers numbers, ir::Type type) {
  const bool is_real =
      type == Scalar::float16 || type == Scalar::float32 || (chip == Chip::a5 && type == Scalar::bfloat16);
  switch (numbers) {
    case Numbers::any: return true;
    case Numbers::floats: return is_real;
    case Numbers::integers: return type.is_integer() && type.bits() >= 8 && type.bits() <= 32;
    default: return is_real || type == Scalar::int16 || type == Scalar::int32;
  }
}

void check_repeats(const Op& op) {
  for (const Region& region : op.regions) {
    if (is_contiguous(region)) continue;
    throw ir::CompileError(op.span, "this has strides of its own, but the slice of `{}` has gaps", region.buffer->name)
        .hint("take whole rows");
  }
  if (std::ranges::any_of(op.operands, [](const Expr& value) { return !value.type().is_integer(); }))
    throw ir::CompileError(op.span, "masks, counts and strides must be whole numbers");
  const ir::Buffer& offsets = op.regions.back().buffer;
  if (op.regions.size() == 3 && offsets->element != Scalar::uint32 && offsets->element != Scalar::int32)
    throw ir::CompileError(op.span, "offsets are uint32, but `{}` holds {}", offsets->name, offsets->element);
}

void check_vector_work(const Op& op, const LoweredKernel& kernel) {
  const Function* function = find_function(op.attributes.text("function"));
  if (function == nullptr) ir::internal_error("there is no vector function {}", op.attributes.text("function"));
  for (const Region& region : op.regions) {
    if (kernel.memory_of(region.buffer) == Memory::ub) continue;
    throw ir::CompileError(op.span, "the vector unit works only in UB, but `{}` is in {}", region.buffer->name,
                           kernel.memory_of(region.buffer))
        .hint("copy it into UB first");
  }
  const size_t count = op.regions.size() - (op.attributes.flag("scratch") ? 1 : 0);
  const std::string_view name = function->name;
  const ir::Buffer& first = op.regions[name == "compare" ? 1 : 0].buffer;
  const bool is_packed = std::min(first->element.bits(), op.regions[0].buffer->element.bits()) < 8;
  if (!supports(kernel.chip, function->numbers, first->element) || (is_packed && name != "cast" && name != "fill")) {
    throw ir::CompileError(op.span, "the {} has no `{}` of {}", kernel.chip, name, first->element)
        .hint("convert `{}` first, with T.tile.cast", first->name);
  }
  const bool has_other_second = name.starts_with("gather") || name == "sort32";
  const bool is_counted = name == "gather" || name == "sort";
  if ((is_counted && !op.operands[0].type().is_integer()) ||
      (name == "gather" && !op.regions[2].buffer->element.is_integer())) {
    throw ir::CompileError(op.span, "the counts and offsets of `{}` must be whole numbers", name);
  }
  if (function->goes_by_repeats) check_repeats(op);
  for (size_t index = 1; index < count && name != "cast"; ++index) {
    const Region& source = op.regions[index];
    if ((name == "select" && index == 1) || (has_other_second && index == 2)) continue;
    if (source.buffer->element != first->element) {
      throw ir::CompileError(op.span, "`{}` holds {}, but `{}` holds {}", first->name, first->element,
                             source.buffer->name, source.buffer->element)
          .hint("convert one of them first, with T.tile.cast");
    }
    const auto wanted = ir::as_integer(element_count(op.regions[0]));
    const auto given = ir::as_integer(element_count(source));
    const bool is_expanded = op.attributes.has("expand") && index + 1 == count;
    const bool has_own_counts = function->form == Form::special && name != "transpose";
    if (has_own_counts || is_expanded || !wanted || !given || wanted == given) continue;
    throw ir::CompileError(op.span, "this has {} elements of `{}`, but {} of `{}`", *wanted, first->name, *given,
                           source.buffer->name)
        .hint("nothing is broadcast here: use T.tile.broadcast first");
  }
}

class LoopTranslator {
 public:
  LoopTranslator(const Op& loop, const arith::Facts& facts, const LoweredKernel& kernel)
      : loop_(loop), facts_(facts), kernel_(kernel) {}

  std::optional<Block> run() {
    if (loop_.results.size() > 2) return std::nullopt;
    for (const Op& op : loop_.body()) {
      if (!op.is(ir::ops::store)) return std::nullopt;
      span_ = op.span;
      const std::optional<Source> target = locate(op.regions[0].buffer, op.regions[0].starts);
      if (!target || !target->expand.empty()) return std::nullopt;
      target_ = target->region;
      element_ = ir::load(op.regions[0].buffer, op.regions[0].starts);
      if (!compute(op.operands[0])) return std::nullopt;
    }
    return std::move(result_);
  }

 private:
  struct Source {
    Region region;
    std::string expand;
  };

  bool varies(const Expr& value) const {
    return std::ranges::any_of(loop_.results, [&](const Expr& index) { return ir::uses(value, index); });
  }
  // A scalar is read before the instruction starts, which is right unless the loop writes it.
  bool is_scalar(const Expr& value) const { return !varies(value); }

  // The box that an element sweeps, if the loop's indices run along its last axes and it lies on the grid.
  std::optional<Source> locate(const ir::Buffer& buffer, const std::vector<Expr>& indices) const {
    if (kernel_.memory_of(buffer) != Memory::ub || buffer->element.lanes != 1) return std::nullopt;
    Source source{{buffer, indices, std::vector<Expr>(indices.size(), 1)}};
    size_t axis = indices.size();
    for (size_t level = loop_.results.size(); level-- > 0;) {
      const Expr& index = loop_.results[level];
      if (axis > 0 && ir::uses(indices[axis - 1], index)) {
        --axis;
        source.region.starts[axis] = facts_.simplify(indices[axis] - index);
        source.region.extents[axis] = loop_.operands[level];
      } else {
        source.expand = level == 0 ? "columns" : "rows";
      }
    }
    const auto is_irregular = [&](const Expr& start) { return varies(start) || start->reads_memory; };
    if (axis == indices.size() || std::ranges::any_of(source.region.starts, is_irregular)) return std::nullopt;
    const Window window = window_of(source.region, span_);
    const auto is_aligned = [&](const Expr& count) {
      return facts_.divisor(count) * buffer->element.bits() % (block_bytes * 8) == 0;
    };
    if (!is_aligned(window.offset) || (!ir::is_constant(window.rows, 1) && !is_aligned(window.pitch)))
      return std::nullopt;
    return source;
  }

  std::optional<Source> locate(const Expr& value) const {
    if (!value.is(ExprKind::load)) return std::nullopt;
    const bool overlaps = ir::storage_of(value->buffer) == ir::storage_of(target_.buffer) && !ir::same(value, element_);
    return overlaps ? std::nullopt : locate(value->buffer, value->operands);
  }

  bool emit(std::string_view function, std::vector<Region> sources, std::vector<Expr> scalars,
            const std::string& expand = "") {
    if (!supports(kernel_.chip, find_function(function)->numbers, element_.type())) return false;
    sources.insert(sources.begin(), target_);
    result_.emplace_back(ops::vector, std::move(sources), std::move(scalars), ir::Attributes{}, span_);
    result_.back().attributes.set("function", std::string(function));
    if (!expand.empty()) result_.back().attributes.set("expand", expand);
    return true;
  }

  // Where the value's elements can be read, computing them into the destination if need be.
  std::optional<Region> operand(const Expr& value) {
    if (const auto source = locate(value); source && source->expand.empty()) return source->region;
    return compute(value) ? std::optional(target_) : std::nullopt;
  }

  bool compute_binary(std::string_view function, Expr left, Expr right) {
    const auto rank = [&](const Expr& value) {
      const std::optional<Source> source = locate(value);
      return is_scalar(value) ? 0 : !source ? 3 : source->expand.empty() ? 2 : 1;
    };
    if (function != "subtract" && function != "divide" && rank(left) < rank(right)) std::swap(left, right);
    const auto reads_target = [&](const Expr& node) {
      return node->buffer && ir::storage_of(node->buffer) == ir::storage_of(target_.buffer);
    };
    if (rank(right) == 3 || (rank(left) != 2 && ir::any_node(right, reads_target))) return false;
    const std::optional<Region> first = operand(left);
    if (!first) return false;
    if (is_scalar(right)) return emit(function, {*first}, {right});
    const Source second = locate(right).value();
    return emit(function, {*first, second.region}, {}, second.expand);
  }

  bool compute(const Expr& value) {
    if (value.type() != element_.type()) return false;
    if (is_scalar(value)) return emit("fill", {}, {value});
    if (const std::optional<Source> source = locate(value)) {
      if (!source->expand.empty()) return emit("broadcast", {source->region}, {}, source->expand);
      result_.emplace_back(ops::copy, std::vector{source->region, target_}, std::vector<Expr>{}, ir::Attributes{},
                           span_);
      return true;
    }
    if (value.is(ExprKind::cast) && value.type().is_float() && value.operand(0).type().is_float()) {
      const std::optional<Source> source = locate(value.operand(0));
      return source && source->expand.empty() && emit("cast", {source->region}, {});
    }
    if (value.is(ExprKind::call) && value->operands.size() == 1 && find_function(value->name) != nullptr) {
      const std::optional<Region> source =
          find_function(value->name)->allows_overlap ? operand(value.operand(0)) : std::nullopt;
      return source && emit(value->name, {*source}, {});
    }
    constexpr auto names = std::to_array<std::pair<ExprKind, std::string_view>>({{ExprKind::add, "add"},
                                                                                 {ExprKind::subtract, "subtract"},
                                                                                 {ExprKind::multiply, "multiply"},
                                                                                 {ExprKind::divide, "divide"},
                                                                                 {ExprKind::minimum, "minimum"},
                                                                                 {ExprKind::maximum, "maximum"}});
    for (const auto& [kind, name] : names) {
      if (value.is(kind)) return compute_binary(name, value.operand(0), value.operand(1));
    }
    return false;
  }

  const Op& loop_;
  const arith::Facts& facts_;
  const LoweredKernel& kernel_;
  ir::Span span_;
  Region target_;
  Expr element_;
  Block result_;
};

// The scalar unit runs a loop that pipe V cannot: one that reaches global memory, or assigns a variable.
Op as_one_instruction(Op loop, const LoweredKernel& kernel) {
  bool is_for_scalar_unit = ir::any_op(loop.body(), [](const Op& op) { return op.info->name.starts_with("ascend."); });
  ir::for_each_access(loop, [&](const Region& region, ir::Access access, const Op&) {
    const bool is_local = region.buffer->space == ir::Space::local;
    is_for_scalar_unit |= is_local ? access != ir::Access::read : kernel.memory_of(region.buffer) != Memory::ub;
  });
  if (is_for_scalar_unit) {
    Block body = std::move(loop.body());
    for (size_t axis = loop.results.size(); axis-- > 0;) {
      body = {ir::make_loop(loop.results[axis], loop.operands[axis], std::move(body), "serial", loop.span)};
    }
    return body[0];
  }
  Op function(ops::vector_function, {}, {}, {{"kind", "loop"}}, loop.span);
  function.blocks = {{std::move(loop)}};
  return function;
}

void lower_block(Block& block, arith::Facts facts, LoweredKernel& kernel) {
  Block result;
  for (Op& op : block) {
    for (size_t index = 0; index < op.blocks.size() && !op.is(ops::vector_function); ++index) {
      lower_block(op.blocks[index], facts.inside(op, index), kernel);
    }
    facts.step_over(op);
    if (op.is(ir::ops::parallel)) {
      if (std::optional<Block> tiles = LoopTranslator(op, facts, kernel).run()) {
        ir::append(result, std::move(*tiles));
        continue;
      }
      kernel.kernel.remarks.push_back({op.span, "this T.Parallel is no tile operation, so it goes element by element"});
      op = as_one_instruction(std::move(op), kernel);
    } else if (op.is(ir::ops::fill) && op.regions[0].buffer->space != ir::Space::local) {
      op.info = &ops::vector;
      op.attributes = {{"function", "fill"}};
    } else if (op.is(ir::ops::copy)) {
      op.info = &ops::copy;
      op.attributes = {};
    } else if (op.is(ir::ops::exit_thread) || op.info->scope != ir::Scope::thread) {
      throw ir::CompileError(op.span, "`{}` cannot stand here in an Ascend kernel", op.info->name)
          .hint("it needs threads, which only a T.SimtVF of the mainline dialect has");
    }
    if (op.is(ops::vector)) check_vector_work(op, kernel);
    result.push_back(std::move(op));
  }
  block = std::move(result);
}

}  // namespace

void lower_vector_work(LoweredKernel& kernel, const ir::Program& program) {
  lower_block(kernel.kernel.body, arith::Facts(program, kernel.kernel), kernel);
}

}  // namespace tilewright::ascend
