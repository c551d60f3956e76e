#include "verify/functions.h"

#include <cmath>

#include "bindings/outputs.h"

namespace optape {
namespace {

// FlashInfer's logger skips `forward` and `fast_decode_plan`, so its dump of a
// wrapper's `run` does not tell which options and pages were in force.
bool other_state_could_explain(const Call& call, const Outcome& outcome,
                               const Judgement& judgement) {
  if (!outcome.lacks_writes || !judgement.mismatch ||
      !call.op.starts_with("flashinfer.") ||
      call.op.find("Wrapper.run") == std::string::npos)
    return false;
  // Other options or pages move whole rows of the output. They neither put a
  // lone element far off, nor make NaN.
  const Mismatch& wrong = *judgement.mismatch;
  const bool is_lone = wrong.shape.size() == 3 && wrong.ratio > 100 &&
                       16 * wrong.outside <= wrong.shape.back();
  return !is_lone && !std::isnan(wrong.actual);
}

}  // namespace

Judgement judge_function(const Call& call, const Reference& reference,
                         const Outcome& outcome, Detail detail) {
  const Pairing pairing = pair_outputs(call, reference.outputs, outcome);
  const std::string unrecorded =
      pairing.unrecorded.empty() ? ""
                                 : "the dump does not hold what it wrote to " +
                                       join(pairing.unrecorded, " and ");
  if (pairing.expected.empty())
    return Judgement::without_method(
        Verdict::kUnchecked,
        unrecorded.empty() ? "it has no output to judge" : unrecorded);
  Judgement judgement =
      judge({reference.method, pairing.expected}, pairing.actual, detail);
  if (other_state_could_explain(call, outcome, judgement))
    return Judgement::without_method(
        Verdict::kUnchecked,
        "it differs from what its last logged plan gives, but a dump does not "
        "show what `forward` or `fast_decode_plan` has changed since; record "
        "it with --hook 'flashinfer.*'");
  if (judgement.verdict == Verdict::kPass) judgement.add_note(unrecorded);
  return judgement;
}

}  // namespace optape
