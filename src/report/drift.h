#pragma once

#include "jobs/diff/diff.h"

namespace optape {

struct ModuleDrift {
  std::string module;
  size_t colour = 0;  // Shared by the modules of one layer.
  int64_t calls = 0;
  double largest = 0;
};

// In the order of Diff::modules.
std::vector<ModuleDrift> drift_by_module(const Diff& diff);

// Each pair's distance along the run; empty if there is none.
std::string drift_svg(const Diff& diff);

}  // namespace optape
