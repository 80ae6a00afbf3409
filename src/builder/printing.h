// T.print. Each line names its block and thread.
#pragma once

#include "builder/builder.h"

namespace tilewright::builder {

void print_value(Builder& builder, const std::string& message, const std::optional<Expr>& value);
// A line for each element. A block's own tiles are printed by `thread` alone, and other buffers by every thread.
void print_region(Builder& builder, const std::string& message, const Region& region, const Expr& thread);

}  // namespace tilewright::builder
