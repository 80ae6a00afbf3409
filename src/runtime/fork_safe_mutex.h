#pragma once

#include <atomic>
#include <mutex>

namespace tilewright::runtime {

// A mutex that the child of a fork finds unlocked, though a thread of the parent held it.
//
// It is for tables of things that take long to build, so that a worker which is forked during a compile builds for
// itself instead of waiting for good. What it guards must change only by storing a finished value.
class ForkSafeMutex {
 public:
  ForkSafeMutex();

  void lock();
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
  std::atomic<int> generation_;  // Of the process that `mutex_` belongs to.
};

}  // namespace tilewright::runtime
