#include "verify/agreement.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "bindings/aten/unwritten.h"
#include "bindings/outputs.h"
#include "core/statistics.h"
#include "verify/judge.h"

namespace optape {
namespace {

using Kind = AgreementRule::Kind;

struct Pair {
  std::string name;
  Value recorded;
  Value replayed;
};

bool is_unrecorded(const Value& value) {
  const auto* symbol = value.get_if<Symbol>();
  const auto* tensor = value.get_if<TensorValue>();
  return (symbol != nullptr && symbol->kind == "object") ||
         (tensor != nullptr && !tensor->absent.empty());
}

void pair_up(const std::string& name, const Value& recorded,
             const Value& replayed, std::vector<Pair>& pairs) {
  const List* before = recorded.get_if<List>();
  const List* after = replayed.get_if<List>();
  if (before == nullptr || after == nullptr || before->size() != after->size())
    return pairs.push_back({name, recorded, replayed});
  for (size_t i = 0; i < before->size(); ++i)
    pair_up(fmt::format("{}[{}]", name, i), (*before)[i], (*after)[i], pairs);
}

Value as_one(const List& results) {
  return results.empty()       ? Value()
         : results.size() == 1 ? results[0]
                               : Value{results};
}

// A binding's results are not nested, and may end in ones that are not there.
void pair_in_order(const Arguments& recorded, const Arguments& replayed,
                   bool omits_unspecified, std::vector<Pair>& pairs) {
  for (size_t i = 0; i < std::max(recorded.size(), replayed.size()); ++i) {
    const Value now = i < replayed.size() ? replayed[i].value : Value();
    if (now.is_none() && omits_unspecified) continue;
    pairs.push_back(i < recorded.size()
                        ? Pair{recorded[i].name, recorded[i].value, now}
                        : Pair{replayed[i].name, {}, now});
  }
}

void pair_writes(const Call& call, const Outcome& replayed,
                 std::vector<Pair>& pairs) {
  const Arguments before = arguments_after(call, call.outcome);
  const Arguments after = arguments_after(call, replayed);
  const Arguments returned = returned_by(call.outcome);
  for (const Argument& leaf : before) {
    const auto* tensor = leaf.value.get_if<TensorValue>();
    const Value* found = find_argument(after, leaf.name);
    const Value now = found != nullptr ? *found : Value();
    if (tensor == nullptr
            ? call.outcome.lacks_writes || is_unrecorded(leaf.value)
            : !tensor->absent.empty())
      continue;
    if (!call.outcome.lacks_writes) {
      pairs.push_back({leaf.name, leaf.value, now});
    } else if (leaf.name == "out" && !returned.empty() &&
               to_string(returned[0].value) == to_string(leaf.value)) {
      pairs.push_back({leaf.name, returned[0].value, now});
    } else if (returned.empty()) {
      pairs.push_back({leaf.name, {Symbol{"object", "write"}}, now});
    }
  }
  for (const Argument& leaf : after) {
    if (!call.outcome.lacks_writes &&
        find_argument(before, leaf.name) == nullptr)
      pairs.push_back({leaf.name, {}, leaf.value});
  }
}

// The position of the first element whose bits differ, or -1.
int64_t first_difference(const Tensor& one, const Tensor& other) {
  const Tensor a = one.contiguous();
  const Tensor b = other.contiguous();
  const std::byte* end = a.data() + a.byte_count();
  const std::byte* at =
      std::mismatch<const std::byte*>(a.data(), end, b.data()).first;
  return at == end ? -1 : (at - a.data()) / size_of(a.dtype());
}

int64_t longest_axis(const Call& call) {
  int64_t longest = 1;
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    if (!tensor.absent.empty()) return;
    for (const int64_t size : tensor.shape) longest = std::max(longest, size);
  });
  return longest;
}

// Two correct kernels store neighbouring values, and round on the way there
// what may be as large as a typical output.
Budget rounding_budget(const Tensor& values, int64_t terms) {
  const DType dtype = values.dtype();
  const Statistics typical = statistics_of(values);
  const double summing =
      8 * std::sqrt(static_cast<double>(terms)) *
      unit_roundoff(dtype == DType::kF64 ? dtype : DType::kF32);
  const double storing = size_of(dtype) == 2 ? unit_roundoff(dtype) : 0;
  const double common = std::hypot(typical.mean, typical.deviation);
  return Budget::by_element(0, [=](int64_t position, double) {
    const double value = values.at(position);
    return std::isfinite(value)
               ? spacing(dtype, value) + summing * std::abs(value) +
                     (summing + storing) * common
               : 0;
  });
}

Judgement failure(Method method, std::string reason) {
  Judgement judgement =
      Judgement::without_method(Verdict::kFail, std::move(reason));
  judgement.method = method;
  return judgement;
}

Judgement compare_elements(const std::string& name, const Tensor& recorded,
                           const Tensor& replayed, const AgreementRule& rule,
                           int64_t terms) {
  const int64_t differing = first_difference(recorded, replayed);
  const Method fixed =
      rule.kind == Kind::kTolerance ? Method::kTolerance : Method::kExact;
  Reference reference{fixed, {Estimate::exact(recorded.as_real())}};
  Estimate& expected = reference.outputs[0];
  Tensor actual = replayed.as_real();
  if (differing >= 0 && is_float(expected.dtype) &&
      rule.kind == Kind::kRounding) {
    reference.method = Method::kFallback;
    expected.budget = rounding_budget(expected.value, terms);
  } else if (is_float(expected.dtype) && rule.kind == Kind::kTolerance) {
    // Nothing is allowed for storing, and no tolerance is too wide.
    actual = actual.to(expected.dtype = DType::kF64);
    expected.is_statistic = true;
    expected.budget = Budget::by_element(
        0, [rule, values = expected.value](int64_t position, double) {
          const double size = std::abs(values.at(position));
          return std::isfinite(size) ? rule.absolute + rule.relative * size : 0;
        });
  }
  Judgement judgement = judge(reference, {{name, {TensorValue::of(actual)}}});
  // Neither output is known to be right, so a small gap accuses neither.
  constexpr double kClearGap = 4;
  if (reference.method == Method::kFallback && judgement.mismatch &&
      judgement.mismatch->ratio < kClearGap)
    judgement.verdict = Verdict::kSuspect;
  if (rule.kind == Kind::kExact && differing >= 0 &&
      judgement.verdict == Verdict::kPass)
    return failure(
        fixed, fmt::format("{}{} is an equal zero or NaN, in other bits", name,
                           to_string(unravel(differing, recorded.shape()))));
  return judgement;
}

Judgement compare(const Pair& pair, const AgreementRule& rule, int64_t terms) {
  if (is_unrecorded(pair.recorded) || is_unrecorded(pair.replayed))
    return Judgement::without_method(
        Verdict::kUnchecked,
        fmt::format("what became of `{}` is not on record", pair.name));
  const Tensor recorded = elements_of(pair.recorded);
  const Tensor replayed = elements_of(pair.replayed);
  const bool are_numbers = recorded.defined() && replayed.defined();
  if (are_numbers && recorded.dtype() == replayed.dtype() &&
      recorded.shape() == replayed.shape()) {
    // A Python float may have come from f32.
    const bool is_widened =
        pair.recorded.get_if<double>() != nullptr &&
        rule.kind == Kind::kRounding &&
        round_to(DType::kF32, recorded.at(0)) == recorded.at(0);
    const DType dtype = is_widened ? DType::kF32 : recorded.dtype();
    return compare_elements(pair.name, recorded.to(dtype), replayed.to(dtype),
                            rule, terms);
  }
  Judgement judgement =
      failure(Method::kExact,
              fmt::format("{} is {}, expected {}", pair.name,
                          to_string(pair.replayed), to_string(pair.recorded)));
  if (!are_numbers && pair.recorded.get_if<List>() == nullptr &&
      to_string(pair.recorded) == to_string(pair.replayed))
    judgement.verdict = Verdict::kPass;
  return judgement;
}

}  // namespace

Judgement judge_agreement(const Call& recorded, const Outcome& replayed,
                          const AgreementRule& rule, bool omits_unspecified) {
  std::vector<Pair> pairs;
  if (!recorded.invocation) {
    pair_in_order(without_unwritten(recorded, recorded.outcome).outputs(),
                  without_unwritten(recorded, replayed).outputs(),
                  omits_unspecified, pairs);
  } else if (omits_unspecified) {
    pair_in_order(returned_by(recorded.outcome), returned_by(replayed), true,
                  pairs);
  } else {
    pair_up("result", as_one(recorded.outcome.results),
            as_one(replayed.results), pairs);
  }
  if (recorded.invocation) pair_writes(recorded, replayed, pairs);
  Judgement worst = Judgement::without_method(Verdict::kUnchecked,
                                              "it has no output to compare");
  for (const Pair& pair : pairs) {
    Judgement judgement = compare(pair, rule, longest_axis(recorded));
    if (&pair == pairs.data() || judgement.verdict > worst.verdict ||
        (judgement.verdict == worst.verdict && worst.method == Method::kExact &&
         judgement.verdict == Verdict::kPass))
      worst = std::move(judgement);
  }
  if (worst.verdict == Verdict::kPass) {
    worst.reason = "it matches the recorded output, which was not judged";
  } else if (worst.verdict != Verdict::kUnchecked) {
    worst.reason = "it differs from the recorded output: " + worst.reason;
  }
  return worst;
}

}  // namespace optape
