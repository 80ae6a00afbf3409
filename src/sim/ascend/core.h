// A core: a scalar unit that issues instructions, pipes that run them, and the flags between the two.
//
// An instruction runs as soon as it is issued, unless its pipe is held by a wait. Then it joins that pipe's queue, with
// its operands, and the scalar unit goes on.
#pragma once

#include <memory>

#include "sim/ascend/port.h"

namespace tilewright::sim::npu {

class Core {
 public:
  // `residents` will hold every core that runs at the same time, with null for those that have no work.
  Core(Machine& machine, const Routine& routine, int64_t number, std::vector<Number> registers,
       const std::vector<std::unique_ptr<Core>>& residents);

  bool advance();  // As far as it can go. False if it could do nothing.
  bool step_late_pipe();
  bool has_finished() const;
  void describe_waits(std::optional<ir::CheckError>& error) const;
  void require_no_flags(bool has_next_block) const;

 private:
  struct Issued {
    const Step* step = nullptr;
    std::vector<View> views;
    std::vector<Number> values;
    Clock clock;  // These two are kept only in a queue.
    std::unique_ptr<Frame> frame;

    std::span<const View> all_views() const { return views.empty() ? step->known_views : views; }
  };
  struct Signal {
    std::shared_ptr<const Clock> clock;
    const Step* step = nullptr;
  };
  struct Flag {
    std::deque<Signal> fired;
    int64_t balance = 0;  // Sets less waits, as issued.
    const Step* last_set = nullptr;
  };

  static size_t index(ascend::Pipe pipe) { return static_cast<size_t>(pipe); }
  Clock& clock(ascend::Pipe pipe) { return clocks_[index(pipe)]; }
  bool is_late(ascend::Pipe pipe) const { return pipe != ascend::Pipe::s && port_.machine.late_pipe == pipe; }
  int64_t position() const { return port_.core - port_.machine.first_resident; }
  bool is_cube() const { return port_.core % cores_per_group == 0; }

  size_t run_steps(size_t next, size_t end);  // Stops at the first that is for a pipe.
  void evaluate(const Step& step, Issued& issued);
  bool issue(const Step& step);
  bool drain();
  bool execute(Issued& issued, const Clock& at_issue);
  bool can_stop() const;
  Signal complete(const Step& step);
  Flag& flag_of(const Issued& issued);
  void count_flag(const Issued& issued);
  std::vector<int64_t> peers(int reach, int64_t id) const;
  void send(const Issued& issued);
  bool receive(const Issued& issued);

  Port port_;
  const Routine& routine_;
  const std::vector<std::unique_ptr<Core>>& residents_;
  Frame frame_;
  size_t next_ = 0;
  int64_t trips_ = 0;
  int64_t while_trips_ = 0;
  Issued current_;
  Issued inner_;
  std::array<uint32_t, lines_per_core> ticks_{};
  std::array<Clock, ascend::pipe_count> clocks_;  // What the next instruction of each pipe comes after.
  std::array<std::deque<Issued>, ascend::pipe_count> queues_;
  std::map<int64_t, Flag> flags_;
  std::map<std::pair<int64_t, int64_t>, std::deque<Signal>> inbox_;  // By id and sender.
};

}  // namespace tilewright::sim::npu
