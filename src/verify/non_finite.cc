#include "verify/non_finite.h"

#include <algorithm>
#include <cmath>

#include "bindings/outputs.h"
#include "core/error.h"
#include "core/infinity_trail.h"
#include "core/non_finite.h"
#include "core/summary.h"

namespace optape {
namespace {

using Cause = NonFinite::Cause;

// Even float64 overflows, so an infinite reference may be either.
bool is_pole(const Call& call) {
  const auto is_named = [&](std::initializer_list<const char*> parts) {
    return std::ranges::any_of(parts, [&](const char* part) {
      return call.op.find(part) != std::string::npos;
    });
  };
  if (is_named({"log", "atanh", "gamma", "erfinv", "ndtri"})) return true;
  bool has_zero = false;
  for (const Argument& argument : call.arguments) {
    for_each_leaf(argument.value, [&](const Value& leaf) {
      const Tensor tensor = elements_of(leaf);
      const Tensor reals = tensor.defined() ? tensor.as_real() : tensor;
      for (int64_t i = 0; reals.defined() && !has_zero && i < reals.numel();
           ++i)
        has_zero = reals.at(i) == 0;
    });
  }
  return has_zero && !is_named({"exp", "sinh", "cosh", "mul", "mm", "sum"});
}

// Nothing for an output whose content is unspecified.
std::optional<Cause> cause_by_reference(Verifier& verifier, const Call& call,
                                        const NonFinite& found,
                                        bool is_undiagnosed_failure) {
  const Answer answer = verifier.reference_for(
      call, {Evaluator::Mode::kOracle, call.numerics}, Effort::kValuesOnly);
  if (!answer.reference) return Cause::kUnknown;
  Pairing pairing{answer.reference->outputs, call.outcome.outputs(), {}};
  if (call.invocation)
    pairing = pair_outputs(call, pairing.expected, call.outcome);
  const auto output = static_cast<size_t>(
      std::ranges::find(pairing.actual, found.output, &Argument::name) -
      pairing.actual.begin());
  if (output >= std::min(pairing.expected.size(), pairing.actual.size()))
    return Cause::kUnknown;
  const Estimate& expected = pairing.expected[output];
  if (!expected.value.defined()) return std::nullopt;
  const Shape shape = elements_of(pairing.actual[output].value).shape();
  if (expected.shape() != shape || is_complex(expected.value.dtype()))
    return Cause::kUnknown;
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + found.index[axis];
  const double truth = expected.value.at(position);
  if (std::isinf(truth))
    return is_pole(call) ? Cause::kDomain : Cause::kOverflow;
  if (is_undiagnosed_failure && std::abs(truth) <= info(expected.dtype).max)
    return Cause::kBug;
  const bool is_empty_row = !expected.budget.is_exact() &&
                            expected.budget.at(position) == Budget::kZeroOrNan;
  return std::isnan(truth) || is_empty_row ? Cause::kDomain : Cause::kOverflow;
}

bool is_discarded(const Source& source, const Call& origin) {
  InfinityTrail trail(origin.outcome);
  int64_t followed = 0;
  for (int64_t i = source.find(origin.id).value_or(source.size()) + 1;
       i < source.size() && followed < InfinityTrail::kLength; ++i) {
    Call call = source.call(i);
    if (call.origin.process != origin.origin.process) break;
    if (call.role != Role::kCompute ||
        call.origin.thread != origin.origin.thread)
      continue;
    ++followed;
    const std::vector<uint64_t> read = buffers_read(call);
    const bool is_reached = trail.leads_to(read);
    if (is_reached &&
        (Verifier::prepare(call) || Verifier::prepare_outcome(call)))
      return false;
    trail.follow(call.op, read,
                 is_reached && facts_of_inputs(call).has_infinity,
                 call.outcome);
    if (trail.has_taken_effect()) return false;
  }
  return trail.is_discarded();
}

}  // namespace

std::optional<NonFinite> explain_non_finite(const Source& source,
                                            Verifier& verifier,
                                            const Call& call,
                                            const Judgement& judgement) {
  const std::optional<Mismatch>& wrong = judgement.mismatch;
  const bool is_bug =
      wrong && !std::isfinite(wrong->actual) && std::isfinite(wrong->expected);
  std::optional<NonFinite> found = find_non_finite(call.outcome, [&] {
    return is_bug ? InputFacts() : facts_of_inputs(call);
  });
  if (found && is_bug) {
    found->cause = Cause::kBug;
  } else if (found && found->cause == Cause::kUnknown && !found->is_nan &&
             judgement.verdict != Verdict::kFail &&
             is_discarded(source, call)) {
    found->cause = Cause::kDiscarded;
  } else if (found && found->cause == Cause::kUnknown &&
             judgement.method != Method::kNone) {
    try {
      const std::optional<Cause> cause =
          cause_by_reference(verifier, call, *found,
                             judgement.verdict == Verdict::kFail && !wrong &&
                                 judgement.faults.empty());
      if (!cause) return std::nullopt;
      found->cause = *cause;
    } catch (const Error&) {
      // The cause stays unknown.
    }
  }
  return found;
}

}  // namespace optape
