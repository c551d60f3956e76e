#include "capi/recorder/boundary.h"

#include <string>

#include "core/installation.h"
#include "optape/optape.h"

namespace optape {
namespace {

thread_local std::string last_error;

}  // namespace

void set_last_error(const char* message) { last_error = message; }

bool attach_buffers(const std::vector<TensorValue*>& tensors,
                    const void* const* buffers) {
  bool has_all = true;
  for (TensorValue* tensor : tensors) {
    const void* buffer = *buffers++;
    tensor->data.repoint(buffer);
    // A copy comes with the address of the original, as its `storage`.
    if (tensor->is_copy) continue;
    const auto address = reinterpret_cast<uint64_t>(buffer);
    tensor->storage =
        address == 0 ? 0 : address - tensor->offset * size_of(tensor->dtype);
    has_all &= tensor->storage != 0 || tensor->data.numel() == 0;
  }
  return has_all;
}

}  // namespace optape

const char* optape_version() { return optape::version().data(); }

const char* optape_last_error() { return optape::last_error.c_str(); }
