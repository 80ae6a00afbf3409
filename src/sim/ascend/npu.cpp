#include "sim/ascend/npu.h"

#include <algorithm>
#include <cstdio>

#include "ir/traverse.h"
#include "runtime/host_expression.h"
#include "sim/ascend/core.h"
#include "support/environment.h"

namespace tilewright::sim::npu {
namespace {

using runtime::HostExpression;

// Groups that have no barrier in common run one after another, and those that have all run together.
class KernelRun {
 public:
  KernelRun(Machine& machine, const Decoded& code, const ir::Program& program, std::span<const uint64_t> slots)
      : machine_(machine), code_(code), registers_(2) {
    const ir::Kernel& kernel = code.lowered.kernel;
    machine.kernel = &code.lowered;
    blocks_ = std::max<int64_t>(HostExpression(kernel.grid[0], program).evaluate(slots), 0);
    vector_cores_ = kernel.grid[1]->integer;
    for (const uint64_t slot : slots) registers_.push_back({slot});
    most_resident_ = ascend::group_count(code.lowered.chip) * (code.cube.steps.empty() ? 2 / vector_cores_ : 1);
    if (code.joins_groups && blocks_ > most_resident_) {
      throw ir::CheckError(kernel.span, "the kernel hangs: it has a barrier of all its {} blocks", blocks_)
          .note("the {} runs only {} at once", code.lowered.chip, most_resident_)
          .hint("launch that many, and have each loop over its tiles");
    }
    for (const auto& [buffer, placement] : code.lowered.placements) {
      int64_t& size = sizes_[static_cast<size_t>(placement.memory)];
      size = std::max(size, placement.address + placement.versions * placement.version_bytes);
    }
    sizes_.back() = sizes_[static_cast<size_t>(ascend::Memory::ub)];
  }

  void run() {
    const int64_t together = code_.joins_groups ? blocks_ : 1;
    for (int64_t block = 0; block < blocks_; block += together) run_groups(block, together);
    machine_.first_core += blocks_ * cores_per_group;
    machine_.on_chip.clear();
  }

 private:
  void run_groups(int64_t first, int64_t count) {
    machine_.settings.poll();
    machine_.first_resident = machine_.first_core + first * cores_per_group;
    machine_.on_chip.resize(count * sizes_.size());
    bytes_.resize(machine_.on_chip.size());
    for (size_t index = 0; index < bytes_.size(); ++index) {
      bytes_[index].resize(sizes_[index % sizes_.size()]);
      machine_.on_chip[index].data = bytes_[index].data();
      machine_.on_chip[index].shadow.reset(std::ssize(bytes_[index]));
    }
    std::vector<std::unique_ptr<Core>> residents(count * cores_per_group);
    std::vector<Core*> cores;
    for (int64_t position = 0; position < std::ssize(residents); ++position) {
      const int64_t member = position % cores_per_group;
      const Routine& routine = member == 0 ? code_.cube : code_.vector;
      if (routine.steps.empty() || member > vector_cores_) continue;
      registers_[0].bits = first + position / cores_per_group;
      registers_[1].bits = member == 2 ? 1 : 0;
      residents[position] =
          std::make_unique<Core>(machine_, routine, machine_.first_resident + position, registers_, residents);
      cores.push_back(residents[position].get());
    }
    for (bool is_moving = true; std::exchange(is_moving, false);) {
      for (Core* core : cores) is_moving = core->advance() || is_moving;
      if (!is_moving && machine_.late_pipe) is_moving = std::ranges::any_of(cores, &Core::step_late_pipe);
    }
    std::optional<ir::CheckError> hang;
    int described = 0;
    for (const Core* core : cores) {
      if (!core->has_finished() && described++ < cores_per_group) core->describe_waits(hang);
    }
    if (hang) throw hang->hint("every wait needs a set of its own, on every path");
    for (const Core* core : cores) core->require_no_flags(blocks_ > most_resident_);
  }

  Machine& machine_;
  const Decoded& code_;
  std::vector<Number> registers_;
  int64_t blocks_ = 0;
  int64_t most_resident_ = 0;
  int64_t vector_cores_ = 0;
  std::array<int64_t, Machine::stores_per_group> sizes_{};
  std::vector<std::vector<uint8_t>> bytes_;
};

class Device final : public runtime::Executable {
 public:
  Device(std::shared_ptr<const ascend::Lowered> lowered, Settings settings)
      : lowered_(std::move(lowered)), settings_(std::move(settings)) {
    if (!settings_.poll) settings_.poll = [] {};
    if (!settings_.print) {
      settings_.print = [](std::string_view line) {
        std::fputs(format("{}\n", line).c_str(), stdout);
        std::fflush(stdout);
      };
    }
    if (const std::string name = environment_text("TILEWRIGHT_LATE_PIPE"); !name.empty()) {
      late_pipe_ = ascend::parse_pipe(name);
      if (!late_pipe_)
        throw ir::ArgumentError(lowered_->program.span, "TILEWRIGHT_LATE_PIPE is `{}`, which is no pipe", name);
      std::fputs("tilewright: TILEWRIGHT_LATE_PIPE is set, so races are not reported\n", stderr);
    }
    for (const ascend::LoweredKernel& kernel : lowered_->kernels) {
      kernels_.emplace_back(kernel, lowered_->program, places_);
      for (const ir::Block* block : {&kernel.cube, &kernel.vector}) {
        for (const ir::Op& op : *block) {
          ir::for_each_access(op, [&](const ir::Region& region, ir::Access access, const ir::Op&) {
            if (access != ir::Access::read) written_.insert(ir::storage_of(region.buffer)->id);
          });
        }
      }
    }
  }

  void launch(const runtime::Call& call) override {
    const ir::Program& program = lowered_->program;
    Machine machine(settings_, places_.size());
    machine.late_pipe = late_pipe_;
    add_tensors(machine, call);
    for (const Decoded& kernel : kernels_) KernelRun(machine, kernel, program, call.slots).run();
  }

 private:
  void add_tensors(Machine& machine, const runtime::Call& call) const {
    const std::vector<ir::Parameter>& parameters = lowered_->program.parameters;
    std::multimap<uint64_t, size_t> by_address;
    for (size_t slot = 0; slot < parameters.size(); ++slot) {
      if (parameters[slot].buffer && call.bytes[slot] != 0) by_address.emplace(call.slots[slot], slot);
    }
    machine.tensors.resize(parameters.size());
    machine.global.emplace_back();  // For those that have no memory.
    std::set<size_t> tracked;
    uint64_t start = 0;
    for (const auto& [address, slot] : by_address) {
      const ir::Parameter& parameter = parameters[slot];
      if (address >= start + machine.global.back().bytes) {
        start = address;
        machine.global.push_back({.data = reinterpret_cast<uint8_t*>(address),
                                  .is_given = parameter.role == ir::Role::argument,
                                  .is_result = parameter.role != ir::Role::scratch});
      }
      const Part part{machine.global.size() - 1, static_cast<int64_t>(address - start), call.bytes[slot]};
      Store& store = machine.global.back();
      store.bytes = std::max(store.bytes, part.start + part.bytes);
      if (!store.is_given || written_.contains(parameter.buffer->id)) tracked.insert(part.store);
      machine.tensors[slot] = part;
    }
    for (const size_t index : tracked) machine.global[index].shadow.reset(machine.global[index].bytes);
  }

  std::shared_ptr<const ascend::Lowered> lowered_;
  Settings settings_;
  std::optional<ascend::Pipe> late_pipe_;
  std::deque<Place> places_;
  std::deque<Decoded> kernels_;
  std::set<uint64_t> written_;
};

}  // namespace

std::unique_ptr<runtime::Executable> load(std::shared_ptr<const ascend::Lowered> lowered, Settings settings) {
  return std::make_unique<Device>(std::move(lowered), std::move(settings));
}

}  // namespace tilewright::sim::npu
