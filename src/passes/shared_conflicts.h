// Whether two shared accesses can touch the same byte from different threads.
#pragma once

#include <map>

#include "arith/facts.h"
#include "passes/shared_accesses.h"

namespace tilewright::passes {

// How far apart the threads that meet on a byte may be.
enum class Reach : uint8_t { none, warp, team };

// Bytes of the block's shared memory.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;

  bool overlaps(ByteRange other) const { return begin < other.end && other.begin < end; }
};

ByteRange bytes_of(const ir::Buffer& buffer);  // It has its address.

// The cheap tests come first: buffers, then ranges of indices, then ranges of threads. What is left is
// decided by listing the bytes that each thread touches, if there are few enough.
class SharedConflicts {
 public:
  SharedConflicts(const ir::Kernel& kernel, const ir::Program& program, SharedAccesses& accesses);

  // Of two entries of `accesses.all()`, at any trips of their loops.
  Reach between(size_t first, size_t second);

 private:
  // The lowest and the highest thread that touch a byte.
  struct Owners {
    int16_t lowest = 0;
    int16_t highest = -1;
  };
  struct Footprint {
    arith::Facts facts;
    ByteRange bytes;
    bool is_tried = false;
    std::vector<Owners> owners;  // For each of `bytes`. Empty if unknown.
  };

  void find_ranges(const ir::Block& block, arith::Facts facts, size_t& next);
  const std::vector<Owners>& owners_of(size_t index);

  const ir::Kernel& kernel_;
  const std::vector<SharedAccess>& accesses_;
  std::vector<Footprint> footprints_;
  std::map<std::pair<size_t, size_t>, Reach> known_;
};

}  // namespace tilewright::passes
