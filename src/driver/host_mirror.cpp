#include "driver/host_mirror.h"

#include <algorithm>

#include "ir/ops.h"
#include "ir/traverse.h"
#include "targets/cuda/launch/device.h"

namespace tilewright::driver {
namespace {

constexpr uint64_t kept_alignment = 256;

// A stretch of device memory that holds one tensor, or several that overlap.
struct Mirror {
  uint64_t begin = 0;
  uint64_t end = 0;
  bool is_written = false;
  std::vector<size_t> slots;
  std::vector<std::byte> storage;

  std::byte* data() { return storage.data() + (begin - reinterpret_cast<uint64_t>(storage.data())) % kept_alignment; }
};

std::vector<Mirror> plan_mirrors(const runtime::Binder& binder, const runtime::Binding& binding) {
  std::vector<size_t> slots;
  for (size_t slot = 0; slot < binding.slots.size(); ++slot) {
    if (binding.bytes[slot] > 0) slots.push_back(slot);
  }
  std::ranges::sort(slots, {}, [&](size_t slot) { return binding.slots[slot]; });
  std::vector<Mirror> mirrors;
  for (const size_t slot : slots) {
    const uint64_t address = binding.slots[slot];
    if (mirrors.empty() || address >= mirrors.back().end) mirrors.push_back({.begin = address});
    Mirror& mirror = mirrors.back();
    mirror.end = std::max(mirror.end, address + static_cast<uint64_t>(binding.bytes[slot]));
    mirror.is_written = mirror.is_written || binder.formals()[slot].is_written;
    mirror.slots.push_back(slot);
  }
  return mirrors;
}

// An address that is computed, read from a table or passed as a number would still point into the GPU.
void refuse_device_addresses(const ir::Program& program, const runtime::Binding& binding) {
  const auto is_mirrored = [&](const ir::Expr& pointer) {
    for (size_t slot = 0; slot < program.parameters.size(); ++slot) {
      const ir::Expr& variable = program.parameters[slot].variable;
      if (variable.defined() && ir::same(variable, pointer)) return binding.bytes[slot] > 0 || binding.slots[slot] == 0;
    }
    return pointer.is(ir::ExprKind::address);
  };
  for (const ir::Kernel& kernel : program.kernels) {
    ir::for_each_op(kernel.body, [&](const ir::Op& op) {
      if (!op.is(ir::ops::bind_pointer) || is_mirrored(op.operands[0])) return;
      throw ir::DeviceError(op.span, "the simulator cannot follow this address into the GPU's memory")
          .hint("pass host tensors to check this kernel");
    });
  }
}

}  // namespace

void launch_on_host(runtime::Executable& executable, const ir::Program& program, const runtime::Binder& binder,
                    const runtime::Binding& binding, void* stream) {
  if (binding.device.is_npu()) throw ir::ArgumentError(program.span, "the simulator cannot read an NPU's memory");
  if (!binding.device.is_cuda()) {
    executable.launch({.slots = binding.slots, .bytes = binding.bytes});
    return;
  }
  refuse_device_addresses(program, binding);
  const int device = binding.device.index;
  std::vector<Mirror> mirrors = plan_mirrors(binder, binding);
  std::vector<uint64_t> slots = binding.slots;
  for (Mirror& mirror : mirrors) {
    mirror.storage.resize(mirror.end - mirror.begin + kept_alignment);
    cuda::copy_to_host(device, mirror.data(), mirror.begin, mirror.end - mirror.begin, stream);
    for (const size_t slot : mirror.slots) slots[slot] += reinterpret_cast<uint64_t>(mirror.data()) - mirror.begin;
  }
  executable.launch({.slots = slots, .bytes = binding.bytes});
  for (Mirror& mirror : mirrors) {
    if (mirror.is_written) cuda::copy_to_device(device, mirror.begin, mirror.data(), mirror.end - mirror.begin, stream);
  }
}

}  // namespace tilewright::driver
