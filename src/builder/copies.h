// T.copy and its relatives.
#pragma once

#include "builder/layouts.h"

namespace tilewright::builder {

struct RegionPair {
  Region source;
  Region destination;
};

// Gives both sides the same extents, apart from those of 1, by the rules of T.copy.
RegionPair pair_regions(const Builder& builder, Region source, Region destination);
// Two whole buffers pair only if their shapes agree.
void require_same_shape(const Builder& builder, const Buffer& source, const Buffer& destination);
// Runs `body` on each pair of elements whose destination exists, with the source's value or zero outside it.
void for_each_pair(Builder& builder, const RegionPair& pair, const std::optional<Layout>& layout,
                   FunctionRef<void(const Region& destination, const Expr& value)> body, bool is_async = false);

void copy(Builder& builder, const Region& source, const Region& destination, bool disable_tma,
          const Expr& coalesced_width, const std::optional<Layout>& layout);
void async_copy(Builder& builder, const Region& source, const Region& destination, const std::optional<Layout>& layout);
// The first of every `leader_scope` threads starts a copy of its own, or with 0 the team's first alone does.
// It then `arrives` at the barrier.
void bulk_copy(Builder& builder, const Region& source, const Region& destination, const std::optional<Region>& barrier,
               const Expr& leader_scope, bool arrives);
// What a multicast load would deliver: each block in `mask` reads the region that the first of them names.
Region multicast_source(Builder& builder, const Region& source, const Expr& mask);
// One thread's asynchronous load of `count` elements between two addresses.
void async_load(Builder& builder, const Expr& destination, const Expr& source, const Expr& count, const Expr& valid);
void fill(Builder& builder, const Region& destination, const Expr& value);
// Swaps the last two axes.
void transpose(Builder& builder, const Region& source, const Region& destination);
// One tile of the patch matrix of an NHWC image. `window` is (size, stride, dilation, padding).
void image_to_columns(Builder& builder, const Region& image, const Region& tile, const Expr& row_step,
                      const Expr& column_step, const Exprs& window);

}  // namespace tilewright::builder
