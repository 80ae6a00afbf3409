// Loads a compiled program and runs its kernels' blocks on the pool.
#include "targets/cpu/launch/executable.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <limits>

#include "runtime/host_expression.h"
#include "runtime/library.h"
#include "support/integer.h"
#include "targets/cpu/launch/pool.h"

namespace tilewright::cpu {
namespace {

// A launch that takes less than this is over before a sleeping worker could join it.
constexpr double shortest_shared_seconds = 40e-6;

// The calling thread's storage for tiles, which it keeps between launches. Null if there is no memory.
std::byte* arena_of(int64_t bytes) {
  struct Arena {
    std::unique_ptr<void, decltype(&std::free)> memory{nullptr, &std::free};
    int64_t capacity = 0;
  };
  thread_local Arena arena;
  if (bytes > arena.capacity || !arena.memory) {
    // Scattered small pages fill the second-level cache unevenly, so tiles that should fit there do not.
    constexpr int64_t huge_page = int64_t{2} << 20;
    const int64_t alignment = bytes >= huge_page / 16 ? huge_page : arena_alignment;
    arena.capacity = round_up(bytes + 1, alignment);
    arena.memory.reset(std::aligned_alloc(alignment, arena.capacity));
    if (arena.memory && alignment == huge_page) madvise(arena.memory.get(), arena.capacity, MADV_HUGEPAGE);
  }
  return static_cast<std::byte*>(arena.memory.get());
}

// Nothing else orders them before what tells another thread that the blocks are done.
void finish_streamed_stores() {
#if defined(__x86_64__)
  __builtin_ia32_sfence();
#endif
}

class LoadedKernel {
 public:
  LoadedKernel(const ir::Program& program, const ir::Kernel& kernel, EmittedKernel emitted,
               const runtime::Library& library)
      : name_(kernel.name),
        span_(kernel.span),
        emitted_(std::move(emitted)),
        function_(reinterpret_cast<BlockFunction>(library.find(emitted_.symbol))),
        needs_processor_count_(program.processor_count.defined()) {
    for (size_t axis = 0; axis < grid_.size(); ++axis)
      grid_[axis] = runtime::HostExpression(kernel.grid[axis], program);
  }

  void launch(std::span<const uint64_t> slots) {
    const int processors = needs_processor_count_ ? thread_count() : 1;
    std::array<int64_t, 3> grid{};
    for (size_t axis = 0; axis < grid.size(); ++axis) grid[axis] = grid_[axis].evaluate(slots, processors);
    const int64_t blocks = count_blocks(grid);
    const bool is_brief = blocks <= 1 || static_cast<double>(blocks) * seconds_per_block_ < shortest_shared_seconds;

    Failure failure;
    run_in_parallel(blocks, is_brief ? 1 : thread_count(), [&](int64_t first, int64_t end) {
      const auto start = std::chrono::steady_clock::now();
      run_blocks(slots, grid, processors, first, end, failure);
      finish_streamed_stores();
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      if (first == 0) seconds_per_block_ = elapsed.count() / static_cast<double>(end);
    });
    if (failure.code != 0) report(failure);
  }

 private:
  struct Failure {
    static constexpr int no_memory = -1;
    std::atomic<int> code = 0;  // The first one stays.
    std::array<int32_t, 4> place{};
  };

  int64_t count_blocks(const std::array<int64_t, 3>& grid) const {
    if (std::ranges::min(grid) < 1) return 0;
    int64_t blocks = 1;
    for (const int64_t extent : grid) {
      if (extent > std::numeric_limits<int32_t>::max() || __builtin_mul_overflow(blocks, extent, &blocks)) {
        throw ir::ArgumentError(span_, "{} cannot have a grid of {} blocks", name_, join(grid, " x "));
      }
    }
    return blocks;
  }

  void run_blocks(std::span<const uint64_t> slots, const std::array<int64_t, 3>& grid, int processors, int64_t first,
                  int64_t end, Failure& failure) const {
    std::byte* arena = arena_of(emitted_.arena_bytes);
    std::array place{static_cast<int32_t>(first % grid[0]), static_cast<int32_t>(first / grid[0] % grid[1]),
                     static_cast<int32_t>(first / grid[0] / grid[1]), processors};
    for (int64_t block = first; block < end && failure.code.load(std::memory_order_relaxed) == 0; ++block) {
      const int code = arena != nullptr ? function_(slots.data(), arena, place.data()) : Failure::no_memory;
      if (int none = 0; code != 0 && failure.code.compare_exchange_strong(none, code)) failure.place = place;
      for (size_t axis = 0; axis < grid.size() && ++place[axis] == grid[axis]; ++axis) place[axis] = 0;
    }
  }

  [[noreturn]] void report(const Failure& failure) const {
    if (failure.code == Failure::no_memory) {
      throw ir::DeviceError(span_, "there is no memory for the {} bytes that a block of {} needs", emitted_.arena_bytes,
                            name_);
    }
    const auto& [message, span] = emitted_.assertions.at(failure.code - 1);
    throw ir::DeviceError(span, "an assertion failed{}{}", message.empty() ? "" : ": ", message)
        .note("in block ({}) of {}", join(std::span(failure.place).first(3)), name_);
  }

  std::string name_;
  ir::Span span_;
  EmittedKernel emitted_;
  BlockFunction function_;
  bool needs_processor_count_;
  std::array<runtime::HostExpression, 3> grid_;
  std::atomic<double> seconds_per_block_ = 1;  // As last measured.
};

class LoadedProgram : public runtime::Executable {
 public:
  LoadedProgram(const ir::Program& program, const Source& source, const std::string& library) : library_(library) {
    for (size_t index = 0; index < program.kernels.size(); ++index) {
      kernels_.emplace_back(program, program.kernels[index], source.kernels[index], library_);
    }
  }

  void launch(const runtime::Call& call) override {
    for (LoadedKernel& kernel : kernels_) kernel.launch(call.slots);
  }

 private:
  runtime::Library library_;
  std::deque<LoadedKernel> kernels_;
};

}  // namespace

std::unique_ptr<runtime::Executable> load(const ir::Program& program, const Source& source,
                                          const std::string& library) {
  return std::make_unique<LoadedProgram>(program, source, library);
}

}  // namespace tilewright::cpu
