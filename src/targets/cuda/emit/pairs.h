#pragma once

#include <optional>

#include "arith/facts.h"

namespace tilewright::cuda {

// The same unrolled loop taking two elements a trip, if that lets it store narrow floats in pairs.
// `facts` hold outside the loop.
std::optional<ir::Op> in_pairs(const ir::Op& loop, const arith::Facts& facts);

}  // namespace tilewright::cuda
