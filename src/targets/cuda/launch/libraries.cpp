#include "targets/cuda/launch/libraries.h"

#include <dlfcn.h>
#include <sys/stat.h>

#include <mutex>

#include "ir/diagnostic.h"
#include "support/environment.h"

namespace tilewright::cuda {
namespace {

constexpr int oldest_major = 12;
constexpr int newest_major = 13;

template <typename Functions>
struct Library {
  Functions functions;
  LibraryStatus status;
  std::string hint;
  int release = 0;

  void fail(const std::string& problem, std::string remedy) {
    hint = std::move(remedy);
    status.problem = problem;
  }
  const Functions& get() const {
    if (!status.is_available()) throw ir::DeviceError({}, "{}", status.problem).hint("{}", hint);
    return functions;
  }
  LibraryStatus report() const {
    return {status.path, release == 0 ? "" : format("{}.{}", release / 100, release % 100),
            status.is_available() ? "" : format("{}: {}", status.problem, hint)};
  }
};

struct PackageFolders {
  std::mutex mutex;
  std::vector<std::string> paths;
};

PackageFolders& package_folders() {
  static PackageFolders folders;
  return folders;
}

// Where NVIDIA's wheels and toolkits may have put `component`: folders that hold "lib" and "include".
std::vector<std::string> installations(int major, std::string_view component) {
  std::vector<std::string> roots;
  const std::lock_guard lock(package_folders().mutex);
  for (const std::string& folder : package_folders().paths) {
    roots.push_back(major >= 13 ? format("{}/nvidia/cu{}", folder, major) : format("{}/nvidia/{}", folder, component));
  }
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    if (std::string root = environment_text(variable); !root.empty()) roots.push_back(std::move(root));
  }
  roots.insert(roots.end(), {format("/usr/local/cuda-{}", major), "/usr/local/cuda", "/opt/cuda", "/usr"});
  return roots;
}

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

int64_t file_size(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_size : -1;
}

std::string path_of(void* function) {
  Dl_info info{};
  return dladdr(function, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

// Leaves the name of the last symbol that it could not find in `missing`.
#define TILEWRIGHT_RESOLVE(name, symbol, parameters)                                                   \
  library.functions.name = reinterpret_cast<decltype(library.functions.name)>(dlsym(handle, #symbol)); \
  if (library.functions.name == nullptr) missing = #symbol;

Library<abi::Driver> open_driver() {
  Library<abi::Driver> library;
  void* handle = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    library.fail(
        "the NVIDIA driver (libcuda.so.1) was not found",
        "install a driver of release 525 or newer from nvidia.com/drivers, or pass host tensors to run on the CPU");
    return library;
  }
  const char* missing = nullptr;
  TILEWRIGHT_DRIVER_FUNCTIONS(TILEWRIGHT_RESOLVE)
  if (int version = 0; library.functions.version != nullptr && library.functions.version(&version) == 0) {
    library.release = version / 1000 * 100 + version % 1000 / 10;
    library.status.path = path_of(reinterpret_cast<void*>(library.functions.version));
  }
  if (missing != nullptr) {
    library.fail(format("the NVIDIA driver is too old: it lacks {}", missing), "install release 525 or newer");
  }
  return library;
}

// Opening does not initialise it, so compiling never touches a GPU and a process may still fork.
const Library<abi::Driver>& opened_driver() {
  static const Library<abi::Driver> library = open_driver();
  return library;
}

std::string describe_error(abi::Result result) {
  const abi::Driver& functions = opened_driver().functions;
  const char* name = nullptr;
  const char* text = nullptr;
  if (functions.error_name(result, &name) != 0 || functions.error_text(result, &text) != 0)
    return format("error {}", result);
  return format("{} ({})", text, name);
}

const Library<abi::Driver>& initialized_driver() {
  static const Library<abi::Driver> library = [] {
    Library<abi::Driver> opened = opened_driver();
    const abi::Result result = opened.status.is_available() ? opened.functions.initialize(0) : 0;
    if (result != 0) {
      opened.fail("the NVIDIA driver could not start: " + describe_error(result),
                  result == abi::no_device
                      ? "check that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES names it"
                      : "check that nvidia-smi works, and that this process is no fork of one that used CUDA");
    }
    return opened;
  }();
  return library;
}

void* find_nvrtc(int major) {
  const std::string name = format("libnvrtc.so.{}", major);
  if (void* loaded = dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD)) return loaded;
  for (const std::string& root : installations(major, "cuda_nvrtc")) {
    for (const char* folder : {"lib", "lib64"}) {
      if (void* handle = dlopen(format("{}/{}/{}", root, folder, name).c_str(), RTLD_NOW | RTLD_LOCAL)) return handle;
    }
  }
  return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
}

Library<abi::Nvrtc> open_nvrtc() {
  Library<abi::Nvrtc> library;
  // A driver loads code from any compiler of its own major release or an older one.
  const int driver_major = opened_driver().release / 100;
  const int best_major = driver_major == oldest_major ? oldest_major : newest_major;
  const std::string remedy = format("pip install nvidia-cuda-nvrtc{}, or set CUDA_HOME to a CUDA {} toolkit",
                                    best_major == oldest_major ? "-cu12" : "", best_major);
  void* handle = nullptr;
  for (int major = best_major; major >= oldest_major && handle == nullptr; --major) handle = find_nvrtc(major);
  if (handle == nullptr) {
    library.fail(format("NVRTC (libnvrtc.so.{}), which compiles for NVIDIA GPUs, was not found", best_major), remedy);
    return library;
  }
  const char* missing = nullptr;
  TILEWRIGHT_NVRTC_FUNCTIONS(TILEWRIGHT_RESOLVE)
  if (missing != nullptr) {
    library.fail(format("NVRTC is damaged or too old: it lacks {}", missing), remedy);
    return library;
  }
  int major = 0;
  int minor = 0;
  library.functions.version(&major, &minor);
  library.release = major * 100 + minor;
  library.status.path = path_of(reinterpret_cast<void*>(library.functions.version));
  // NVRTC opens this by name alone, and some releases do not look beside themselves.
  dlopen(format("{}/libnvrtc-builtins.so.{}.{}", folder_of(library.status.path), major, minor).c_str(),
         RTLD_NOW | RTLD_LOCAL);
  return library;
}

const Library<abi::Nvrtc>& opened_nvrtc() {
  static const Library<abi::Nvrtc> library = open_nvrtc();
  return library;
}

}  // namespace

void add_package_folders(const std::vector<std::string>& folders) {
  const std::lock_guard lock(package_folders().mutex);
  package_folders().paths.insert(package_folders().paths.end(), folders.begin(), folders.end());
}

LibraryStatus driver_status() { return initialized_driver().report(); }
LibraryStatus nvrtc_status() { return opened_nvrtc().report(); }

const abi::Driver& driver() { return initialized_driver().get(); }
const abi::Nvrtc& nvrtc() { return opened_nvrtc().get(); }

void check(abi::Result result, std::string_view doing) {
  if (result != 0) throw ir::DeviceError({}, "the GPU failed to {}: {}", doing, describe_error(result));
}

int nvrtc_release() {
  nvrtc();
  return opened_nvrtc().release;
}

// The version leaves out the patch level, so the file's size stands in for that.
std::string nvrtc_identity() { return format("nvrtc {} {}", nvrtc_release(), file_size(opened_nvrtc().status.path)); }

std::string header_folder() {
  const int major = nvrtc_release() / 100;
  std::vector<std::string> roots = installations(major, "cuda_runtime");
  roots.insert(roots.begin(), folder_of(opened_nvrtc().status.path) + "/..");
  for (const std::string& root : roots) {
    if (file_size(root + "/include/cuda_fp8.h") > 0) return root + "/include";
  }
  throw ir::DeviceError({}, "this program's pasted CUDA source needs cuda_fp16.h and its kin, which were not found")
      .hint("pip install nvidia-cuda-runtime{}, or set CUDA_HOME to a CUDA {} toolkit",
            major == oldest_major ? "-cu12" : "", major);
}

}  // namespace tilewright::cuda
