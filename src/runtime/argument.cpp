#include "runtime/argument.h"

#include <algorithm>

#include "support/format.h"
#include "support/saturating.h"

namespace tilewright::runtime {

void Geometry::make_dense() {
  int64_t step = 1;
  for (size_t axis = rank; axis-- > 0;) {
    steps[axis] = step;
    step = saturating_multiply(step, std::max<int64_t>(extents[axis], 1));
  }
}

bool Geometry::is_empty() const { return std::ranges::find(shape(), 0) != shape().end(); }

bool Geometry::is_dense() const {
  int64_t step = 1;
  for (size_t axis = rank; axis-- > 0;) {
    if (extents[axis] != 1 && steps[axis] != step) return is_empty();
    step = saturating_multiply(step, extents[axis]);
  }
  return true;
}

int64_t Geometry::count() const {
  int64_t product = 1;
  for (const int64_t extent : shape()) product = saturating_multiply(product, extent);
  return product;
}

int64_t Geometry::reach() const {
  if (is_empty()) return 0;
  int64_t end = 1;
  for (size_t axis = 0; axis < rank; ++axis) {
    end = saturating_add(end, saturating_multiply(extents[axis] - 1, steps[axis]));
  }
  return end;
}

void read_tensor(const dlpack::Tensor& tensor, TensorView& view) {
  using enum dlpack::DeviceType;
  view.address = reinterpret_cast<uint64_t>(tensor.data) + tensor.byte_offset;
  view.device = tensor.device;
  if (view.device.type == cuda_managed) view.device.type = cuda;
  if (view.device.type == cuda_host || view.device.type == cpu) view.device = {};
  view.type = tensor.type;
  Geometry& geometry = view.geometry;
  geometry.rank = static_cast<size_t>(tensor.rank);
  std::copy_n(tensor.shape, geometry.rank, geometry.extents.begin());
  if (tensor.strides == nullptr) {
    geometry.make_dense();
  } else {
    std::copy_n(tensor.strides, geometry.rank, geometry.steps.begin());
  }
}

dlpack::DataType to_dlpack(ir::Scalar scalar) {
  using dlpack::TypeCode;
  const ir::Type type(scalar);
  const auto with_code = [&](TypeCode code) {
    return dlpack::DataType{code, static_cast<uint8_t>(type.scalar_bits()), 1};
  };
  switch (scalar) {
    case ir::Scalar::boolean: return {TypeCode::boolean, 8, 1};
    case ir::Scalar::bfloat16: return with_code(TypeCode::bfloat);
    case ir::Scalar::float8_e4m3fn: return with_code(TypeCode::float8_e4m3fn);
    case ir::Scalar::float8_e5m2: return with_code(TypeCode::float8_e5m2);
    case ir::Scalar::float8_e8m0fnu: return with_code(TypeCode::float8_e8m0fnu);
    case ir::Scalar::float4_e2m1fn: return with_code(TypeCode::float4_e2m1fn);
    default:
      if (type.is_float()) return with_code(TypeCode::ieee_float);
      return with_code(type.is_unsigned() ? TypeCode::unsigned_integer : TypeCode::signed_integer);
  }
}

std::optional<dlpack::DataType> parse_data_type(std::string_view name) {
  const std::optional<ir::Type> type = ir::parse_type(name);
  if (!type || type->lanes != 1) return std::nullopt;
  return to_dlpack(type->scalar);
}

}  // namespace tilewright::runtime

namespace tilewright::dlpack {

std::string to_string(DataType type) {
  for (int number = 0; number < static_cast<int>(ir::Scalar::pointer); ++number) {
    const auto scalar = static_cast<ir::Scalar>(number);
    if (runtime::to_dlpack(scalar) == DataType{type.code, type.bits, 1}) return to_string(ir::Type(scalar, type.lanes));
  }
  if (type.code == TypeCode::complex) return format("complex{}", int{type.bits});
  return format("another {}-bit type (DLPack code {})", int{type.bits}, static_cast<int>(type.code));
}

std::string to_string(Device device) {
  if (device.type == DeviceType::cpu) return "cpu";
  if (device.is_cuda()) return format("cuda:{}", device.index);
  if (device.is_npu()) return format("npu:{}", device.index);
  return format("a device of DLPack type {}", static_cast<int>(device.type));
}

}  // namespace tilewright::dlpack
