// Happens-before order, as vector clocks.
//
// An agent is anything that touches memory in order: a thread, a warp acting as one, one asynchronous queue of a warp
// or a thread, or the copies that land on a phase barrier. Each access is stamped with its agent and the launch's time,
// which ticks at every release. A clock holds, per agent, the latest time whose accesses are known to be complete.
// Waiting for asynchronous work is then just learning a time of its queue, and needs no other mechanism.
#pragma once

#include <memory>
#include <vector>

#include "sim/machine/code.h"

namespace tilewright::sim {

using Time = uint32_t;

// Who makes an access.
enum class Channel : uint8_t {
  thread,
  async_load,   // cp.async. Like `thread`, it has an agent for each lane.
  warp,         // A matrix load: complete once any lane has gone past it.
  product,      // wgmma.
  bulk_source,  // The reads of a bulk store.
  bulk_store,   // Its writes.
  bulk_load,    // The agent is its barrier.
};

constexpr bool is_per_lane(Channel channel) { return channel < Channel::warp; }
constexpr bool is_async_proxy(Channel channel) { return channel > Channel::warp; }
constexpr bool is_async(Channel channel) { return is_async_proxy(channel) || channel == Channel::async_load; }

// A block's agents are numbered warp by warp, lanes first. Then come its phase barriers, and then
// the asynchronous loads of each thread.
inline constexpr int agents_per_warp = warp_size + static_cast<int>(Channel::bulk_store) - 1;
constexpr int thread_agent(int warp, int lane) { return warp * agents_per_warp + lane; }
constexpr int channel_agent(int warp, Channel channel) {
  return thread_agent(warp, warp_size + static_cast<int>(channel) - static_cast<int>(Channel::warp));
}

// What is known about one agent.
struct Knowledge {
  Time complete = 0;
  Time fenced = 0;  // Up to here its writes have also passed a proxy fence.
};

// Copies share their storage until one is edited, so the threads of a warp usually hold one clock.
class Clock {
 public:
  const Knowledge* find(uint32_t block) const;  // Null if nothing is known of that block.
  Knowledge* edit(uint32_t block, size_t agents);
  void join(const Clock& other);
  bool shares_with(const Clock& other) const { return parts_ == other.parts_; }

 private:
  struct Part {
    uint32_t block = 0;
    std::shared_ptr<std::vector<Knowledge>> agents;
  };

  Part& own_part(uint32_t block);

  std::shared_ptr<std::vector<Part>> parts_;  // Sorted by block.
};

// These do nothing in a block that is not checked.
// Adds all that the lanes have done or know of to `clock`.
void release(Warp& warp, Lanes lanes, Clock& clock);
void acquire(Warp& warp, Lanes lanes, const Clock& clock);
// The lanes learn that `channel` has finished what it started up to `time`: for the warp, or for each of them.
void learn(Warp& warp, Lanes lanes, Channel channel, Time time);
// What the lanes have written or know of becomes visible to the asynchronous proxy.
void fence_proxy(Warp& warp, Lanes lanes);

}  // namespace tilewright::sim
