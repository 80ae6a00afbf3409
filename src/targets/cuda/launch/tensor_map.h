#pragma once

#include "runtime/host_expression.h"
#include "targets/cuda/emit/signature.h"
#include "targets/cuda/launch/abi.h"

namespace tilewright::cuda {

// The index of the parameter that holds this buffer's storage, if one does.
std::optional<size_t> parameter_of(const ir::Buffer& buffer, const ir::Program& program);

// Makes one tensor map from each call's addresses, shapes and strides.
class TensorMapEncoder {
 public:
  TensorMapEncoder(const TensorMap& map, const ir::Program& program);

  // Whether TMA can address the tensor: it has elements, and its start and rows are 16-byte aligned.
  bool accepts(std::span<const uint64_t> slots) const { return measure(slots).has_value(); }
  // Needs a current context. Throws an ArgumentError unless `accepts`.
  void encode(std::span<const uint64_t> slots, abi::EncodedTensorMap& encoded) const;
  // The `tw_map` of c_launcher.cpp.
  std::string c_initializer(const ir::Program& program) const;

 private:
  static constexpr size_t max_rank = 5;

  // Here and below, the innermost axis is first, and four-bit elements count in pairs.
  struct Geometry {
    std::array<uint64_t, max_rank> extents{};
    std::array<uint64_t, max_rank> stride_bytes{};
  };
  struct Axis {
    runtime::HostExpression extent;
    runtime::HostExpression stride;
  };

  std::optional<Geometry> measure(std::span<const uint64_t> slots) const;

  ir::Buffer tensor_;
  size_t slot_;
  std::vector<Axis> axes_;
  std::array<uint32_t, max_rank> box_{};
  abi::Swizzle swizzle_;
  abi::ElementType element_type_;
  int64_t element_bits_;
};

}  // namespace tilewright::cuda
