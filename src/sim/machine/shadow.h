// Finds races, from the accesses that each byte has really seen.
//
// A cell remembers the last write that changed it and every access since, one entry per warp or
// queue. Its size is thus bounded, and so is the time that an access takes. A cell covers 16 bytes
// until something narrower touches it. Addresses count nibbles, since 4-bit elements are stored one by one.
//
// Lists are immutable and shared. The cells of a tile mostly have one history, so an access that covers many
// of them, such as a bulk copy, is judged once.
//
// A store of the value already there is a `repeat`: it cannot disturb anyone, so it races with
// nothing earlier, and a reader may be ordered after it instead of after the first write.
#pragma once

#include <unordered_map>

#include "sim/machine/clock.h"

namespace tilewright::sim {

enum class Touch : uint8_t { read, write, repeat, atomic_read, atomic_write };

struct Access {
  uint32_t block = 0;
  uint32_t place = 0;  // An index into the code's places.
  Time time = 0;
  Lanes lanes = 0;
  uint32_t agent = 0;  // In a channel with one for each lane, that of the warp's first lane.
  uint8_t warp = 0;
  Channel channel = Channel::thread;
  Touch touch = Touch::read;

  bool operator==(const Access&) const = default;
};

// What the maker of an access knows.
struct Viewpoint {
  const Clock* clock = nullptr;
  const Knowledge* own_block = nullptr;  // The clock's part for its block, or null.
  Time own_async_loads = 0;              // Its own have landed up to here.
  Time grid_time = 0;                    // Everything up to here came before a grid-wide barrier.
  bool sees_other_blocks = true;         // If not, their accesses are taken to be ordered.
  bool needs_proxy_fence = false;
};

struct Hazard {
  Access earlier;  // Its lanes are those at fault.
  uint64_t address = 0;
  bool lacks_only_fence = false;
};

class Shadow {
 public:
  // Records an access of `nibbles` nibbles, unless it conflicts with an earlier one.
  std::optional<Hazard> record(uint64_t address, int nibbles, const Access& access, const Viewpoint& viewpoint);
  void clear();

 private:
  static constexpr int line_nibbles = 32;
  static constexpr int page_lines = 64;

  using List = uint32_t;  // An index into `entries_`; 0 is the empty list.
  struct Entry {
    Access access;
    List next = 0;
    uint32_t owners = 1;  // Cells and entries.
  };
  // What the latest access made of a list.
  struct Step {
    Access access;
    List before = ~List{0};
    List after = 0;
  };
  struct Line {
    uint32_t content = 0;  // A List, or for a split line the index of its first in `cells_`.
    uint8_t cell_shift = std::countr_zero<unsigned>(line_nibbles);

    bool is_split() const { return 1 << cell_shift < line_nibbles; }
  };
  using Page = std::array<Line, page_lines>;

  Line& line_at(uint64_t address);
  void split(Line& line, int cell_shift);
  List push(const Access& access, List next);  // Takes over an owner of `next`.
  List share(List list);
  void drop(List list);
  std::optional<Hazard> find_hazard(List list, const Access& access, const Viewpoint& viewpoint) const;
  List extended(List list, Access access);

  std::unordered_map<uint64_t, Page> pages_;
  uint64_t recent_key_ = 0;
  Page* recent_page_ = nullptr;
  std::vector<List> cells_;
  std::vector<Entry> entries_{1};
  List free_ = 0;
  Step last_step_;
  std::vector<Access> survivors_;  // Only `extended` uses it.
};

}  // namespace tilewright::sim
