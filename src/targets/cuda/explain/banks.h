#pragma once

#include "ir/program.h"

namespace tilewright::cuda {

// The worst case seen among one source line's accesses of one kind to one shared buffer.
struct BankUse {
  ir::Span span;
  std::string buffer;
  std::string access;  // "load", "store", "ldmatrix" and so on.
  int64_t bytes = 0;   // Per lane.
  int64_t ways = 0;    // 1 is free of conflicts. 0 if the addresses depend on data.
};

// Found by evaluating the addresses of a lowered kernel for whole warps, on the first trips of each loop.
std::vector<BankUse> bank_uses(const ir::Kernel& lowered);

}  // namespace tilewright::cuda
