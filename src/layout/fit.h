#pragma once

#include "ir/op.h"
#include "layout/fragment_layout.h"

namespace tilewright::layout {

// The layout that puts each element on the threads that a "fragment" `annotate_layout` names, which
// count from `first_thread`. Nothing if that map cannot be written with digits. The order of a
// thread's registers cannot be observed, so it is not kept.
std::optional<FragmentLayout> fit_annotation(const ir::Op& annotation, int64_t first_thread);

}  // namespace tilewright::layout
