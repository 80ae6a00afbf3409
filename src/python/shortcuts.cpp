// The base class of jitted functions. It serves a call that repeats an earlier one's form without running any Python.
//
// The subclass keeps its list `_shortcuts`, whose entries tilewright._shortcuts describes, and takes every other call
// in its method `_call`. The list is Python's so that the garbage collector sees the kernels in it.
#include <bit>
#include <stdexcept>
#include <vector>

#include "python/bindings.h"
#include "python/tensors.h"

namespace nb = nanobind;

namespace tilewright::python {
namespace {

nb::handle item(nb::handle tuple, size_t index) { return PyTuple_GetItem(tuple.ptr(), static_cast<Py_ssize_t>(index)); }
size_t size(nb::handle tuple) { return static_cast<size_t>(PyTuple_Size(tuple.ptr())); }
int64_t number(nb::handle tuple, size_t index) { return PyLong_AsLongLong(item(tuple, index).ptr()); }

// Unlike `==`, this tells 1 from 1.0 and True, and 0.0 from -0.0.
bool means_the_same(nb::handle known, nb::handle given) {
  if (known.is(given)) return true;
  if (!known.type().is(given.type())) return false;
  if (PyFloat_CheckExact(known.ptr())) {
    return std::bit_cast<uint64_t>(PyFloat_AsDouble(known.ptr())) ==
           std::bit_cast<uint64_t>(PyFloat_AsDouble(given.ptr()));
  }
  if (PyLong_CheckExact(known.ptr()) || PyUnicode_CheckExact(known.ptr())) return known.equal(given);
  if (!PyTuple_CheckExact(known.ptr()) || size(known) != size(given)) return false;
  for (size_t index = 0; index < size(known); ++index) {
    if (!means_the_same(item(known, index), item(given, index))) return false;
  }
  return true;
}

bool has_extent(nb::handle tensor, size_t axis, int64_t extent) {
  const Framework* framework = tensor.is_none() ? nullptr : Framework::of(tensor);
  if (framework == nullptr) return false;
  runtime::TensorView view;
  try {
    framework->read(tensor, view);
  } catch (const std::invalid_argument&) {
    return false;
  }
  return axis < view.geometry.rank && view.geometry.extents[axis] == extent;
}

// Set with the module, and never released.
struct KernelMethods {
  nb::handle call_name;
  nb::handle call;
  nb::handle call_with;
} kernel_methods;

// `_call_with` skips the packing of arguments that `__call__` takes, so it serves unless that has been replaced.
nb::object run_kernel(nb::handle kernel, nb::handle arguments) {
  const bool is_usual = nb::getattr(kernel.type(), kernel_methods.call_name).is(kernel_methods.call);
  return is_usual ? kernel_methods.call_with(kernel, arguments) : kernel(*arguments);
}

class Call {
 public:
  Call(nb::handle positional, nb::handle keywords) : positional_(positional), positional_count_(size(positional)) {
    PyObject* name = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t place = 0; keywords.is_valid() && PyDict_Next(keywords.ptr(), &place, &name, &value) != 0;)
      keywords_.emplace_back(name, value);
  }

  // Invalid if the shortcut is for another form of call.
  nb::object take(nb::handle shortcut) const {
    enum Field : uint8_t { positional_count, names, fixed, extents, order, defaults, kernel };
    if (std::cmp_not_equal(number(shortcut, positional_count), positional_count_) ||
        !has_names(item(shortcut, names)) || !has_fixed(item(shortcut, fixed)) ||
        !has_extents(item(shortcut, extents))) {
      return {};
    }
    if (item(shortcut, order).is_none()) return nb::borrow(item(shortcut, kernel));
    return run_kernel(item(shortcut, kernel), gather(item(shortcut, order), item(shortcut, defaults)));
  }

 private:
  nb::handle value(size_t index) const {
    return index < positional_count_ ? item(positional_, index) : keywords_.at(index - positional_count_).second;
  }

  bool has_names(nb::handle names) const {
    bool matches = size(names) == keywords_.size();
    for (size_t index = 0; matches && index < keywords_.size(); ++index)
      matches = means_the_same(item(names, index), keywords_[index].first);
    return matches;
  }

  bool has_fixed(nb::handle fixed) const {
    for (size_t index = 0; index < size(fixed); ++index) {
      const nb::handle entry = item(fixed, index);
      if (!means_the_same(item(entry, 1), value(number(entry, 0)))) return false;
    }
    return true;
  }

  bool has_extents(nb::handle extents) const {
    for (size_t index = 0; index < size(extents); ++index) {
      const nb::handle entry = item(extents, index);
      if (!has_extent(value(number(entry, 0)), number(entry, 1), number(entry, 2))) return false;
    }
    return true;
  }

  nb::object gather(nb::handle order, nb::handle defaults) const {
    nb::object arguments = nb::steal(PyTuple_New(static_cast<Py_ssize_t>(size(order))));
    if (!arguments.is_valid()) nb::raise_python_error();
    for (size_t index = 0; index < size(order); ++index) {
      const nb::handle argument = item(order, index).is_none() ? item(defaults, index) : value(number(order, index));
      PyTuple_SetItem(arguments.ptr(), static_cast<Py_ssize_t>(index), argument.inc_ref().ptr());
    }
    return arguments;
  }

  nb::handle positional_;
  size_t positional_count_;
  std::vector<std::pair<nb::handle, nb::handle>> keywords_;
};

PyObject* dispatch(PyObject* self, PyObject* positional, PyObject* keywords) noexcept {
  static PyObject* const shortcuts_name = PyUnicode_InternFromString("_shortcuts");
  static PyObject* const call_name = PyUnicode_InternFromString("_call");
  try {
    const Call given(positional, keywords);
    const nb::object shortcuts = nb::getattr(self, shortcuts_name);
    for (Py_ssize_t index = 0; index < PyList_Size(shortcuts.ptr()); ++index) {
      nb::object result = given.take(nb::borrow(PyList_GetItem(shortcuts.ptr(), index)));
      if (result.is_valid()) return result.release().ptr();
    }
    return PyObject_Call(nb::getattr(self, call_name).ptr(), positional, keywords);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

}  // namespace

void bind_shortcuts(nb::module_& module) {
  const nb::object kernel = module.attr("Kernel");
  kernel_methods = {PyUnicode_InternFromString("__call__"), nb::getattr(kernel, "__call__").release(),
                    nb::getattr(kernel, "_call_with").release()};
  static std::array slots{PyType_Slot{Py_tp_call, reinterpret_cast<void*>(&dispatch)}, PyType_Slot{0, nullptr}};
  static PyType_Spec specification{
      .name = "tilewright._core.Dispatcher", .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, .slots = slots.data()};
  const nb::object type = nb::steal(PyType_FromSpec(&specification));
  if (!type.is_valid()) nb::raise_python_error();
  module.attr("Dispatcher") = type;
}

}  // namespace tilewright::python
