#include "sim/sim.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdio>
#include <future>
#include <set>

#include "runtime/host_expression.h"
#include "sim/check/findings.h"
#include "sim/decode/decode.h"
#include "sim/run/scheduler.h"
#include "support/integer.h"

namespace tilewright::sim {
namespace {

using runtime::HostExpression;

void write_line(std::FILE* file, std::string_view line) {
  std::fwrite(line.data(), 1, line.size(), file);
  std::fputc('\n', file);
  std::fflush(file);
}

// Edges hold most faults, and neighbours most races: half come from the start, a quarter from the end.
std::set<int64_t> choose_sample(int64_t clusters, int64_t wanted) {
  std::set<int64_t> sample;
  const int64_t quarter = wanted / 4;
  for (int64_t index = 0; index < quarter; ++index) {
    sample.insert(clusters - 1 - index);
    sample.insert((clusters / (quarter + 1) | 1) * (index + 1) % clusters);
  }
  for (int64_t index = 0; std::ssize(sample) < std::min(wanted, clusters); ++index) sample.insert(index);
  return sample;
}

void run_in_order(const Launch& launch, int64_t clusters, const std::set<int64_t>& checked) {
  int64_t next = 0;
  run_clusters(
      launch,
      [&]() -> std::optional<Job> {
        if (next == clusters) return std::nullopt;
        const int64_t cluster = next++;
        return Job{cluster, checked.contains(cluster)};
      },
      launch.settings->poll);
}

// The checked blocks go first, so that a race is found before it can happen between host threads.
void run_in_parallel(const Launch& launch, int64_t clusters, const std::set<int64_t>& checked, int64_t threads) {
  auto next_checked = checked.begin();
  const auto next_checked_job = [&] {
    return next_checked == checked.end() ? std::nullopt : std::optional(Job{*next_checked++, true});
  };
  run_clusters(launch, next_checked_job, launch.settings->poll);

  struct Abandoned {};
  std::atomic<bool> has_failed = false;
  std::atomic<int64_t> next = 0;
  const auto next_job = [&]() -> std::optional<Job> {
    for (int64_t cluster = next++; cluster < clusters; cluster = next++) {
      if (!checked.contains(cluster)) return Job{cluster, false};
    }
    return std::nullopt;
  };
  const auto work = [&] {
    try {
      run_clusters(launch, next_job, [&] { has_failed ? throw Abandoned{} : void(); });
    } catch (const Abandoned&) {  // Whoever failed has the error.
    } catch (...) {
      has_failed = true;
      throw;
    }
  };
  std::vector<std::future<void>> workers;
  try {
    while (std::ssize(workers) < threads) workers.push_back(std::async(std::launch::async, work));
    for (auto& worker : workers) {
      while (worker.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) launch.settings->poll();
      worker.get();
    }
  } catch (...) {
    has_failed = true;
    throw;
  }
}

bool overlap(const Tensor& left, const Tensor& right) {
  return left.address + left.begin < right.address + right.end && right.address + right.begin < left.address + left.end;
}

class Simulation final : public runtime::Executable {
 public:
  Simulation(const ir::Program& program, Settings settings) : settings_(std::move(settings)) {
    if (!settings_.print) settings_.print = [](std::string_view line) { write_line(stdout, line); };
    if (!settings_.notify) settings_.notify = [](std::string_view line) { write_line(stderr, line); };
    if (!settings_.poll) settings_.poll = [] {};
    for (const ir::Parameter& parameter : program.parameters) {
      Parameter& added = parameters_.emplace_back(Parameter{.role = parameter.role});
      if (!parameter.buffer) continue;
      added.element_bits = parameter.buffer->element.bits();
      for (const ir::Expr& extent : parameter.buffer->shape) added.shape.emplace_back(extent, program);
      for (const ir::Expr& stride : ir::strides_of(parameter.buffer)) added.strides.emplace_back(stride, program);
    }
    for (const ir::Kernel& kernel : program.kernels) {
      Kernel& added = kernels_.emplace_back();
      added.code = decode_kernel(kernel, program);
      for (size_t axis = 0; axis < kernel.grid.size(); ++axis) added.grid[axis] = {kernel.grid[axis], program};
      for (const Storage& storage : added.code->storages) {
        if (storage.parameter && storage.is_read) parameters_[*storage.parameter].is_read = true;
        if (storage.parameter && storage.is_written) parameters_[*storage.parameter].is_written = true;
        has_pointer_ = has_pointer_ || storage.pointer.has_value();
      }
    }
  }

  void launch(const runtime::Call& call) override {
    if (call.slots.size() != parameters_.size()) ir::internal_error("a call has the wrong number of slots");
    std::vector<Tensor> tensors;
    for (size_t index = 0; index < parameters_.size(); ++index) tensors.push_back(bind(index, call));
    for (Kernel& kernel : kernels_) {
      Launch launch{.code = kernel.code.get(), .settings = &settings_, .slots = call.slots, .tensors = tensors};
      if (set_extents(launch, kernel)) run(launch, kernel);
    }
  }

  // The memory that a call may change. There is no answer if it goes through pointers, or a grid is past the limit.
  std::optional<std::vector<std::span<std::byte>>> changed_by(const runtime::Call& call, int64_t most_blocks) const {
    for (const Kernel& kernel : kernels_) {
      Launch launch{.code = kernel.code.get(), .settings = &settings_, .slots = call.slots};
      if (has_pointer_ || (set_extents(launch, kernel) && launch.blocks() > most_blocks)) return std::nullopt;
    }
    std::vector<std::span<std::byte>> memory;
    for (size_t index = 0; index < parameters_.size(); ++index) {
      const Tensor tensor = parameters_[index].is_written ? bind(index, call) : Tensor{};
      memory.emplace_back(std::bit_cast<std::byte*>(tensor.address + tensor.begin), tensor.end - tensor.begin);
    }
    return memory;
  }

 private:
  struct Parameter {
    ir::Role role = ir::Role::argument;
    int element_bits = 0;  // 0 for a scalar.
    std::vector<HostExpression> shape;
    std::vector<HostExpression> strides;
    bool is_read = false;
    bool is_written = false;
  };
  struct Kernel {
    std::unique_ptr<const Code> code;
    std::array<HostExpression, 3> grid;
    std::atomic_flag has_notified;
  };

  Tensor bind(size_t index, const runtime::Call& call) const {
    const Parameter& parameter = parameters_[index];
    if (parameter.element_bits == 0) return {};
    Tensor tensor{.address = call.slots[index], .is_scratch = parameter.role == ir::Role::scratch};
    int64_t first = 0;
    int64_t last = 0;
    for (size_t axis = 0; axis < parameter.shape.size(); ++axis) {
      tensor.shape.push_back(parameter.shape[axis].evaluate(call.slots, settings_.processors));
      tensor.strides.push_back(parameter.strides[axis].evaluate(call.slots, settings_.processors));
      (tensor.strides[axis] < 0 ? first : last) += (tensor.shape[axis] - 1) * tensor.strides[axis];
    }
    if (tensor.address == 0 || std::ranges::any_of(tensor.shape, [](int64_t extent) { return extent < 1; }))
      return tensor;
    tensor.begin = floor_divide(first * parameter.element_bits, 8);
    tensor.end = ceil_divide((last + 1) * parameter.element_bits, 8);
    if (settings_.check && parameter.is_read && parameter.role != ir::Role::argument) {
      tensor.written.resize(tensor.end - tensor.begin);
    }
    return tensor;
  }

  // False if there is no block to run.
  bool set_extents(Launch& launch, const Kernel& kernel) const {
    const ir::Kernel& source = kernel.code->kernel;
    double blocks = 1;
    for (size_t axis = 0; axis < launch.extents.size(); ++axis) {
      launch.extents[axis] = kernel.grid[axis].evaluate(launch.slots, settings_.processors);
      if (launch.extents[axis] < 1) return false;
      blocks *= static_cast<double>(launch.extents[axis]);
    }
    if (blocks >= 0x1p31) {
      throw ir::DeviceError(source.span, "a grid of {} blocks is too large to simulate", join(launch.extents, " x "));
    }
    for (size_t axis = 0; axis < launch.extents.size(); ++axis) {
      if (launch.extents[axis] % source.cluster[axis] == 0) continue;
      throw ir::DeviceError(source.span, "a grid of {} blocks does not divide into clusters of {}",
                            join(launch.extents, " x "), join(source.cluster, " x "));
    }
    return true;
  }

  static void mark_changing_tensors(const Launch& launch) {
    const bool has_pointer =
        std::ranges::any_of(launch.code->storages, [](const Storage& storage) { return storage.pointer.has_value(); });
    for (Tensor& tensor : launch.tensors) {
      tensor.may_change = std::ranges::any_of(launch.code->storages, [&](const Storage& storage) {
        if (!storage.is_written || storage.memory != Memory::global) return false;
        return !storage.parameter || overlap(tensor, launch.tensors[*storage.parameter]);
      });
      // What blocks that are not checked write, or what is written through a pointer, goes unrecorded.
      if (tensor.may_change && (launch.is_sampled || has_pointer)) tensor.written = {};
    }
  }

  void run(Launch& launch, Kernel& kernel) const {
    const auto& [x, y, z] = launch.code->kernel.cluster;
    const int64_t cluster_size = x * y * z;
    const int64_t clusters = launch.blocks() / cluster_size;
    const int64_t wanted =
        settings_.check ? std::clamp<int64_t>(settings_.checked_blocks / cluster_size, 1, clusters) : 0;
    const std::set<int64_t> checked = choose_sample(clusters, wanted);
    launch.is_sampled = wanted < clusters;
    if (settings_.check && launch.is_sampled && !kernel.has_notified.test_and_set()) {
      settings_.notify(
          format("tilewright: checking {} of the {} blocks of {}; the others are computed unchecked "
                 "(TILEWRIGHT_CHECK_BLOCKS sets the number)",
                 wanted * cluster_size, launch.blocks(), launch.code->kernel.name));
    }
    mark_changing_tensors(launch);
    const auto threads = std::min<int64_t>(settings_.threads, (clusters - wanted) / 2);
    if (launch.code->has_independent_blocks && threads > 1) {
      run_in_parallel(launch, clusters, checked, threads);
    } else {
      run_in_order(launch, clusters, checked);
    }
  }

  Settings settings_;
  std::vector<Parameter> parameters_;
  std::deque<Kernel> kernels_;
  bool has_pointer_ = false;
};

class CheckedSimulation final : public runtime::Executable {
 public:
  CheckedSimulation(const ir::Program& source, const ir::Program& lowered, const Settings& settings)
      : lowered_(lowered, settings),
        source_(source, {.processors = settings.processors, .print = [](std::string_view) {}, .poll = settings.poll}),
        most_blocks_(settings.checked_blocks) {}

  void launch(const runtime::Call& call) override {
    const std::optional<BadIndex> in_source = find_bad_index(call);
    try {
      lowered_.launch(call);
    } catch (const BadIndex&) {
      if (!in_source) throw;  // The other names the user's own element.
    }
    if (in_source) throw BadIndex(*in_source);
  }

 private:
  std::optional<BadIndex> find_bad_index(const runtime::Call& call) {
    const auto memory = source_.changed_by(call, most_blocks_);
    if (!memory) return std::nullopt;
    std::vector<std::vector<std::byte>> before;
    for (const std::span<std::byte> bytes : *memory) before.emplace_back(bytes.begin(), bytes.end());
    std::optional<BadIndex> found;
    try {
      source_.launch(call);
    } catch (const BadIndex& finding) {
      found = finding;
    } catch (const ir::CheckError&) {   // Any other fault is for the lowered program to show.
    } catch (const ir::DeviceError&) {  // Likewise.
    }
    for (size_t index = 0; index < before.size(); ++index) std::ranges::copy(before[index], (*memory)[index].begin());
    return found;
  }

  Simulation lowered_;
  Simulation source_;
  int64_t most_blocks_;
};

}  // namespace

std::unique_ptr<runtime::Executable> load(const ir::Program& program, Settings settings) {
  return std::make_unique<Simulation>(program, std::move(settings));
}

std::unique_ptr<runtime::Executable> load_checked(const ir::Program& source, const ir::Program& lowered,
                                                  const Settings& settings) {
  return std::make_unique<CheckedSimulation>(source, lowered, settings);
}

}  // namespace tilewright::sim
