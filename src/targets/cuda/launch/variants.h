// The lowered forms of one tile program, and which of them a call runs.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "targets/cuda/launch/recipe.h"

namespace tilewright::cuda {

// Each form is lowered when first asked for, and kept. Any number of threads may use it at once.
class Variants {
 public:
  using Lowering = std::function<ir::Program(const Target&, Variant)>;

  explicit Variants(Lowering lowering);
  explicit Variants(ir::Program program);
  Variants(const Variants&) = delete;
  Variants& operator=(const Variants&) = delete;
  ~Variants();

  const ir::Program& lowered(const Target& target, Variant variant);
  const Recipe& recipe(const Target& target, Variant variant);  // Lowers only if the disk cache lacks it.

  // The aligned variant if its requirements hold for these slots (see runtime::Call), and each tensor
  // is as aligned as its widest access needs. Otherwise the general one, or an ArgumentError if
  // a tensor is too misaligned even for that, as it can be under accesses that the user made wide.
  Variant choose(const Target& target, std::span<const uint64_t> slots);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tilewright::cuda
