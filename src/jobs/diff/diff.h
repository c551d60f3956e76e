#pragma once

#include <array>
#include <map>

#include "jobs/selection.h"
#include "verify/verifier.h"

namespace optape {

// A place where two runs part. Arrays of two are for A and B.
struct Difference {
  enum class Kind : uint8_t {
    kWrongKernel,
    kUnexplained,  // The outputs differ beyond rounding, and no side fails.
    kChangedOperator,
    kChangedInput,
    kChangedArgument,
    kControlFlow,
    kNonFinite,
    kIncomplete,
    kRounding,  // Only under --exact.
    kWrongModule,
    kReplicasPart,
  };

  Kind kind;
  std::string reason;
  std::array<std::optional<CallResult>, 2> calls;
  std::array<bool, 2> is_wrong = {};
  bool do_inputs_agree = false;
  int64_t moment = 0;  // How many calls of its rank came before.
  std::optional<int64_t> departing_rank = std::nullopt;
  // Where rows are paired: the first token that parts, and its sequence.
  std::optional<int64_t> token = std::nullopt;
  int64_t sequence = 0;

  // The wrong one, if one is.
  const CallResult& call() const;
};

std::string_view name_of(Difference::Kind kind);

// How far the outputs of a pair of calls lie apart, in the 2-norm.
struct Drift {
  int64_t moment;
  double distance;
  size_t module;  // Into Diff::modules.
};

// How far each token's row lies apart after one layer, over its norm.
struct LayerDrift {
  std::string module;
  std::vector<double> tokens;
};

// What quantising a module lost, over the norm of its output. Each is the
// largest of its calls.
struct QuantisationLoss {
  std::string module;
  std::optional<double> own;  // On the same inputs.
  double total = 0;           // With what earlier modules lost.
};

struct Diff {
  std::array<std::string, 2> sources;
  bool is_exact = false;
  int64_t rank_count = 0;  // Where ranks are compared with each other.
  // Pairs of calls.
  int64_t identical = 0;
  int64_t rounded = 0;    // They differ, and both sides pass.
  int64_t unchecked = 0;  // They have no data, or a side has no reference.
  int64_t suspect = 0;
  std::array<int64_t, 2> unpaired = {};
  int64_t moments = 0;
  int64_t agreeing_values = 0;  // Junctions, at which rewritten code is judged.
  std::array<double, 2> work = {};
  std::array<double, 2> compared_work = {};

  std::vector<Difference> differences;  // Earliest first.
  std::vector<Drift> drifts;
  Words modules;
  std::map<std::string, double>
      ratios;  // By module: its error over its budget.
  std::vector<LayerDrift> layers;
  std::vector<QuantisationLoss> losses;
  std::vector<Notice> notices;

  // The first call whose inputs agree and whose outputs do not, or null.
  const Difference* first_divergence() const;
  bool agrees() const;
  double compared_share(size_t side) const;
  // Earliest first.
  Shape departing_ranks() const;
  // Puts the differences in order, and objects if nothing was compared.
  void finish();
};

struct Outline;

// Adds what two processes show.
void compare_processes(const Outline& a, const Outline& b, Verifier& verifier,
                       const Progress& progress, Diff& diff);

Diff diff_sources(const std::array<std::string, 2>& paths, bool is_exact,
                  const JudgingOptions& options, const Progress& progress);

}  // namespace optape
