#pragma once

#include "jobs/test/prober.h"

// What is measured of a candidate beside its verdict, on the example's shapes.

namespace optape {

// The rule of a benchmark: enough elements lie within atol + rtol *
// |reference|.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
  double share = 1;
};

struct Closeness {
  bool is_close = false;
  double absolute_error = 0;
  double relative_error = 0;
};

// Against the reference as PyTorch runs it. KernelBench's tolerance by default.
Closeness measure_closeness(Subject& subject, Prober& prober,
                            std::optional<Tolerance> tolerance);

// The share of the work that PyTorch's own operators did. It is 1 only if the
// candidate has no kernel of its own.
std::optional<double> measure_pytorch_share(Subject& subject, Prober& prober);

struct Speedup {
  double baseline_ms = 0;
  double ratio = 0;
  std::array<double, 2> interval = {};  // With 95% confidence.
};

struct Race {
  std::vector<double> times_ms = {};
  std::optional<Speedup> over_eager = std::nullopt;
  std::optional<Speedup> over_compiled = std::nullopt;
  bool is_thorough = false;  // Otherwise its few rounds say little.
  std::string failure;  // If not empty, a timed run was wrong and has no times.
};

// Times the candidate and the reference in turn, each round on new values. The
// clock is this process's, and rounds that the candidate cannot foresee are
// judged.
Race race(Subject& subject, Prober& prober, bool is_thorough, uint64_t seed);

}  // namespace optape
