#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace optape {

// How often to run a call again, after a first run that is not timed.
struct Repeats {
  int64_t count = 0;
  bool is_cold = false;  // The caches are cleared before each.
  // A worker gives each run other values at the same addresses, and the last
  // one the call's own. See engines/worker/renewal.h.
  bool renews_inputs = true;
};

// Nanoseconds.
using Samples = std::vector<double>;

// `prepare` is called before each run, with its index, and is not timed.
Samples time_repeats(const Repeats& repeats, const std::function<void()>& run,
                     const std::function<void(int64_t)>& prepare = nullptr);

}  // namespace optape
