#include "sim/machine/clock.h"

#include <algorithm>

#include "sim/machine/state.h"

namespace tilewright::sim {
namespace {

template <typename Value>
void unshare(std::shared_ptr<Value>& pointer) {
  if (pointer.use_count() != 1) pointer = pointer ? std::make_shared<Value>(*pointer) : std::make_shared<Value>();
}

Lanes sharing_with_first(const Warp& warp, Lanes lanes) {
  Lanes group = 0;
  for (const int lane : EachLane{lanes}) {
    if (warp.clocks[lane].shares_with(warp.clocks[first_lane(lanes)])) group |= lane_bit(lane);
  }
  return group;
}

// Lanes that share a clock go on sharing it.
template <typename Edit>
void edit_clocks(Warp& warp, Lanes lanes, const Edit& edit) {
  if (!warp.block->is_checked) return;
  while (lanes != 0) {
    const Lanes group = sharing_with_first(warp, lanes);
    Clock clock = warp.clocks[first_lane(group)];
    edit(clock, group);
    for (const int lane : EachLane{group}) warp.clocks[lane] = clock;
    lanes &= ~group;
  }
}

// What a thread has done itself, and has waited for of its own loads, is in no clock until it is published.
void publish(Warp& warp, Lanes lanes, Knowledge* agents, Time Knowledge::* field) {
  const ThreadBlock& block = *warp.block;
  const Time now = block.grid->tick();
  for (const int lane : EachLane{lanes}) agents[thread_agent(warp.index, lane)].*field = now;
  agents[channel_agent(warp.index, Channel::warp)].*field = now;
  if (!block.code->has_async_loads) return;
  for (const int lane : EachLane{lanes}) {
    Time& known = agents[block.async_load_agent(warp.thread(lane))].*field;
    known = std::max(known, warp.queue(Channel::async_load).awaited[lane]);
  }
}

}  // namespace

const Knowledge* Clock::find(uint32_t block) const {
  if (!parts_) return nullptr;
  const auto part = std::ranges::lower_bound(*parts_, block, {}, &Part::block);
  return part != parts_->end() && part->block == block ? part->agents->data() : nullptr;
}

Clock::Part& Clock::own_part(uint32_t block) {
  unshare(parts_);
  const auto part = std::ranges::lower_bound(*parts_, block, {}, &Part::block);
  return part != parts_->end() && part->block == block ? *part : *parts_->insert(part, {block, nullptr});
}

Knowledge* Clock::edit(uint32_t block, size_t agents) {
  Part& part = own_part(block);
  unshare(part.agents);
  part.agents->resize(agents);
  return part.agents->data();
}

void Clock::join(const Clock& other) {
  if (!parts_) parts_ = other.parts_;
  if (!other.parts_ || shares_with(other)) return;
  for (const Part& theirs : *other.parts_) {
    const Knowledge* known = find(theirs.block);
    if (known == nullptr) {
      own_part(theirs.block).agents = theirs.agents;
    } else if (known != theirs.agents->data()) {
      Knowledge* mine = edit(theirs.block, theirs.agents->size());
      for (const Knowledge& agent : *theirs.agents) {
        *mine = {std::max(mine->complete, agent.complete), std::max(mine->fenced, agent.fenced)};
        ++mine;
      }
    }
  }
}

void release(Warp& warp, Lanes lanes, Clock& clock) {
  ThreadBlock& block = *warp.block;
  if (!block.is_checked) return;
  for (Lanes rest = lanes; rest != 0; rest &= ~sharing_with_first(warp, rest)) {
    clock.join(warp.clocks[first_lane(rest)]);
  }
  publish(warp, lanes, block.agents_in(clock), &Knowledge::complete);
}

void acquire(Warp& warp, Lanes lanes, const Clock& clock) {
  edit_clocks(warp, lanes, [&](Clock& own, Lanes) { own.join(clock); });
}

void learn(Warp& warp, Lanes lanes, Channel channel, Time time) {
  Queue& queue = warp.queue(channel);
  for (const int lane : EachLane{lanes}) queue.awaited[lane] = time;
  queue.complete = std::max(queue.complete, time);
  if (is_per_lane(channel)) return;
  edit_clocks(warp, lanes, [&](Clock& own, Lanes) {
    Time& complete = warp.block->agents_in(own)[channel_agent(warp.index, channel)].complete;
    complete = std::max(complete, time);
  });
}

void fence_proxy(Warp& warp, Lanes lanes) {
  edit_clocks(warp, lanes, [&](Clock& own, Lanes group) {
    Knowledge* agents = warp.block->agents_in(own);
    for (Knowledge& agent : std::span(agents, warp.block->agent_count())) {
      agent.fenced = std::max(agent.fenced, agent.complete);
    }
    publish(warp, group, agents, &Knowledge::fenced);
  });
}

}  // namespace tilewright::sim
