// What the emitter and the launcher agree on: a kernel's arguments, and how it must be launched.
#pragma once

#include "ir/program.h"

namespace tilewright::cuda {

// What a TMA instruction needs to know of its tensor. The launcher encodes one for each call.
struct TensorMap {
  ir::Buffer tensor;         // A parameter, or a view of one.
  std::vector<int64_t> box;  // Outermost axis first.
  int64_t swizzle = 16;

  bool operator==(const TensorMap&) const = default;
};

bool is_tma_copy(const ir::Op& op);
const ir::Region& tensor_point_of(const ir::Op& tma_copy);
TensorMap tensor_map_of(const ir::Op& tma_copy);

// The arguments are the tensor maps, then the parameters, then the processor count, then a folded grid's extents.
struct Signature {
  std::string name;
  std::vector<TensorMap> tensor_maps;
  std::vector<size_t> parameters;  // Those that the body uses, as indices into the program's.
  bool takes_processor_count = false;
  bool is_cooperative = false;  // All blocks must be resident at once.
  bool is_dependent = false;    // It may start before the stream's previous kernel has ended.
};

}  // namespace tilewright::cuda
