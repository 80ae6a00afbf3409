// Puts a parallel loop, as it was written, into the form that the IR allows.
#pragma once

#include "builder/builder.h"

namespace tilewright::builder {

// Merges a directly nested loop into it, and splits it at each barrier in its body:
//
//   parallel i:                        parallel i: s[i] = a[i]
//     s[i] = a[i]                 =>   sync_threads
//     sync_threads                     parallel i: b[i] = s[63 - i]
//     b[i] = s[63 - i]
ir::Block finish_parallel(Op loop);

}  // namespace tilewright::builder
