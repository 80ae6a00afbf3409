// Reading and making the tensors of torch, NumPy and anything else that speaks DLPack.
//
// The common cases never leave C++. Python's side of this, tilewright._frameworks, is asked once about each type
// and dtype, and does the rare cases.
#pragma once

#include <nanobind/nanobind.h>

#include <deque>

#include "runtime/argument.h"

namespace tilewright::python {

// How to deal with the objects of one Python type. Everything here needs the GIL.
class Framework {
 public:
  // Null if the object is not a tensor.
  static Framework* of(nanobind::handle object);

  // Returns what keeps the memory alive, if the object itself does not. Throws std::invalid_argument, with the
  // rest of a sentence about the object, if it cannot be read.
  nanobind::object read(nanobind::handle object, runtime::TensorView& view) const;

  // A new tensor on `device`, which is that of `like`. `type` is a name from `runtime::allocated_type`.
  nanobind::object allocate(nanobind::handle like, dlpack::Device device, const std::string& type,
                            const runtime::Geometry& geometry);

  void* current_stream(nanobind::handle like, dlpack::Device device) const;

  // If not, its streams are unknown, and a launch has to be complete before the call returns.
  bool orders_its_streams() const { return kind_ != Kind::other; }

 private:
  enum class Kind : uint8_t { numpy, torch, device_array, other };

  struct Allocator {
    std::string type;
    nanobind::object general;
    nanobind::object direct;  // See `direct_allocator` in Python.
  };

  Framework(nanobind::handle type, std::string_view kind);
  const Allocator& allocator(nanobind::handle like, const std::string& type);

  nanobind::object type_;
  Kind kind_ = Kind::other;
  const dlpack::ExchangeApi* exchange_ = nullptr;
  std::deque<Allocator> allocators_;
};

// An empty tensor that stands for the framework and the device of a call that passes no tensor.
nanobind::object default_tensor(bool prefers_cuda, bool prefers_npu);

}  // namespace tilewright::python
