#include "core/non_finite.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "core/summary.h"
#include "core/text.h"

namespace optape {
namespace {

using Cause = NonFinite::Cause;

Tensor floats_of(const Value& value) {
  const Tensor tensor = elements_of(value);
  return tensor.defined() && !is_integral(tensor.dtype()) && tensor.numel() > 0
             ? tensor
             : Tensor();
}

// The position of the first such element, or -1.
template <typename Test>
int64_t find_element(const Tensor& tensor, Test test) {
  const Tensor reals = tensor.as_real();
  std::array<double, 1024> block;
  for (int64_t at = 0, total = reals.numel(); at < total;
       at += std::ssize(block)) {
    const int64_t count = std::min(std::ssize(block), total - at);
    reals.read(at, count, DType::kF64, block.data());
    for (int64_t i = 0; i < count; ++i) {
      if (test(block[i])) return (at + i) / (total / tensor.numel());
    }
  }
  return -1;
}

bool is_mask(const Tensor& output, const Summary& summary,
             const InputFacts& inputs) {
  return (inputs.has_mask || (summary.min == 0 && summary.max == 0)) &&
         find_element(output, [](double x) { return x == INFINITY; }) < 0;
}

Cause cause_of(const Summary& output, int64_t size, const InputFacts& inputs) {
  if (output.nans == 0)
    return inputs.has_infinity ? Cause::kPassedOn : Cause::kUnknown;
  const bool spreads = output.nans > inputs.nans ||
                       (output.nans >= size && inputs.has_partial_nan);
  if (inputs.is_given_nan || !spreads) return Cause::kPassedOn;
  return inputs.nans > 0 ? Cause::kInput : Cause::kUnknown;
}

}  // namespace

bool stands_for_minus_infinity(double value) {
  return std::ranges::any_of(
      std::array{DType::kF16, DType::kBF16, DType::kF32, DType::kF64},
      [&](DType dtype) {
        return value == -info(dtype).max || value == round_to(dtype, -1e9);
      });
}

InputFacts facts_of_inputs(const Call& call) {
  InputFacts facts;
  facts.has_padded_outputs = call.op.find("attention") != std::string::npos &&
                             call.op.find("backward") == std::string::npos;
  for (const Argument& argument : call.arguments) {
    // What a buffer held before says nothing.
    if (argument.name == "out") continue;
    for_each_leaf(argument.value, [&](const Value& leaf) {
      const Tensor floats = floats_of(leaf);
      if (!floats.defined()) return;
      const Summary summary = summarize(floats);
      facts.nans += summary.nans;
      facts.has_partial_nan |=
          summary.nans > 0 && summary.nans < floats.numel();
      facts.is_given_nan |=
          summary.nans > 0 && leaf.get_if<TensorValue>() == nullptr;
      facts.has_infinity |= summary.infinities > 0;
      facts.has_mask |= summary.min <= -6e4 && std::isfinite(summary.min) &&
                        stands_for_minus_infinity(summary.min);
    });
  }
  return facts;
}

std::optional<NonFinite> find_non_finite(
    const Outcome& outcome, const std::function<InputFacts()>& inputs) {
  std::optional<InputFacts> facts;
  std::optional<NonFinite> worst;
  const Arguments outputs = outcome.outputs();
  for (const Argument& output : outputs) {
    const Tensor floats = floats_of(output.value);
    const Summary summary = floats.defined() ? summarize(floats) : Summary{};
    if (summary.nans + summary.infinities == 0) continue;
    if (!facts) facts = inputs();
    if (facts->has_padded_outputs && &output != outputs.data()) break;
    const bool is_nan = summary.nans > 0;
    const Cause cause = cause_of(summary, floats.numel(), *facts);
    if (worst &&
        std::pair(cause, is_nan) <= std::pair(worst->cause, worst->is_nan))
      continue;
    if (!is_nan && cause == Cause::kUnknown && is_mask(floats, summary, *facts))
      continue;
    const int64_t first = find_element(floats, [is_nan](double x) {
      return is_nan ? std::isnan(x) : std::isinf(x);
    });
    worst = {cause, is_nan, output.name, unravel(first, floats.shape()),
             is_nan ? summary.nans : summary.infinities};
  }
  return worst;
}

void trace_non_finite(std::vector<CallResult>& calls) {
  std::set<std::pair<int64_t, bool>> made;  // By process: whether it is NaN.
  for (CallResult& call : calls) {
    if (!call.non_finite) continue;
    NonFinite& found = *call.non_finite;
    const std::pair kind(call.origin.process, found.is_nan);
    if (found.cause == Cause::kInput && made.contains(kind))
      found.cause = Cause::kPassedOn;
    if (found.is_origin())
      made.insert(kind);
    else if (found.cause == Cause::kPassedOn && !found.is_nan &&
             !made.contains(kind))
      call.non_finite.reset();
  }
}

std::string describe(const NonFinite& found) {
  constexpr std::array<std::string_view, 7> kCauses = {
      "is passed on from an input",
      "comes in here, with an input that no recorded call made",
      "arises here from a bug, for the true value is finite",
      "arises here from true overflow",
      "arises here from a domain error",
      "arises here",
      "arises here, and is discarded later"};
  return fmt::format("{} {}: {}{} is {}", found.is_nan ? "NaN" : "infinity",
                     kCauses.at(static_cast<size_t>(found.cause)), found.output,
                     found.index.empty() ? "" : to_string(found.index),
                     found.count == 1
                         ? "the only one"
                         : fmt::format("the first of {}", found.count));
}

}  // namespace optape
