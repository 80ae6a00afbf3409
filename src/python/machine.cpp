// What the machine offers: devices, tool chains, plain GPU memory, and the disk cache.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "driver/compiled_program.h"
#include "driver/target.h"
#include "ir/diagnostic.h"
#include "python/bindings.h"
#include "python/device_array.h"
#include "runtime/cache.h"
#include "support/saturating.h"
#include "targets/cpu/cpu.h"

namespace nb = nanobind;

namespace tilewright::python {
namespace {

void make_device_array(DeviceArray* self, const std::vector<int64_t>& shape, const std::string& dtype, int device) {
  const std::optional<dlpack::DataType> type = runtime::parse_data_type(dtype);
  if (!type || type->bits < 8) throw ir::ArgumentError({}, "a device array cannot have dtype {}", dtype);
  runtime::TensorView view{.device = {dlpack::DeviceType::cuda, device}, .type = *type};
  for (const int64_t extent : shape) {
    if (extent < 0 || view.geometry.rank == runtime::max_rank) {
      throw ir::ArgumentError({}, "a device array cannot have shape ({})", join(shape));
    }
    view.geometry.extents[view.geometry.rank++] = extent;
  }
  view.geometry.make_dense();
  new (self) DeviceArray(view, static_cast<size_t>(saturating_multiply(view.geometry.count(), type->bits / 8)));
}

void bind_device_array(nb::module_& module) {
  nb::class_<DeviceArray>(module, "DeviceArray")
      .def("__init__", make_device_array)
      .def_prop_ro("shape",
                   [](const DeviceArray& self) {
                     const std::span<const int64_t> shape = self.view().geometry.shape();
                     return std::vector<int64_t>(shape.begin(), shape.end());
                   })
      .def_prop_ro("dtype", [](const DeviceArray& self) { return to_string(self.view().type); })
      .def_prop_ro("device", [](const DeviceArray& self) { return self.memory().device(); })
      .def("write",
           [](const DeviceArray& self, const nb::bytes& bytes) {
             const cuda::DeviceMemory& memory = self.memory();
             if (bytes.size() != memory.bytes()) {
               throw ir::ArgumentError({}, "the array holds {} bytes, not {}", memory.bytes(), bytes.size());
             }
             cuda::copy_to_device(memory.device(), memory.address(), bytes.data(), bytes.size());
           })
      .def("read", [](const DeviceArray& self) {
        const cuda::DeviceMemory& memory = self.memory();
        std::string bytes(memory.bytes(), '\0');
        cuda::copy_to_host(memory.device(), bytes.data(), memory.address(), bytes.size());
        return nb::bytes(bytes.data(), bytes.size());
      });
}

void bind_devices(nb::module_& module) {
  nb::class_<cuda::Device>(module, "Device")
      .def_ro("name", &cuda::Device::name)
      .def_ro("processors", &cuda::Device::processors)
      .def_ro("memory_bytes", &cuda::Device::memory_bytes)
      .def_ro("l2_bytes", &cuda::Device::l2_bytes)
      .def_prop_ro("architecture", [](const cuda::Device& self) { return self.target.architecture; });
  nb::class_<cuda::LibraryStatus>(module, "LibraryStatus")
      .def_ro("path", &cuda::LibraryStatus::path)
      .def_ro("version", &cuda::LibraryStatus::version)
      .def_ro("problem", &cuda::LibraryStatus::problem);
  nb::class_<cpu::Description>(module, "CpuDescription")
      .def_ro("compiler", &cpu::Description::compiler)
      .def_ro("problem", &cpu::Description::problem)
      .def_ro("vectors", &cpu::Description::vectors)
      .def_ro("threads", &cpu::Description::threads);
  module.def("add_package_folders", cuda::add_package_folders);
  module.def("devices", [] { return cuda::devices(); }, WithoutGil());
  module.def("driver_status", cuda::driver_status, WithoutGil());
  module.def("nvrtc_status", cuda::nvrtc_status, WithoutGil());
  module.def("describe_cpu", cpu::describe, WithoutGil());
  module.def("shared_capacity", [](int architecture) { return cuda::Target{architecture}.shared_capacity(); });
  module.def("time_on_device", [](int device, const nb::callable& work) {
    return cuda::time_on_device(device, nullptr, [&] { work(); });
  });
  module.def("resolve_target", [](const std::string& text) -> std::string {
    const driver::Target target = driver::parse_target(text);
    if (target.is_ascend) return "ascend";
    return target.is_cuda ? to_string(architecture_of(target, driver::Mode::from_environment())) : "cpu";
  });
  module.def("optimizations", &driver::optimizations);
  module.def("is_checking", [] { return driver::Mode::from_environment().is_checked; });
}

void bind_cache(nb::module_& module) {
  nb::class_<runtime::CacheUsage>(module, "CacheUsage")
      .def_ro("entries", &runtime::CacheUsage::entries)
      .def_ro("bytes", &runtime::CacheUsage::bytes)
      .def_ro("capacity", &runtime::CacheUsage::capacity);
  module.def("cache_directory", runtime::cache_directory);
  module.def("cache_usage", runtime::cache_usage);
  module.def("clear_cache", runtime::clear_cache);
  module.def("is_cache_enabled", runtime::is_cache_enabled);
  module.def("set_cache_enabled", runtime::set_cache_enabled);
  module.def("cached_bytes", [](const std::string& subject, const nb::bytes& key, const nb::callable& build) {
    const runtime::CacheKey whole_key{.tool_chain = subject, .source = {key.c_str(), key.size()}};
    std::string entry;
    {
      const nb::gil_scoped_release release;
      entry = runtime::cached_binary(whole_key, [&] {
        const nb::gil_scoped_acquire gil;
        const auto built = nb::cast<nb::bytes>(build());
        return std::string(built.c_str(), built.size());
      });
    }
    return nb::bytes(entry.data(), entry.size());
  });
}

}  // namespace

void bind_machine(nb::module_& module) {
  bind_devices(module);
  bind_device_array(module);
  bind_cache(module);
}

}  // namespace tilewright::python
