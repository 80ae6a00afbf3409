// Which host addresses exist. A kernel can turn any integer into a pointer, and that must not crash the process.
#pragma once

#include <cstdint>
#include <vector>

namespace tilewright::sim {

class Mappings {
 public:
  // The first question takes a snapshot of the process's memory map.
  bool allows(uint64_t address, uint64_t bytes, bool to_write);

 private:
  struct Range {
    uint64_t begin = 0;
    uint64_t end = 0;
    bool is_writable = false;
  };

  std::vector<Range> ranges_;  // Readable ones, in order.
};

}  // namespace tilewright::sim
