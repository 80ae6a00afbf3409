// What executable.cpp, variants.cpp and tensor_map.cpp do at a launch, as C for an exported library. A test sends the
// same calls through both, and compares what reaches the driver.
#include "targets/cuda/launch/c_launcher.h"

#include "support/names.h"
#include "targets/cuda/launch/compile.h"
#include "targets/cuda/launch/tensor_map.h"

namespace tilewright::cuda {
namespace {

constexpr std::string_view c_driver = R"(#include <dlfcn.h>
#include <pthread.h>

struct tw_attribute { int id; _Alignas(8) int value[16]; };
struct tw_config { unsigned grid[3], block[3], shared_bytes; void *stream; struct tw_attribute *attributes; unsigned count; };
struct tw_encoded { _Alignas(128) uint64_t opaque[16]; };

#define TW_DRIVER(X)                                                                                        \
  X(cuGetErrorString, int, const char **) X(cuCtxGetCurrent, void **) X(cuCtxGetDevice, int *)               \
  X(cuCtxGetId, void *, unsigned long long *) X(cuDeviceGetAttribute, int *, int, int)                      \
  X(cuThreadExchangeStreamCaptureMode, int *) X(cuModuleLoadData, void **, const void *)                    \
  X(cuModuleGetFunction, void **, void *, const char *) X(cuFuncSetAttribute, void *, int, int)             \
  X(cuLaunchKernelEx, const struct tw_config *, void *, const void **, void **)                             \
  X(cuTensorMapEncodeTiled, struct tw_encoded *, int, uint32_t, uint64_t, const uint64_t *, const uint64_t *, \
    const uint32_t *, const uint32_t *, int, int, int, int)
#define TW_DECLARE(name, ...) static int (*name)(__VA_ARGS__);
#define TW_FIND(name, ...) &&(name = dlsym(library, #name))
TW_DRIVER(TW_DECLARE)

static bool tw_has_driver;
static void tw_open_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  tw_has_driver = library TW_DRIVER(TW_FIND);
}

static const char *tw_problem(int result) {
  const char *text = NULL;
  return result == 0 ? NULL : cuGetErrorString(result, &text) == 0 ? text : "the NVIDIA driver failed";
}

// Contexts and their modules are never dropped, because a graph may replay a kernel at any time.
struct tw_context {
  struct tw_context *next;
  unsigned long long id;
  int processors;
  bool is_loaded[2];
  void *functions[2][TW_KERNELS];
};
static pthread_mutex_t tw_mutex = PTHREAD_MUTEX_INITIALIZER;

static const char *tw_current_context(struct tw_context **found) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static struct tw_context *known;
  pthread_once(&once, tw_open_driver);
  if (!tw_has_driver) return "an NVIDIA driver for CUDA 12 or newer (libcuda.so.1) was not found";
  void *handle = NULL;
  if (cuCtxGetCurrent(&handle) || !handle) return "this thread has no CUDA context: call cudaSetDevice first";
  struct tw_context fresh = {0};
  int device, result = cuCtxGetId(handle, &fresh.id);
  if (result) return tw_problem(result);
  pthread_mutex_lock(&tw_mutex);
  for (*found = fresh.next = known; *found && (*found)->id != fresh.id;) *found = (*found)->next;
  if (!*found && !(result = cuCtxGetDevice(&device)) &&
      !(result = cuDeviceGetAttribute(&fresh.processors, TW_PROCESSORS, device)) && (*found = malloc(sizeof fresh))) {
    **found = fresh;
    known = *found;
  }
  pthread_mutex_unlock(&tw_mutex);
  return result ? tw_problem(result) : *found ? NULL : "out of memory";
}

// The innermost axis is first.
struct tw_map {
  uint64_t start;
  int type, swizzle, bits, rank;
  struct { uint32_t box; int64_t extent, stride; } axes[5];
};

struct tw_kernel {
  const char *name;
  unsigned threads, shared_bytes;
  int attribute, map_count, argument_count;
  int64_t grid[3], cluster[3];
  const struct tw_map *maps;
  const void *const *arguments;  // Those after the maps.
};

static bool tw_measure(const struct tw_map *map, uint64_t *extents, uint64_t *strides) {
  const int64_t limit = (int64_t)1 << 40;
  if (map->start == 0 || map->start % 16 != 0) return false;
  int64_t spanned = 0;
  for (int axis = 0; axis < map->rank; ++axis) {
    int64_t extent = map->axes[axis].extent;
    const int64_t stride = extent == 1 ? 1 : map->axes[axis].stride;
    if (extent < 1 || extent > (int64_t)1 << 31 || stride < 0 || stride >= limit) return false;
    int64_t bytes = (stride * map->bits + 7) / 8;
    if (axis == 0) {
      if (stride != 1 || extent * map->bits % 8 != 0) return false;
      if (map->bits == 4) extent /= 2;
    } else {
      if (extent == 1) bytes = (spanned + 15) / 16 * 16;
      if (bytes % 16 != 0 || bytes >= limit) return false;
    }
    if (__builtin_mul_overflow(bytes, extent, &spanned)) return false;
    extents[axis] = extent;
    strides[axis] = bytes;
  }
  return true;
}

static bool tw_can_address(const struct tw_kernel *kernel) {
  uint64_t extents[5], strides[5];
  for (; kernel->name; ++kernel) {
    for (int index = 0; index < kernel->map_count; ++index) {
      if (!tw_measure(&kernel->maps[index], extents, strides)) return false;
    }
  }
  return true;
}

static int tw_load(void **function, const struct tw_kernel *kernel, const char *cubin) {
  int mode = TW_RELAXED;
  void *module;
  cuThreadExchangeStreamCaptureMode(&mode);
  int result = cuModuleLoadData(&module, cubin);
  for (; kernel->name && !result; ++kernel, ++function) {
    result = cuModuleGetFunction(function, module, kernel->name);
    if (!result) result = cuFuncSetAttribute(*function, TW_SHARED_BYTES, kernel->shared_bytes);
    if (!result && kernel->cluster[0] * kernel->cluster[1] * kernel->cluster[2] > 8) {
      result = cuFuncSetAttribute(*function, TW_LARGE_CLUSTER, 1);
    }
  }
  cuThreadExchangeStreamCaptureMode(&mode);
  return result;
}

static const char *tw_start(void *function, const struct tw_kernel *kernel, void *stream) {
  struct tw_encoded encoded[kernel->map_count + 1];
  const void *arguments[kernel->map_count + kernel->argument_count + 1];
  for (int index = 0; index < kernel->map_count; ++index) {
    const struct tw_map *map = &kernel->maps[index];
    uint64_t extents[5], strides[6];
    uint32_t box[5], steps[5] = {1, 1, 1, 1, 1};
    if (!tw_measure(map, extents, strides)) return "bulk copies need tensors whose starts and rows are 16-byte aligned";
    for (int axis = 0; axis < map->rank; ++axis) box[axis] = map->axes[axis].box;
    const int result = cuTensorMapEncodeTiled(&encoded[index], map->type, map->rank, map->start, extents, strides + 1,
                                              box, steps, 0, map->swizzle, TW_PROMOTION, 0);
    if (result) return tw_problem(result);
    arguments[index] = &encoded[index];
  }
  memcpy(arguments + kernel->map_count, kernel->arguments, kernel->argument_count * sizeof(void *));
  struct tw_attribute attribute = {kernel->attribute, {1}};
  const struct tw_config config = {{kernel->grid[0], kernel->grid[1], kernel->grid[2]}, {kernel->threads, 1, 1},
                                   kernel->shared_bytes, stream, &attribute, kernel->attribute != 0};
  return tw_problem(cuLaunchKernelEx(&config, function, arguments, NULL));
}

static bool tw_is_empty(const int64_t *grid) { return grid[0] < 1 || grid[1] < 1 || grid[2] < 1; }

static const char *tw_run(struct tw_context *context, int variant, const char *cubin, const struct tw_kernel *kernels,
                          void *stream) {
  for (const struct tw_kernel *kernel = kernels; kernel->name; ++kernel) {
    for (int axis = 0; axis < 3 && !tw_is_empty(kernel->grid); ++axis) {
      if (kernel->grid[axis] > (axis == 0 ? INT32_MAX : 65535)) return "the grid is past 2147483647 x 65535 x 65535";
      if (kernel->grid[axis] % kernel->cluster[axis] != 0) return "the grid is no whole number of clusters";
    }
  }
  pthread_mutex_lock(&tw_mutex);
  const int result = context->is_loaded[variant] ? 0 : tw_load(context->functions[variant], kernels, cubin);
  context->is_loaded[variant] = result == 0;
  pthread_mutex_unlock(&tw_mutex);
  const char *problem = tw_problem(result);
  for (int index = 0; kernels[index].name && !problem; ++index) {
    if (!tw_is_empty(kernels[index].grid)) problem = tw_start(context->functions[variant][index], &kernels[index], stream);
  }
  return problem;
}
)";

std::string c_constants(size_t kernels) {
  const auto define = [](std::string_view name, auto value) {
    return format("#define TW_{} {}\n", name, static_cast<int>(value));
  };
  return define("KERNELS", kernels + 1) + define("PROCESSORS", abi::DeviceAttribute::processors) +
         define("RELAXED", abi::CaptureMode::relaxed) + define("PROMOTION", abi::Promotion::bytes128) +
         define("SHARED_BYTES", abi::FunctionAttribute::dynamic_shared_bytes) +
         define("LARGE_CLUSTER", abi::FunctionAttribute::non_portable_cluster);
}

std::string c_kernel(const ir::Kernel& kernel, const Signature& signature, const ir::Program& program) {
  std::string grid;
  for (const ir::Expr& extent : kernel.grid) grid += runtime::c_expression(extent, program) + ", ";
  std::string maps;
  for (const TensorMap& map : signature.tensor_maps) {
    maps += TensorMapEncoder(map, program).c_initializer(program) + ", ";
  }
  std::vector<std::string> arguments;
  for (const size_t slot : signature.parameters) arguments.push_back(format("&tw_slots[{}]", slot));
  if (signature.takes_processor_count) arguments.emplace_back("&tw_processors");
  const auto attribute = signature.is_cooperative ? abi::LaunchAttributeId::cooperative
                         : signature.is_dependent ? abi::LaunchAttributeId::dependent
                                                  : abi::LaunchAttributeId::none;
  return format(
      "      {{{}, {}, {}, {}, {}, {}, {{{}}}, {{{}}}, (const struct tw_map[]){{{}}}, (const void *[]){{{}}}}},\n",
      string_literal(signature.name), kernel.threads, kernel.attributes.integer("shared_bytes"),
      static_cast<int>(attribute), signature.tensor_maps.size(), arguments.size(), grid, join(kernel.cluster), maps,
      join(arguments));
}

// A block that returns if the call suits the variant. The general one always returns.
std::string c_variant(Variants& variants, const Target& target, Variant variant) {
  const ir::Program& program = variants.lowered(target, variant);
  const Source source = emit(program, target);
  std::string text = format("  {{\n    _Alignas(64) static const char cubin[] = {};\n",
                            string_literal(compile_binary(source, program.options, target).cubin));
  text += "    const struct tw_kernel kernels[] = {\n";
  for (size_t index = 0; index < program.kernels.size(); ++index) {
    text += c_kernel(program.kernels[index], source.kernels[index], program);
  }
  text += "      {0}};\n";

  std::string suits = "tw_can_address(kernels)";
  for (const ir::Expr& requirement : program.requirements)
    suits += " && " + runtime::c_expression(requirement, program);
  const std::span<const int64_t> alignments = variants.recipe(target, variant).alignments;
  for (size_t slot = 0; slot < alignments.size(); ++slot) {
    if (alignments[slot] == 1) continue;
    suits += format(" && tw_slots[{}] % {} == 0", slot, alignments[slot]);
    if (variant == Variant::aligned) continue;
    const std::string problem =
        format("`{}` must start at a multiple of {} bytes", program.parameters[slot].name(), alignments[slot]);
    text += format("    if (tw_slots[{}] % {}) return {};\n", slot, alignments[slot], string_literal(problem));
  }
  return text + format("    if ({}) return tw_run(context, {}, cubin, kernels, stream);\n  }}\n",
                       variant == Variant::aligned ? suits : "true", static_cast<int>(variant));
}

}  // namespace

runtime::CLauncher c_launcher(Variants& variants, const Target& target) {
  const size_t kernels = std::max(variants.lowered(target, Variant::aligned).kernels.size(),
                                  variants.lowered(target, Variant::general).kernels.size());
  return {
      .source = format(R"({}{}
static const char *tw_launch(const uint64_t *tw_slots, void *stream) {{
  struct tw_context *context;
  const char *problem = tw_current_context(&context);
  if (problem) return problem;
  const int tw_processors = context->processors;
{}{}}}
)",
                       c_constants(kernels), c_driver, c_variant(variants, target, Variant::aligned),
                       c_variant(variants, target, Variant::general)),
      .last_parameter = "void *stream",
      .description = format("Starts on `stream`, a cudaStream_t of the thread's current GPU, which must be {}.\n"
                            " * The tensors are in that GPU's memory. It does not wait, and a graph may capture it.",
                            target)};
}

}  // namespace tilewright::cuda
