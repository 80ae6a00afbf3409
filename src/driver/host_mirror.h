#pragma once

#include "runtime/binder.h"
#include "runtime/executable.h"

namespace tilewright::driver {

// Launches an executable that can reach only host memory. Tensors on a GPU are copied to the host, keeping their
// alignment and their overlaps, and those that the program writes are copied back.
void launch_on_host(runtime::Executable& executable, const ir::Program& program, const runtime::Binder& binder,
                    const runtime::Binding& binding, void* stream);

}  // namespace tilewright::driver
