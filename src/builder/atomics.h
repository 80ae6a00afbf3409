// Atomic operations. `order` is a C++ memory order.
#pragma once

#include "builder/builder.h"

namespace tilewright::builder {

// A point is updated by each thread, and a larger region once by the team.
void atomic_update(Builder& builder, const Region& destination, const Expr& value, const std::string& combiner,
                   const std::string& order);
// Pairs the regions as T.copy does.
void atomic_update_from(Builder& builder, const Region& destination, const Region& source, const std::string& combiner,
                        const std::string& order);
Expr atomic_fetch(Builder& builder, const Region& destination, const Expr& value, const std::string& combiner,
                  const std::string& order);
Expr atomic_load(Builder& builder, const Region& source, const std::string& order);
void atomic_store(Builder& builder, const Region& destination, const Expr& value, const std::string& order);

}  // namespace tilewright::builder
