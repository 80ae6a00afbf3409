// SIMT threads as host threads. The vendor's model has none, so this checks only how Tilewright shares the work out.
#pragma once

#include <barrier>
#include <cmath>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#define __simt_vf__
#define __simt_callee__
#define LAUNCH_BOUND(threads)

namespace cce {

struct dim3 {
  int x;
};
inline thread_local std::barrier<>* team = nullptr;
inline std::mutex atomics;

}  // namespace cce

inline thread_local cce::dim3 threadIdx;

namespace cce {

template <auto function, typename... Arguments>
void async_invoke(dim3 threads, Arguments... arguments) {
  std::barrier<> barrier(threads.x);
  std::vector<std::jthread> running;
  for (int thread = 0; thread < threads.x; ++thread) {
    running.emplace_back([&, thread] {
      threadIdx.x = thread;
      team = &barrier;
      function(arguments...);
    });
  }
}

template <typename Value, typename Update>
Value atomically(Value* place, Update update) {
  const std::scoped_lock lock(atomics);
  return std::exchange(*place, update(*place));
}

}  // namespace cce

inline void asc_syncthreads() { cce::team->arrive_and_wait(); }
auto asc_atomic_add(auto* place, auto value) {
  return cce::atomically(place, [&](auto old) { return old + value; });
}
auto asc_atomic_max(auto* place, auto value) {
  return cce::atomically(place, [&](auto old) { return value > old ? value : old; });
}
