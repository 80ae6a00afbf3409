// Vectors are taken apart into their lanes here, and indices become offsets, so that the machine sees only scalars.
#include <algorithm>
#include <cmath>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "sim/ascend/code.h"
#include "sim/ascend/lockstep.h"
#include "sim/ascend/port.h"
#include "sim/machine/arithmetic.h"
#include "support/integer.h"
#include "targets/ascend/ops.h"
#include "targets/ascend/uses.h"
#include "targets/ascend/window.h"

namespace tilewright::sim::npu {
namespace {

using ir::Expr;
using ir::ExprKind;
using ir::Op;

class Decoder {
 public:
  Decoder(Decoded& decoded, const ir::Program& program, std::deque<Place>& places, Routine& routine)
      : decoded_(decoded), lowered_(decoded.lowered), program_(program), places_(places), routine_(routine) {
    for (const Expr& index : std::span(lowered_.kernel.block_index).first(2)) define(index);
    for (const ir::Parameter& parameter : program.parameters) define(parameter.buffer ? fresh() : parameter.variable);
  }

  void add(const ir::Block& block) {
    for (const Op& op : block) {
      op_ = &op;
      op.info->name.starts_with("ascend.") ? add_instruction(op) : add_portable(op);
    }
  }

 private:
  struct Jumps {
    std::vector<size_t> breaks;
    std::vector<size_t> continues;
  };

  static Expr fresh(ir::Type type = Scalar::int64) { return ir::variable("value", type); }

  size_t define(const Expr& variable) {
    const auto [entry, is_new] = registers_.try_emplace(variable->id, routine_.registers);
    if (is_new) routine_.registers += variable.type().lanes;
    return entry->second;
  }

  size_t version_register(const ir::Buffer& buffer) {
    const auto [entry, is_new] = versions_.try_emplace(ir::storage_of(buffer), routine_.registers);
    routine_.registers += is_new ? 1 : 0;
    return entry->second;
  }

  [[noreturn]] void refuse(std::string_view what) const {
    throw ir::CompileError(op_->span, "{} is not supported in an Ascend kernel", what);
  }

  const Place* place(const ir::Buffer& buffer) {
    const ir::Buffer& storage = ir::storage_of(buffer);
    Place place{.index = static_cast<uint32_t>(places_.size()),
                .buffer = buffer,
                .span = op_->span,
                .is_atomic = is_atomic_,
                .vector_core = static_cast<int>(op_->attributes.integer("vector_core")),
                .type = buffer->element.scalar,
                .bits = buffer->element.scalar_bits()};
    if (storage->space == ir::Space::global) {
      place.is_cached = lowered_.caches_stores();
      while (place.storage < program_.parameters.size() && program_.parameters[place.storage].buffer != storage) {
        ++place.storage;
      }
      place.is_bound = place.storage == program_.parameters.size();
      if (place.is_bound && !versions_.contains(storage)) refuse("a tensor made from a pointer outside the kernel");
      if (place.is_bound) place.storage = version_register(storage);
      return &places_.emplace_back(std::move(place));
    }
    place.bytes = ir::byte_count(storage);
    if (const auto found = lowered_.placements.find(storage); found != lowered_.placements.end()) {
      place.memory = found->second.memory;
      place.is_fixed = found->second.is_fixed;
      place.address = found->second.address;
      place.version_bytes = found->second.version_bytes;
      place.storage = version_register(storage);
    } else {
      const int64_t start = round_up(routine_.local_bytes, place.bytes % register_bytes == 0 ? register_bytes : 8);
      const auto [entry, is_new] = locals_.try_emplace(storage, start);
      if (is_new) routine_.local_bytes = start + place.bytes;
      if (routine_.local_bytes > int64_t{1} << 26) refuse("more than 64 MiB of fragments and locals");
      place.is_local = true;
      place.address = entry->second;
    }
    return &places_.emplace_back(std::move(place));
  }

  const Node* node(const Node& value) { return &decoded_.nodes.emplace_back(value); }

  static Expr offset(const ir::Buffer& buffer, const std::vector<Expr>& indices, int lane) {
    return ascend::offset_of(buffer, indices) * buffer->element.lanes + lane;
  }

  // Lowering guards the accesses that it sees, but not those of a function's copies, which are spelled out later.
  Expr is_inside(const ir::Buffer& buffer, const std::vector<Expr>& indices) const {
    Expr inside = ir::boolean(true);
    if (!is_in_function_ || buffer->space != ir::Space::global) return inside;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      inside = inside && indices[axis] >= 0 && indices[axis] < buffer->shape[axis];
    }
    return inside;
  }

  const Node* choice(const Node* condition, const Node* if_true, const Node* if_false) {
    return node({.kind = Node::Kind::select, .in = {condition, if_true, if_false}});
  }

  const Node* load(const Expr& expr, int lane) {
    const Node* element = node({.kind = Node::Kind::load,
                                .in = {value(offset(expr->buffer, expr->operands, lane))},
                                .place = place(expr->buffer)});
    const Expr inside = is_inside(expr->buffer, expr->operands);
    return ir::is_constant(inside, 1) ? element : choice(value(inside), element, node({}));
  }

  const Node* reinterpret(const Expr& expr, int lane) {
    const int from = expr.operand(0).type().scalar_bits();
    const int to = expr.type().scalar_bits();
    const int first = lane * to / from;
    const Node* bits = value(expr.operand(0), first);
    for (int part = 1; part < to / from; ++part) {
      bits = node({.kind = Node::Kind::append,
                   .value = static_cast<uint64_t>(part * from),
                   .in = {bits, value(expr.operand(0), first + part)}});
    }
    const auto shift = static_cast<uint64_t>(lane * to % from);
    return node({.kind = Node::Kind::extract, .type = expr.type().scalar, .value = shift, .in = {bits}});
  }

  const Node* value(const Expr& expr, int lane = 0) {
    const ir::Type type = expr.type();
    if (type.lanes == 1) lane = 0;
    const auto part = [&](size_t index) { return value(expr.operand(index), lane); };
    switch (expr->kind) {
      case ExprKind::constant:
        return node({.value = type.is_float() ? encode(type.scalar, expr->real) : expr->integer});
      case ExprKind::variable:
        if (!registers_.contains(expr->id)) ir::internal_error("the variable {} is used but not defined", expr->name);
        routine_.tells_cores_apart = routine_.tells_cores_apart || registers_[expr->id] == 1;
        return node({.kind = Node::Kind::variable, .value = registers_[expr->id] + lane});
      case ExprKind::load: return load(expr, lane);
      case ExprKind::address: refuse("taking an address");
      case ExprKind::reinterpret: return reinterpret(expr, lane);
      case ExprKind::vector: return value(expr.operand(lane));
      case ExprKind::lane: return value(expr.operand(0), static_cast<int>(expr.operand(1)->integer));
      case ExprKind::select: return choice(part(0), part(1), part(2));
      case ExprKind::logical_and: return choice(part(0), part(1), node({}));
      case ExprKind::logical_or: return choice(part(0), node({.value = 1}), part(1));
      default: break;
    }
    const ir::Type source = expr.operand(0).type();
    Node result{.operation = expr->kind, .type = type.scalar, .source = source.scalar};
    size_t count = expr->operands.size();
    if (expr.is(ExprKind::call)) {
      Instruction& function =
          decoded_.functions.emplace_back(Instruction{.type = type.scalar, .source = source.scalar});
      if (!choose_function(function, expr->name)) refuse(expr->name);
      if (expr->name.starts_with("ieee_"))
        function.rounding = static_cast<Rounding>(expr.operand(--count)->integer & 3);
      result.kind = Node::Kind::call;
      result.function = &function;
    } else if (expr.is(ExprKind::cast)) {
      result.kind = source.is_float() || !type.is_integer() ? Node::Kind::cast : Node::Kind::extract;
    } else if (type.is_integer() && (expr.is(ExprKind::add) || expr.is(ExprKind::multiply))) {
      result.kind = expr.is(ExprKind::add) ? Node::Kind::add : Node::Kind::multiply;
    } else {
      result.kind = source.is_float() ? Node::Kind::reals : Node::Kind::integers;
    }
    for (size_t index = 0; index < count; ++index) result.in.at(index) = part(index);
    return node(result);
  }

  size_t emit(Step step) {
    step.op = op_;
    routine_.steps.push_back(std::move(step));
    return routine_.steps.size() - 1;
  }

  void assign(const Expr& variable, const Expr& expr) {
    for (int lane = 0; lane < variable.type().lanes; ++lane) {
      emit({.target = define(variable) + lane, .values = {value(expr, lane)}});
    }
  }

  size_t jump_unless(const Expr& condition) {
    return emit({.kind = Step::Kind::jump_unless, .values = {value(condition)}});
  }
  void land(size_t jump) { routine_.steps[jump].target = routine_.steps.size(); }

  void store(const ir::Region& point, Expr stored) {
    if (stored.type().lanes > 1) {
      const Expr lanes = fresh(stored.type());
      assign(lanes, std::exchange(stored, lanes));
    }
    const Expr inside = is_inside(point.buffer, point.starts);
    const std::optional<size_t> skip = ir::is_constant(inside, 1) ? std::nullopt : std::optional(jump_unless(inside));
    for (int lane = 0; lane < stored.type().lanes; ++lane) {
      emit({.kind = Step::Kind::store,
            .values = {value(offset(point.buffer, point.starts, lane)), value(stored, lane)},
            .operands = {{place(point.buffer)}}});
    }
    if (skip) land(*skip);
  }

  // A `while` has no results, and so one level.
  void loop(const Op& op, size_t axis = 0) {
    const bool is_counted = !op.is(ir::ops::while_loop);
    Expr condition = op.operands[axis];
    if (is_counted) {
      const Expr extent = fresh(condition.type());
      assign(extent, condition);
      assign(op.results[axis], ir::zero(op.results[axis].type()));
      condition = op.results[axis] < extent;
    }
    const size_t test = jump_unless(condition);
    loops_.push_back({.breaks = {test}});
    axis + 1 < op.results.size() ? loop(op, axis + 1) : add(op.body());
    op_ = &op;
    for (const size_t jump : loops_.back().continues) land(jump);
    if (is_counted) assign(op.results[axis], op.results[axis] + 1);
    emit({.kind = Step::Kind::jump, .target = test});
    for (const size_t jump : loops_.back().breaks) land(jump);
    loops_.pop_back();
  }

  void atomic(const Op& op) {
    const ir::Region& point = op.regions[0];
    is_atomic_ = true;
    if (op.is(ir::ops::atomic_store)) {
      store(point, op.operands[0]);
    } else {
      const Expr old = op.results.empty() ? fresh(op.operands[0].type()) : op.results[0];
      assign(old, ir::load(point.buffer, point.starts, old.type()));
      if (op.is(ir::ops::atomic)) store(point, ir::combine(ir::combiner_of(op), old, op.operands[0]));
    }
    is_atomic_ = false;
  }

  void bind(const Op& op) {
    if (is_in_function_) refuse("making a tensor inside a vector function");
    const ir::Buffer& tensor = op.regions[0].buffer;
    std::vector<Expr> last;
    for (const Expr& extent : tensor->shape) last.push_back(extent - 1);
    const Expr bytes = ((ascend::offset_of(tensor, last) + 1) * tensor->element.bits() + 7) / 8;
    const auto writes = [&](const ascend::Use& use) { return use.writes && use.storage() == tensor; };
    const bool is_written = std::ranges::any_of(ascend::uses_in(lowered_.cube, lowered_), writes) ||
                            std::ranges::any_of(ascend::uses_in(lowered_.vector, lowered_), writes);
    const Model model = [is_written, target = version_register(tensor)](const Work& work) {
      const size_t part =
          work.port.machine.part_at(work.meaningful(work.operands[0]), work.meaningful(work.operands[1]), is_written);
      work.port.frame->registers[target] = {part};
    };
    emit({.kind = Step::Kind::inline_work, .model = model, .values = {value(op.operands[0]), value(bytes)}});
  }

  void add_portable(const Op& op) {
    namespace ops = ir::ops;
    if (op.is(ops::let)) {
      assign(op.results[0], op.operands[0]);
    } else if (op.is(ops::store)) {
      store(op.regions[0], op.operands[0]);
    } else if (op.is(ops::loop) || op.is(ops::while_loop) || op.is(ops::parallel)) {
      loop(op);
    } else if (op.is(ops::branch)) {
      size_t skip = jump_unless(op.operands[0]);
      add(op.blocks[0]);
      if (!op.blocks[1].empty()) land(std::exchange(skip, emit({.kind = Step::Kind::jump})));
      add(op.blocks[1]);
      land(skip);
    } else if (op.is(ops::break_loop) || op.is(ops::continue_loop)) {
      Jumps& jumps = loops_.back();
      (op.is(ops::break_loop) ? jumps.breaks : jumps.continues).push_back(emit({.kind = Step::Kind::jump}));
    } else if (op.is(ops::exit_thread) && is_in_function_) {
      exits_.push_back(emit({.kind = Step::Kind::jump}));
    } else if (op.is(ops::atomic) || op.is(ops::atomic_load) || op.is(ops::atomic_store)) {
      atomic(op);
    } else if (op.is(ops::bind_pointer)) {
      bind(op);
    } else if (op.is(ops::group)) {
      add(op.body());
    } else if (!op.is(ops::assume)) {
      add_work(op);
    }
  }

  std::vector<const Node*> values_of(const Op& op) {
    std::vector<const Node*> values;
    for (const Expr& operand : op.operands) values.push_back(value(operand));
    return values;
  }

  // How far a move's box starts before its tensor's axes: in whole rows, as an offset, and within each row.
  void add_overhang(const Op& move, Step& step) {
    const ir::Region& box = move.regions[move.regions[0].buffer->space == ir::Space::global ? 0 : 1];
    const auto is_inside = [](const Expr& start) { return ir::as_integer(start).value_or(-1) >= 0; };
    if (box.buffer->space != ir::Space::global || std::ranges::all_of(box.starts, is_inside)) return;
    std::vector<Expr> lacking;
    for (const Expr& start : box.starts) lacking.push_back(ir::maximum(0 - ir::cast(Scalar::int64, start), 0));
    const Expr columns = std::exchange(lacking.back(), 0);
    const int lanes = box.buffer->element.lanes;
    step.values.insert(step.values.end(),
                       {value(ascend::offset_of(box.buffer, lacking) * lanes), value(columns * lanes)});
  }

  void add_work(const Op& op) {
    Step step{.pipe = ascend::pipe_of(op, lowered_), .values = values_of(op)};
    if (op.is(ascend::ops::move)) add_overhang(op, step);
    step.kind = is_in_function_ || step.pipe == ascend::Pipe::s ? Step::Kind::inline_work : Step::Kind::work;
    for (const auto find : {find_tile_model, find_vector_model, find_register_model, find_output_model}) {
      if (step.model == nullptr) step.model = find(op);
    }
    if (step.model == nullptr) refuse(format("`{}`", op.info->name));
    for (const ir::Region& region : op.regions) {
      const bool is_move = op.is(ascend::ops::move);  // Its operands give the rest of its windows.
      is_atomic_ = is_move && op.attributes.has("combiner") && &region == &op.regions[1];
      const auto window = ascend::window_of(is_move ? ir::point(region.buffer, region.starts) : region, op.span);
      const int lanes = region.buffer->element.lanes;
      step.operands.push_back({place(region.buffer),
                               {value(window.offset * lanes), value(window.rows), value(window.columns * lanes),
                                value(window.pitch * lanes)}});
      const Operand& operand = step.operands.back();
      if (std::ranges::all_of(operand.window, [](const Node* part) { return part->kind == Node::Kind::constant; })) {
        step.known_views.push_back(
            operand.view([&](size_t which) { return static_cast<int64_t>(operand.window[which]->value); }));
      }
    }
    if (step.known_views.size() < step.operands.size()) step.known_views.clear();
    is_atomic_ = false;
    emit(std::move(step));
  }

  void add_function(const Op& op) {
    const size_t start = emit({.kind = Step::Kind::function, .pipe = ascend::Pipe::v});
    is_in_function_ = true;
    add(decoded_.bodies.emplace_back(serialise(op)));
    is_in_function_ = false;
    for (const size_t jump : std::exchange(exits_, {})) land(jump);
    land(start);
  }

  void add_instruction(const Op& op) {
    namespace ops = ascend::ops;
    using enum Step::Kind;
    const ascend::Pipe pipe = ascend::pipe_of(op, lowered_);
    if (op.is(ops::vector_function)) {
      add_function(op);
    } else if (op.is(ops::select_version)) {
      emit({.target = version_register(op.regions[0].buffer), .values = values_of(op)});
    } else if (op.is(ops::set_flag) || op.is(ops::wait_flag)) {
      const bool sets = op.is(ops::set_flag);
      const ascend::Pipe other = ascend::pipe_named(op, sets ? "to" : "from");
      emit({.kind = sets ? set_flag : wait_flag, .pipe = pipe, .other = other, .values = values_of(op)});
    } else if (op.is(ops::set_cross_flag) || op.is(ops::wait_cross_flag)) {
      const auto reach = static_cast<int>(op.attributes.integer("reach", -1));
      const Step::Kind kind = op.is(ops::set_cross_flag) ? set_cross_flag : wait_cross_flag;
      decoded_.joins_groups = decoded_.joins_groups || reach == 0;
      emit({.kind = kind, .pipe = pipe, .reach = reach, .values = values_of(op)});
    } else if (op.is(ops::sync_all)) {
      decoded_.joins_groups = true;
      emit({.kind = barrier});
      for (const Step::Kind kind : {set_cross_flag, wait_cross_flag}) {
        emit({.kind = kind, .reach = reaches_every_core, .values = {value(ascend::cross_flag_ids - 2)}});
      }
    } else if (op.is(ops::barrier) || op.is(ops::flush)) {
      emit({.kind = op.is(ops::flush) ? flush : barrier, .pipe = pipe});
    } else {
      add_work(op);
    }
  }

  Decoded& decoded_;
  const ascend::LoweredKernel& lowered_;
  const ir::Program& program_;
  std::deque<Place>& places_;
  Routine& routine_;
  const Op* op_ = nullptr;
  bool is_in_function_ = false;
  bool is_atomic_ = false;
  std::vector<Jumps> loops_;
  std::vector<size_t> exits_;
  std::map<uint64_t, size_t> registers_;  // By the variable's id.
  std::map<ir::Buffer, size_t, ir::BufferOrder> versions_;
  std::map<ir::Buffer, int64_t, ir::BufferOrder> locals_;
};

}  // namespace

Decoded::Decoded(const ascend::LoweredKernel& kernel, const ir::Program& program, std::deque<Place>& places)
    : lowered(kernel) {
  Decoder(*this, program, places, cube).add(kernel.cube);
  Decoder(*this, program, places, vector).add(kernel.vector);
}

}  // namespace tilewright::sim::npu
