#include "targets/ascend/uses.h"

#include <algorithm>
#include <bit>

#include "arith/facts.h"
#include "ir/make.h"
#include "ir/traverse.h"
#include "targets/ascend/functions.h"
#include "targets/ascend/ops.h"
#include "targets/ascend/window.h"

namespace tilewright::ascend {
namespace {

using ir::Access;
using ir::Block;
using ir::Expr;
using ir::Op;

Access access_of(const Op& op, size_t region) {
  if (op.is(ops::matmul) && region == 2 && ir::is_constant(op.operands[0], 1)) return Access::write;
  if (op.is(ops::move) && region == 1 && op.attributes.has("combiner")) return Access::update;
  if (op.is(ir::ops::reduce) && region == 1 && op.attributes.flag("clear")) return Access::write;
  if (!op.is(ops::vector)) return op.info->access_to(region);
  if (region > 0)
    return op.attributes.flag("scratch") && region + 1 == op.regions.size() ? Access::write : Access::read;
  const Function& function = *find_function(op.attributes.text("function"));
  const bool accumulates = function.name == "reduce" && !op.attributes.flag("clear");
  return function.reads_destination || accumulates ? Access::update : Access::write;
}

void add_own_uses(const Op& op, const Op* function, const LoweredKernel& kernel, std::vector<Use>& uses) {
  const auto add = [&](const ir::Region& region, Access access, Pipe pipe) {
    if (access == Access::none) return;
    if (region.buffer->space != ir::Space::global && !kernel.placements.contains(ir::storage_of(region.buffer))) return;
    uses.push_back({region, access != Access::write, access != Access::read, function != nullptr ? Pipe::v : pipe,
                    function != nullptr ? function : &op});
  };
  ir::for_each_expr(op, [&](const Expr& value) {
    if (!value->reads_memory) return;
    ir::for_each_node(value, [&](const Expr& node) {
      if (node->buffer) add(ir::point(node->buffer, node->operands), Access::read, Pipe::s);
    });
  });
  for (const bool wants_reads : {true, false}) {
    for (size_t index = 0; index < op.regions.size(); ++index) {
      const Access access = access_of(op, index);
      if ((access == Access::read) == wants_reads) add(op.regions[index], access, pipe_of(op, kernel));
    }
  }
}

// A move may stop short of its box, at the edge of a tensor.
bool fills_its_box(const Op& op, const ir::Region& box) {
  return op.is(ops::move) && ir::same(op.operands[0] * op.operands[1], element_count(box));
}

// The results of some vector functions are packed at the start of a destination that may be longer.
bool fills_destination(const Op& op) {
  if (op.is(ops::simd) || op.is(ops::simd_pair)) return false;
  if (!op.is(ops::vector) || op.regions.size() < 2) return true;
  const std::string_view name = op.attributes.text("function");
  const int bits = op.regions[0].buffer->element.bits();
  const Expr given = element_count(op.regions[1]);
  const auto suffice = [&](const Expr& results) { return ir::is_constant(results >= element_count(op.regions[0]), 1); };
  if (name == "reduce") {
    const Window source = window_of(op.regions[1], op.span);
    return suffice(op.attributes.integer("axis") == 1 ? source.rows : source.columns);
  }
  if (name == "compare") return suffice((given + (bits - 1)) / bits);
  if (name == "compress") return suffice(given / 4 * std::popcount<uint64_t>(op.attributes.integer("pattern")));
  if (name == "sort") return suffice((op.operands[0] + 31) / 32 * 64);
  if (name == "sort32") return suffice(given * (64 / bits));
  if (name != "merge") return !find_function(name)->goes_by_repeats;
  Expr merged = 0;
  for (size_t index = 1; index < op.regions.size(); ++index) {
    if (access_of(op, index) == Access::read) merged = merged + element_count(op.regions[index]);
  }
  return suffice(merged);
}

// Follows one buffer through a block, until it has been overwritten or some of its old contents may be read.
class Coverage {
 public:
  enum class Outcome : uint8_t { open, overwritten, exposed };

  Coverage(const ir::Buffer& storage, const LoweredKernel& kernel, bool trusts_writes, arith::Facts facts)
      : storage_(storage), kernel_(kernel), trusts_writes_(trusts_writes), facts_(std::move(facts)) {}

  Outcome of(const Block& block) {
    const size_t known = fresh_.size();
    Outcome outcome = Outcome::open;
    for (auto op = block.begin(); op != block.end() && outcome == Outcome::open; ++op) outcome = of(*op);
    added_.assign(fresh_.begin() + static_cast<ptrdiff_t>(known), fresh_.end());
    fresh_.resize(known);
    return outcome;
  }

 private:
  static bool has_box(const std::vector<ir::Region>& boxes, const ir::Region& region, const arith::Facts& facts) {
    const auto is_same = [&](const Expr& left, const Expr& right) {
      return !left->reads_memory && !right->reads_memory &&
             (ir::same(left, right) || facts.prove(ir::equal(left, right)));
    };
    return std::ranges::any_of(boxes, [&](const ir::Region& box) {
      return box.buffer == region.buffer && std::ranges::equal(box.starts, region.starts, is_same) &&
             std::ranges::equal(box.extents, region.extents, is_same);
    });
  }

  Outcome of_branch(const Op& branch) {
    const Outcome first = of(branch.blocks[0]);
    const std::vector<ir::Region> of_first = added_;
    const Outcome second = of(branch.blocks[1]);
    for (const ir::Region& box : of_first) {
      if (has_box(added_, box, facts_.inside(branch, 1))) fresh_.push_back(box);
    }
    if (const auto taken = in_first_trips(branch.operands[0])) return *taken != 0 ? first : second;
    return first == second || std::max(first, second) == Outcome::exposed ? std::max(first, second) : Outcome::open;
  }

  std::optional<int64_t> in_first_trips(const Expr& value) const {
    return ir::as_integer(arith::Facts().simplify(ir::substitute(value, first_trips_)));
  }

  // An axis is also covered if a loop around the write sweeps it.
  bool covers(const ir::Region& region) const {
    if (trusts_writes_) return true;
    if (ir::byte_count(region.buffer) != ir::byte_count(storage_)) return false;
    for (size_t axis = 0; axis < region.starts.size(); ++axis) {
      const auto sweep = sweeps_.find(region.starts[axis]);
      const Expr extent = sweep != sweeps_.end() ? sweep->second : region.is_point() ? 1 : region.extents[axis];
      if (!ir::same(extent, region.buffer->shape[axis])) return false;
    }
    return true;
  }

  Outcome of(const Op& op) {
    if (!touches(op, storage_)) return Outcome::open;
    std::vector<Use> uses;
    add_own_uses(op, nullptr, kernel_, uses);
    for (const Use& use : uses) {
      if (use.storage() != storage_) continue;
      const bool is_cleared = op.is(ops::matmul) && use.writes && in_first_trips(op.operands[0]) == 1;
      if (use.reads && !is_cleared && !has_box(fresh_, use.region, facts_)) return Outcome::exposed;
      if (!use.writes) continue;
      if (covers(use.region) && (trusts_writes_ || fills_destination(op))) return Outcome::overwritten;
      if (fills_its_box(op, use.region)) fresh_.push_back(use.region);
    }
    if (op.is(ir::ops::branch)) return of_branch(op);
    if (op.blocks.empty()) return Outcome::open;
    return is_loop(op) || op.is(ir::ops::parallel) ? of_loop(op) : of(op.body());
  }

  Outcome of_loop(const Op& loop) {
    for (size_t axis = 0; axis < loop.results.size(); ++axis) {
      first_trips_[loop.results[axis]] = ir::zero(loop.results[axis].type());
      if (!reads_other_rows(loop, loop.results[axis])) sweeps_[loop.results[axis]] = loop.operands[axis];
    }
    Outcome outcome = of(loop.body());
    for (const Expr& index : loop.results) first_trips_.erase(index);
    if (outcome == Outcome::open && of(loop.body()) == Outcome::exposed) outcome = Outcome::exposed;
    for (const Expr& index : loop.results) sweeps_.erase(index);
    const auto runs = [](const Expr& extent) { return ir::as_integer(extent) > 0; };
    const bool is_certain = std::ranges::all_of(loop.operands, runs) && std::ranges::none_of(loop.body(), jumps_out);
    return outcome == Outcome::overwritten && !is_certain && !trusts_writes_ ? Outcome::open : outcome;
  }

  // A sweep covers the buffer only once it is over, so within it each trip must keep to its own part.
  bool reads_other_rows(const Op& loop, const Expr& index) const {
    std::optional<ptrdiff_t> swept_axis;
    return std::ranges::any_of(uses_in(loop, kernel_), [&](const Use& use) {
      if (use.storage() != storage_) return false;
      const std::vector<Expr>& starts = use.region.starts;
      const ptrdiff_t axis = std::ranges::find(starts, index.get(), &Expr::get) - starts.begin();
      if (!swept_axis) swept_axis = axis;
      return axis == std::ssize(starts) || axis != *swept_axis;
    });
  }

  const ir::Buffer& storage_;
  const LoweredKernel& kernel_;
  bool trusts_writes_;
  arith::Facts facts_;             // Those of the loops around the block.
  std::vector<ir::Region> fresh_;  // The boxes that the open blocks have certainly written.
  std::vector<ir::Region> added_;  // Those of the block that ended last.
  ir::Substitution first_trips_;
  ir::Substitution sweeps_;  // From a loop's index to its extent.
};

}  // namespace

Pipe pipe_named(const Op& op, std::string_view attribute) {
  return parse_pipe(op.attributes.text(attribute)).value_or(Pipe::s);
}

Pipe pipe_of(const Op& op, const LoweredKernel& kernel) {
  if (op.is(ops::vector) || op.is(ops::vector_function)) return Pipe::v;
  if (op.is(ops::matmul)) return Pipe::m;
  if (op.is(ops::move)) {
    return path_between(kernel.chip, kernel.memory_of(op.regions[0].buffer), kernel.memory_of(op.regions[1].buffer))
        .value_or(Pipe::s);
  }
  return pipe_named(op, op.is(ops::set_flag) ? "from" : op.is(ops::wait_flag) ? "to" : "pipe");
}

std::vector<Use> own_uses(const Op& op, const LoweredKernel& kernel) {
  std::vector<Use> uses;
  if (op.is(ops::vector_function)) {
    ir::for_each_op(op.body(), [&](const Op& inner) { add_own_uses(inner, &op, kernel, uses); });
  } else {
    add_own_uses(op, nullptr, kernel, uses);
  }
  return uses;
}

std::vector<Use> uses_in(const Op& op, const LoweredKernel& kernel) {
  std::vector<Use> uses = own_uses(op, kernel);
  if (op.is(ops::vector_function)) return uses;
  for (const Block& block : op.blocks) std::ranges::move(uses_in(block, kernel), std::back_inserter(uses));
  return uses;
}

std::vector<Use> uses_in(const Block& block, const LoweredKernel& kernel) {
  std::vector<Use> uses;
  for (const Op& op : block) std::ranges::move(uses_in(op, kernel), std::back_inserter(uses));
  return uses;
}

bool touches(const Op& op, const ir::Buffer& storage) {
  const auto is_named = [&](const ir::Buffer& buffer) { return buffer && ir::storage_of(buffer) == storage; };
  return ir::any_op_within(op, [&](const Op& inner) {
    bool is_loaded = false;
    ir::for_each_expr(inner, [&](const Expr& value) {
      is_loaded |= value->reads_memory && ir::any_node(value, [&](const Expr& node) { return is_named(node->buffer); });
    });
    return is_loaded || (inner.blocks.empty() && std::ranges::any_of(inner.regions, is_named, &ir::Region::buffer));
  });
}

Home home_of(Block& body, const ir::Buffer& storage, const LoweredKernel& kernel) {
  const auto is_user = [&](const Op& op) { return touches(op, storage); };
  const auto has_user = [&](const Block& block) { return std::ranges::any_of(block, is_user); };
  Home home{.block = &body};
  while (std::ranges::count_if(*home.block, is_user) == 1) {
    Op& only = *std::ranges::find_if(*home.block, is_user);
    if (std::ranges::count_if(only.blocks, has_user) != 1) break;
    if (std::ranges::count(own_uses(only, kernel), storage, &Use::storage) > 0) break;
    home.around.push_back(&only);
    home.block = &*std::ranges::find_if(only.blocks, has_user);
  }
  return home;
}

bool reads_old_contents(const Home& home, const ir::Buffer& storage, const LoweredKernel& kernel, bool trusts_writes) {
  arith::Facts facts;
  for (const Op* op : home.around) {
    if (op->is(ir::ops::loop)) facts = facts.inside(*op, 0);
  }
  return Coverage(storage, kernel, trusts_writes, std::move(facts)).of(*home.block) == Coverage::Outcome::exposed;
}

bool is_loop(const Op& op) { return op.is(ir::ops::loop) || op.is(ir::ops::while_loop); }

bool jumps_out(const Op& op) {
  if (op.is(ir::ops::break_loop) || op.is(ir::ops::continue_loop)) return true;
  return !is_loop(op) &&
         std::ranges::any_of(op.blocks, [](const Block& block) { return std::ranges::any_of(block, jumps_out); });
}

}  // namespace tilewright::ascend
