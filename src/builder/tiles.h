// Matrix products, reductions and scans.
#pragma once

#include "builder/builder.h"

namespace tilewright::builder {

ir::Combiner combiner_named(const Builder& builder, const std::string& name, Type type);

void gemm(Builder& builder, const Region& a, const Region& b, const Region& c, bool transpose_a, bool transpose_b,
          const std::string& policy, const Expr& clear, bool is_async);
// The dense matrix, in shared memory, of a 2:4 sparse one. Four bits of `metadata` place the values of each group.
Buffer expand_sparse(Builder& builder, const Region& values, const Region& metadata, bool transpose_values,
                     bool transpose_metadata);
// Adds the products of four int8 pairs to an int32.
void dot_four(Builder& builder, const Region& a, const Region& b, const Region& total);
void reduce(Builder& builder, const Region& source, const Region& destination, const std::string& combiner,
            const Expr& axis, bool clear);
void scan(Builder& builder, const Region& source, const Region& destination, const std::string& combiner,
          const Expr& axis, bool reverse);
// Whether any element is non-zero or, with `needs_all`, every one. Each thread looks for itself.
Expr test_elements(Builder& builder, const Region& region, bool needs_all);

}  // namespace tilewright::builder
