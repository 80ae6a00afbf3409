// What the CPU model lacks: launches, and flags between the cores of a group. Each core is a thread.
#pragma once

#include <array>
#include <cstring>
#include <memory>
#include <semaphore>
#include <thread>

namespace stand_in {

inline thread_local int core = 0;  // The cube, or one of the two vector cores.

struct Flag : std::counting_semaphore<> {
  Flag() : counting_semaphore(0) {}
};
// The cube hears the second vector core from 16 on.
inline std::unique_ptr<std::array<std::array<Flag, 32>, 3>> flags;

template <typename Entry>
void launch(int groups, const Entry& entry) {
  for (int group = 0; group < groups; ++group) {
    flags = std::make_unique<decltype(flags)::element_type>();
    std::array<std::jthread, 3> cores;
    for (int index = 0; index < 3; ++index) {
      cores[index] = std::jthread([&, index] {
        core = index;
        pto::cpu_sim::set_execution_context(group, index == 2, 2);
        auto& memory = pto::NPUMemoryModel::Instance();
        memory.Initialize(pto::NPUArch::A5);
        std::memset(memory.GetUBBase(), 0xFF, memory.GetSizes()[0]);
        entry();
      });
    }
  }
}

}  // namespace stand_in

inline void set_intra_block(int, int id) {
  using namespace stand_in;
  (core == 0 ? (*flags)[1 + id / 16][id % 16] : (*flags)[0][id + 16 * (core - 1)]).release();
}
inline void wait_intra_block(int, int id) { (*stand_in::flags)[stand_in::core][id].acquire(); }
inline void ffts_cross_core_sync(int pipe, int message) {
  assert((message >> 4 & 3) == 2);
  set_intra_block(pipe, message >> 8);
  if (stand_in::core == 0) set_intra_block(pipe, (message >> 8) + 16);
}
inline void wait_flag_dev(int id) {
  wait_intra_block(0, id);
  if (stand_in::core == 0) wait_intra_block(0, id + 16);
}

inline int rtGetC2cCtrlAddr(uint64_t*, uint32_t*) { return 0; }
inline void set_ffts_base_addr(uint64_t) {}
inline void trap() { std::abort(); }
#define dcci(...)
#define dsb(...)
