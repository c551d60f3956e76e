#include "judge/functions.h"

#include "bindings/functions/outputs.h"

namespace optape {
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
  if (judgement.verdict == Verdict::kPass) judgement.add_note(unrecorded);
  return judgement;
}

}  // namespace optape
