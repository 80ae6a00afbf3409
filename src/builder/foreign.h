// Device code that the user supplies.
#pragma once

#include "builder/builder.h"

namespace tilewright::builder {

void import_source(Builder& builder, const std::string& text);
// A well-known function becomes its equivalent in the IR, and so runs on every target.
Expr call_foreign(Builder& builder, Type result, const std::string& function, const Exprs& arguments);
void call_foreign_procedure(Builder& builder, const std::string& function, const Exprs& arguments);

}  // namespace tilewright::builder
