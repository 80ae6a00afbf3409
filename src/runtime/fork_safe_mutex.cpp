#include "runtime/fork_safe_mutex.h"

#include <pthread.h>

#include <memory>

namespace tilewright::runtime {
namespace {

// Both change only in a new child, while it has one thread.
int process_generation = 0;
std::mutex renewal;

[[maybe_unused]] const int generation_handler = pthread_atfork(nullptr, nullptr, [] {
  ++process_generation;
  std::construct_at(&renewal);
});

}  // namespace

ForkSafeMutex::ForkSafeMutex() : generation_(process_generation) {}

void ForkSafeMutex::lock() {
  if (generation_ != process_generation) {
    const std::lock_guard only_one(renewal);
    if (generation_ != process_generation) std::construct_at(&mutex_);
    generation_ = process_generation;
  }
  mutex_.lock();
}

}  // namespace tilewright::runtime
