// The dependence analysis: which storage a statement reads and writes, from its descriptors.
#pragma once

#include <set>

#include "ir/program.h"

namespace tilewright::passes {

using BufferSet = std::set<ir::Buffer, ir::BufferOrder>;

// Views count as the storage that they alias.
struct Effects {
  BufferSet reads;
  BufferSet writes;
  bool is_pure = true;  // No barrier, atomic, jump or foreign call: the two sets tell the whole story.

  bool touches(const ir::Buffer& storage) const { return reads.contains(storage) || writes.contains(storage); }
  void add(const Effects& other);
};

Effects effects_of(const ir::Op& op);  // With its blocks.
Effects effects_of(const ir::Block& block);

// Whether running the two in the other order could give another result.
bool conflict(const Effects& first, const Effects& second);

// Whether the statement writes every element of `storage` and reads none, so that the old contents are dead.
bool overwrites(const ir::Op& op, const ir::Buffer& storage);

// The global storage that keeps its contents for the whole kernel.
BufferSet read_only_tensors(const ir::Kernel& kernel, const ir::Program& program);

}  // namespace tilewright::passes
