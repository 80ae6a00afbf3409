#pragma once

#include "ir/type.h"

namespace tilewright::runtime {

// The bits of `value` as a float of this type, converted as ExprKind::cast converts it.
uint64_t encode_float(double value, ir::Scalar type);

}  // namespace tilewright::runtime
