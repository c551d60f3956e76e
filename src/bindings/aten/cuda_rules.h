#pragma once

#include <string>

#include "core/call.h"

// Where PyTorch's CUDA kernels differ from the CPU kernels of the same name,
// which the fallback runs.

namespace optape {

// Why the CPU's kernel is no reference for this call from a GPU, or nothing.
std::string obstacle_on_cuda(const Call& call);

// Turns the outputs that the CPU gave for `call` into those that a GPU should.
// `judged` are the GPU's own, for operators that leave a kernel a choice.
Arguments as_on_cuda(const Call& call, Arguments outputs,
                     const Arguments& judged);

// How many times the CUDA kernel may add to an element of an output of
// `elements` elements in the output's own 16-bit type.
int64_t stored_additions_on_cuda(const Call& call, int64_t elements);

}  // namespace optape
