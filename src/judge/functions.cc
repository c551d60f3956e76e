#include "judge/functions.h"

#include <algorithm>

#include "bindings/functions/outputs.h"
#include "kernels/summary.h"

namespace optape {
namespace {

bool has_nan(const Arguments& values) {
  return std::ranges::any_of(values, [](const Argument& leaf) {
    const Tensor tensor = elements_of(leaf.value);
    return tensor.defined() && leaf.name != "out" && summarize(tensor).nans > 0;
  });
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
  if (judgement.verdict != Verdict::kPass) return judgement;
  judgement.add_note(unrecorded);
  if (has_nan(pairing.actual) && !has_nan(arguments_after(call, {})))
    judgement.add_note("NaN arises here: the inputs have none");
  return judgement;
}

}  // namespace optape
