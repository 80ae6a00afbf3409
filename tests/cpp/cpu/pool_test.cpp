#include "targets/cpu/launch/pool.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <latch>
#include <thread>
#include <vector>

namespace tilewright::cpu {
namespace {

bool covers_each_index_once(int64_t count, int threads) {
  std::vector<std::atomic<int>> visits(count);
  run_in_parallel(count, threads, [&](int64_t first, int64_t end) {
    for (int64_t index = first; index < end; ++index) ++visits[index];
  });
  return std::ranges::all_of(visits, [](const std::atomic<int>& seen) { return seen == 1; });
}

// Returns only if that many threads are in the job at one time.
void meet(int threads) {
  std::latch all_in(threads);
  run_in_parallel(threads, threads, [&](int64_t, int64_t) { all_in.arrive_and_wait(); });
}

TEST(Pool, CoversEachIndexOnce) {
  for (const int64_t count : {0, 1, 2, 7, 1000}) {
    for (const int threads : {1, 2, 5}) EXPECT_TRUE(covers_each_index_once(count, threads));
  }
}

TEST(Pool, CanBeEnteredBySeveralThreads) {
  std::atomic<int> failures = 0;
  {
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < 4; ++caller) {
      callers.emplace_back([&] {
        for (int round = 0; round < 200; ++round) failures += covers_each_index_once(50, 3) ? 0 : 1;
      });
    }
  }
  EXPECT_EQ(failures, 0);
}

TEST(Pool, HasWorkersAgainAfterAFork) {
  meet(3);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    meet(3);
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Pool, SizeFollowsTheSettingOrElseAffinity) {
  std::thread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    for (const auto& [setting, count] : {std::pair{"5", 5}, {"none", 1}, {"-2", 1}, {"", 1}}) {
      setenv("TILEWRIGHT_NUM_THREADS", setting, 1);
      EXPECT_EQ(thread_count(), count);
    }
  }).join();
}

}  // namespace
}  // namespace tilewright::cpu
