// The parts of DLPack's binary interface, major version 1, that Tilewright reads.
#pragma once

#include <cstdint>

namespace tilewright::dlpack {

// torch_npu's tensors have the type that DLPack leaves to extensions.
enum class DeviceType : int32_t { cpu = 1, cuda = 2, cuda_host = 3, npu = 12, cuda_managed = 13 };

struct Device {
  DeviceType type = DeviceType::cpu;
  int32_t index = 0;

  bool operator==(const Device&) const = default;
  bool is_cuda() const { return type == DeviceType::cuda; }
  bool is_npu() const { return type == DeviceType::npu; }
};

enum class TypeCode : uint8_t {
  signed_integer = 0,
  unsigned_integer = 1,
  ieee_float = 2,
  bfloat = 4,
  complex = 5,
  boolean = 6,
  float8_e4m3fn = 10,
  float8_e5m2 = 12,
  float8_e8m0fnu = 14,
  float4_e2m1fn = 17,
};

struct DataType {
  TypeCode code;
  uint8_t bits;
  uint16_t lanes;

  bool operator==(const DataType&) const = default;
};

struct Tensor {
  void* data;
  Device device;
  int32_t rank;
  DataType type;
  int64_t* shape;
  int64_t* strides;  // In elements. Null means dense and row-major.
  uint64_t byte_offset;
};

struct Version {
  uint32_t major;
  uint32_t minor;
};

// What a capsule named "dltensor_versioned" holds. One named "dltensor" starts with a bare Tensor.
struct VersionedTensor {
  static constexpr uint64_t read_only = 1;
  static constexpr uint64_t copied = 2;

  Version version;
  void* owner;
  void (*release)(VersionedTensor*);
  uint64_t flags;
  Tensor tensor;
};

// What a tensor type's `__dlpack_c_exchange_api__` holds. The functions return 0, or set a Python error.
struct ExchangeApi {
  Version version;
  const ExchangeApi* older;
  void* allocate;
  void* export_owned;
  void* import_owned;
  int (*borrow)(void* object, Tensor* tensor);  // May be null.
  int (*current_stream)(DeviceType type, int32_t index, void** stream);
};

}  // namespace tilewright::dlpack
