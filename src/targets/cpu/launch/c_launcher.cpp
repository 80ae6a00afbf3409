// What executable.cpp does, as C for an exported library. Such a library has no state: its threads and arenas last for
// one call, so it may be unloaded, or its process forked, between any two.
#include "targets/cpu/launch/c_launcher.h"

#include "support/integer.h"
#include "support/names.h"

namespace tilewright::cpu {
namespace {

constexpr std::string_view block_type = "typedef int (*tw_block)(const uint64_t *, void *, const int32_t *);\n";

// The versions are numbered as `link_library` numbers them.
constexpr std::string_view c_pool = R"(#include <pthread.h>
#include <sched.h>

extern const tw_block tw_blocks_0[], tw_blocks_1[], tw_blocks_2[];

static const tw_block *tw_widest_blocks(void) {
#if defined(__x86_64__)
#define TW_HAS __builtin_cpu_supports
  __builtin_cpu_init();
  if (TW_HAS("avx512f") && TW_HAS("avx512vl") && TW_HAS("avx512bw") && TW_HAS("avx512dq")) return tw_blocks_2;
  if (TW_HAS("avx2") && TW_HAS("fma")) return tw_blocks_1;
#endif
  return tw_blocks_0;
}

struct tw_kernel {
  int64_t grid[3], arena_bytes;
  const char *const *assertions;
};

struct tw_job {
  const struct tw_kernel *kernel;
  tw_block block;
  const uint64_t *slots;
  int32_t processors;
  int64_t blocks, batch, next;
  const char *problem;
};

static void *tw_work(void *argument) {
  struct tw_job *job = argument;
  const int64_t *grid = job->kernel->grid;
  void *arena = aligned_alloc(TW_ARENA_ALIGNMENT, job->kernel->arena_bytes);
  const char *problem = arena ? NULL : "there is no memory for a block's tiles";
  while (!problem && !__atomic_load_n(&job->problem, __ATOMIC_RELAXED)) {
    const int64_t first = __atomic_fetch_add(&job->next, job->batch, __ATOMIC_RELAXED);
    if (first >= job->blocks) break;
    for (int64_t block = first; !problem && block < tw_minimum(first + job->batch, job->blocks); ++block) {
      const int32_t place[] = {block % grid[0], block / grid[0] % grid[1], block / grid[0] / grid[1], job->processors};
      const int code = job->block(job->slots, arena, place);
      if (code != 0) problem = job->kernel->assertions[code - 1];
    }
  }
#if defined(__x86_64__)
  __builtin_ia32_sfence();  // For stores that went past the caches.
#endif
  if (problem) __atomic_store_n(&job->problem, problem, __ATOMIC_RELAXED);
  free(arena);
  return NULL;
}

static int64_t tw_count_blocks(const int64_t *grid) {
  if (grid[0] < 1 || grid[1] < 1 || grid[2] < 1) return 0;
  if (grid[0] > INT32_MAX || grid[1] > INT32_MAX || grid[2] > INT32_MAX) return INT64_MAX;
  return tw_saturate((__int128)grid[0] * grid[1] * grid[2]);
}

static int tw_count_threads(int wanted) {
  cpu_set_t allowed;
  if (wanted < 1) wanted = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  return tw_minimum(wanted, CPU_SETSIZE);
}

static const char *tw_run(const struct tw_kernel *kernels, int count, const uint64_t *slots, int threads) {
  for (int index = 0; index < count; ++index) {
    if (tw_count_blocks(kernels[index].grid) > INT64_MAX / 2) return "the grid has too many blocks";
  }
  for (int index = 0; index < count; ++index) {
    const int64_t blocks = tw_count_blocks(kernels[index].grid);
    struct tw_job job = {&kernels[index], tw_widest_blocks()[index], slots, threads, blocks, 1 + blocks / threads / 16};
    pthread_t helpers[threads];
    int started = 0;
    while (started + 1 < tw_minimum(threads, blocks) && !pthread_create(&helpers[started], NULL, tw_work, &job)) ++started;
    tw_work(&job);
    while (started > 0) pthread_join(helpers[--started], NULL);
    if (job.problem) return job.problem;
  }
  return NULL;
}
)";

}  // namespace

runtime::CLauncher c_launcher(const ir::Program& program, const Source& source) {
  std::string declarations;
  std::string symbols;
  std::string kernels;
  for (size_t index = 0; index < source.kernels.size(); ++index) {
    const EmittedKernel& emitted = source.kernels[index];
    declarations += format("static int {}();\n", emitted.symbol);  // So that the versions do not clash.
    symbols += emitted.symbol + ", ";
    std::string grid;
    for (const ir::Expr& extent : program.kernels[index].grid) grid += runtime::c_expression(extent, program) + ", ";
    std::string assertions;
    for (const auto& [message, span] : emitted.assertions) {
      assertions += string_literal(format("an assertion failed at {}{}{}", span, message.empty() ? "" : ": ", message));
      assertions += ", ";
    }
    kernels += format("      {{{{{}}}, {}, (const char *const[]){{{}NULL}}}},\n", grid,
                      round_up(emitted.arena_bytes + 1, arena_alignment), assertions);
  }
  return {.source = format(R"(#define TW_ARENA_ALIGNMENT {}
{}{}
static const char *tw_launch(const uint64_t *tw_slots, int threads) {{
  const int tw_processors = tw_count_threads(threads);
  const struct tw_kernel kernels[] = {{
{}  }};
  return tw_run(kernels, {}, tw_slots, tw_processors);
}}
)",
                           arena_alignment, block_type, c_pool, kernels, source.kernels.size()),
          .last_parameter = "int threads",
          .description = "Runs on the CPU, on at most `threads` threads. 0 means one for each available processor.",
          .host_kernels = format("{}{}\nint (*const TW_BLOCKS[])() = {{{}}};\n", declarations, source.text, symbols)};
}

}  // namespace tilewright::cpu
