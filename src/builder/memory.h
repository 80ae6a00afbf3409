// Allocations, views, elements and regions.
#pragma once

#include "builder/builder.h"

namespace tilewright::builder {

// A global buffer with a checked shape, not yet named or added. Strides that are dense anyway are dropped.
ir::BufferNode describe_tensor(const Builder& builder, Type element, const Exprs& shape, const Exprs& strides);
Buffer allocate(Builder& builder, Space space, Type element, const Exprs& shape);
Buffer allocate_named(Builder& builder, std::string name, Space space, Type element, const Exprs& shape);
// With no `initial` it is zero when the kernel starts.
Buffer allocate_variable(Builder& builder, Type element, const std::optional<Expr>& initial);
Buffer make_view(Builder& builder, const Buffer& source, Type element, const Exprs& shape, const Exprs& strides);

// What a name means now: a legacy reducer turns into a fragment when it is finalized.
Buffer current_meaning(const Builder& builder, const Buffer& buffer);
Region whole_buffer(const Builder& builder, const Buffer& buffer);
// An index that is provably negative counts from the end.
Region element_at(const Builder& builder, const Buffer& buffer, const Exprs& indices);
// An axis with no stop has extent 1.
Region slice(const Builder& builder, const Buffer& buffer, const Exprs& starts,
             const std::vector<std::optional<Expr>>& stops);

// A region that is more than a point is a vector along its last axis.
Expr load(const Builder& builder, const Region& region);
void store(Builder& builder, const Region& region, const Expr& value);
// The same, but a lane whose index is negative at run time counts from the end.
Expr load_wrapping(const Builder& builder, const Region& region);
void store_wrapping(Builder& builder, const Region& region, const Expr& value);
// The `count` elements from the start of a region, as a vector.
Expr consecutive(const Builder& builder, const Region& start, int count);
Expr address_of(const Builder& builder, const Region& region);
// One aligned access of `bits` bits from the region's start, as uint32 lanes. A false `condition` skips it.
Expr load_words(const Builder& builder, const Region& region, int bits, const Expr& condition);
void store_words(Builder& builder, const Region& region, int bits, const Expr& value, const Expr& condition);

// For the operations on tiles.
Expr element_total(const Exprs& extents);                        // An int64.
Region as_box(Region region);                                    // A point gets extents of 1.
Region offset_into(const Region& region, const Exprs& offsets);  // The point; one offset for each long extent.
Expr is_inside_buffer(const Builder& builder, const Region& point);
Region next_element(Region point, int64_t distance);
bool provably_equal(const Builder& builder, const Expr& left, const Expr& right);
bool provably_equal(const Builder& builder, const Exprs& left, const Exprs& right);
void require_space(const Builder& builder, const Region& region, std::initializer_list<Space> spaces,
                   std::string_view role);

}  // namespace tilewright::builder
