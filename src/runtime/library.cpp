#include "runtime/library.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>

#include "ir/diagnostic.h"

namespace tilewright::runtime {
namespace {

// dlopen returns the library that it has already loaded from the same path, and descriptors' numbers are reused.
// Keeping them open would run out of descriptors, so a serial number is spelled in path elements that mean nothing.
std::string unique_path(int file) {
  static std::atomic<uint64_t> serial = 0;
  std::string path = "/proc/self/fd/./";
  for (uint64_t bits = ++serial; bits != 0; bits /= 2) path += bits % 2 != 0 ? "./" : ".//";
  return path + std::to_string(file);
}

}  // namespace

Library::Library(const std::string& bytes) {
  const int file = memfd_create("tilewright-kernel", MFD_CLOEXEC);
  if (file < 0 || write(file, bytes.data(), bytes.size()) != std::ssize(bytes)) {
    const std::string reason = std::generic_category().message(errno);
    close(file);
    throw ir::DeviceError({}, "cannot load a compiled kernel: {}", reason);
  }
  handle_ = dlopen(unique_path(file).c_str(), RTLD_NOW | RTLD_LOCAL);
  close(file);
  if (handle_ == nullptr) throw ir::DeviceError({}, "cannot load a compiled kernel: {}", dlerror());
}

Library::~Library() { dlclose(handle_); }

void* Library::find(const std::string& symbol) const {
  void* address = dlsym(handle_, symbol.c_str());
  if (address == nullptr) throw ir::DeviceError({}, "the compiled kernel lacks {}", symbol);
  return address;
}

}  // namespace tilewright::runtime
