#pragma once

#include <cstdint>

namespace optape {

// SplitMix64, whose numbers are the same with every standard library.
struct Generator {
  static constexpr uint64_t kStep = 0x9E3779B97F4A7C15;

  uint64_t state;

  // This generator as it will be after so many more draws.
  Generator after(uint64_t draws) const { return {state + draws * kStep}; }
  uint64_t next() {
    uint64_t bits = state += kStep;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }
  // In (0, 1].
  double uniform() { return static_cast<double>((next() >> 11) + 1) * 0x1p-53; }
  int64_t below(int64_t end) { return static_cast<int64_t>(next() % end); }
};

}  // namespace optape
