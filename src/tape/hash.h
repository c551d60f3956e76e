#pragma once

#include <cstdint>

#include "core/file.h"

namespace optape {

// XXH3-128 of a chunk: its name and its checksum.
struct ContentHash {
  uint64_t low = 0;
  uint64_t high = 0;

  bool operator==(const ContentHash&) const = default;

  struct Hasher {
    size_t operator()(const ContentHash& hash) const noexcept {
      return hash.low;
    }
  };
};

ContentHash content_hash(Bytes bytes);

// XXH3-64.
uint64_t checksum(Bytes bytes, uint64_t seed = 0);

}  // namespace optape
