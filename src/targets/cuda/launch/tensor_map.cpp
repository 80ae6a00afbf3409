#include "targets/cuda/launch/tensor_map.h"

#include <bit>

#include "runtime/c_interface.h"
#include "support/integer.h"
#include "targets/cuda/launch/libraries.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t alignment = 16;
constexpr int64_t extent_limit = int64_t{1} << 31;  // Coordinates are int32.
constexpr int64_t stride_limit = int64_t{1} << 40;

// Only a reducing store looks at more than the size.
abi::ElementType element_type(ir::Type type) {
  using enum abi::ElementType;
  if (type == ir::Scalar::int32) return int32;
  if (type == ir::Scalar::int64) return int64;
  if (type == ir::Scalar::float16) return float16;
  if (type == ir::Scalar::bfloat16) return bfloat16;
  if (type == ir::Scalar::float32) return float32;
  if (type == ir::Scalar::float64) return float64;
  if (type.bits() > 64) ir::internal_error("TMA cannot move elements of {}", type);
  return type.bits() <= 8 ? uint8 : type.bits() == 16 ? uint16 : type.bits() == 32 ? uint32 : uint64;
}

}  // namespace

std::optional<size_t> parameter_of(const ir::Buffer& buffer, const ir::Program& program) {
  for (size_t index = 0; index < program.parameters.size(); ++index) {
    if (program.parameters[index].buffer == ir::storage_of(buffer)) return index;
  }
  return std::nullopt;
}

TensorMapEncoder::TensorMapEncoder(const TensorMap& map, const ir::Program& program)
    : tensor_(map.tensor),
      slot_(parameter_of(map.tensor, program).value_or(program.parameters.size())),
      swizzle_(static_cast<abi::Swizzle>(std::countr_zero(static_cast<uint64_t>(map.swizzle / alignment)))),
      element_type_(element_type(map.tensor->element)),
      element_bits_(map.tensor->element.bits()) {
  const size_t rank = tensor_->shape.size();
  if (slot_ == program.parameters.size() || rank == 0 || rank > max_rank || map.box.size() != rank) {
    ir::internal_error("{} cannot have a tensor map", tensor_->name);
  }
  const std::vector<ir::Expr> strides = ir::strides_of(tensor_);
  for (size_t axis = rank; axis-- > 0;) {
    box_[axes_.size()] = map.box[axis];
    axes_.push_back({{tensor_->shape[axis], program}, {strides[axis], program}});
  }
  if (element_bits_ == 4) box_[0] /= 2;
}

std::optional<TensorMapEncoder::Geometry> TensorMapEncoder::measure(std::span<const uint64_t> slots) const {
  if (slots[slot_] == 0 || slots[slot_] % alignment != 0) return std::nullopt;
  Geometry geometry;
  int64_t spanned_bytes = 0;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    int64_t extent = axes_[axis].extent.evaluate(slots);
    if (extent < 1 || extent > extent_limit) return std::nullopt;
    // The stride of an axis with one element means nothing and may be anything, but the driver checks it too.
    const int64_t stride = extent == 1 ? 1 : axes_[axis].stride.evaluate(slots);
    if (stride < 0 || stride >= stride_limit) return std::nullopt;
    int64_t bytes = ceil_divide(stride * element_bits_, 8);
    if (axis == 0) {
      if (stride != 1 || extent * element_bits_ % 8 != 0) return std::nullopt;
      if (element_bits_ == 4) extent /= 2;
    } else {
      if (extent == 1) bytes = round_up(spanned_bytes, alignment);
      if (bytes % alignment != 0 || bytes >= stride_limit) return std::nullopt;
    }
    if (__builtin_mul_overflow(bytes, extent, &spanned_bytes)) return std::nullopt;
    geometry.extents[axis] = extent;
    geometry.stride_bytes[axis] = bytes;
  }
  return geometry;
}

void TensorMapEncoder::encode(std::span<const uint64_t> slots, abi::EncodedTensorMap& encoded) const {
  static constexpr std::array<uint32_t, max_rank> unit_steps{1, 1, 1, 1, 1};
  const std::optional<Geometry> geometry = measure(slots);
  if (!geometry) {
    throw ir::ArgumentError(tensor_->span, "the bulk copies of this kernel cannot address {}", tensor_->name)
        .hint("pass a tensor that is not empty, with a contiguous last axis, whose start and rows are 16-byte aligned");
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a device address as a pointer.
  void* const start = reinterpret_cast<void*>(slots[slot_]);
  check(driver().encode_tensor_map(&encoded, element_type_, axes_.size(), start, geometry->extents.data(),
                                   &geometry->stride_bytes[1], box_.data(), unit_steps.data(), abi::Interleave::none,
                                   swizzle_, abi::Promotion::bytes128, abi::Fill::zeros),
        "encode a tensor map");
}

std::string TensorMapEncoder::c_initializer(const ir::Program& program) const {
  const std::vector<ir::Expr> strides = ir::strides_of(tensor_);
  std::string axes;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    const size_t declared = axes_.size() - 1 - axis;
    axes += format("{{{}, {}, {}}}, ", box_[axis], runtime::c_expression(tensor_->shape[declared], program),
                   runtime::c_expression(strides[declared], program));
  }
  return format("{{tw_slots[{}], {}, {}, {}, {}, {{{}}}}}", slot_, static_cast<int>(element_type_),
                static_cast<int>(swizzle_), element_bits_, axes_.size(), axes);
}

}  // namespace tilewright::cuda
