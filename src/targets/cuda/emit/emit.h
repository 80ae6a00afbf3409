// From the lowered form of ops.h to CUDA C++.
#pragma once

#include "ir/program.h"
#include "targets/cuda/emit/signature.h"
#include "targets/cuda/target.h"

namespace tilewright::cuda {

// The hardware allows only 65535 blocks along y and z. A folded grid is launched along x alone, and
// each kernel divides by the x and y extents, its last two arguments, to find its coordinates.
enum class GridForm : uint8_t { plain, folded };

struct Source {
  std::string text;
  std::vector<ir::Span> origins;   // Of each line of the text, if it has one.
  std::vector<Signature> kernels;  // One per kernel of the program.
  bool has_foreign_code = false;   // So an error in it may be the user's.
  bool needs_headers = false;      // That code uses the toolkit's.
};

// `target` is the one that the program was lowered for. The code also runs on any newer device, unless it is Hopper's.
Source emit(const ir::Program& lowered, const Target& target, GridForm grid_form = GridForm::plain);

}  // namespace tilewright::cuda
