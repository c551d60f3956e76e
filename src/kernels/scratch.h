#pragma once

#include <cstddef>
#include <cstdint>

namespace optape {

// Uses of scratch memory that may be under way at the same time.
enum class Scratch : uint8_t {
  kOperands,
  kTransposing,
  kPartialSums,
  kDecodedRows,
  kCount
};

// Memory of the calling thread, aligned to a cache line. It is good until the
// thread asks for the same use again.
std::byte* scratch_bytes(Scratch use, int64_t size);

template <typename T>
T* scratch(Scratch use, int64_t count) {
  return reinterpret_cast<T*>(
      scratch_bytes(use, count * static_cast<int64_t>(sizeof(T))));
}

}  // namespace optape
