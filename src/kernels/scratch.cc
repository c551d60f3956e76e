#include "kernels/scratch.h"

#include <algorithm>
#include <array>

#include "core/tensor.h"

namespace optape {

std::byte* scratch_bytes(Scratch use, int64_t size) {
  // Scattered small pages collide in L2, and one huge page does not.
  constexpr int64_t kLarge = 128 << 10;
  constexpr int64_t kHugePage = 2 << 20;
  thread_local std::array<Tensor, static_cast<size_t>(Scratch::kCount)> buffers;
  Tensor& buffer = buffers[static_cast<size_t>(use)];
  if (!buffer.defined() || buffer.shape()[0] < size) {
    buffer = Tensor::empty(DType::kU8,
                           {size > kLarge ? std::max(size, kHugePage)
                                          : std::max<int64_t>(size, 4096)});
  }
  return buffer.data();
}

}  // namespace optape
