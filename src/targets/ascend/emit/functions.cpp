// Vector functions. Tile statements become loops, which the threads of a SIMT function share out in turn.
//
// A fragment that each iteration of those loops indexes by its own position stays in its thread. Any other lies in
// scratch, where all threads reach it. A reducer is an array in each thread, joined by a tree in scratch; a
// large one lies in scratch itself and is updated atomically.
#include <algorithm>
#include <bit>

#include "ir/combiner.h"
#include "ir/make.h"
#include "ir/traverse.h"
#include "passes/passes.h"
#include "support/integer.h"
#include "targets/ascend/emit/writer.h"
#include "targets/ascend/ops.h"
#include "targets/ascend/window.h"

namespace tilewright::ascend {
namespace {

using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Op;
using ir::Region;
using Indices = std::vector<Expr>;

constexpr size_t no_skipped_axis = ~size_t{0};
constexpr int64_t most_own_totals = 32;

Buffer array_of(const char* name, ir::Type type, ir::Space space, std::vector<Expr> shape) {
  return ir::make_buffer({.name = name, .element = type, .space = space, .shape = std::move(shape)});
}

// The loops over a region's axes, but for those of extent 1 and one that is skipped.
struct Sweep {
  explicit Sweep(const Region& region, size_t skipped = no_skipped_axis) {
    for (size_t axis = 0; axis < region.extents.size(); ++axis) {
      if (axis == skipped || ir::is_constant(region.extents[axis], 1)) continue;
      indices.push_back(ir::variable("i"));
      extents.push_back(ir::cast(ir::Scalar::int32, region.extents[axis]));
    }
  }

  Region element(const Region& region, size_t skipped = no_skipped_axis, const Expr& position = 0) const {
    Indices place = region.starts;
    auto next = indices.begin();
    for (size_t axis = 0; axis < region.extents.size(); ++axis) {
      if (axis != skipped && (ir::is_constant(region.extents[axis], 1) || next == indices.end())) continue;
      place[axis] = place[axis] + (axis == skipped ? position : *next++);
    }
    return ir::point(region.buffer, place);
  }

  Block in_turn(Block body) const {
    for (size_t axis = indices.size(); axis-- > 0;)
      body = {ir::make_loop(indices[axis], extents[axis], std::move(body))};
    return body;
  }
  Block shared_out(const Op& op, Block body) const {
    const bool is_own =
        std::ranges::any_of(op.regions, [](const Region& region) { return region.buffer->space == ir::Space::local; });
    return is_own ? in_turn(std::move(body)) : Block{ir::make_parallel(indices, extents, std::move(body), op.span)};
  }

  Indices indices;
  Indices extents;
};

Expr read_point(const Region& point) { return ir::load(point.buffer, point.starts); }
Op write_point(const Region& point, const Expr& value) {
  return ir::make_store(point.buffer, point.starts, ir::cast(point.buffer->element, value));
}
Op join_point(const Op& op, const Region& point, const Expr& value) {
  const ir::Combiner combiner = ir::combiner_of(op);
  return write_point(point, ir::combine(combiner, read_point(point),
                                        ir::contribution(combiner, ir::cast(point.buffer->element, value))));
}

Expr lies_inside(const Region& region, const Region& point) {
  Expr inside = ir::boolean(true);
  for (size_t axis = 0; axis < point.starts.size() && !ir::is_whole(region); ++axis) {
    inside = inside && point.starts[axis] >= 0 && point.starts[axis] < point.buffer->shape[axis];
  }
  return inside;
}

bool needs_all_threads(const Op& op) {
  return op.info->scope == ir::Scope::team || op.is(ir::ops::parallel) || op.is(ir::ops::group) ||
         op.is(ir::ops::sync_threads);
}

class FunctionLowering {
 public:
  FunctionLowering(const Op& function, const LoweredKernel& kernel, int64_t threads)
      : kernel_(kernel), threads_(threads), thread_(threads > 1 ? function.results.at(0) : 0), body_(function.body()) {
    if (threads == 1 && !function.results.empty()) ir::substitute(body_, {{function.results[0], 0}});
  }

  Block run() {
    ir::rewrite_ops(body_, [&](Op op, Block& result) { ir::append(result, spelled_out(std::move(op))); });
    if (threads_ > 1) find_private_fragments();
    distribute(body_, threads_);
    return std::move(body_);
  }

 private:
  Block spelled_out(Op op) {
    namespace portable = ir::ops;
    if (!op.regions.empty() && op.regions[0].buffer->space == ir::Space::reducer && threads_ > 1 &&
        ir::element_count(op.regions[0].buffer) > most_own_totals) {
      return use_common_reducer(op);
    }
    if (op.is(portable::team) && !ir::any_op(op.body(), &needs_all_threads)) {
      const int64_t first = op.attributes.integer("first");
      return ir::guarded(thread_ >= first && thread_ < first + op.attributes.integer("count"), std::move(op.body()),
                         op.span);
    }
    if (op.is(portable::reducer_update)) return {join_point(op, op.regions[0], op.operands[0])};
    if (op.is(portable::reduce) || op.is(portable::scan)) return fold(op);
    if (op.is(portable::reducer_init)) return start_reducer(op, op.regions[0]);
    if (op.is(portable::reducer_finish)) return finish_reducer(op, op.regions[0], op.operands[0]);
    if (!op.is(portable::copy) && !op.is(portable::fill)) return {std::move(op)};
    const Sweep sweep(op.regions.back());
    const Region from = sweep.element(op.regions.front());
    const Region to = sweep.element(op.regions.back());
    const Expr value = op.is(portable::fill) ? op.operands[0]
                                             : ir::select(lies_inside(op.regions[0], from), read_point(from),
                                                          ir::zero(from.buffer->element));
    return sweep.shared_out(op, ir::guarded(lies_inside(op.regions.back(), to), {write_point(to, value)}));
  }

  Block use_common_reducer(const Op& op) {
    Region totals = op.regions[0];
    Buffer& common = common_[totals.buffer];
    if (!common) common = array_of("totals", totals.buffer->element, ir::Space::fragment, totals.buffer->shape);
    totals.buffer = common;
    const ir::Combiner combiner = ir::combiner_of(op);
    if (op.is(ir::ops::reducer_update)) {
      return {Op(ir::ops::atomic, {totals}, {ir::contribution(combiner, op.operands[0])}, op.attributes, op.span)};
    }
    const Sweep sweep(totals);
    const Region total = sweep.element(totals);
    if (op.is(ir::ops::reducer_init))
      return sweep.shared_out(op, {write_point(total, ir::identity(combiner, common->element))});
    const Expr result = ir::combine(combiner, ir::cast(common->element, op.operands[0]), read_point(total));
    return sweep.shared_out(op, {write_point(sweep.element(op.regions[1]), result)});
  }

  static Block start_reducer(const Op& op, const Region& reducer) {
    const Sweep sweep(reducer);
    return sweep.in_turn(
        {write_point(sweep.element(reducer), ir::identity(ir::combiner_of(op), reducer.buffer->element))});
  }

  // With no `initial`, the destination's old value counts.
  Block finish_reducer(const Op& op, const Region& reducer, const Expr& initial) const {
    const ir::Combiner combiner = ir::combiner_of(op);
    const Sweep sweep(reducer);
    Expr total = read_point(sweep.element(reducer));
    Block body;
    if (threads_ > 1) {
      const Buffer partials = array_of("partials", total.type(), ir::Space::fragment, {threads_});
      const Expr level = ir::variable("level");
      const Expr distance =
          ir::binary(ir::ExprKind::shift_right, static_cast<int64_t>(std::bit_ceil<uint64_t>(threads_) / 2), level);
      const Expr joined =
          ir::combine(combiner, ir::load(partials, {thread_}), ir::load(partials, {thread_ + distance}));
      const Block step = ir::guarded(thread_ < distance && thread_ + distance < threads_,
                                     {ir::make_store(partials, {thread_}, joined)});
      body = {ir::make_store(partials, {thread_}, total),
              ir::make_loop(level, static_cast<int64_t>(std::bit_width<uint64_t>(threads_ - 1)),
                            {ir::make_group("join", step)})};
      total = ir::load(partials, {0});
    }
    const Region target = sweep.element(op.regions[1]);
    const Expr start = ir::cast(total.type(), initial.defined() ? initial : read_point(target));
    const bool is_own = target.buffer->space == ir::Space::local;
    ir::append(body, ir::guarded(is_own ? ir::boolean(true) : ir::equal(thread_, 0),
                                 {write_point(target, ir::combine(combiner, start, total))}));
    return sweep.in_turn(std::move(body));
  }

  // All threads work on a few lines, and one on each of many.
  Block fold(const Op& op) const {
    const Region& source = op.regions[0];
    const Region& target = op.regions[1];
    const auto axis = static_cast<size_t>(op.attributes.integer("axis"));
    const bool is_scan = op.is(ir::ops::scan);
    const Expr identity = ir::identity(ir::combiner_of(op), target.buffer->element);
    const bool starts_afresh = is_scan || op.attributes.flag("clear");
    const Sweep lines(source, axis);
    const Expr step = ir::variable("step");
    const Expr length = ir::cast(ir::Scalar::int32, source.extents.at(axis));
    const Expr position = op.attributes.flag("reverse") ? length - 1 - step : step;
    const Expr element = read_point(lines.element(source, axis, position));
    if (!is_scan && source.buffer->space != ir::Space::local &&
        ir::as_integer(element_count(target)).value_or(INT64_MAX) <= most_own_totals) {
      const Region totals = ir::whole(
          array_of("totals", identity.type(), ir::Space::reducer, lines.extents.empty() ? Indices{1} : lines.extents));
      Sweep all = lines;
      const auto before = std::ranges::count_if(std::span(source.extents).first(axis),
                                                [](const Expr& extent) { return !ir::is_constant(extent, 1); });
      all.indices.insert(all.indices.begin() + before, step);
      all.extents.insert(all.extents.begin() + before, length);
      Block result = start_reducer(op, totals);
      ir::append(result, all.shared_out(op, {join_point(op, lines.element(totals), element)}));
      ir::append(result, finish_reducer(op, totals, starts_afresh ? identity : Expr()));
      return result;
    }
    const Region total = ir::point(array_of("total", identity.type(), ir::Space::local, {1}), {0});
    const size_t along = is_scan ? axis + target.extents.size() - source.extents.size() : no_skipped_axis;
    const Region result = lines.element(target, along, position);
    Block line{write_point(total, starts_afresh ? identity : read_point(result)),
               ir::make_loop(step, length, {join_point(op, total, element)})};
    (is_scan ? line.back().body() : line).push_back(write_point(result, read_point(total)));
    return lines.shared_out(op, std::move(line));
  }

  static Expr position_in(const Op& parallel) {
    return offset_of(array_of("", {}, ir::Space::local, parallel.operands), parallel.results);
  }

  void find_private_fragments() {
    std::map<Buffer, int64_t, ir::BufferOrder> strays;  // The accesses that are not at an iteration's own position.
    for (const Op& op : body_) {
      ir::for_each_access(
          op, [&](const Region& region, ir::Access, const Op&) { ++strays[ir::storage_of(region.buffer)]; });
    }
    ir::for_each_op(body_, [&](const Op& op) {
      if (!op.is(ir::ops::parallel)) return;
      ir::for_each_access(op, [&](const Region& region, ir::Access, const Op&) {
        if (region.buffer->space != ir::Space::fragment || region.buffer->base) return;
        strays[region.buffer] -= ir::same(offset_of(region.buffer, region.starts), position_in(op)) ? 1 : 0;
      });
    });
    for (const auto& [buffer, count] : strays) {
      if (count != 0 || buffer->space != ir::Space::fragment || kernel_.placements.contains(buffer)) continue;
      private_[buffer] = array_of(buffer->name.c_str(), buffer->element, ir::Space::local,
                                  {ceil_divide(ir::element_count(buffer), threads_)});
    }
  }

  void distribute(Block& block, int64_t threads) const {
    for (Op& op : block) {
      const bool is_parallel = op.is(ir::ops::parallel);
      for (Block& inner : op.blocks) distribute(inner, is_parallel ? 1 : threads);
      if (!is_parallel) continue;
      const Expr trip = ir::variable("trip");
      const Expr position = ir::variable("position");
      Expr count = 1;
      Block body;
      for (size_t axis = op.results.size(); axis-- > 0;) {
        const Expr extent = ir::maximum(ir::cast(ir::Scalar::int32, op.operands[axis]), 0);
        const Expr above =
            ir::is_constant(count, 1) ? position : ir::binary(ir::ExprKind::truncate_divide, position, count);
        const Expr index = axis == 0 ? above : ir::binary(ir::ExprKind::truncate_modulo, above, extent);
        body.insert(body.begin(), ir::make_let(op.results[axis], ir::cast(op.results[axis].type(), index)));
        count = count * extent;
      }
      ir::append(body, std::move(op.body()));
      if (threads == 1) {
        op = ir::make_loop(position, count, std::move(body), "serial", op.span);
        continue;
      }
      ir::rewrite_accesses(body, [&](Region region) {
        const auto found = private_.find(region.buffer);
        if (found != private_.end()) region = ir::point(found->second, {trip});
        return region;
      });
      body = ir::guarded(ir::equal(count % threads, 0) || position < count, std::move(body));
      body.insert(body.begin(), ir::make_let(position, trip * threads + thread_));
      op = ir::make_group("parallel", {ir::make_loop(trip, (count + (threads - 1)) / threads, std::move(body))},
                          op.span);
    }
  }

  const LoweredKernel& kernel_;
  int64_t threads_;
  Expr thread_;
  Block body_;
  std::map<Buffer, Buffer, ir::BufferOrder> private_;
  std::map<Buffer, Buffer, ir::BufferOrder> common_;
};

// A SIMT function is a function of its own, so whatever it names from around it becomes a parameter.
class ThreadFunction {
 public:
  ThreadFunction(Writer& outer, const Op& function) : outer_(outer), inner_(outer.kernel, outer.core, outer.callees) {
    inner_.is_thread = true;
    inner_.span = outer.span;
    team_.threads = function.operands.at(0)->integer;
    team_.thread_index = function.results.at(0);
    team_.block_index = outer.kernel.kernel.block_index;
    team_.body = function.body();
    team_.span = function.span;
    passes::resolve_teams(team_, {});
    Op resolved = function;
    resolved.body() = std::move(team_.body);
    team_.body = FunctionLowering(resolved, outer.kernel, team_.threads).run();
  }

  void write() {
    pass_memory();
    pass_variables();
    passes::insert_barriers(team_, {});
    inner_.line("const int32_t {} = threadIdx.x;", team_.thread_index);
    inner_.declare_locals(team_.body);
    inner_.block(team_.body);
    const std::string name = format("tw_threads_{}", std::ranges::count(outer_.callees, '\n'));
    outer_.callees += format("AICORE __simt_vf__ LAUNCH_BOUND({}) inline void {}({}) {{\n{}}}\n\n", team_.threads, name,
                             join(parameters_), inner_.text());
    arguments_.insert(arguments_.begin(), format("cce::dim3{{{}}}", team_.threads));
    outer_.line("cce::async_invoke<{}>({});", name, join(arguments_));
  }

 private:
  void pass(const std::string& type, const std::string& name, std::string argument) {
    parameters_.push_back(format("{} {}", type, name));
    arguments_.push_back(std::move(argument));
  }

  // Barriers are placed by address, so the shared copies get addresses that keep them apart.
  Buffer shared_copy(const Buffer& buffer) {
    if (const auto found = copies_.find(buffer); found != copies_.end()) return found->second;
    ir::BufferNode node = *buffer;
    node.space = ir::Space::shared;
    node.base = buffer->base ? shared_copy(buffer->base) : nullptr;
    if (!buffer->base)
      node.address = std::exchange(next_address_, next_address_ + round_up(ir::byte_count(buffer), block_bytes));
    const std::string type = inner_.scalar_type(buffer->element);
    const bool is_placed = outer_.kernel.placements.contains(ir::storage_of(buffer));
    if (!is_placed && !buffer->base) {
      scratch_[buffer] =
          outer_.scratch_address() + std::exchange(used_, used_ + round_up(ir::byte_count(buffer), block_bytes));
      outer_.scratch_bytes(used_);
    }
    const Buffer copy = copies_[buffer] = ir::make_buffer(std::move(node));
    team_.buffers.push_back(copy);
    pass(format("__ubuf__ {}*", type), inner_.name(copy),
         is_placed ? outer_.pointer(buffer) : format("tw::at<{}>({})", type, scratch_.at(ir::storage_of(buffer))));
    return copy;
  }

  void pass_memory() {
    ir::rewrite_exprs(team_.body, [&](const Expr& node) {
      if (!node.is(ir::ExprKind::load) || node->buffer->space != ir::Space::local ||
          !outer_.has_name(ir::storage_of(node->buffer)))
        return node;
      const auto is_unknown_outside = [&](const Expr& part) {
        return part->buffer ||
               (part.is(ir::ExprKind::variable) && !ir::same(part, outer_.kernel.kernel.block_index[1]));
      };
      if (ir::any_node(offset_of(node->buffer, node->operands), is_unknown_outside))
        outer_.refuse("indexing `{}` inside T.SimtVF", node->buffer->name);
      const auto [entry, is_new] = values_.try_emplace(node, ir::variable(node->buffer->name, node.type()));
      if (is_new) outer_.block({ir::make_let(entry->second, node)});
      return entry->second;
    });
    ir::rewrite_accesses(team_.body, [&](Region region) {
      const Buffer& buffer = region.buffer;
      if (buffer->space == ir::Space::global && !inner_.has_name(buffer)) {
        pass(format("__gm__ {}*", inner_.scalar_type(buffer->element)), inner_.name(buffer), outer_.pointer(buffer));
        for (const Expr& stride : ir::strides_of(buffer)) strides_.push_back(ir::make_let(team_.thread_index, stride));
      }
      if (buffer->space == ir::Space::shared || buffer->space == ir::Space::fragment)
        region.buffer = shared_copy(buffer);
      return region;
    });
  }

  void pass_variables() {
    std::set<uint64_t> known{team_.thread_index->id};
    const auto visit = [&](const Op& op) {
      for (const Expr& result : op.results) known.insert(result->id);
      ir::for_each_expr(op, [&](const Expr& root) {
        ir::for_each_node(root, [&](const Expr& node) {
          if (!node.is(ir::ExprKind::variable) || !known.insert(node->id).second) return;
          pass(inner_.scalar_type(node.type()), inner_.name(node), outer_.name(node));
        });
      });
    };
    ir::for_each_op(strides_, visit);
    ir::for_each_op(team_.body, visit);
  }

  Writer& outer_;
  Writer inner_;
  ir::Kernel team_;
  Block strides_;  // Only to be searched for variables.
  std::vector<std::string> parameters_;
  std::vector<std::string> arguments_;
  ir::Substitution values_;
  std::map<Buffer, Buffer, ir::BufferOrder> copies_;
  std::map<Buffer, Expr, ir::BufferOrder> scratch_;
  int64_t used_ = 0;
  int64_t next_address_ = 0;
};

}  // namespace

void write_vector_function(Writer& writer, const Op& op) {
  if (op.attributes.text("kind") == "simt") return ThreadFunction(writer, op).write();
  const Block body = FunctionLowering(op, writer.kernel, 1).run();
  const bool has_registers = ir::any_op(body, &is_register_instruction);
  if (ir::any_op(body, [](const Op& inner) { return inner.is(ir::ops::exit_thread); }))
    writer.refuse("a return from this function");
  has_registers ? writer.open("__VEC_SCOPE__") : writer.drain();
  writer.declare_locals(body);
  writer.has_registers = has_registers;
  writer.block(body);
  writer.has_registers = false;
  has_registers ? writer.close() : writer.drain();
}

}  // namespace tilewright::ascend
