// Values that threads exchange.
#pragma once

#include "builder/builder.h"

namespace tilewright::builder {

// The modes are those of `ops::shuffle` and `ops::vote`.
Expr shuffle(Builder& builder, const std::string& mode, const Expr& value, const Expr& lane, const Expr& width,
             const Expr& mask);
Expr vote(Builder& builder, const std::string& mode, const Expr& value, const Expr& mask);
// Every lane gets the result.
Expr warp_reduce(Builder& builder, const Expr& value, const std::string& combiner);
// Joins `value` over the threads that differ only in the index `thread`. `joined` combines the variables `left` and
// `right`.
Expr thread_reduce(Builder& builder, const Expr& value, const Expr& thread, const Expr& left, const Expr& right,
                   const Expr& joined);
// A barrier that also counts the threads for which `predicate` holds.
Expr count_threads(Builder& builder, const Expr& predicate);

}  // namespace tilewright::builder
