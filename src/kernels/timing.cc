#include "kernels/timing.h"

#include <chrono>

#include "kernels/ceilings.h"

namespace optape {

Samples time_repeats(const Repeats& repeats, const std::function<void()>& run,
                     const std::function<void()>& clear) {
  Samples samples(repeats.count);
  for (double& sample : samples) {
    if (repeats.is_cold) clear ? clear() : clear_caches();
    const auto start = std::chrono::steady_clock::now();
    run();
    sample = std::chrono::duration<double, std::nano>(
                 std::chrono::steady_clock::now() - start)
                 .count();
  }
  return samples;
}

}  // namespace optape
