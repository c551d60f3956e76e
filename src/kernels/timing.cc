#include "kernels/timing.h"

#include <chrono>

#include "kernels/ceilings.h"

namespace optape {

Samples time_repeats(const Repeats& repeats, const std::function<void()>& run,
                     const std::function<void(int64_t)>& prepare) {
  Samples samples(repeats.count);
  for (int64_t i = 0; i < repeats.count; ++i) {
    if (prepare) prepare(i);
    if (repeats.is_cold) clear_caches();
    const auto start = std::chrono::steady_clock::now();
    run();
    samples[i] = std::chrono::duration<double, std::nano>(
                     std::chrono::steady_clock::now() - start)
                     .count();
  }
  return samples;
}

}  // namespace optape
