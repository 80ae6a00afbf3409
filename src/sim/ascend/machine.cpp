#include "sim/ascend/machine.h"

#include <algorithm>

namespace tilewright::sim::npu {

HistoryId Machine::keep(const History& history) {
  if (free_histories_.empty()) {
    histories_.push_back(history);
    return static_cast<HistoryId>(histories_.size() - 1);
  }
  const HistoryId id = free_histories_.back();
  free_histories_.pop_back();
  histories_[id] = history;
  return id;
}

void Machine::collect_histories() {
  if (!free_histories_.empty() || histories_.size() < collect_at_) return;
  std::vector<bool> is_used(histories_.size());
  size_t blocks = 0;
  for (const std::vector<Store>* stores : {&global, &on_chip}) {
    for (const Store& store : *stores) {
      store.shadow.mark(is_used);
      blocks += store.shadow.size();
    }
  }
  for (HistoryId id = 1; id < is_used.size(); ++id) {
    if (!is_used[id]) free_histories_.push_back(id);
  }
  collect_at_ = std::max(collect_at_, 2 * (is_used.size() - free_histories_.size()) + blocks / 8);
  std::ranges::fill(last_writes_, Shortcut{});
  last_reads_.fill({});
}

size_t Machine::part_at(uint64_t address, int64_t bytes, bool is_written) {
  const auto [entry, is_new] = bound_parts_.try_emplace({address, bytes, is_written}, tensors.size());
  if (!is_new) return entry->second;
  Part& part = tensors.emplace_back();
  if (bytes <= 0 || address + bytes < address || !mappings_.allows(address, bytes, is_written)) return entry->second;
  const auto start_of = [](const Store& store) { return reinterpret_cast<uint64_t>(store.data); };
  auto store = std::ranges::find_if(global, [&](const Store& known) {
    return start_of(known) <= address && address + bytes <= start_of(known) + known.bytes;
  });
  if (store == global.end()) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): tensors arrive as addresses.
    store = global.insert(
        store, {.data = reinterpret_cast<uint8_t*>(address), .bytes = bytes, .is_given = true, .is_result = true});
  }
  if (is_written && store->shadow.is_empty()) store->shadow.reset(store->bytes);
  part = {static_cast<size_t>(store - global.begin()), static_cast<int64_t>(address - start_of(*store)), bytes};
  return entry->second;
}

Origin Machine::origin_of(const Cause& cause) {
  for (size_t index = causes_.size(); index-- > 1;) {
    if (causes_[index] == cause) return index;
  }
  if (causes_.size() < unwritten_local) causes_.push_back(cause);
  return causes_.size() - 1;
}

}  // namespace tilewright::sim::npu
