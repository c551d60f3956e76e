#pragma once

#include "jobs/test/prober.h"

// Which probes are tried.

namespace optape {

struct SearchOptions {
  Words dtypes;
  bool tries_huge = false;
  uint64_t seed = 0;
};

// Runs the example, and sets the base of each axis to a small size that the
// kernel takes.
void choose_base(Prober& prober, const InputMaker& maker,
                 const Subject& subject);

// Varies one thing at a time, and then several of those that passed.
void search(Prober& prober, const InputMaker& maker, const Subject& subject,
            const SearchOptions& options);

}  // namespace optape
