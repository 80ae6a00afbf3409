// Barriers, fences and waits.
#pragma once

#include "builder/builder.h"

namespace tilewright::builder {

// A statement of ir/ops.h that holds nothing but whole numbers as attributes, such as "async_wait".
void simple_statement(Builder& builder, const std::string& name,
                      const std::vector<std::pair<std::string, Expr>>& attributes);
void named_barrier(Builder& builder, const Expr& id, const std::optional<Expr>& threads, bool is_arrive_only);
void sync_warp(Builder& builder, const Expr& mask);

// They are ready when the kernel starts, and with `spans_cluster` they are so in every block of the cluster.
Buffer allocate_barriers(Builder& builder, const Exprs& counts, bool spans_cluster);
Region barrier_at(const Builder& builder, const Region& region);  // The point, checked.
void barrier_arrive(Builder& builder, const Region& barrier, const Expr& bytes, const std::optional<Expr>& block_rank);
void barrier_expect(Builder& builder, const Region& barrier, const Expr& bytes);
void barrier_wait(Builder& builder, const Region& barrier, const Expr& parity);
void async_arrive(Builder& builder, const Region& barrier);

}  // namespace tilewright::builder
