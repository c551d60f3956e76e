#pragma once

#include "jobs/test/prober.h"

// Which probes are tried.

namespace optape {

struct SearchOptions {
  enum class Extent : uint8_t {
    kWhole,
    // These two end at the first failure.
    kBrief,  // A few probes of each kind, for grading many kernels.
    kFew,    // A few values, for an example that is too large for more.
  };

  Extent extent = Extent::kWhole;
  Words dtypes;
  bool tries_huge = false;
  uint64_t seed = 0;
};

// What one probe may cost. Triton's interpreter is slow even on small ones.
double affordable_cost(const Prober& prober);

// Returns the cost of both passes, or nothing unless the kernel ran the
// forward.
std::optional<double> run_both(Prober& prober, const Subject& subject,
                               const Probe& probe);

// Runs the example, and sets the base of each axis to a small size that the
// kernel takes.
void choose_base(Prober& prober, const InputMaker& maker,
                 const Subject& subject);

// Varies one thing at a time, and then several of those that passed.
void search(Prober& prober, const InputMaker& maker, const Subject& subject,
            const SearchOptions& options);

}  // namespace optape
