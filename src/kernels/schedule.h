#pragma once

#include <cstdint>
#include <string>

namespace optape {

// The tile sizes of a product. 0 is the default, which follows the caches.
struct Schedule {
  int64_t rows = 0;     // Of the result, that share one packing of `b`.
  int64_t columns = 0;  // Of the block of `b` that stays in L2.
  int64_t depth = 0;    // Of that block.

  bool operator==(const Schedule&) const = default;

  // "M,N,K", or nothing. Throws UsageError.
  static Schedule parse(const std::string& text);
};

struct CacheSizes {
  int64_t first;
  int64_t second;
  int64_t last;
};

const CacheSizes& cache_sizes();

}  // namespace optape
