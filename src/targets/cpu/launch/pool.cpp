// The caller posts a job and starts on it at once. Workers only ever help, so a job finishes even if none is free.
#include "targets/cpu/launch/pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "support/environment.h"

namespace tilewright::cpu {
namespace {

constexpr int64_t most_threads = 1024;

struct Job {
  FunctionRef<void(int64_t, int64_t)> work;
  int64_t count = 0;
  int threads = 1;
  std::atomic<int64_t> next = 0;
  int helpers = 0;  // Workers that are inside it now. Guarded by the pool's mutex.

  // Ranges shrink toward the end, so that threads finish together without meeting at the counter for every block.
  void take_part() {
    for (int64_t first = next.load(); first < count;) {
      const int64_t end = first + std::max<int64_t>((count - first) / (int64_t{4} * threads), 1);
      if (!next.compare_exchange_weak(first, end)) continue;
      work(first, end);
      first = next.load();
    }
  }

  bool wants_help() const { return helpers + 1 < threads && next.load() < count; }
};

class Pool {
 public:
  void run(Job& job) {
    {
      const std::lock_guard lock(mutex_);
      grow_to(job.threads - 1);
      jobs_.push_back(&job);
    }
    for (int helper = 1; helper < job.threads; ++helper) posted_.notify_one();
    job.take_part();
    std::unique_lock lock(mutex_);
    std::erase(jobs_, &job);
    left_.wait(lock, [&] { return job.helpers == 0; });
  }

 private:
  // Workers inherit a mask that leaves the process's signals to its own threads.
  void grow_to(int wanted) {
    if (workers_ >= wanted) return;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      for (; workers_ < wanted; ++workers_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {  // The threads that exist do the work.
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "tilewright");
    std::unique_lock lock(mutex_);
    while (true) {
      const auto found = std::ranges::find_if(jobs_, &Job::wants_help);
      if (found == jobs_.end()) {
        posted_.wait(lock);
        continue;
      }
      Job& job = **found;
      ++job.helpers;
      lock.unlock();
      job.take_part();
      lock.lock();
      if (--job.helpers == 0) left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable left_;
  std::vector<Job*> jobs_;
  int workers_ = 0;
};

// A pool is never destroyed, since its workers outlive static destructors. The child of a fork has none of
// those workers and may have inherited a held mutex, so it abandons its parent's pool and makes its own.
std::atomic<Pool*> current_pool = nullptr;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });

Pool& pool() {
  Pool* existing = current_pool.load();
  if (existing != nullptr) return *existing;
  auto fresh = std::make_unique<Pool>();
  return current_pool.compare_exchange_strong(existing, fresh.get()) ? *fresh.release() : *existing;
}

}  // namespace

int thread_count() {
  int64_t count = environment_count("TILEWRIGHT_NUM_THREADS").value_or(0);
  if (count == 0) {
    cpu_set_t allowed;
    const bool is_known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
    count = is_known ? CPU_COUNT(&allowed) : int64_t{std::thread::hardware_concurrency()};
  }
  return static_cast<int>(std::clamp<int64_t>(count, 1, most_threads));
}

void run_in_parallel(int64_t count, int threads, FunctionRef<void(int64_t, int64_t)> work) {
  if (count <= 0) return;
  if (count == 1 || threads <= 1) return work(0, count);
  Job job{.work = work, .count = count, .threads = static_cast<int>(std::min<int64_t>(threads, count))};
  pool().run(job);
}

}  // namespace tilewright::cpu
