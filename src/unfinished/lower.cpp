// Lets the module link until the CUDA lowering exists. Delete this file then.
#include "targets/cuda/lower.h"

namespace tilewright::cuda {

[[gnu::weak]] ir::Program lower(ir::Program, const Target&, Variant, const passes::Observer&) {
  throw ir::CompileError({}, "this build has no CUDA lowering");
}

}  // namespace tilewright::cuda
