// A compiled program, and the whole path of a call: convert, bind, allocate, launch.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <stdexcept>

#include "driver/compiled_program.h"
#include "driver/export_library.h"
#include "ir/text/printer.h"
#include "python/bindings.h"
#include "python/tensors.h"
#include "targets/cuda/launch/device.h"

namespace nb = nanobind;

namespace tilewright::python {
namespace {

using driver::CompiledProgram;
using runtime::Argument;

void read_real(nb::handle number, Argument& argument) {
  argument.kind = Argument::Kind::real;
  argument.real = PyFloat_AsDouble(number.ptr());
  if (argument.real == -1 && PyErr_Occurred() != nullptr) nb::raise_python_error();
}

void read_integer(nb::handle number, Argument& argument) {
  argument.kind = Argument::Kind::integer;
  int overflow = 0;
  argument.integer = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (overflow > 0) argument.integer = PyLong_AsUnsignedLongLong(number.ptr());
  argument.real = static_cast<double>(argument.integer);
  if (overflow == 0 || (overflow > 0 && PyErr_Occurred() == nullptr)) return;
  PyErr_Clear();
  argument.integer = __int128_t{1} << 64;  // It fits no integer type.
  argument.real = PyLong_AsDouble(number.ptr());
  if (PyErr_Occurred() == nullptr) return;
  PyErr_Clear();
  throw std::invalid_argument("is too large for any type");
}

void warn(const std::string& message) {
  if (PyErr_WarnEx(PyExc_UserWarning, message.c_str(), 1) != 0) nb::raise_python_error();
}

// torch is tracing a program, and wants the call recorded rather than run.
struct TracedTensor : std::runtime_error {
  TracedTensor() : std::runtime_error("a tensor that torch is tracing has no memory") {}
};

class Invocation {
 public:
  explicit Invocation(CompiledProgram& kernel) : kernel_(kernel), binder_(kernel.binder()) {}

  // Everything before the launch. It writes to no tensor.
  void bind(const nb::tuple& objects) {
    const std::optional<std::string> surplus = binder_.surplus(objects.size());
    surplus ? warn(*surplus) : binder_.check_count(objects.size());
    std::vector<Argument> arguments(binder_.argument_count());
    for (size_t position = 0; position < arguments.size(); ++position) {
      try {
        read(objects[position], arguments[position]);
      } catch (const std::invalid_argument& problem) {
        throw binder_.error(binder_.argument(position), problem.what());
      }
      if (arguments[position].kind == Argument::Kind::integer && takes_address(binder_.argument(position)))
        arguments[position].kind = Argument::Kind::address;
    }
    binding_ = binder_.bind(arguments);
    for (const std::string& warning : binding_.warnings) warn(warning);
    if (binding_.first_tensor) {
      like_ = objects[*binding_.first_tensor];
      framework_ = Framework::of(like_);
    } else {
      like_ = default_tensor(kernel_.is_for_cuda(), kernel_.for_ascend() != nullptr);
      framework_ = Framework::of(like_);
      if (framework_ == nullptr) throw TracedTensor();
      binding_.device = view_of(like_).device;
    }
    allocate();
  }

  void run(FunctionRef<void(const runtime::Binding&, void*)> launch) {
    void* stream = framework_->current_stream(like_, binding_.device);
    const nb::gil_scoped_release released;
    launch(binding_, stream);
    if (binding_.device.is_cuda() && must_finish_) cuda::synchronize(binding_.device.index, stream);
  }

  // One output comes bare, and several as a list.
  nb::object results() const {
    const std::vector<size_t>& slots = kernel_.program().results;
    if (slots.empty()) return nb::none();
    if (slots.size() == 1) return allocated_in(slots[0]);
    nb::list tensors;
    for (const size_t slot : slots) tensors.append(allocated_in(slot));
    return tensors;
  }

 private:
  // A `T.ptr` that the body gave a shape is a tensor by now. Only the tracer remembers how it was declared.
  bool takes_address(const runtime::Formal& formal) const {
    return formal.is_tensor() && nb::cast<bool>(nb::find(kernel_).attr("_is_pointer")(formal.name()));
  }

  void read(nb::handle object, Argument& argument) {
    if (object.is_none()) return;
    if (PyLong_CheckExact(object.ptr()) || PyBool_Check(object.ptr())) {
      read_integer(object, argument);
    } else if (PyFloat_CheckExact(object.ptr())) {
      read_real(object, argument);
    } else if (const Framework* framework = Framework::of(object)) {
      argument.kind = Argument::Kind::tensor;
      read_tensor(*framework, object, argument.tensor);
    } else {
      const nb::module_ frameworks = nb::module_::import_("tilewright._frameworks");
      if (nb::cast<bool>(frameworks.attr("is_traced")(object.type()))) throw TracedTensor();
      const nb::object number = frameworks.attr("as_number")(object);
      if (number.is_none()) {
        throw std::invalid_argument(
            format("has type {}, which is neither a tensor nor a number", nb::type_name(object.type()).c_str()));
      }
      read(number, argument);
    }
  }

  void read_tensor(const Framework& framework, nb::handle object, runtime::TensorView& view) {
    if (nb::object owner = framework.read(object, view); owner.is_valid()) owners_.push_back(std::move(owner));
    must_finish_ = must_finish_ || !framework.orders_its_streams();
  }

  runtime::TensorView view_of(nb::handle tensor) {
    const Framework* framework = Framework::of(tensor);
    if (framework == nullptr) throw binder_.error("allocated something that is not a tensor");
    runtime::TensorView view;
    read_tensor(*framework, tensor, view);
    return view;
  }

  void allocate() {
    allocated_.reserve(binding_.allocations.size());
    for (const runtime::Allocation& allocation : binding_.allocations) {
      const runtime::Formal& formal = binder_.formals()[allocation.slot];
      allocated_.push_back(
          framework_->allocate(like_, binding_.device, runtime::allocated_type(formal.type), allocation.geometry));
      const runtime::TensorView view = view_of(allocated_.back());
      // A subclass or a mode of the framework has a say in what comes back.
      const int64_t bytes = view.geometry.reach() * view.element_bits() / 8;
      if (view.device != binding_.device || bytes < binding_.bytes[allocation.slot] || view.is_read_only) {
        throw binder_.error(format("could not allocate `{}` in the framework of its arguments", formal.name()));
      }
      binding_.slots[allocation.slot] = view.address;
    }
  }

  const nb::object& allocated_in(size_t slot) const {
    const auto found = std::ranges::find(binding_.allocations, slot, &runtime::Allocation::slot);
    return allocated_[found - binding_.allocations.begin()];
  }

  CompiledProgram& kernel_;
  const runtime::Binder& binder_;
  runtime::Binding binding_;
  nb::object like_;  // The tensor whose framework, device and stream the call takes.
  Framework* framework_ = nullptr;
  bool must_finish_ = false;
  std::vector<nb::object> owners_;
  std::vector<nb::object> allocated_;
};

nb::tuple positional(const runtime::Binder& binder, const nb::tuple& leading, const nb::dict& keywords) {
  nb::list objects(leading);
  for (size_t position = leading.size(); position < binder.argument_count(); ++position) {
    const runtime::Formal& formal = binder.argument(position);
    if (!keywords.contains(formal.name().c_str())) throw binder.error(formal, "is missing");
    objects.append(keywords[formal.name().c_str()]);
  }
  if (objects.size() != leading.size() + keywords.size()) {
    throw binder.error(format("got an unknown or repeated keyword among {}", nb::str(keywords.keys()).c_str()));
  }
  return nb::tuple(objects);
}

nb::object call_with(CompiledProgram& kernel, const nb::tuple& given) {
  const driver::Mode mode = driver::Mode::from_environment();  // Under the GIL, which also guards `os.environ`.
  Invocation invocation(kernel);
  try {
    invocation.bind(given);
  } catch (const TracedTensor&) {
    return nb::module_::import_("tilewright._torch_compile").attr("call_traced")(nb::find(kernel), given);
  }
  invocation.run([&](const runtime::Binding& binding, void* stream) { kernel.launch(binding, stream, mode); });
  return invocation.results();
}

nb::object call(CompiledProgram& kernel, const nb::args& objects, const nb::kwargs& keywords) {
  if (keywords.empty()) return call_with(kernel, objects);
  return call_with(kernel, positional(kernel.binder(), objects, keywords));
}

nb::object interpret(CompiledProgram& kernel, const nb::tuple& objects, bool is_checked) {
  Invocation invocation(kernel);
  invocation.bind(objects);
  invocation.run([&](const runtime::Binding& binding, void* stream) { kernel.interpret(binding, stream, is_checked); });
  return invocation.results();
}

// A call without its launch.
nb::object allocate(CompiledProgram& kernel, const nb::tuple& objects) {
  Invocation invocation(kernel);
  invocation.bind(objects);
  return invocation.results();
}

// Lets Ctrl-C stop a simulation. Taking the GIL may mean waiting for another thread, so it is done rarely.
void handle_signals() {
  thread_local std::chrono::steady_clock::time_point last_look;
  const auto now = std::chrono::steady_clock::now();
  if (now - last_look < std::chrono::milliseconds(100)) return;
  last_look = now;
  const nb::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) nb::raise_python_error();
}

void compile(CompiledProgram* self, const ir::Program& traced, const std::vector<int64_t>& outputs,
             const ir::Options& options, const std::string& target_name) {
  ir::Program program = driver::with_options(driver::with_outputs(traced, outputs), options);
  const driver::Target target = driver::parse_target(target_name);
  const driver::Mode mode = driver::Mode::from_environment();
  const nb::gil_scoped_release released;
  new (self) CompiledProgram(std::move(program), target, mode, handle_signals);
}

// The header and the library's bytes. With no target's name, it is for the kernel's own.
nb::tuple export_library(const CompiledProgram& kernel, const std::string& name, const std::string& target_name) {
  driver::Target target{kernel.is_for_cuda(), kernel.architecture()};
  if (!target_name.empty()) {
    target = driver::parse_target(target_name);
    if (target.is_cuda) target.architecture = driver::architecture_of(target, driver::Mode::from_environment());
  }
  const driver::SharedLibrary library = [&] {
    const nb::gil_scoped_release released;
    return driver::export_library(kernel.program(), target, name);
  }();
  return nb::make_tuple(library.header, nb::bytes(library.binary.data(), library.binary.size()));
}

// For each parameter: its name, role, dtype, shape (None for a scalar) and strides. A size is a number or its text.
nb::list parameters(const CompiledProgram& kernel) {
  const auto sizes = [](const std::vector<runtime::Formula>& formulas) {
    nb::list values;
    for (const runtime::Formula& formula : formulas) {
      const std::optional<int64_t> number = ir::as_integer(formula.source);
      values.append(number ? nb::cast(*number) : nb::cast(to_string(formula.source)));
    }
    return values;
  };
  constexpr std::array roles{"argument", "output", "scratch", "symbol"};
  nb::list described;
  for (const runtime::Formal& formal : kernel.binder().formals()) {
    described.append(
        nb::make_tuple(formal.name(), roles.at(static_cast<size_t>(formal.parameter.role)), to_string(formal.type),
                       formal.is_tensor() ? nb::object(sizes(formal.shape)) : nb::none(), sizes(formal.strides)));
  }
  return described;
}

std::vector<size_t> written_slots(const CompiledProgram& kernel) {
  std::vector<size_t> slots;
  for (size_t slot = 0; slot < kernel.binder().formals().size(); ++slot) {
    if (kernel.binder().formals()[slot].is_written) slots.push_back(slot);
  }
  return slots;
}

void bind_settings(nb::module_& module) {
  nb::class_<ir::Options>(module, "Options")
      .def(nb::init())
      .def_rw("fast_math", &ir::Options::fast_math)
      .def_rw("implicit_barriers", &ir::Options::implicit_barriers)
      .def_rw("bounds_guards", &ir::Options::bounds_guards)
      .def_rw("tensors_may_overlap", &ir::Options::tensors_may_overlap)
      .def_rw("wide_indices", &ir::Options::wide_indices)
      .def_rw("compile_flags", &ir::Options::compile_flags)
      .def_rw("disabled", &ir::Options::disabled);
  nb::class_<cuda::KernelReport>(module, "KernelReport")
      .def_ro("name", &cuda::KernelReport::name)
      .def_ro("registers", &cuda::KernelReport::registers)
      .def_ro("spill_bytes", &cuda::KernelReport::spill_bytes)
      .def_ro("stack_bytes", &cuda::KernelReport::stack_bytes)
      .def_ro("notes", &cuda::KernelReport::notes);
  nb::class_<cuda::Binary>(module, "Binary")
      .def_prop_ro("cubin", [](const cuda::Binary& self) { return nb::bytes(self.cubin.data(), self.cubin.size()); })
      .def_ro("log", &cuda::Binary::log)
      .def_ro("kernels", &cuda::Binary::kernels);
}

}  // namespace

void bind_kernel(nb::module_& module) {
  bind_settings(module);
  nb::class_<CompiledProgram>(module, "Kernel")
      .def("__init__", compile)
      .def("__call__", call)
      .def("_call_with", call_with)
      .def("_interpret", interpret)
      .def("_allocate", allocate)
      .def("_parameters", parameters)
      .def("_export", export_library)
      .def("_results", [](const CompiledProgram& self) { return self.program().results; })
      .def("_written", written_slots)
      .def("_target",
           [](const CompiledProgram& self) {
             return self.is_for_cuda() ? to_string(self.architecture()) : self.for_ascend() ? "ascend" : "cpu";
           })
      .def("_traced_text", [](const CompiledProgram& self) { return to_string(self.program()); })
      .def(
          "_lowered_text",
          [](CompiledProgram& self) {
            return self.for_ascend() ? to_string(*self.for_ascend()) : to_string(self.lowered());
          },
          WithoutGil())
      .def("_source", &CompiledProgram::source, WithoutGil())
      .def("_ptx", &CompiledProgram::ptx, WithoutGil())
      .def("_binary", &CompiledProgram::binary, WithoutGil())
      .def("_compile_checked_forms", &CompiledProgram::compile_checked_forms, WithoutGil())
      .def("_prepare", [](CompiledProgram& self) {
        const driver::Mode mode = driver::Mode::from_environment();
        const nb::gil_scoped_release released;
        self.prepare(mode);
      });
}

}  // namespace tilewright::python
