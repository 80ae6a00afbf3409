// What a caller passes, before it has been compared with any parameter.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "ir/type.h"
#include "runtime/dlpack.h"

namespace tilewright::runtime {

inline constexpr size_t max_rank = 16;

struct Geometry {
  size_t rank = 0;
  std::array<int64_t, max_rank> extents{};
  std::array<int64_t, max_rank> steps{};  // In elements.

  std::span<const int64_t> shape() const { return {extents.data(), rank}; }
  std::span<const int64_t> strides() const { return {steps.data(), rank}; }

  void make_dense();
  bool is_empty() const;
  bool is_dense() const;  // Strides that no index can use, as on an axis of extent 1, do not count.
  int64_t count() const;  // Of elements. This and `reach` saturate.
  int64_t reach() const;  // Elements from the first to one past the last. No stride is negative.
};

struct TensorView {
  uint64_t address = 0;
  dlpack::Device device;
  dlpack::DataType type{};
  Geometry geometry;
  bool is_read_only = false;

  int64_t element_bits() const { return int64_t{type.bits} * type.lanes; }
};

// `tensor.rank` is at most `max_rank`. Pinned memory counts as the host's, and managed memory as its GPU's.
void read_tensor(const dlpack::Tensor& tensor, TensorView& view);

struct Argument {
  enum class Kind : uint8_t { none, integer, real, tensor, address };  // An address is in `integer`.

  Kind kind = Kind::none;
  __int128_t integer = 0;  // Wide enough to tell every int64 and uint64 from what fits neither.
  double real = 0;         // Set for integers too.
  TensorView tensor;
};

dlpack::DataType to_dlpack(ir::Scalar scalar);
// By the name that the language, NumPy and torch share.
std::optional<dlpack::DataType> parse_data_type(std::string_view name);

}  // namespace tilewright::runtime

namespace tilewright::dlpack {

std::string to_string(DataType type);
std::string to_string(Device device);  // As torch writes it.

}  // namespace tilewright::dlpack
