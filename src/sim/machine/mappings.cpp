#include "sim/machine/mappings.h"

#include <algorithm>
#include <fstream>
#include <string>

namespace tilewright::sim {

bool Mappings::allows(uint64_t address, uint64_t bytes, bool to_write) {
  if (ranges_.empty()) {
    std::ifstream maps("/proc/self/maps");
    Range range;
    char dash = 0;
    for (std::string rights, rest; maps >> std::hex >> range.begin >> dash >> range.end >> rights;) {
      std::getline(maps, rest);
      range.is_writable = rights.starts_with("rw");
      if (rights.starts_with('r')) ranges_.push_back(range);
    }
  }
  while (bytes > 0) {
    const auto range = std::ranges::upper_bound(ranges_, address, {}, &Range::end);
    if (range == ranges_.end() || address < range->begin || (to_write && !range->is_writable)) return false;
    bytes -= std::min(bytes, range->end - address);
    address = range->end;
  }
  return true;
}

}  // namespace tilewright::sim
