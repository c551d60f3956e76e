#pragma once

#include <optional>
#include <vector>

#include "ops/lowering.h"
#include "oracle/cuts.h"
#include "oracle/spread.h"

// The graph oracle. It evaluates a graph in float64, and then again with
// simulated rounding, to give each element of each output a budget.

namespace optape {

// How many runs with rounding are made.
enum class Effort : uint8_t {
  kValuesOnly,
  kQuick,       // Enough to tell whether the outputs pass easily.
  kUntilClear,  // Until they pass, or no run is left. So the verdict is
                // kFull's.
  kFull,        // All, for budgets that other outputs will be held to.
};

struct WantedOutput {
  std::optional<NodeResult> value;  // Nothing if it is unspecified.
  DType dtype = DType::kF32;
  Tensor actual = {};  // It decides only when to stop, never a budget.
};

struct SimulationRequest {
  const Graph& graph;
  const Arguments& arguments;
  std::vector<WantedOutput> outputs;
  Conditions conditions;
  Effort effort = Effort::kUntilClear;
  Resolution resolution = {};
  const std::vector<InnerCall>* inner_calls = nullptr;
};

struct Simulated {
  Estimates outputs;
  std::vector<std::pair<Cut, Estimate>> cuts;  // In the graph's order.
  std::optional<Cut> first_stray;
  double operations = 0;
  bool has_run_pytorch = false;
  Numerics relevant;  // The settings that would widen a budget.
};

// Throws Unsupported for a node that cannot be computed, and InvalidCall.
Simulated simulate(SimulationRequest request);

}  // namespace optape
