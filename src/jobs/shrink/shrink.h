#pragma once

#include "jobs/trial.h"

namespace optape {

struct ShrinkOptions {
  std::string engine;
  double seconds = 120;
  std::function<bool()> is_interrupted;
  std::function<void(const Call&)> on_smaller;
};

struct Shrunk {
  struct Size {
    std::string name;
    int64_t before;
    int64_t after;
  };

  Call call;    // The smallest that fails, or the original if none does.
  Trial trial;  // Of that call.
  std::vector<Size> sizes;
  Words lessons;
  int64_t trials = 0;
  std::string stop;  // Why it ended early, if it did.
};

// Makes a loaded call small while it fails on the engine in the same way.
Shrunk shrink(Call call, const JudgingOptions& judging,
              const ShrinkOptions& options);

}  // namespace optape
