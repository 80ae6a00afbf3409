#include "sim/ascend/core.h"

#include <algorithm>

#include "ir/ops.h"

namespace tilewright::sim::npu {
namespace {

using ascend::Pipe;
using Kind = Step::Kind;

constexpr size_t queue_limit = 1024;  // More than any hardware's, so a full one is a hang there too.

void catch_up(Clock& into, const Clock& other) {
  for (size_t line = 0; line < into.size(); ++line) into[line] = std::max(into[line], other[line]);
}

std::string flag_name(const Step& step, int64_t id) {
  if (step.reach == reaches_every_core) return "the barrier of all cores";
  if (step.kind >= Kind::set_cross_flag) return format("cross-core flag {}", id);
  const bool sets = step.kind == Kind::set_flag;
  return format("flag {} from {} to {}", id, sets ? step.pipe : step.other, sets ? step.other : step.pipe);
}

}  // namespace

Core::Core(Machine& machine, const Routine& routine, int64_t number, std::vector<Number> registers,
           const std::vector<std::unique_ptr<Core>>& residents)
    : port_(machine, number), routine_(routine), residents_(residents), frame_{std::move(registers)} {
  frame_.registers.resize(routine.registers);
  frame_.locals.resize(routine.local_bytes);
  frame_.local_origins.assign(routine.local_bytes, unwritten_local);
  frame_.is_whole.resize(routine.local_bytes / register_bytes + 1);
  port_.has_twin = number % cores_per_group == 2 && !routine.tells_cores_apart;
  clocks_.fill(Clock(residents.size() * lines_per_core));
}

bool Core::can_stop() const { return std::ranges::all_of(queues_, &std::deque<Issued>::empty); }
bool Core::has_finished() const { return next_ == routine_.steps.size() && can_stop(); }

void Core::evaluate(const Step& step, Issued& issued) {
  issued.step = &step;
  issued.values.clear();
  issued.views.clear();
  for (const Node* value : step.values) issued.values.emplace_back() = port_.evaluate(*value);
  if (!step.known_views.empty()) return;
  for (const Operand& operand : step.operands) {
    const auto part = [&](size_t which) {
      return port_.meaningful(port_.evaluate(*operand.window[which]), step.op->span);
    };
    issued.views.push_back(operand.view(part));
  }
}

size_t Core::run_steps(size_t next, size_t end) {
  const Settings& settings = port_.machine.settings;
  while (next < end) {
    const Step& step = routine_.steps[next++];
    switch (step.kind) {
      case Kind::assign: port_.frame->registers[step.target] = port_.evaluate(*step.values[0]); break;
      case Kind::store: {
        const int64_t offset = port_.meaningful(port_.evaluate(*step.values[0]), step.op->span);
        port_.store(*step.operands[0].place, offset, port_.evaluate(*step.values[1]));
        break;
      }
      case Kind::jump_unless:
        if (port_.meaningful(port_.evaluate(*step.values[0]), step.op->span) == 0) next = step.target;
        break;
      case Kind::jump:
        next = step.target;
        if (++trips_ % 256 == 0) settings.poll();
        if (step.op->is(ir::ops::while_loop) && ++while_trips_ > settings.trip_limit) {
          throw ir::CheckError(step.op->span, "this loop has made {} trips, and is taken to hang", settings.trip_limit);
        }
        break;
      case Kind::inline_work:
        evaluate(step, inner_);
        step.model({*step.op, inner_.all_views(), inner_.values, port_});
        break;
      default: return next - 1;
    }
  }
  return next;
}

bool Core::advance() {
  bool has_moved = drain();
  while (next_ < routine_.steps.size() && queues_[index(Pipe::s)].empty()) {
    port_.frame = &frame_;
    port_.begin(Pipe::s, clock(Pipe::s), ticks_);
    const size_t start = std::exchange(next_, run_steps(next_, routine_.steps.size()));
    has_moved = has_moved || next_ != start;
    if (next_ == routine_.steps.size() || !issue(routine_.steps[next_])) break;
    has_moved = true;
    if (!can_stop()) drain();
  }
  return has_moved;
}

bool Core::issue(const Step& step) {
  std::deque<Issued>& queue = queues_[index(step.pipe)];
  if (queue.size() == queue_limit) return false;
  next_ = step.kind == Kind::function ? step.target : next_ + 1;
  evaluate(step, current_);
  if (step.kind == Kind::set_flag || step.kind == Kind::wait_flag) count_flag(current_);
  Clock& now = clock(Pipe::s);
  now[position() * lines_per_core + load_line] = ++ticks_[load_line];
  if (queue.empty() && !is_late(step.pipe) && execute(current_, now)) return true;
  // A vector function sees the variables as they are now, and a tile operation the versions.
  auto frame = std::make_unique<Frame>(step.kind == Kind::function ? frame_ : Frame{frame_.registers});
  queue.push_back({&step, current_.views, current_.values, now, std::move(frame)});
  return true;
}

bool Core::drain() {
  bool has_moved = false;
  for (bool is_moving = true; std::exchange(is_moving, false);) {
    for (std::deque<Issued>& queue : queues_) {
      if (!queue.empty() && is_late(queue.front().step->pipe)) continue;
      for (; !queue.empty() && execute(queue.front(), queue.front().clock); queue.pop_front()) {
        has_moved = is_moving = true;
      }
    }
  }
  return has_moved;
}

bool Core::step_late_pipe() {
  std::deque<Issued>& queue = queues_[index(port_.machine.late_pipe.value_or(Pipe::s))];
  if (queue.empty() || !execute(queue.front(), queue.front().clock)) return false;
  queue.pop_front();
  return true;
}

// What is certain once all the earlier work of the step's pipe is complete.
Core::Signal Core::complete(const Step& step) {
  const size_t line = index(step.pipe);
  if (step.pipe == Pipe::s) ++ticks_[line];
  auto finished = std::make_shared<Clock>(clock(step.pipe));
  (*finished)[position() * lines_per_core + line] = ticks_[line];
  return {std::move(finished), &step};
}

bool Core::execute(Issued& issued, const Clock& at_issue) {
  const Step& step = *issued.step;
  const int64_t first_line = position() * lines_per_core;
  const size_t line = index(step.pipe);
  Clock& own = clock(step.pipe);
  catch_up(own, at_issue);
  switch (step.kind) {
    case Kind::set_flag: flag_of(issued).fired.push_back(complete(step)); return true;
    case Kind::wait_flag: {
      std::deque<Signal>& fired = flag_of(issued).fired;
      if (fired.empty()) return false;
      catch_up(own, *fired.front().clock);
      fired.pop_front();
      return true;
    }
    case Kind::set_cross_flag: send(issued); return true;
    case Kind::wait_cross_flag: return receive(issued);
    case Kind::flush: own[first_line + cache_line] = ++ticks_[cache_line]; return true;
    case Kind::barrier:
      if (step.pipe == Pipe::s) {
        if (!std::all_of(queues_.begin() + 1, queues_.end(), [](const auto& queue) { return queue.empty(); })) {
          return false;
        }
        ++ticks_[line];
        for (const Clock& other : clocks_) catch_up(own, other);
        std::copy_n(ticks_.begin(), ascend::pipe_count, own.begin() + first_line);
      }
      own[first_line + line] = ticks_[line];
      return true;
    default: break;
  }
  port_.machine.collect_histories();
  ++ticks_[line];
  port_.frame = issued.frame ? issued.frame.get() : &frame_;
  port_.begin(step.pipe, own, ticks_);
  if (step.kind == Kind::function) {
    port_.unfenced_stores.clear();
    const size_t stop = run_steps(&step - routine_.steps.data() + 1, step.target);
    if (stop != step.target) {
      throw ir::CompileError(routine_.steps[stop].op->span, "this cannot stand inside a vector function");
    }
  } else {
    step.model({*step.op, issued.all_views(), issued.values, port_});
  }
  if (ascend::is_in_order(port_.machine.kernel->chip, step.pipe)) own[first_line + line] = ticks_[line];
  return true;
}

Core::Flag& Core::flag_of(const Issued& issued) {
  const Step& step = *issued.step;
  const bool sets = step.kind == Kind::set_flag;
  const size_t pair = index(sets ? step.pipe : step.other) * ascend::pipe_count + index(sets ? step.other : step.pipe);
  return flags_[static_cast<int64_t>(pair) * ascend::flag_ids + issued.values[0].integer()];
}

void Core::count_flag(const Issued& issued) {
  const Step& step = *issued.step;
  const int64_t id = port_.meaningful(issued.values[0], step.op->span);
  if (id < 0 || id >= ascend::flag_ids) {
    throw ir::CheckError(step.op->span, "there is no flag {}: their ids are 0 to {}", id, ascend::flag_ids - 1);
  }
  Flag& flag = flag_of(issued);
  flag.balance += step.kind == Kind::set_flag ? 1 : -1;
  if (flag.balance > 1) {
    throw ir::CheckError(step.op->span, "{} is set twice with no wait between", flag_name(step, id))
        .note_at(flag.last_set->op->span, "{} set it here", port_.machine.core_name(port_.core))
        .hint("a flag is one bit, so the second wait would hang: wait first, or use another id");
  }
  if (step.kind == Kind::set_flag) flag.last_set = &step;
}

// A flag goes to the same cores that its wait needs it from.
std::vector<int64_t> Core::peers(int reach, int64_t id) const {
  const int64_t cube = position() / cores_per_group * cores_per_group;
  if (reach == 4 && is_cube()) return {cube + 1 + id / ascend::cross_flag_ids};
  std::vector<int64_t> found;
  const bool is_global = reach == 0 || reach == reaches_every_core;
  for (int64_t core = is_global ? 0 : cube; core < (is_global ? std::ssize(residents_) : cube + cores_per_group);
       ++core) {
    const bool is_alike = (core % cores_per_group == 0) == is_cube();
    if (residents_[core] && (reach == reaches_every_core || is_alike == (reach < 2))) found.push_back(core);
  }
  return found;
}

void Core::send(const Issued& issued) {
  const Step& step = *issued.step;
  const int64_t id = port_.meaningful(issued.values[0], step.op->span);
  const int64_t limit = int64_t{ascend::cross_flag_ids} * (step.reach == 4 && is_cube() ? 2 : 1);
  if (id < 0 || id >= limit) {
    throw ir::CheckError(step.op->span, "there is no cross-core flag {}: their ids are 0 to {}", id, limit - 1);
  }
  const Signal signal = complete(step);
  for (const int64_t peer : peers(step.reach, id)) {
    if (!residents_[peer]) continue;
    std::deque<Signal>& waiting = residents_[peer]->inbox_[{id % ascend::cross_flag_ids, position()}];
    waiting.push_back(signal);
    if (std::ssize(waiting) <= ascend::cross_flag_limit) continue;
    throw ir::CheckError(step.op->span, "{} can be set {} times before one wait, and its counter holds {}",
                         flag_name(step, id), waiting.size(), ascend::cross_flag_limit)
        .note("nothing keeps {} from running that far ahead", port_.machine.core_name(port_.core))
        .hint("have the other core answer with a flag of its own, and wait for that");
  }
}

bool Core::receive(const Issued& issued) {
  const Step& step = *issued.step;
  const int64_t given = port_.meaningful(issued.values[0], step.op->span);
  if (given < 0 || given >= int64_t{2} * ascend::cross_flag_ids) return false;
  const int64_t id = step.reach == 4 ? given % ascend::cross_flag_ids : given;
  const auto first = inbox_.lower_bound({id, 0});
  if (first == inbox_.end() || first->first.first != id) return false;
  const std::vector<int64_t> senders = peers(step.reach >= 0 ? step.reach : first->second.front().step->reach, given);
  if (senders.empty() || !std::ranges::all_of(senders, [&](int64_t from) { return inbox_.contains({id, from}); })) {
    return false;
  }
  for (const int64_t sender : senders) {
    const auto found = inbox_.find({id, sender});
    catch_up(clock(step.pipe), *found->second.front().clock);
    found->second.pop_front();
    if (found->second.empty()) inbox_.erase(found);
  }
  return true;
}

void Core::describe_waits(std::optional<ir::CheckError>& error) const {
  for (const std::deque<Issued>& queue : queues_) {
    if (queue.empty() || queue.front().step->kind == Kind::barrier) continue;
    const Step& step = *queue.front().step;
    const int64_t id = queue.front().values[0].integer();
    std::string text =
        format("pipe {} of {} waits for {}", step.pipe, port_.machine.core_name(port_.core), flag_name(step, id));
    const auto partial = inbox_.lower_bound({id, 0});
    if (step.kind == Kind::wait_cross_flag && is_cube() && partial != inbox_.end() && partial->first.first == id &&
        partial->second.front().step->reach == 2) {
      text += format(", which only vector core {} has set", partial->first.second % cores_per_group - 1);
    }
    if (error) {
      error->note_at(step.op->span, "{}", text);
    } else {
      error.emplace(step.op->span, "the kernel hangs: {}", text);
    }
  }
}

void Core::require_no_flags(bool has_next_block) const {
  const auto report = [&](const Step& step, int64_t id) {
    throw ir::CheckError(step.op->span, "{} is still set when {} ends", flag_name(step, id),
                         port_.machine.core_name(port_.core))
        .hint("the next block on that core would pass its first wait too early, so wait for it at the end");
  };
  for (const auto& [key, flag] : flags_) {
    if (!flag.fired.empty()) report(*flag.fired.back().step, key % ascend::flag_ids);
  }
  // Working kernels leave their cross-core flags set as a launch ends. The compiler's own always balance.
  for (const auto& [key, signals] : inbox_) {
    const Step& set = *signals.back().step;
    if (has_next_block || set.op->attributes.flag("automatic")) report(set, key.first);
  }
}

}  // namespace tilewright::sim::npu
