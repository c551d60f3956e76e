#pragma once

#include "core/call.h"
#include "core/text.h"
#include "engines/kernel/device.h"
#include "engines/kernel/runtime.h"
#include "engines/worker/renewal.h"
#include "kernels/timing.h"

namespace optape {

struct Launched {
  Outcome outcome;  // Row-major.
  Words faults;     // What the kernel did that no kernel may.
  int64_t duration_ns = 0;
  Samples samples;
};

// Calls a kernel on fenced copies of the call's arguments, in their order. An
// absent tensor is an output, and starts poisoned. One launch at a time.
// Every run but the last gets a mixture of the inputs and their `seconds`.
Launched launch_kernel(const FfiRuntime& runtime, const KernelDevice& device,
                       const FfiValue& kernel, const Call& call,
                       const SecondValues& seconds, const Repeats& repeats);

}  // namespace optape
