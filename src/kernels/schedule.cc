#include "kernels/schedule.h"

#include <unistd.h>

#include <algorithm>

#include "core/error.h"
#include "core/shape.h"
#include "core/text.h"

namespace optape {

Schedule Schedule::parse(const std::string& text) {
  if (text.empty()) return {};
  Shape sizes;
  for (const std::string& part : split(text, ','))
    sizes.push_back(parse_integer(trim(part)).value_or(-1));
  if (sizes.size() != 3 || std::ranges::min(sizes) < 0 ||
      std::ranges::max(sizes) > INT32_MAX) {
    throw UsageError("--tile {}: write M,N,K, with 0 for a default", text);
  }
  return {sizes[0], sizes[1], sizes[2]};
}

const CacheSizes& cache_sizes() {
  // The C library knows without loading the topology, though not everywhere.
  const auto size = [](int name, int64_t otherwise) {
    return sysconf(name) > 0 ? sysconf(name) : otherwise;
  };
  static const CacheSizes sizes = {size(_SC_LEVEL1_DCACHE_SIZE, 32 << 10),
                                   size(_SC_LEVEL2_CACHE_SIZE, 512 << 10),
                                   size(_SC_LEVEL3_CACHE_SIZE, 64 << 20)};
  return sizes;
}

}  // namespace optape
