#include "targets/cuda/launch/device.h"

#include <atomic>

#include "ir/diagnostic.h"
#include "targets/cuda/launch/libraries.h"

namespace tilewright::cuda {
namespace {

int device_handle(int index) {
  int handle = 0;
  check(driver().device(&handle, index), "find a device");
  return handle;
}

Device describe_device(int index) {
  const int handle = device_handle(index);
  const auto attribute = [&](abi::DeviceAttribute which) {
    int value = 0;
    check(driver().device_attribute(&value, which, handle), "describe a device");
    return value;
  };
  std::array<char, 256> name{};
  check(driver().device_name(name.data(), name.size() - 1, handle), "name a device");
  size_t memory = 0;
  check(driver().device_memory(&memory, handle), "measure a device's memory");
  return {.name = name.data(),
          .target = {10 * attribute(abi::DeviceAttribute::major) + attribute(abi::DeviceAttribute::minor)},
          .processors = attribute(abi::DeviceAttribute::processors),
          .memory_bytes = static_cast<int64_t>(memory),
          .l2_bytes = attribute(abi::DeviceAttribute::l2_bytes)};
}

// Retained for the life of the process. Two threads that race here get the same handle.
abi::Handle primary_context(int device) {
  device_at(device);
  static std::vector<std::atomic<abi::Handle>> contexts(devices().size());
  abi::Handle context = contexts[device].load(std::memory_order_acquire);
  if (context == nullptr) {
    check(driver().retain_primary_context(&context, device_handle(device)), "create its context");
    contexts[device].store(context, std::memory_order_release);
  }
  return context;
}

class Event {
 public:
  Event() { check(driver().create_event(&handle_, 0), "create an event"); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() { destroy_(handle_); }

  abi::Handle handle() const { return handle_; }

 private:
  decltype(abi::Driver::destroy_event) destroy_ = driver().destroy_event;
  abi::Handle handle_ = nullptr;
};

}  // namespace

const std::vector<Device>& devices() {
  static const std::vector<Device> all = [] {
    std::vector<Device> found;
    int count = 0;
    if (driver_status().is_available()) check(driver().device_count(&count), "count the devices");
    found.reserve(count);
    for (int index = 0; index < count; ++index) found.push_back(describe_device(index));
    return found;
  }();
  return all;
}

const Device& device_at(int index) {
  if (index >= 0 && index < std::ssize(devices())) return devices()[index];
  driver();  // If it is missing, that is the better message.
  throw ir::DeviceError({}, "there is no GPU {}: the driver sees {}", index, devices().size());
}

ContextScope::ContextScope(int device) {
  abi::Handle wanted = primary_context(device);
  check(driver().current_context(&previous_), "find the current context");
  has_switched_ = previous_ != wanted;
  if (has_switched_) check(driver().set_context(wanted), "make its context current");
}

// NOLINTNEXTLINE(bugprone-exception-escape): `driver` throws only if it is missing, and the constructor used it.
ContextScope::~ContextScope() {
  if (has_switched_) driver().set_context(previous_);
}

DeviceMemory::DeviceMemory(int device, size_t bytes) : device_(device), bytes_(bytes) {
  const ContextScope context(device);
  abi::Address address = 0;
  if (bytes > 0) check(driver().allocate(&address, bytes), format("allocate {} bytes", bytes));
  address_ = address;
}

DeviceMemory::~DeviceMemory() {
  try {
    const ContextScope context(device_);
    if (address_ != 0) driver().free(address_);
  } catch (const ir::DeviceError&) {
    // The driver has shut down, and has taken the memory with it.
  }
}

void copy_to_device(int device, uint64_t destination, const void* source, size_t bytes, void* stream) {
  const ContextScope context(device);
  if (bytes > 0) check(driver().copy_to_device(destination, source, bytes, stream), "copy from the host");
  synchronize(device, stream);
}

void copy_to_host(int device, void* destination, uint64_t source, size_t bytes, void* stream) {
  const ContextScope context(device);
  if (bytes > 0) check(driver().copy_to_host(destination, source, bytes, stream), "copy to the host");
  synchronize(device, stream);
}

void synchronize(int device, void* stream) {
  const ContextScope context(device);
  check(driver().synchronize_stream(stream), "finish its work");
}

double time_on_device(int device, void* stream, FunctionRef<void()> work) {
  const ContextScope context(device);
  const Event start;
  const Event end;
  check(driver().record_event(start.handle(), stream), "record an event");
  work();
  check(driver().record_event(end.handle(), stream), "record an event");
  check(driver().synchronize_event(end.handle()), "finish its work");
  float milliseconds = 0;
  check(driver().elapsed_time(&milliseconds, start.handle(), end.handle()), "time its work");
  return milliseconds;
}

}  // namespace tilewright::cuda
