#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace optape {

// How often to run a call again, after a first run that is not timed.
struct Repeats {
  int64_t count = 0;
  bool is_cold = false;  // The caches are cleared before each.
};

// Nanoseconds.
using Samples = std::vector<double>;

// `clear` does for a device what this does for the host's caches.
Samples time_repeats(const Repeats& repeats, const std::function<void()>& run,
                     const std::function<void()>& clear = nullptr);

}  // namespace optape
