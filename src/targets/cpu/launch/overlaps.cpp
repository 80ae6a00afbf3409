// The language says that tensors do not overlap. But a kernel that loads its tile and then stores it works in place on
// a GPU all the same, and people call it so. Here the tile may be gone, and its source read after the first store.
#include "targets/cpu/launch/overlaps.h"

#include <algorithm>
#include <atomic>

#include "ir/make.h"
#include "passes/effects.h"
#include "runtime/host_expression.h"

namespace tilewright::cpu {
namespace {

struct Footprint {
  size_t slot = 0;
  runtime::HostExpression bytes;  // From the first element to the last.
  bool is_written = false;
};

// Outputs are left out, since each is allocated for the call.
std::vector<Footprint> footprints_of(const ir::Program& program) {
  passes::Effects effects;
  for (const ir::Kernel& kernel : program.kernels) effects.add(passes::effects_of(kernel.body));
  std::vector<Footprint> footprints;
  for (size_t slot = 0; slot < program.parameters.size(); ++slot) {
    const ir::Buffer& tensor = program.parameters[slot].buffer;
    if (!tensor || program.parameters[slot].role != ir::Role::argument || !effects.touches(tensor)) continue;
    const std::vector<ir::Expr> strides = ir::strides_of(tensor);
    ir::Expr elements = ir::integer(ir::Scalar::int64, 1);
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      elements = elements + (tensor->shape[axis] - ir::integer(ir::Scalar::int64, 1)) * strides[axis];
    }
    footprints.push_back(
        {slot, {(elements * tensor->element.bits() + 7) / 8, program}, effects.writes.contains(tensor)});
  }
  return footprints;
}

class OverlapSwitch : public runtime::Executable {
 public:
  OverlapSwitch(ir::Program program, std::vector<Footprint> footprints, BuildFunction build)
      : program_(std::move(program)), footprints_(std::move(footprints)), build_(build), usual_(build(program_)) {
    program_.options.tensors_may_overlap = true;
  }
  ~OverlapSwitch() override { delete careful_.load(); }

  void launch(const runtime::Call& call) override { (overlaps(call.slots) ? careful() : *usual_).launch(call); }

 private:
  bool overlaps(std::span<const uint64_t> slots) const {
    return std::ranges::any_of(footprints_, [&](const Footprint& holder) {
      const auto bytes = static_cast<uint64_t>(std::max<int64_t>(holder.bytes.evaluate(slots), 0));
      return slots[holder.slot] != 0 && std::ranges::any_of(footprints_, [&](const Footprint& other) {
               const bool starts_inside = slots[other.slot] - slots[holder.slot] < bytes;
               return &other != &holder && starts_inside && (holder.is_written || other.is_written);
             });
    });
  }

  // No lock, which the child of a fork could inherit held. If two threads build it, one's is thrown away.
  runtime::Executable& careful() {
    runtime::Executable* existing = careful_.load();
    if (existing != nullptr) return *existing;
    std::unique_ptr<runtime::Executable> fresh = build_(program_);
    return careful_.compare_exchange_strong(existing, fresh.get()) ? *fresh.release() : *existing;
  }

  ir::Program program_;
  std::vector<Footprint> footprints_;
  BuildFunction build_;
  std::unique_ptr<runtime::Executable> usual_;
  std::atomic<runtime::Executable*> careful_ = nullptr;
};

}  // namespace

std::unique_ptr<runtime::Executable> allowing_overlaps(const ir::Program& program, BuildFunction build) {
  if (program.options.tensors_may_overlap) return build(program);
  std::vector<Footprint> footprints = footprints_of(program);
  if (footprints.size() < 2 || std::ranges::none_of(footprints, &Footprint::is_written)) return build(program);
  return std::make_unique<OverlapSwitch>(program, std::move(footprints), build);
}

}  // namespace tilewright::cpu
