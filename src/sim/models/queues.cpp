// Asynchronous work that is closed into groups and waited for by count, and cp.async itself.
#include <algorithm>

#include "ir/ops.h"
#include "sim/check/findings.h"
#include "sim/models/barriers.h"
#include "sim/models/memory.h"
#include "sim/models/models.h"

namespace tilewright::sim {
namespace {

void wait_for_groups(Warp& warp, Channel channel, const Statement& statement) {
  if (!warp.block->is_checked) return;
  const int64_t pending = std::max<int64_t>(statement.op->attributes.integer("pending"), 0);
  Queue& queue = warp.queue(channel);
  std::map<Time, Lanes> lanes_by_time;
  for (const int lane : EachLane{warp.active}) {
    std::vector<Time>& groups = queue.groups[lane];
    if (std::ssize(groups) <= pending) continue;
    lanes_by_time[groups.end()[-pending - 1]] |= lane_bit(lane);
    groups.erase(groups.begin(), groups.end() - pending);
  }
  for (const auto& [time, lanes] : lanes_by_time) learn(warp, lanes, channel, time);
}

void async_load(Warp& warp, const Statement& statement) {
  const Place& source = *statement.places[0];
  const Place& target = *statement.places[1];
  const int64_t bytes = statement.op->attributes.integer("bytes");
  if (source.storage->memory != Memory::global) report_wrong_memory(source, "global");
  if (target.storage->memory != Memory::shared) report_wrong_memory(target, "shared");
  if (bytes != 4 && bytes != 8 && bytes != 16) {
    throw ir::CheckError(statement.span, "an asynchronous copy moves 4, 8 or 16 bytes, not {}", bytes);
  }
  const Register& valid = warp.operand(statement, 0);
  require_defined(warp, valid, warp.active, statement.span, Use::operand);
  const Location from = locate(warp, source, warp.active & valid.true_lanes(), bytes * 8);
  const Location to = locate(warp, target, warp.active, bytes * 8);
  for (const int lane : EachLane{to.lanes}) {
    Chunk chunk{.bytes = static_cast<int>(bytes)};
    if ((from.lanes & lane_bit(lane)) != 0) {
      require_aligned(warp, lane, source, from.byte_offset(lane), bytes);
      chunk = Port(warp, lane_bit(lane), source, Channel::async_load).read(from.byte_offset(lane), chunk.bytes);
    }
    require_aligned(warp, lane, target, to.byte_offset(lane), bytes);
    Port(warp, lane_bit(lane), target, Channel::async_load).write(to.byte_offset(lane), chunk);
  }
}

void async_commit(Warp& warp, const Statement&) { close_group(warp, Channel::async_load); }
void async_wait(Warp& warp, const Statement& statement) { wait_for_groups(warp, Channel::async_load, statement); }

// To the CUDA compiler a result is ready at once. Only a wait that lists its registers holds their reads back.
void gemm_wait(Warp& warp, const Statement& statement) {
  if (!warp.block->code->is_lowered || !warp.converge(statement) || !warp.block->is_checked) return;
  wait_for_groups(warp, Channel::product, statement);
  for (const Place* place : statement.places) {
    const Storage& storage = *place->storage;
    for (WordState& word : std::span(warp.local_states).subspan(storage.address / 4, (storage.bytes + 3) / 4)) {
      word.is_tied = word.is_tied || word.product_time <= warp.queue(Channel::product).complete;
    }
  }
}

void bulk_store_wait(Warp& warp, const Statement& statement) {
  wait_for_groups(warp, Channel::bulk_source, statement);
  if (!statement.op->attributes.flag("source_only")) wait_for_groups(warp, Channel::bulk_store, statement);
}

}  // namespace

void start_work(Warp& warp, Channel channel, const Statement& statement, int lane) {
  Queue& queue = warp.queue(channel);
  queue.last_start = warp.block->grid->now;
  queue.last_statement = &statement;
  queue.last_lane = lane;
  ++queue.started;
}

void close_group(Warp& warp, Channel channel) {
  if (!warp.block->is_checked) return;
  const Time now = warp.block->grid->tick();
  for (const int lane : EachLane{warp.active}) warp.queue(channel).groups[lane].push_back(now);
}

ModelTable queue_models() {
  static constexpr auto table = std::to_array<ModelEntry>({
      {&ir::ops::async_load, async_load},
      {&ir::ops::async_commit, async_commit},
      {&ir::ops::async_wait, async_wait},
      {&ir::ops::gemm_wait, gemm_wait},
      {&ir::ops::bulk_store_wait, bulk_store_wait},
  });
  return table;
}

}  // namespace tilewright::sim
