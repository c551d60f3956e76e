#include "jobs/diff/examination.h"

#include <algorithm>
#include <cmath>

#include "bindings/aten/fallback_rules.h"
#include "bindings/aten/unwritten.h"
#include "core/error.h"
#include "core/stored_call.h"
#include "jobs/diff/graph_identity.h"

namespace optape {
namespace {

bool is_tensor(const Argument& leaf) {
  return leaf.value.get_if<TensorValue>() != nullptr;
}

// Types, devices and layouts may differ, and so may an object that is unknown.
bool is_comparable(const Argument& leaf) {
  const auto* symbol = leaf.value.get_if<Symbol>();
  return (symbol == nullptr || symbol->kind == "enum") &&
         !leaf.name.starts_with("group.") &&
         !contains({"dtype", "device", "layout", "memory_format", "pin_memory",
                    "non_blocking", "half_to_float", "input_dtype"},
                   leaf.name);
}

// The grid of a launch counts as an input. Graphs are compared apart.
Arguments inputs_of(Call call) {
  call.reference.reset();
  call.traced.reset();
  Arguments leaves;
  for (const Argument& argument : as_stored(std::move(call)).arguments) {
    for (Argument& leaf : leaves_of(argument)) {
      if (is_comparable(leaf)) leaves.push_back(std::move(leaf));
    }
  }
  return leaves;
}

void note_side(Compared& compared, size_t side, const Value& value) {
  if (const auto* tensor = value.get_if<TensorValue>()) {
    compared.is_tensor = true;
    compared.storages.at(side) = tensor->storage;
    compared.dtypes.at(side) = tensor->dtype;
  }
}

Compared compare(Argument& a, Argument& b, Ruler& ruler) {
  Compared compared{a.name};
  note_side(compared, 0, a.value);
  note_side(compared, 1, b.value);
  compared.distance = ruler.measure(a.value, b.value);
  if (is_tensor(a) && is_tensor(b)) return compared;
  const std::string one = to_string(a.value);
  const std::string other = to_string(b.value);
  if (one != other) compared.change = one + " against " + other;
  if (!compared.distance && one != other)
    compared.distance = Distance::incomparable();
  return compared;
}

std::vector<Compared> compare_in_order(Arguments a, Arguments b, Ruler& ruler) {
  std::vector<Compared> all;
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i)
    all.push_back(compare(a[i], b[i], ruler));
  return all;
}

// An argument that is left out has its default, which the other may not have.
std::vector<Compared> compare_by_name(Arguments a, Arguments b, Ruler& ruler) {
  for (const auto& [own, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    for (const Argument& leaf : *own) {
      if (!is_context(leaf) && find_argument(*other, leaf.name) == nullptr)
        other->push_back({leaf.name, {}});
    }
  }
  std::vector<Compared> all;
  for (size_t i = 0; i < a.size(); ++i) {
    const auto found = i < b.size() && b[i].name == a[i].name
                           ? b.begin() + static_cast<int64_t>(i)
                           : std::ranges::find(b, a[i].name, &Argument::name);
    if (found != b.end()) all.push_back(compare(a[i], *found, ruler));
  }
  return all;
}

// Float types differ by rounding. Any other type that shows is an argument.
void compare_result_types(Examination& seen) {
  if (seen.outputs.empty()) return;
  const Compared& result = seen.outputs[0];
  const auto [a, b] = result.dtypes;
  if (a == b || (!is_integral(a) && !is_integral(b)) || !result.distance ||
      result.distance->differing == 0)
    return;
  seen.inputs.push_back(
      {.name = "dtype",
       .distance = Distance::incomparable(),
       .change = fmt::format("{} against {}", name_of(a), name_of(b))});
}

// `empty` and then `x[index] = values`: what x held before means nothing, if
// none of what differs is left afterwards.
void forget_overwritten(const Call& a, const Call& b, Examination& seen) {
  const Value* accumulates = find_argument(a.arguments, "accumulate");
  if (!is_one_of(a, {"index_put", "index_copy", "index_fill", "scatter",
                     "masked_fill", "masked_scatter"}) ||
      !a.writes_to("self") || find_argument(a.arguments, "reduce") != nullptr ||
      (accumulates != nullptr && to_string(*accumulates) == "True") ||
      !seen.inputs.at(0).distance || seen.inputs[0].distance->is_identical)
    return;
  Tensors before;
  Tensors after;
  for (Call call : {a, b}) {
    load_inputs(call);
    load(call.outcome);
    before.push_back(elements_of(call.arguments[0].value).as_real());
    after.push_back(elements_of(call.outcome.outputs().at(0).value).as_real());
    if (after.back().shape() != before[0].shape() ||
        before.back().shape() != before[0].shape())
      return;
  }
  const auto is_same = [](double x, double y) {
    return x == y || (std::isnan(x) && std::isnan(y));
  };
  for (int64_t i = 0; i < before[0].numel(); ++i) {
    if (!is_same(after[0].at(i), after[1].at(i)) &&
        is_same(before[0].at(i), after[0].at(i)) &&
        is_same(before[1].at(i), after[1].at(i)))
      return;
  }
  seen.inputs[0].distance.reset();
}

void compare_calls(const Call& a, const Call& b, Ruler& ruler,
                   Examination& seen) {
  Arguments left = inputs_of(a);
  Arguments right = inputs_of(b);
  if (a.op == b.op) {
    if (!have_same_graph(a, b)) seen.substitute = "runs another graph";
    seen.inputs = compare_by_name(std::move(left), std::move(right), ruler);
    seen.outputs =
        compare_in_order(a.outcome.outputs(), b.outcome.outputs(), ruler);
    forget_overwritten(a, b, seen);
    return compare_result_types(seen);
  }
  seen.substitute = "calls " + b.op;
  std::erase_if(left, std::not_fn(is_tensor));
  std::erase_if(right, std::not_fn(is_tensor));
  for (size_t i = 0; i < std::min(left.size(), right.size()) &&
                     left[i].value.get_if<TensorValue>()->shape ==
                         right[i].value.get_if<TensorValue>()->shape;
       ++i)
    seen.inputs.push_back(compare(left[i], right[i], ruler));
  seen.outputs =
      compare_in_order(a.outcome.outputs(), b.outcome.outputs(), ruler);
  // Each operator has by-products of its own.
  for (size_t i = 1; i < seen.outputs.size(); ++i)
    seen.outputs[i].distance.reset();
}

void list_alone(const Call& call, size_t side, Examination& seen) {
  for (const Argument& leaf : inputs_of(call)) {
    if (is_tensor(leaf))
      note_side(seen.inputs.emplace_back(Compared{leaf.name}), side,
                leaf.value);
  }
  for (const Argument& leaf : call.outcome.outputs())
    note_side(seen.outputs.emplace_back(Compared{leaf.name}), side, leaf.value);
}

double unit_of(const Call& call) {
  double unit = call.numerics.has(Setting::kBf16Products) ? 0x1p-8
                : call.numerics.has(Setting::kTf32)       ? 0x1p-10
                                                          : 0;
  const auto include = [&](const TensorValue& tensor) {
    if (is_float(real_part(tensor.dtype)))
      unit = std::max(unit, unit_roundoff(real_part(tensor.dtype)));
  };
  for_each_tensor(call.arguments, include);
  for_each_outcome_tensor(call.outcome, include);
  return unit;
}

// The worst that the outputs of two different operators show.
std::optional<Meeting> meet_substitute(const Plan& plan, const Link& link,
                                       Verifier& verifier) {
  const Entry& a = plan.outlines[0]->entries[link.a];
  std::optional<Meeting> worst;
  for (int64_t write = a.first_write; write < a.first_write + a.write_count;
       ++write) {
    if (plan.partners[0][write] == kNothing) continue;
    Junction junction{{write}, {{{plan.partners[0][write]}}}, "the result"};
    plan.trace(junction);
    worst = meet(plan, junction, verifier);
    if (worst->finding != Meeting::Finding::kAgrees) break;
  }
  return worst;
}

bool are_identical(const std::vector<Compared>& all) {
  return std::ranges::all_of(all, [](const Compared& one) {
    return !one.distance || one.distance->is_identical;
  });
}

}  // namespace

bool Examination::has_identical_inputs() const { return are_identical(inputs); }
bool Examination::has_identical_outputs() const {
  return are_identical(outputs);
}

double Examination::input_distance() const {
  double largest = 0;
  for (const Compared& input : inputs) {
    if (input.distance) largest = std::max(largest, input.distance->relative);
  }
  return largest;
}

Examination examine(const Plan& plan, const Link& link, Verifier& verifier,
                    Ruler& ruler) {
  Examination seen;
  if (link.kind == Link::Kind::kJunction) {
    seen.meeting = meet(plan, plan.junctions[link.a], verifier);
    return seen;
  }
  std::array<Call, 2> calls;
  bool needs_verdicts = link.kind == Link::Kind::kAlone;
  for (const size_t side : {0, 1}) {
    if (link.place(side) == kNothing) continue;
    const Call& call = calls.at(side) =
        plan.outlines.at(side)->call(link.place(side));
    seen.calls.at(side) = CallResult::of(call);
    seen.unit = std::max(seen.unit, unit_of(call));
    seen.is_collective |= call.role == Role::kCollective;
    needs_verdicts |= call.state != CallState::kReturned;
    if (link.kind == Link::Kind::kAlone) list_alone(call, side, seen);
  }
  try {
    if (link.kind == Link::Kind::kPair) {
      compare_calls(without_unwritten(calls[0]), without_unwritten(calls[1]),
                    ruler, seen);
      needs_verdicts |=
          !seen.has_identical_inputs() || !seen.has_identical_outputs();
    }
  } catch (const DamagedData&) {
    needs_verdicts = true;  // They say which side it is, and where.
  }
  for (const size_t side : {0, 1}) {
    std::optional<CallResult>& result = seen.calls.at(side);
    if (!result || !needs_verdicts) continue;
    result->recorded =
        plan.outlines.at(side)->collectives->judge(calls.at(side));
    if (!result->recorded) result->recorded = Verifier::prepare(calls.at(side));
    if (!result->recorded)
      result->recorded = verifier.judge_recorded(calls.at(side));
  }
  if (!seen.substitute.empty() && !seen.has_identical_outputs())
    seen.meeting = meet_substitute(plan, link, verifier);
  return seen;
}

}  // namespace optape
