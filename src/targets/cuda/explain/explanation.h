// What the compiler made of a program, gathered for `tilewright explain`.
#pragma once

#include <map>

#include "layout/fragment_layout.h"
#include "targets/cuda/explain/banks.h"
#include "targets/cuda/launch/compile.h"

namespace tilewright::cuda {

using Tally = std::map<std::string, int64_t>;

struct FragmentFacts {
  ir::Buffer buffer;
  layout::FragmentLayout layout;
};

struct SharedFacts {
  ir::Buffer buffer;           // As lowered: flat, and with its address.
  std::vector<int64_t> shape;  // Of one slot, as the source sees it.
  int64_t slots = 1;
  std::string arrangement;
  std::string filled_by;  // "TMA" or "cp.async", if either fills it.
  int64_t arrivals = 0;   // That end a phase, if it holds phase barriers.
  // The group of four banks that each 16-byte chunk of the first rows lies in. Empty unless the rows are whole chunks.
  std::vector<std::vector<int64_t>> chunk_banks;
};

struct TeamFacts {
  int64_t first = 0;
  int64_t count = 0;
  bool is_producer = false;
  int64_t register_limit = 0;  // If it sets one.
};

struct PipelineFacts {
  ir::Span span;
  int64_t stages = 0;  // As asked for.
};

// The statements that one source line became. Those in unrolled loops count once for each trip.
struct LineFacts {
  ir::Span span;
  Tally instructions;
  Tally barriers;
};

struct KernelFacts {
  ir::Kernel lowered;
  int64_t source_threads = 0;
  std::optional<KernelReport> report;  // Absent without NVRTC.
  std::vector<TeamFacts> teams;
  std::vector<PipelineFacts> pipelines;
  std::vector<SharedFacts> shared;  // By address.
  std::vector<FragmentFacts> fragments;
  std::vector<LineFacts> lines;
  std::vector<BankUse> banks;
};

struct Explanation {
  Source source;
  std::vector<KernelFacts> kernels;
  std::vector<std::pair<std::string, double>> pass_milliseconds;  // In the order of their first runs.
};

// Of the aligned variant of a verified tile program.
Explanation explain(const ir::Program& program, const Target& target);

}  // namespace tilewright::cuda
