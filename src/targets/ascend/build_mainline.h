// What only the mainline dialect needs of the builder.
#pragma once

#include "builder/builder.h"

namespace tilewright::ascend {

// Until it ends, the builder's threads are the function's. Returns the thread index to restore.
ir::Expr begin_vector_function(builder::Builder& builder, const std::string& kind,
                               const std::vector<ir::Expr>& threads);
void end_vector_function(builder::Builder& builder, const ir::Expr& outer_thread);
// Only now is it known whether the kernel tells its vector cores apart.
void end_mainline_kernel(builder::Builder& builder, int64_t vector_cores);

// Whether a function's threads or registers hold the buffer. The function must be a mainline one.
inline bool belongs_to(const ir::Buffer& buffer, const ir::Op& function) {
  const ir::Buffer& storage = ir::storage_of(buffer);
  return storage->space != ir::Space::global && storage->space != ir::Space::shared &&
         storage->id > function.results.at(0)->id;
}

}  // namespace tilewright::ascend
