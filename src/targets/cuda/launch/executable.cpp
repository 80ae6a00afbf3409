// A launch picks a variant, evaluates the grids, encodes the tensor maps and calls the driver. Everything
// else (lowering, compiling, loading) happens once, the first time that a call needs it.
#include "targets/cuda/launch/executable.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>
#include <map>
#include <mutex>

#include "targets/cuda/launch/compile.h"
#include "targets/cuda/launch/libraries.h"
#include "targets/cuda/launch/tensor_map.h"

namespace tilewright::cuda {
namespace {

constexpr int oldest_architecture = 80;
constexpr int64_t most_blocks = std::numeric_limits<int32_t>::max();
constexpr int64_t most_blocks_across = 65535;  // Along y or z.
constexpr int64_t portable_cluster = 8;
constexpr int64_t default_shared_limit = int64_t{48} * 1024;

using Grid = std::array<int64_t, 3>;

bool is_empty(const Grid& grid) { return std::ranges::min(grid) < 1; }

// Made on first use, by one thread while any others wait. A failure is met again by the next caller.
template <typename Value>
class Lazy {
 public:
  Value& get(FunctionRef<std::unique_ptr<Value>()> make) {
    if (!is_ready_.load(std::memory_order_acquire)) {
      const std::lock_guard lock(mutex_);
      if (!value_) value_ = make();
      is_ready_.store(true, std::memory_order_release);
    }
    return *value_;
  }

 private:
  std::atomic<bool> is_ready_ = false;
  std::mutex mutex_;
  std::unique_ptr<Value> value_;
};

// While any thread captures a graph, the driver refuses calls that might synchronise, unless told that they are safe.
class RelaxedCapture {
 public:
  RelaxedCapture() { exchange_(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { exchange_(&mode_); }

 private:
  decltype(abi::Driver::exchange_capture_mode) exchange_ = driver().exchange_capture_mode;
  abi::CaptureMode mode_ = abi::CaptureMode::relaxed;
};

// Modules are never unloaded, because a graph may replay a kernel long after its executable has gone.
// Equal ones are shared, so compiling a program again and again costs no more device memory.
abi::Handle load_module(int device, const std::string& cubin) {
  static std::mutex mutex;
  static std::map<std::pair<int, std::string>, abi::Handle> modules;
  const std::lock_guard lock(mutex);
  const auto place = modules.try_emplace({device, cubin}, nullptr).first;
  if (place->second == nullptr) {
    abi::Handle module = nullptr;
    check(driver().load_module(&module, place->first.second.data()), "load the compiled kernel");
    place->second = module;
  }
  return place->second;
}

// Shared memory is passed at each launch, so two programs with one module may want different limits.
void allow_shared_memory(abi::Handle function, int64_t bytes) {
  static std::mutex mutex;
  static std::map<abi::Handle, int64_t> limits;
  const std::lock_guard lock(mutex);
  if (bytes <= std::max(limits[function], default_shared_limit)) return;
  check(
      driver().set_function_attribute(function, abi::FunctionAttribute::dynamic_shared_bytes, static_cast<int>(bytes)),
      format("give a block {} bytes of shared memory", bytes));
  limits[function] = bytes;
}

class LoadedKernel {
 public:
  LoadedKernel(abi::Handle module, Signature signature, const ir::Kernel& kernel, const ir::Program& program,
               GridForm form)
      : kernel_(kernel),
        signature_(std::move(signature)),
        form_(form),
        shared_bytes_(kernel.attributes.integer("shared_bytes")) {
    check(driver().module_function(&function_, module, signature_.name.c_str()), "find the compiled kernel");
    allow_shared_memory(function_, shared_bytes_);
    if (kernel.cluster[0] * kernel.cluster[1] * kernel.cluster[2] > portable_cluster) {
      check(driver().set_function_attribute(function_, abi::FunctionAttribute::non_portable_cluster, 1),
            "allow a large cluster");
    }
    for (const TensorMap& map : signature_.tensor_maps) tensor_maps_.emplace_back(map, program);
    // The driver cannot do both, and starting early changes speed only.
    if (signature_.is_cooperative || signature_.is_dependent) {
      attribute_ = {signature_.is_cooperative ? abi::LaunchAttributeId::cooperative : abi::LaunchAttributeId::dependent,
                    {1}};
    }
  }

  void launch(const runtime::Call& call, const Grid& grid, int processors) const {
    // The driver copies the arguments before it returns.
    thread_local std::vector<abi::EncodedTensorMap> encoded;
    thread_local std::vector<const void*> arguments;
    encoded.resize(std::max(encoded.size(), tensor_maps_.size()));
    arguments.clear();
    for (const TensorMapEncoder& map : tensor_maps_) {
      map.encode(call.slots, encoded[arguments.size()]);
      arguments.push_back(&encoded[arguments.size()]);
    }
    // A narrower parameter is read from the low end of its slot, which is where it starts.
    static_assert(std::endian::native == std::endian::little);
    for (const size_t parameter : signature_.parameters) arguments.push_back(&call.slots[parameter]);
    if (signature_.takes_processor_count) arguments.push_back(&processors);

    const std::array extents{static_cast<unsigned>(grid[0]), static_cast<unsigned>(grid[1]),
                             static_cast<unsigned>(grid[2])};
    abi::LaunchConfig config{.grid = extents,
                             .block = {static_cast<unsigned>(kernel_.threads), 1, 1},
                             .shared_bytes = static_cast<unsigned>(shared_bytes_),
                             .stream = call.stream,
                             .attributes = attribute_ ? &*attribute_ : nullptr,
                             .attribute_count = attribute_ ? 1U : 0U};
    if (form_ == GridForm::folded) {
      config.grid = {extents[0] * extents[1] * extents[2], 1, 1};
      arguments.insert(arguments.end(), {&extents[0], &extents[1]});
    }
    const abi::Result result = driver().launch(&config, function_, const_cast<void**>(arguments.data()), nullptr);
    if (result == abi::cooperative_launch_too_large) refuse_crowded_grid(grid, processors);
    if (result != 0) check(result, "launch " + kernel_.name);
  }

 private:
  [[noreturn]] void refuse_crowded_grid(const Grid& grid, int processors) const {
    int each = 0;
    check(driver().resident_blocks(&each, function_, static_cast<int>(kernel_.threads), shared_bytes_),
          "count resident blocks");
    throw ir::DeviceError(kernel_.span, "sync_grid needs all {} blocks on the GPU at once, and {} fit",
                          grid[0] * grid[1] * grid[2], each * processors)
        .hint("launch fewer blocks, and let each loop over several tiles");
  }

  const ir::Kernel& kernel_;
  Signature signature_;
  GridForm form_;
  int64_t shared_bytes_;
  abi::Handle function_ = nullptr;
  std::vector<TensorMapEncoder> tensor_maps_;
  std::optional<abi::LaunchAttribute> attribute_;
};

// One lowered program on one device.
class LoadedProgram {
 public:
  LoadedProgram(Variants& variants, const Target& target, Variant variant, int device)
      : variants_(variants), target_(target), variant_(variant), device_(device) {
    for (const ir::Kernel& kernel : program_.kernels) {
      grids_.push_back({{{kernel.grid[0], program_}, {kernel.grid[1], program_}, {kernel.grid[2], program_}}});
    }
  }

  void launch(const runtime::Call& call) {
    // Every grid is checked before any kernel starts.
    std::optional<GridForm> form;
    for (size_t kernel = 0; kernel < grids_.size(); ++kernel) {
      const Grid grid = grid_of(kernel, call);
      if (!is_empty(grid)) form = std::max(form_for(grid, program_.kernels[kernel]), form.value_or(GridForm::plain));
    }
    if (!form) return;
    const ContextScope context(device_);
    const auto& kernels = loaded_[static_cast<size_t>(*form)].get([&] { return load(*form); });
    for (size_t kernel = 0; kernel < grids_.size(); ++kernel) {
      const Grid grid = grid_of(kernel, call);
      if (!is_empty(grid)) kernels[kernel].launch(call, grid, processors_);
    }
  }

 private:
  Grid grid_of(size_t kernel, const runtime::Call& call) const {
    Grid grid{};
    for (size_t axis = 0; axis < grid.size(); ++axis)
      grid[axis] = grids_[kernel][axis].evaluate(call.slots, processors_);
    return grid;
  }

  static GridForm form_for(const Grid& grid, const ir::Kernel& kernel) {
    const auto refusal = [&](const std::string& why) {
      return ir::ArgumentError(kernel.span, "{} cannot be launched with a grid of {} blocks: {}", kernel.name,
                               join(grid, " x "), why);
    };
    for (size_t axis = 0; axis < grid.size(); ++axis) {
      if (kernel.cluster[axis] > 1 && grid[axis] % kernel.cluster[axis] != 0) {
        throw refusal(format("that is no whole number of {} clusters", join(kernel.cluster, " x ")));
      }
    }
    if (grid[0] <= most_blocks && std::max(grid[1], grid[2]) <= most_blocks_across) return GridForm::plain;
    if (grid[0] > most_blocks / grid[1] / grid[2]) {
      throw refusal(format("the GPU takes {} in all", most_blocks)).hint("give each block more work");
    }
    return GridForm::folded;
  }

  std::unique_ptr<std::vector<LoadedKernel>> load(GridForm form) const {
    for (const ir::Kernel& kernel : program_.kernels) {
      if (form == GridForm::plain || kernel.cluster[1] * kernel.cluster[2] == 1) continue;
      throw ir::ArgumentError(kernel.span, "with clusters along y or z, a grid has at most {} blocks along those axes",
                              most_blocks_across)
          .hint("put the longest axis first");
    }
    if (form == GridForm::plain) return load(program_, variants_.recipe(target_, variant_).source, form);
    const ir::Program& lowered = variants_.lowered(target_, variant_);
    return load(lowered, emit(lowered, target_, form), form);
  }

  std::unique_ptr<std::vector<LoadedKernel>> load(const ir::Program& program, const Source& source,
                                                  GridForm form) const {
    const Binary binary = compile_binary(source, program.options, device_at(device_).target);
    const RelaxedCapture relaxed;
    abi::Handle module = load_module(device_, binary.cubin);
    auto kernels = std::make_unique<std::vector<LoadedKernel>>();
    for (size_t kernel = 0; kernel < program.kernels.size(); ++kernel) {
      kernels->emplace_back(module, source.kernels[kernel], program.kernels[kernel], program, form);
    }
    return kernels;
  }

  Variants& variants_;
  Target target_;
  Variant variant_;
  int device_;
  const ir::Program& program_ = variants_.recipe(target_, variant_).outline;
  int processors_ = device_at(device_).processors;
  std::vector<std::array<runtime::HostExpression, 3>> grids_;
  std::array<Lazy<std::vector<LoadedKernel>>, 2> loaded_;  // By grid form.
};

class CudaExecutable final : public runtime::Executable {
 public:
  CudaExecutable(std::shared_ptr<Variants> variants, std::optional<Target> target)
      : variants_(std::move(variants)), wanted_(target) {}

  void launch(const runtime::Call& call) override {
    const Target target = target_for(device_at(call.device));
    const Variant variant = variants_->choose(target, call.slots);
    auto& programs = programs_.get([] { return std::make_unique<Programs>(devices().size()); });
    programs[call.device][static_cast<size_t>(variant)]
        .get([&] { return std::make_unique<LoadedProgram>(*variants_, target, variant, call.device); })
        .launch(call);
  }

 private:
  using Programs = std::vector<std::array<Lazy<LoadedProgram>, 2>>;  // By device and variant.

  Target target_for(const Device& device) const {
    if (device.target.architecture < oldest_architecture) {
      throw ir::DeviceError({}, "the {} is {}, and Tilewright needs sm_{} or newer", device.name, device.target,
                            oldest_architecture)
          .hint("pass host tensors to run on the CPU");
    }
    // From Hopper on, an architecture has instructions that later ones lack.
    const bool can_run = wanted_ && wanted_->architecture < std::min(90, device.target.architecture) &&
                         wanted_->shared_capacity() <= device.target.shared_capacity();
    return can_run ? *wanted_ : device.target;
  }

  std::shared_ptr<Variants> variants_;
  std::optional<Target> wanted_;
  Lazy<Programs> programs_;
};

}  // namespace

std::unique_ptr<runtime::Executable> make_executable(std::shared_ptr<Variants> variants, std::optional<Target> target) {
  return std::make_unique<CudaExecutable>(std::move(variants), target);
}

}  // namespace tilewright::cuda
