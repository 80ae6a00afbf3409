// Declares the 950's vector intrinsics, with the operands that the PTO library passes them. Nothing here can run.
#pragma once

#include <concepts>
#include <cstdint>

#define AICORE
#define PTO_INTERNAL inline
#define __gm__
#define __ubuf__
#define __VEC_SCOPE__
#define __DAV_C310_VEC__

template <int bytes, int>
struct Float {
  Float() = default;
  Float(float);
  operator float() const;
  char bits[bytes];
};
using half = Float<2, 0>;
using bfloat16_t = Float<2, 1>;

template <typename Lane>
struct Vector {};
struct vector_bool {};
using vector_f32 = Vector<float>;
using vector_f16 = Vector<half>;
using vector_bf16 = Vector<bfloat16_t>;
using vector_f8e4m3 = Vector<Float<1, 0>>;
using vector_f8e5m2 = Vector<Float<1, 1>>;
using vector_f4e2m1x2 = Vector<Float<1, 2>>;
using vector_s8 = Vector<int8_t>;
using vector_s16 = Vector<int16_t>;
using vector_s32 = Vector<int32_t>;
using vector_s64 = Vector<int64_t>;
using vector_u8 = Vector<uint8_t>;
using vector_u16 = Vector<uint16_t>;
using vector_u32 = Vector<uint32_t>;

// clang-format off
enum Pattern { PAT_ALL, PAT_ALLF, PAT_H, PAT_Q, PAT_M3, PAT_M4, PAT_VL1, PAT_VL2, PAT_VL8 };
enum Load { NORM, BLK, BRC_B8, BRC_B16, BRC_B32, US_B8, US_B16, DS_B8, DS_B16, UNPK_B8, UNPK_B16, UNPK_B32, UNPK4_B8,
            E2B_B16, E2B_B32 };
enum PairLoad { DINTLV_B8, DINTLV_B16, DINTLV_B32 };
enum Store { NORM_B8, NORM_B16, NORM_B32, ONEPT_B8, ONEPT_B16, ONEPT_B32, PK_B16, PK_B32, PK4_B32 };
enum Mode { MODE_ZEROING, MODE_MERGING };
enum Round { ROUND_R, ROUND_A, ROUND_F, ROUND_C, ROUND_Z, ROUND_O };
enum Saturate { RS_ENABLE, RS_DISABLE };
enum Part { PART_EVEN, PART_ODD };
enum Quarter { PART_P0, PART_P1, PART_P2, PART_P3 };
enum Half { LOWER, HIGHER };
enum Position { POS_LOWEST, POS_HIGHEST };
enum Order { INC_ORDER, DEC_ORDER };
enum Stored { MODE_STORED, MODE_NO_STORED };
enum Update { POST_UPDATE };
enum Fence { VST_VLD };
enum Pipe { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_ALL };

using Mask = vector_bool;
template <typename T> using V = Vector<T>;
template <typename T> using Scalar = std::type_identity_t<T>;
template <typename T, typename U> concept AsWide = std::integral<T> && sizeof(T) == sizeof(U);

int get_block_idx(), get_subblockid();
void mem_bar(Fence), pipe_barrier(Pipe);
Mask pset_b8(Pattern), pset_b16(Pattern), pset_b32(Pattern);
Mask plt_b8(uint32_t&, Update), plt_b16(uint32_t&, Update), plt_b32(uint32_t&, Update);
using Logic = void(Mask&, Mask, Mask, Mask);
using Weave = void(Mask&, Mask&, Mask, Mask);
Logic pand, por, pxor, psel;
Weave pintlv_b8, pintlv_b16, pintlv_b32, pdintlv_b8, pdintlv_b16, pdintlv_b32;
void pnot(Mask&, Mask, Mask), ppack(Mask&, Mask, Half), punpack(Mask&, Mask, Half);
void plds(Mask&, uint32_t*, int, Load), psts(Mask, uint32_t*, int, Load);

template <typename T> void vlds(V<T>&, T*, int, Load);
template <typename T> void vlds(V<T>&, V<T>&, T*, int, PairLoad);
template <typename T> void vsts(V<T>, T*, int, Store, Mask);
template <typename T> void vsstb(V<T>, T*, int, Mask);
template <typename T, AsWide<T> I> void vgather2(V<T>&, T*, V<I>, Mask);
void vgather2(vector_u16&, uint8_t*, vector_u16, Mask);
template <typename T> void vgatherb(V<T>&, T*, vector_u32, Mask);
template <typename T, AsWide<T> I> void vscatter(V<T>, T*, V<I>, Mask);

#define UNARY(name) template <typename T> void name(V<T>&, V<T>, Mask, Mode = MODE_ZEROING);
#define BINARY(name) template <typename T> void name(V<T>&, V<T>, V<T>, Mask, Mode = MODE_ZEROING);
#define WITH_SCALAR(name) template <typename T> void name(V<T>&, V<T>, Scalar<T>, Mask, Mode = MODE_ZEROING);
#define COMPARE(name) template <typename T> void vcmp_##name(Mask&, V<T>, V<T>, Mask); \
                      template <typename T> void vcmps_##name(Mask&, V<T>, Scalar<T>, Mask);
#define SHIFT(name) template <std::integral T, AsWide<T> I> void name(V<T>&, V<T>, V<I>, Mask, Mode = MODE_ZEROING); \
                    template <std::integral T> void name##s(V<T>&, V<T>, int16_t, Mask, Mode = MODE_ZEROING);
#define CARRY(name) template <AsWide<int> T> void name(Mask&, V<T>&, V<T>, V<T>, Mask); \
                    template <AsWide<int> T> void name##s(Mask&, V<T>&, V<T>, V<T>, Mask, Mask);
UNARY(vabs) UNARY(vneg) UNARY(vrelu) UNARY(vnot) UNARY(vexp) UNARY(vln) UNARY(vsqrt)
UNARY(vcmax) UNARY(vcmin) UNARY(vcpadd) UNARY(vcgadd) UNARY(vcgmax) UNARY(vcgmin)
BINARY(vadd) BINARY(vsub) BINARY(vmul) BINARY(vdiv) BINARY(vmax) BINARY(vmin) BINARY(vand) BINARY(vor) BINARY(vxor)
BINARY(vabsdif) BINARY(vprelu) BINARY(vmula) BINARY(vmadd)
WITH_SCALAR(vadds) WITH_SCALAR(vmuls) WITH_SCALAR(vmaxs) WITH_SCALAR(vmins) WITH_SCALAR(vlrelu) WITH_SCALAR(vaxpy)
COMPARE(eq) COMPARE(ne) COMPARE(lt) COMPARE(le) COMPARE(gt) COMPARE(ge)
SHIFT(vshl) SHIFT(vshr) CARRY(vaddc) CARRY(vsubc)

template <typename T, typename U> void vcadd(V<T>&, V<U>, Mask, Mode);
template <typename T> void vmull(V<T>&, V<T>&, V<T>, V<T>, Mask);
void vexpdif(vector_f32&, vector_f32, vector_f32, Mask, Part);
template <typename T> void vbr(V<T>&, Scalar<T>);
template <typename T> void vdup(V<T>&, Scalar<T>, Mask, Mode);
template <typename T> void vdup(V<T>&, V<T>, Mask, Position, Mode);
template <typename T> void vci(V<T>&, Scalar<T>, Order);
template <typename T> void vsel(V<T>&, V<T>, V<T>, Mask);
template <typename T, AsWide<T> I> void vselr(V<T>&, V<T>, V<I>);
template <typename T> void vintlv(V<T>&, V<T>&, V<T>, V<T>);
template <typename T> void vdintlv(V<T>&, V<T>&, V<T>, V<T>);
template <typename T, typename U> requires(2 * sizeof(T) == sizeof(U)) void vpack(V<T>&, V<U>, Half);
template <typename T, typename U> requires(sizeof(T) == 2 * sizeof(U)) void vunpack(V<T>&, V<U>, Half);
template <typename T> void vsqz(V<T>&, V<T>, Mask, Stored);
template <typename T> void vusqz(V<T>&, Mask);

// From, to, and the controls of that pair.
#define CONVERT(from, to, ...) void vcvt(vector_##to&, vector_##from, Mask, __VA_ARGS__, Mode);
#define TO_FLOAT8(from, Place) CONVERT(from, f8e4m3, Round, Saturate, Place) CONVERT(from, f8e5m2, Round, Saturate, Place)
CONVERT(f32, s64, Round, Saturate, Part) CONVERT(f32, s32, Round, Saturate) CONVERT(f32, s16, Round, Saturate, Part)
CONVERT(f32, f16, Round, Saturate, Part) CONVERT(f32, bf16, Round, Saturate, Part) TO_FLOAT8(f32, Quarter)
CONVERT(f16, s32, Round, Part) CONVERT(f16, s16, Round, Saturate) CONVERT(f16, s8, Round, Saturate, Part)
CONVERT(f16, u8, Round, Saturate, Part) CONVERT(f16, bf16, Round) CONVERT(f16, f32, Part) TO_FLOAT8(f16, Part)
CONVERT(bf16, s32, Round, Saturate, Part) CONVERT(bf16, f16, Saturate, Round) CONVERT(bf16, f32, Part)
CONVERT(bf16, f4e2m1x2, Round, Quarter) TO_FLOAT8(bf16, Part)
CONVERT(f8e4m3, f32, Quarter) CONVERT(f8e5m2, f32, Quarter) CONVERT(f4e2m1x2, bf16, Quarter)
CONVERT(s8, f16, Part) CONVERT(s8, s16, Part) CONVERT(s8, s32, Quarter)
CONVERT(u8, f16, Part) CONVERT(u8, u16, Part) CONVERT(u8, u32, Quarter)
CONVERT(s16, f16, Round) CONVERT(s16, f32, Part) CONVERT(s16, s32, Part) CONVERT(s16, u32, Part)
CONVERT(s16, u8, Saturate, Part) CONVERT(u16, u32, Part) CONVERT(u16, u8, Saturate, Part)
CONVERT(s32, f32, Round) CONVERT(s32, s64, Part) CONVERT(s32, s16, Saturate, Part) CONVERT(s32, u16, Saturate, Part)
CONVERT(s32, u8, Saturate, Quarter) CONVERT(u32, s16, Saturate, Part) CONVERT(u32, u16, Saturate, Part)
CONVERT(u32, u8, Saturate, Quarter) CONVERT(s64, f32, Round, Part) CONVERT(s64, s32, Saturate, Part)

namespace pto {
template <typename T> struct RegTensor : Vector<T> {};
using MaskReg = Mask;
template <typename T, typename U> void DivPrecisionImpl(U&, U&, U&, MaskReg&);
template <typename T> void ExpPrecisionImpl(RegTensor<T>&, RegTensor<T>&, MaskReg&);
template <typename T> void LogPrecisionImpl(RegTensor<T>&, RegTensor<T>&, MaskReg&);
template <typename T, typename U> void SqrtFloatImpl(RegTensor<float>&, RegTensor<float>&, MaskReg&);
}  // namespace pto
// clang-format on
