// Starting a team of threads.
#pragma once

#include "tensor.h"

// Calls `lead` on this thread, while up to `threads` - 1 others stand by for its parallel_for.
// Denormals are flushed to zero meanwhile, and the caller's mode is restored.
void run_with_team(int threads, void (*lead)(Team *team, void *context), void *context);
