// Reducers, in both spellings. The legacy one is turned into the other as it is written:
//
//   T.clear(r)                        reducer_init [r]
//   r[i] += v                    =>   reducer_update [r[i]] (v)
//   T.finalize_reducer(r)             reducer_finish [r, r_total] (0)
//   y = r[i]                          y = r_total[i]
#pragma once

#include "builder/builder.h"

namespace tilewright::builder {

Buffer allocate_reducer(Builder& builder, Type element, const Exprs& shape, const std::string& combiner);
void start_reducer(Builder& builder, const Buffer& buffer, const std::optional<Expr>& initial);
void update_reducer(Builder& builder, const Region& element, const Expr& value);
void finalize_reducer(Builder& builder, const Buffer& buffer, const std::optional<Region>& destination);

// Whether the destination was a reducer, which the fill has then started.
bool fill_reducer(Builder& builder, const Region& destination, const Expr& value);
void store_to_reducer(Builder& builder, const Region& element, const Expr& value);
void require_not_finalized(Builder& builder, const Buffer& written);

}  // namespace tilewright::builder
