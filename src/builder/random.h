// Random numbers: Philox 4x32 with ten rounds, keyed and counted as cuRAND's generator of that name is.
#pragma once

#include "builder/builder.h"

namespace tilewright::builder {

// Each thread has its own generator. `offset` counts 32-bit draws.
void seed_random(Builder& builder, const Expr& seed, const Expr& sequence, const Expr& offset);
Expr random_bits(Builder& builder);
// Uniform in (0, 1], or standard normal.
Expr random_float(Builder& builder, Type type, bool is_normal);
// The vector of `type` with `value` in every lane. Each lane makes for itself the draws that `value` has not made yet.
Expr broadcast_draws(Builder& builder, const Expr& value, Type type);

}  // namespace tilewright::builder
