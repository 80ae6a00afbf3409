// Lets the module link until the CUDA emitter and launcher exist. Delete this file then.
#include "targets/cuda/launch/compile.h"
#include "targets/cuda/launch/device.h"
#include "targets/cuda/launch/executable.h"

namespace tilewright::cuda {

[[noreturn]] static void missing() { throw ir::DeviceError({}, "this build has no CUDA launcher"); }

struct Variants::State {};
[[gnu::weak]] Variants::Variants(Lowering) {}
[[gnu::weak]] Variants::~Variants() = default;
[[gnu::weak]] const ir::Program& Variants::lowered(const Target&, Variant) { missing(); }
[[gnu::weak]] Variant Variants::choose(const Target&, std::span<const uint64_t>) { missing(); }
[[gnu::weak]] Source emit(const ir::Program&, const Target&) { missing(); }
[[gnu::weak]] Binary compile_binary(const Source&, const ir::Options&, const Target&) { missing(); }
[[gnu::weak]] std::string compile_ptx(const Source&, const ir::Options&, const Target&) { missing(); }
[[gnu::weak]] std::unique_ptr<runtime::Executable> make_executable(std::shared_ptr<Variants>, std::optional<Target>) {
  missing();
}
[[gnu::weak]] void add_package_folders(const std::vector<std::string>&) {}
[[gnu::weak]] LibraryStatus driver_status() { return {.problem = "this build has no CUDA launcher"}; }
[[gnu::weak]] LibraryStatus nvrtc_status() { return driver_status(); }
[[gnu::weak]] const std::vector<Device>& devices() {
  static const std::vector<Device> none;
  return none;
}
[[gnu::weak]] DeviceMemory::DeviceMemory(int, size_t) { missing(); }
[[gnu::weak]] DeviceMemory::~DeviceMemory() = default;
[[gnu::weak]] void copy_to_device(int, uint64_t, const void*, size_t, void*) { missing(); }
[[gnu::weak]] void copy_to_host(int, void*, uint64_t, size_t, void*) { missing(); }
[[gnu::weak]] void synchronize(int, void*) { missing(); }
[[gnu::weak]] double time_on_device(int, void*, FunctionRef<void()>) { missing(); }

}  // namespace tilewright::cuda
