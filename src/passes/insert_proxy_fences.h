#pragma once

#include "ir/program.h"

namespace tilewright::passes {

// Puts a `fence_async` between each plain access and the next barrier, if a conflicting one by the
// asynchronous proxy may follow. The barriers are in place by now.
void insert_proxy_fences(ir::Kernel& kernel);

}  // namespace tilewright::passes
