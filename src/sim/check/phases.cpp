#include "sim/check/phases.h"

#include <algorithm>

#include "sim/check/names.h"

namespace tilewright::sim {
namespace {

// A warp is taken to know what its own lanes did: they cannot fall whole phases behind each other.
bool lane_knows_all_of(const Warp& warp, int lane, const Clock& events) {
  const ThreadBlock& block = *warp.block;
  const Knowledge* needed = events.find(block.id);
  const Knowledge* known = warp.clocks[lane].find(block.id);
  for (int agent = 0; needed != nullptr && agent < block.async_load_agent(0); ++agent) {
    const bool is_own = agent >= thread_agent(warp.index, 0) && agent < thread_agent(warp.index + 1, 0);
    if (!is_own && needed[agent].complete > (known != nullptr ? known[agent].complete : 0)) return false;
  }
  return true;
}

bool knows_all_of(const Warp& warp, const Clock& events) {
  for (int lane = 0; lane < warp_size; ++lane) {
    if (lane_knows_all_of(warp, lane, events)) return true;
  }
  return false;
}

std::string name_barrier(const ThreadBlock& owner, const PhaseBarrier& barrier) {
  return name_element(owner, *barrier.place, barrier.offset);
}

// A warp's latest stands for its earlier ones.
void add(std::vector<Passage>& passages, const Warp& warp, Lanes lanes, const Statement& statement) {
  std::erase_if(passages, [&](const Passage& passage) { return passage.warp == warp.index; });
  passages.push_back({&statement, warp.index, lanes, warp.block->grid->now});
}

}  // namespace

void check_passage(Warp& warp, Lanes lanes, PhaseBarrier& barrier, const Statement& wait) {
  if (!warp.block->is_checked) return;
  if (!knows_all_of(warp, barrier.released_before)) {
    throw ir::CheckError(
        wait.span, "early wait on {}: the wait of {} for phase {} also passes before phase {} has ended",
        name_barrier(*warp.block, barrier), name_threads(warp, lanes), barrier.phase - 1, barrier.phase - 2)
        .hint("a wait tells only the parity of a phase: wait for every phase in turn, starting with parity 0");
  }
  add(barrier.waits, warp, lanes, wait);
}

void note_announcement(Warp& warp, Lanes lanes, PhaseBarrier& barrier, const Statement& announcement) {
  // Bytes that are announced and not yet sent hold the phase open.
  if (warp.block->is_checked && barrier.missing_bytes <= 0) add(barrier.announcements, warp, lanes, announcement);
}

void note_arrival(const ThreadBlock& owner, PhaseBarrier& barrier, const Warp& warp, Lanes lanes,
                  const Statement& arrival) {
  if (!owner.is_checked) return;
  follow(owner, barrier.announcements, warp, first_lane(lanes));
  if (barrier.early_arrival || knows_all_of(warp, barrier.released)) return;
  barrier.early_arrival =
      ir::CheckError(arrival.span, "early arrival at {}: the arrival of {} in phase {} could also fall in phase {}",
                     name_barrier(owner, barrier), name_threads(warp, lanes), barrier.phase, barrier.phase - 1)
          .note_at(barrier.place->span, "its count is {}", barrier.count)
          .hint("make the count match the threads that arrive in a phase, and check the parity of the wait before");
}

void follow(const ThreadBlock& owner, std::vector<Passage>& passages, const Warp& warp, int lane) {
  if (passages.empty()) return;
  const Knowledge* known = warp.clocks[lane].find(owner.id);
  std::erase_if(passages, [&](const Passage& passage) {
    if (&owner == warp.block && passage.warp == warp.index) return true;
    return known != nullptr && known[channel_agent(passage.warp, Channel::warp)].complete >= passage.time;
  });
}

void check_phase_end(const ThreadBlock& owner, const PhaseBarrier& barrier, const Statement& cause) {
  if (!barrier.announcements.empty()) {
    const Passage& late = barrier.announcements.front();
    throw ir::CheckError(late.statement->span,
                         "late bytes on {}: nothing keeps phase {} from ending before {} announces them",
                         name_barrier(owner, barrier), barrier.phase,
                         name_threads(owner.warps[late.warp], lane_bit(first_lane(late.lanes))))
        .note_at(cause.span, "the phase ends here")
        .hint("start the copy first and arrive afterwards, in the same thread");
  }
  if (barrier.waits.empty()) return;
  const Passage& late = barrier.waits.front();
  throw ir::CheckError(late.statement->span,
                       "late wait on {}: nothing keeps phase {} from ending before the wait of {}",
                       name_barrier(owner, barrier), barrier.phase, name_threads(owner.warps[late.warp], late.lanes))
      .note_at(cause.span, "the phase ends here, and from then on that wait would hang")
      .hint("let only threads wait that the next phase depends on, or make these arrive somewhere too");
}

}  // namespace tilewright::sim
