// Advice to the caches.
#include "targets/cpu/emit/library.h"

namespace tilewright::cpu {

const std::string_view memory_helpers = R"c(
TW_INLINE void tw_prefetch(unsigned long address, int bytes) {
#pragma GCC unroll 8
  for (int at = 0; at < bytes; at += 64) __builtin_prefetch((const char *)(address + at), 0, 2);
}

// `to` is aligned to 16 bytes. Arm's processors notice for themselves that whole lines are being written.
TW_INLINE void tw_stream(void *to, const void *from, int bytes) {
  typedef float piece __attribute__((vector_size(16)));
  typedef float unaligned __attribute__((vector_size(16), aligned(1)));
#pragma GCC unroll 16
  for (int at = 0; at < bytes / 16; ++at) {
    const piece value = ((const unaligned *)from)[at];
#if !defined(__x86_64__)
    ((piece *)to)[at] = value;
#elif defined(__clang__)
    __builtin_nontemporal_store(value, (piece *)to + at);
#else
    __builtin_ia32_movntps((float *)((piece *)to + at), value);
#endif
  }
}
)c";

}  // namespace tilewright::cpu
