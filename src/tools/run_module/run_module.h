#pragma once

#include <optional>
#include <string>

#include "engines/iree/runner.h"
#include "tools/run_module/expectation.h"
#include "verify/verifier.h"

namespace optape {

// The flags of `optape run-module`, which docs/run-module.md describes.
struct ModuleRun {
  Words modules;
  std::string function;
  Words inputs;
  Words outputs;
  Words expected_outputs;
  int64_t element_budget = 1024;
  Tolerances tolerances;
  Words parameters;
  std::string parameter_mode = "file";
  std::string module_mode = "preload";
  Words devices;
  Words iree_flags;  // Passed on as they are.
  Words compile_flags;

  std::string engine;
  Words attributes;
  Words results;
  std::string arguments;
  bool verifies = false;
  std::string op;
  std::string record;
  JudgingOptions judging{{}, {}, {"", {}, 0}};
};

struct ModuleRunResult {
  bool matched = true;  // What --expected_output says.
  Words faults;
  std::optional<CallResult> verdict;
};

// Calls one function, and hands iree-run-module's lines to `print`.
ModuleRunResult run_module(const ModuleRun& run, const Print& print);

// What --function may be.
Words list_functions(const ModuleRun& run);

}  // namespace optape
