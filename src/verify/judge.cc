#include "verify/judge.h"

#include <fmt/core.h>

#include "core/packed.h"
#include "core/text.h"
#include "verify/heuristics.h"

namespace optape {
namespace {

// Why an output cannot be the expected one whatever its elements, or nothing.
std::string form_error(const std::string& name, const Estimate& expected,
                       const Tensor& actual) {
  if (!actual.defined()) return name + " is missing";
  if (actual.shape() != expected.shape()) {
    return fmt::format("{} has shape {}, expected {}", name,
                       to_string(actual.shape()), to_string(expected.shape()));
  }
  if (actual.dtype() != expected.dtype &&
      !(expected.is_statistic && is_float(actual.dtype()))) {
    return fmt::format("{} has dtype {}, expected {}", name,
                       name_of(actual.dtype()), name_of(expected.dtype));
  }
  return {};
}

std::string describe(const Mismatch& worst) {
  const std::string values =
      fmt::format("{}{} is {}, expected {}", worst.output,
                  worst.index.empty() ? "" : to_string(worst.index),
                  worst.actual_text, worst.expected_text);
  if (worst.budget == 0) return values + ", which leaves no room for error";
  return fmt::format("{}: {:.3g} times its budget of {:.3g}", values,
                     worst.ratio, worst.budget);
}

// What the outputs of one call add up to.
struct Tally {
  int64_t undecided = 0;
  std::string not_decided;  // Why some output cannot be said to be right.
  std::string too_wide;
  bool has_unjudged_output = false;
  std::string wrong_form;
  std::string shared_error;
  std::string bias;
  std::optional<Mismatch> worst;

  void add(const std::string& name, Estimate expected, Tensor actual,
           Detail detail) {
    if (actual.defined() && expected.defined_part) {
      actual = expected.defined_part(actual);
    }
    if (wrong_form.empty()) wrong_form = form_error(name, expected, actual);
    if (!wrong_form.empty()) return;
    if (expected.format) {
      actual = as_format(actual, *expected.format);
      expected.value = as_format(expected.value, *expected.format);
    }
    actual = actual.as_real();
    expected.value = expected.value.as_real();
    expected.dtype = actual.dtype();
    Comparison comparison = compare(expected, actual, detail);
    if (comparison.mismatch) {
      comparison.mismatch->output = name;
      if (!worst || comparison.mismatch->ratio > worst->ratio) {
        worst = std::move(comparison.mismatch);
      }
    } else if (const std::string error =
                   expected.shared_error ? expected.shared_error(actual) : "";
               !error.empty()) {
      if (shared_error.empty()) shared_error = name + " " + error;
    } else if (expected.must_be_decided() && is_too_wide(expected)) {
      too_wide = name;
    } else if (const auto ulps = truncation_bias(expected, actual)) {
      bias = fmt::format(
          "{} lies {:.2f} ulps toward zero on average, as if it were truncated "
          "rather than rounded",
          name, -*ulps);
    }
    if (expected.is_minor) comparison.undecided = 0;
    note_undecided(name, comparison, actual.numel(), expected.is_statistic);
  }

  // However many other elements are right, they say nothing of these.
  void note_undecided(const std::string& name, const Comparison& comparison,
                      int64_t elements, bool is_statistic) {
    undecided += comparison.undecided + comparison.unspecified;
    if (!not_decided.empty()) return;
    if (comparison.undecided > 0) {
      not_decided = fmt::format(
          "overflow, cancellation or ties leave {} of the {} of {} undecided",
          comparison.undecided, counted(elements, "element"), name);
    } else if (!is_statistic && 2 * comparison.unspecified > elements) {
      not_decided =
          fmt::format("the operator promises no value for most of {}", name);
    }
  }

  std::pair<Verdict, std::string> conclude() const {
    if (!wrong_form.empty()) return {Verdict::kFail, wrong_form};
    if (worst) return {Verdict::kFail, describe(*worst)};
    if (!shared_error.empty()) return {Verdict::kFail, shared_error};
    if (!bias.empty()) return {Verdict::kSuspect, bias};
    if (!too_wide.empty()) {
      return {
          Verdict::kUnchecked,
          fmt::format("the budget is so wide that {} scaled by 1.1 would pass",
                      too_wide)};
    }
    if (!not_decided.empty()) return {Verdict::kUnchecked, not_decided};
    if (has_unjudged_output) {
      return {Verdict::kUnchecked,
              "the call has more outputs than its reference"};
    }
    return {Verdict::kPass, ""};
  }
};

}  // namespace

Judgement judge(const Reference& reference, const Arguments& outputs,
                Detail detail) {
  Tally tally;
  for (size_t i = 0; i < std::max(reference.outputs.size(), outputs.size());
       ++i) {
    const Argument missing{fmt::format("output {}", i), {}};
    const Argument& output = i < outputs.size() ? outputs[i] : missing;
    if (i >= reference.outputs.size()) {
      tally.has_unjudged_output |= !output.value.is_none();
    } else if (reference.outputs[i].value.defined()) {
      tally.add(output.name, reference.outputs[i], elements_of(output.value),
                detail);
    }
  }
  Judgement judgement;
  judgement.method = reference.method;
  judgement.undecided = tally.undecided;
  std::tie(judgement.verdict, judgement.reason) = tally.conclude();
  if (tally.wrong_form.empty()) judgement.mismatch = std::move(tally.worst);
  return judgement;
}

}  // namespace optape
