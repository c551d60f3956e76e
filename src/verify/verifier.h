#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bindings/bindings.h"
#include "core/result.h"
#include "core/text.h"
#include "engines/engine.h"
#include "engines/torch/torch_worker.h"
#include "verify/diagnosis_quota.h"
#include "verify/judge.h"
#include "verify/providers.h"

namespace optape {

struct JudgingOptions {
  std::vector<std::string> bindings;  // As --bind takes them.
  std::vector<std::string> numerics;  // Declared for every call.
  TorchWorkerOptions worker;
  std::string tile = {};                // As --tile takes it.
  bool diagnoses_every_failure = true;  // Else the first few of each group.

  // Adds the flags that give these options, and a notice for each --bind that
  // matched no call. Drops the diagnoses that they do not ask for.
  void annotate(Results& results) const;
};

// This is where a verdict is made: it finds the reference, compares the outputs
// with it, and explains a failure. Throws what find_reference throws.
Judgement judge_request(ReferenceRequest request, Detail detail);

// Finds the reference of a call, and judges outputs by it. Thread-safe.
class Verifier {
 public:
  explicit Verifier(const JudgingOptions& options);

  const Bindings& bindings() const { return bindings_; }
  EngineContext engine_context() {
    return {bindings_, worker_, timeout_seconds_, schedule_};
  }

  // Reads a call's inputs and narrows them to their regions. Returns a verdict
  // instead where the call can be neither judged nor run.
  static std::optional<Judgement> prepare(Call& call);

  // The same for its recorded outputs.
  static std::optional<Judgement> prepare_outcome(Call& call);

  // The verdict on what a prepared call recorded.
  Judgement judge_recorded(Call& call);

  // The verdict on outputs that were computed on `device` with `numerics`.
  Judgement judge_outcome(const Call& call, const Outcome& outcome,
                          const std::string& device, Numerics numerics,
                          Detail detail = Detail::kFull);

  // The same for what an engine did, with its parts and faults.
  Judgement judge_execution(const Call& call, const Execution& execution);

  // What a prepared call should give. Throws what find_reference throws.
  Answer reference_for(const Call& call, Evaluator evaluator, Effort effort);

  // Runs the oracle on a graph that no single call has.
  Simulated simulate(SimulationRequest request, const std::string& device,
                     Numerics numerics);

 private:
  Bindings bindings_;
  Numerics declared_;
  TorchWorker worker_;
  double timeout_seconds_;
  Schedule schedule_;
  bool diagnoses_every_failure_;
  DiagnosisQuota quota_;
};

}  // namespace optape
