// The device functions that do not depend on the program. See prelude.h.
#include "targets/cuda/emit/prelude.h"

namespace tilewright::cuda {

const std::string_view device_library = R"cuda(
template <typename To, typename From> TW_DEVICE To tw_bits(From value) { return *(To*)&value; }

// Lanes of BITS bits, from the low end of a word.
template <int BITS, typename... Lanes> TW_DEVICE u32 tw_pack(Lanes... lanes) {
  u32 word = 0, shift = 0;
  ((word |= (u32(lanes) & ((1u << BITS) - 1)) << shift, shift += BITS), ...);
  return word;
}

TW_DEVICE float tw_infinity() { return __uint_as_float(0x7f800000); }

TW_DEVICE float tw_nan() { return __uint_as_float(0x7fc00000); }

// Wraps.
template <typename T> TW_DEVICE T tw_add(T a, T b) { return T(u64(a) + u64(b)); }

// Wraps.
template <typename T> TW_DEVICE T tw_subtract(T a, T b) { return T(u64(a) - u64(b)); }

// Wraps.
template <typename T> TW_DEVICE T tw_multiply(T a, T b) { return T(u64(a) * u64(b)); }

template <typename T> TW_DEVICE T tw_floor_divide(T a, T b) { return a / b - (a % b != 0 && (a ^ b) < 0); }

template <typename T> TW_DEVICE T tw_floor_modulo(T a, T b) { return a % b + (a % b != 0 && (a ^ b) < 0 ? b : 0); }

// To float32, with the last bit set if anything was lost. A second rounding then acts as one.
template <typename T> TW_DEVICE float tw_round_to_odd(T value, float toward_zero) {
  return __uint_as_float(__float_as_uint(toward_zero) | (T(toward_zero) != value));
}

// From float32 to a small float with this exponent bias: nearest-even and saturating, for any number.
template <int BITS, int MANTISSA, int BIAS> TW_DEVICE u32 tw_encode(float value, float largest) {
  const float magnitude = fminf(fabsf(value), largest);
  const u32 exponent = max(__float_as_uint(magnitude) >> 23, u32(128 - BIAS));
  const u32 shifter = (exponent + 23 - MANTISSA) << 23;  // Adding it leaves the mantissa in the last bits.
  const u32 mantissa = __float_as_uint(__fadd_rn(magnitude, __uint_as_float(shifter))) - shifter;
  return (((exponent - (128 - BIAS)) << MANTISSA) + mantissa) | (__float_as_uint(value) >> 31 << (BITS - 1));
}

// Adds random bits to those that a small float drops, and drops them. Its subnormals are first lifted into
// the lowest normal binade, which has the same spacing.
template <int MANTISSA, int BIAS> TW_DEVICE float tw_round_stochastically(float value, u32 random) {
  const u32 dropped = (1u << (23 - MANTISSA)) - 1;
  const float lowest = __uint_as_float((128 - BIAS) << 23), lift = fabsf(value) < lowest ? lowest : 0.0f;
  const u32 bits = (__float_as_uint(__fadd_rz(fabsf(value), lift)) + (random & dropped)) & ~dropped;
  return isfinite(value) ? copysignf(__uint_as_float(bits) - lift, value) : value;
}

TW_DEVICE e4m3 tw_e4m3_from_float(float value) { return value != value ? 0x7f : tw_encode<8, 3, 7>(value, 448.0f); }

TW_DEVICE e5m2 tw_e5m2_from_float(float value) { return value != value ? 0x7f : tw_encode<8, 2, 15>(value, 57344.0f); }

// The code climbs in three straight ramps. Only one is ever partly climbed, and adding it to 2^23 rounds it. NaN gives 6.
TW_DEVICE e2m1 tw_e2m1_from_float(float value) {
  const float number = fminf(value, 6.0f), size = fabsf(number);
  float code = fmaf(__saturatef(size * 0.5f), 4.0f, 8388608.0f);
  code = fmaf(__saturatef(fmaf(size, 0.5f, -1.0f)), 2.0f, code);
  code = __fadd_rn(__saturatef(fmaf(size, 0.5f, -2.0f)), code);
  return __float_as_uint(code) | (__float_as_uint(number) >> 28 & 8);
}

TW_DEVICE e8m0 tw_e8m0_from_float(float value) {
  const u32 magnitude = __float_as_uint(value) & 0x7fffffff;
  if (magnitude > 0x7f800000) return 255;
  return magnitude <= 0x400000 ? 0 : min((magnitude + 0x400000) >> 23, 254u);
}

TW_DEVICE float tw_float_from_e8m0(e8m0 bits) {
  return bits == 255 ? tw_nan() : __uint_as_float(bits == 0 ? 0x400000 : u32(bits) << 23);
}

TW_DEVICE float tw_float_from_f16(f16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

TW_DEVICE float tw_float_from_bf16(bf16 bits) {
  float value;
  asm("mov.b32 %0, {0, %1};" : "=f"(value) : "h"(bits));
  return value;
}

TW_DEVICE f32x2 tw_f32x2_from_bf16x2(bf16x2 bits) {
  return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000)};
}

TW_DEVICE float tw_float_from_e5m2(e5m2 bits) { return tw_float_from_f16(bits << 8); }

// A float16 with the same fields differs only in its exponent bias.
TW_DEVICE float tw_float_from_e4m3(e4m3 bits) {
  return (bits & 0x7f) == 0x7f ? tw_nan() : tw_float_from_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0f;
}

// A float32 with the same fields differs only in its exponent bias. It may be subnormal, which fast math would flush.
TW_DEVICE float tw_float_from_e2m1(e2m1 bits) {
  float value;
  asm("mul.rn.f32 %0, %1, 0f7e800000;" : "=f"(value) : "f"(__uint_as_float(int(u32(bits) << 28) >> 6 & 0x81c00000)));
  return value;
}

TW_DEVICE e2m1x2 tw_cvt_rn_satfinite_e2m1x2_f32(float high, float low) {
  u16 pair;
  asm("{.reg .b8 t; cvt.rn.satfinite.e2m1x2.f32 t, %1, %2; mov.b16 %0, {t, 0};}" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

TW_DEVICE f16x2 tw_cvt_rn_f16x2_e2m1x2(u16 bits) {
  f16x2 pair;
  asm("{.reg .b8 t, u; mov.b16 {t, u}, %1; cvt.rn.f16x2.e2m1x2 %0, t;}" : "=r"(pair) : "h"(bits));
  return pair;
}

TW_DEVICE u32 tw_load_nibble(const u8* bytes, i64 index) { return bytes[index >> 1] >> (index & 1) * 4 & 15; }

TW_DEVICE void tw_store_own_nibble(u8* bytes, int index, u32 value) {
  const int shift = (index & 1) * 4;
  bytes[index >> 1] = (bytes[index >> 1] & ~(15 << shift)) | (value & 15) << shift;
}

// Another thread may be writing the byte's other half.
TW_DEVICE void tw_store_nibble(u8* bytes, i64 index, u32 value) {
  u8* const byte = bytes + (index >> 1);
  const u32 skip = u64(byte) & 3, shift = skip * 8 + (index & 1) * 4;
  atomicAnd((u32*)(byte - skip), ~((~value & 15) << shift));
  atomicOr((u32*)(byte - skip), (value & 15) << shift);
}

// An atomic that the hardware lacks, on BITS bits from bit `shift` of an address. Returns their old value.
template <typename Word, int BITS, Word COMBINE(Word, Word)>
TW_DEVICE Word tw_atomic_update(void* address, u32 shift, Word value) {
  const u32 skip = u64(address) % sizeof(Word);
  Word* const word = (Word*)((char*)address - skip);
  const Word mask = ~Word(0) >> (8 * sizeof(Word) - BITS);
  shift += 8 * skip;
  for (Word seen = *(volatile Word*)word;;) {
    const Word old = seen >> shift & mask, expected = seen;
    const Word updated = (seen & ~(mask << shift)) | (COMBINE(old, value) & mask) << shift;
    if (updated == seen || (seen = atomicCAS(word, expected, updated)) == expected) return old;
  }
}

TW_DEVICE void tw_sync_threads(u32 id, u32 count) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(count) : "memory"); }

TW_DEVICE void tw_arrive_threads(u32 id, u32 count) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(count) : "memory");
}

// For one thread of each block. A cooperative launch passes the address of a counter in two registers.
// The arrivals add up to the counter's top bit, which flips when the last block comes.
TW_DEVICE void tw_meet_other_blocks() {
  u32 high, low, before, now;
  asm("mov.u32 %0, %%envreg1; mov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
  const u64 counter = (u64(high) << 32 | low) + 4;
  const u32 others = gridDim.x * gridDim.y * gridDim.z - 1;
  const u32 share = (blockIdx.x | blockIdx.y | blockIdx.z) == 0 ? 0x80000000 - others : 1;
  asm volatile("atom.release.gpu.add.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(share) : "memory");
  do {
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
  } while ((before ^ now) >> 31 == 0);
}

template <typename T> TW_DEVICE u32 tw_match_all(u32 mask, T value) {
  int is_same;
  return __match_all_sync(mask, value, &is_same);
}

TW_DEVICE void tw_barrier_init(u32 barrier, u32 count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}

// Predicated, because a branch that one lane takes can cost a loop its uniform registers.
TW_DEVICE void tw_barrier_arrive(u32 barrier, bool condition = true) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared.b64 _, [%0];}"
               ::"r"(barrier), "r"(u32(condition)) : "memory");
}

TW_DEVICE void tw_barrier_expect_and_arrive(u32 barrier, u32 bytes, bool condition = true) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;}"
               ::"r"(barrier), "r"(bytes), "r"(u32(condition)) : "memory");
}

TW_DEVICE void tw_remote_barrier_arrive(u32 barrier, u32 block, bool condition = true) {
  asm volatile("{.reg .pred p; .reg .b32 a; setp.ne.u32 p, %2, 0; @p mapa.shared::cluster.u32 a, %0, %1;"
               " @p mbarrier.arrive.shared::cluster.b64 _, [a];}"
               ::"r"(barrier), "r"(block), "r"(u32(condition)) : "memory");
}

TW_DEVICE void tw_remote_barrier_expect_and_arrive(u32 barrier, u32 bytes, u32 block, bool condition = true) {
  asm volatile("{.reg .pred p; .reg .b32 a; setp.ne.u32 p, %3, 0; @p mapa.shared::cluster.u32 a, %0, %2;"
               " @p mbarrier.arrive.expect_tx.shared::cluster.b64 _, [a], %1;}"
               ::"r"(barrier), "r"(bytes), "r"(block), "r"(u32(condition)) : "memory");
}

TW_DEVICE void tw_barrier_expect(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

TW_DEVICE void tw_barrier_wait(u32 barrier, u32 parity) {
  u32 done;
  do {
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
  } while (!done);
}

TW_DEVICE void tw_barrier_poll(u32 barrier, u32 parity) {
  u32 done;
  do {
    asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
  } while (!done);
}

TW_DEVICE void tw_async_arrive(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

// Always true. Only the first lane may call it.
TW_DEVICE bool tw_elect_first_lane() {
  u32 is_elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 1; selp.u32 %0, 1, 0, p;}" : "=r"(is_elected));
  return is_elected;
}

struct alignas(64) tw_tensor_map { u64 opaque[16]; };

// `start` and `offset` count 16 bytes. The offset goes on the low word alone, where it cannot carry.
template <u32 MODE, u32 LEADING, u32 STRIDE> TW_DEVICE u64 tw_descriptor(u32 start, int offset) {
  return (start + (offset + (LEADING >> 4 << 16))) | u64(STRIDE >> 4 | MODE << 30) << 32;
}

// The C++ compiler does not know that wgmma is asynchronous: this ties registers to a point in the program.
template <int COUNT> TW_DEVICE void tw_pin(float* registers) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}

// The C++ compiler does not know that wgmma is asynchronous: this ties registers to a point in the program.
template <int COUNT> TW_DEVICE void tw_pin_words(u32* registers) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+r"(registers[i])::"memory");
}
)cuda";

}  // namespace tilewright::cuda
