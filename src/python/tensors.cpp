#include "python/tensors.h"

#include <nanobind/stl/string.h>

#include <deque>
#include <stdexcept>

#include "python/device_array.h"
#include "support/format.h"
#include "targets/cuda/launch/device.h"

namespace nb = nanobind;

namespace tilewright::python {
namespace {

// The start of NumPy's array object. Its C API reads these fields inline, so they are fixed across its versions.
struct NumpyArray {
  static constexpr int writeable = 0x400;

  PyObject head;
  char* data;
  int rank;
  const Py_ssize_t* shape;
  const Py_ssize_t* strides;  // In bytes.
  PyObject* base;
  PyObject* dtype;
  int flags;
};

nb::object helper(const char* name) { return nb::module_::import_("tilewright._frameworks").attr(name); }

void check_rank(int rank) {
  if (rank >= 0 && static_cast<size_t>(rank) <= runtime::max_rank) return;
  throw std::invalid_argument(format("has {} dimensions, and the limit is {}", rank, runtime::max_rank));
}

dlpack::DataType numpy_type(nb::handle dtype) {
  // Never destroyed, like the list of frameworks: the interpreter is gone by the time static objects are.
  static auto& known = *new std::vector<std::pair<nb::object, dlpack::DataType>>;
  constexpr size_t most_known = 64;
  for (const auto& [candidate, type] : known) {
    if (candidate.is(dtype)) return type;
  }
  const std::string name = nb::str(dtype).c_str();  // With a foreign byte order this is no name of ours.
  const std::optional<dlpack::DataType> type = runtime::parse_data_type(name);
  if (!type) throw std::invalid_argument(format("has dtype {}, which kernels cannot use", name));
  if (type->bits < 8) {
    throw std::invalid_argument(format("has one {} to a byte; pack two to a byte, low nibble first, in uint8", name));
  }
  if (known.size() < most_known) known.emplace_back(nb::borrow(dtype), *type);
  return *type;
}

void read_numpy(nb::handle object, runtime::TensorView& view) {
  const auto& array = *reinterpret_cast<const NumpyArray*>(object.ptr());
  check_rank(array.rank);
  view.address = reinterpret_cast<uint64_t>(array.data);
  view.type = numpy_type(array.dtype);
  view.is_read_only = (array.flags & NumpyArray::writeable) == 0;
  view.geometry.rank = static_cast<size_t>(array.rank);
  const int64_t bytes = view.element_bits() / 8;
  for (int axis = 0; axis < array.rank; ++axis) {
    if (array.strides[axis] % bytes != 0 && array.shape[axis] > 1) {
      throw std::invalid_argument("has a stride that is not a whole number of elements");
    }
    view.geometry.extents[axis] = array.shape[axis];
    view.geometry.steps[axis] = array.strides[axis] / bytes;
  }
}

void read_dlpack(const dlpack::Tensor& tensor, runtime::TensorView& view) {
  check_rank(tensor.rank);
  runtime::read_tensor(tensor, view);
}

// The capsule is not marked as used, so its own destructor releases the tensor.
void read_capsule(nb::handle capsule, runtime::TensorView& view) {
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    read_dlpack(*static_cast<const dlpack::Tensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor")), view);
    return;
  }
  const auto* held = static_cast<dlpack::VersionedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
  if (held == nullptr) nb::raise_python_error();
  if (held->version.major != 1) throw std::invalid_argument(format("uses DLPack version {}", held->version.major));
  read_dlpack(held->tensor, view);
  view.is_read_only = (held->flags & (dlpack::VersionedTensor::read_only | dlpack::VersionedTensor::copied)) != 0;
}

const dlpack::ExchangeApi* find_exchange(nb::handle type) {
  constexpr const char* name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  const auto* exchange = static_cast<const dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), name));
  while (exchange != nullptr && exchange->version.major != 1) exchange = exchange->older;
  return exchange != nullptr && exchange->borrow != nullptr ? exchange : nullptr;
}

// torch keeps the imaginary part of a conjugate as a view with a pending negation, of which DLPack says nothing.
// Such a view skips the real parts, so a tensor with a dense axis is spared the question.
void refuse_pending_negation(nb::handle tensor, const runtime::Geometry& geometry) {
  for (size_t axis = geometry.rank; axis-- > 0;) {
    if (geometry.extents[axis] > 1 && geometry.steps[axis] == 1) return;
  }
  if (!nb::cast<bool>(tensor.attr("is_neg")())) return;
  throw std::invalid_argument("is a view that torch has yet to negate; pass its `resolve_neg()`");
}

nb::tuple to_tuple(std::span<const int64_t> numbers) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(static_cast<Py_ssize_t>(numbers.size())));
  if (!tuple.is_valid()) nb::raise_python_error();
  Py_ssize_t index = 0;
  for (const int64_t number : numbers) PyTuple_SetItem(tuple.ptr(), index++, nb::int_(number).release().ptr());
  return tuple;
}

}  // namespace

Framework::Framework(nb::handle type, std::string_view kind) : type_(nb::borrow(type)), exchange_(find_exchange(type)) {
  if (kind == "numpy") kind_ = Kind::numpy;
  if (kind == "torch") kind_ = Kind::torch;
  if (kind == "device_array") kind_ = Kind::device_array;
}

Framework* Framework::of(nb::handle object) {
  static auto& known = *new std::deque<Framework>;
  const nb::handle type = object.type();
  for (Framework& framework : known) {
    if (framework.type_.is(type)) return &framework;
  }
  const nb::object kind = helper("kind_of")(type);
  if (kind.is_none()) return nullptr;
  return &known.emplace_back(Framework(type, nb::cast<std::string>(kind)));
}

nb::object Framework::read(nb::handle object, runtime::TensorView& view) const {
  if (kind_ == Kind::numpy) {
    read_numpy(object, view);
    return {};
  }
  if (kind_ == Kind::device_array) {
    view = nb::cast<const DeviceArray&>(object).view();
    return {};
  }
  try {
    nb::object capsule;
    if (kind_ == Kind::torch && exchange_ != nullptr) {
      dlpack::Tensor tensor{};
      if (exchange_->borrow(object.ptr(), &tensor) != 0) nb::raise_python_error();
      read_dlpack(tensor, view);
    } else {
      capsule = helper("export")(object);
      read_capsule(capsule, view);
    }
    if (kind_ == Kind::torch) refuse_pending_negation(object, view.geometry);
    return capsule;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const std::string reason = nb::str(error.value()).c_str();
    throw std::invalid_argument(format("does not share its memory: {}", reason.substr(0, reason.find('\n'))));
  }
}

nb::object Framework::allocate(nb::handle like, dlpack::Device device, const std::string& type,
                               const runtime::Geometry& geometry) {
  const nb::tuple shape = to_tuple(geometry.shape());
  if (kind_ == Kind::torch) {
    const Allocator& known = allocator(like, type);
    const nb::tuple strides = to_tuple(geometry.strides());
    if (device.is_cuda() && !known.direct.is_none()) {
      const auto direct = nb::borrow<nb::tuple>(known.direct);
      if (cuda::devices().size() == 1 || nb::cast<int>(direct[0]()) == device.index)
        return direct[1](shape, strides, direct[2]);
    }
    return known.general(like, shape, strides);
  }
  if (!geometry.is_dense()) return helper("allocate_strided")(like, type, shape, to_tuple(geometry.strides()));
  return kind_ == Kind::numpy ? allocator(like, type).general(shape) : helper("allocate")(like, type, shape);
}

const Framework::Allocator& Framework::allocator(nb::handle like, const std::string& type) {
  for (const Allocator& known : allocators_) {
    if (known.type == type) return known;
  }
  allocators_.push_back({type, helper("allocator")(like, type), helper("direct_allocator")(like, type)});
  return allocators_.back();
}

void* Framework::current_stream(nb::handle like, dlpack::Device device) const {
  if (device == dlpack::Device{} || kind_ != Kind::torch) return nullptr;
  if (exchange_ == nullptr || device.is_npu()) return PyLong_AsVoidPtr(helper("torch_stream")(like).ptr());
  void* stream = nullptr;
  if (exchange_->current_stream(device.type, device.index, &stream) != 0) nb::raise_python_error();
  return stream;
}

nb::object default_tensor(bool prefers_cuda, bool prefers_npu) {
  return helper("default_tensor")(prefers_cuda, prefers_npu);
}

}  // namespace tilewright::python
