#pragma once

#include <exception>
#include <vector>

#include "core/value.h"

namespace optape {

void set_last_error(const char* message);

// No exception may cross into C: it becomes `failure` and the last error.
template <typename Result, typename Body>
Result guarded(Result failure, Body body) {
  try {
    return body();
  } catch (const std::exception& error) {
    set_last_error(error.what());
    return failure;
  }
}

// Points parsed tensors at the caller's buffers. Returns false if some tensor
// has no memory behind it; its `storage` is then 0.
bool attach_buffers(const std::vector<TensorValue*>& tensors,
                    const void* const* buffers);

}  // namespace optape
