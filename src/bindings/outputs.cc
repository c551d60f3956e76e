#include "bindings/outputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace optape {
namespace {

Arguments passed_leaves(const Arguments& arguments) {
  Arguments leaves;
  for (const Argument& argument : arguments) {
    if (!is_context(argument))
      std::ranges::move(leaves_of(argument), std::back_inserter(leaves));
  }
  return leaves;
}

// A Python number has no type of its own.
Value in_type_of(const Estimate& expected, const Value& actual) {
  const bool fits = is_float(expected.dtype)
                        ? actual.get_if<double>() != nullptr
                        : actual.get_if<int64_t>() != nullptr;
  if (!fits) return actual;
  const Tensor number = elements_of(actual);
  const Tensor stored = number.to(expected.dtype);
  const bool wraps = is_integral(expected.dtype) &&
                     stored.integer_at(0) != number.integer_at(0);
  return wraps ? actual : Value{TensorValue::of(stored)};
}

void add_stray_writes(const Call& call, const Outcome& outcome,
                      Pairing& pairing) {
  const Arguments before = passed_leaves(call.arguments);
  // A change may have come through another view of an output.
  std::set<uint64_t> written;
  Words outputs;
  for (const Estimate& estimate : pairing.expected) {
    outputs.push_back(estimate.written);
    const Value* given = find_argument(before, estimate.written);
    if (given != nullptr && given->get_if<TensorValue>() != nullptr)
      written.insert(given->get_if<TensorValue>()->storage);
  }
  written.erase(0);
  for (const Argument& write : passed_leaves(outcome.writes)) {
    const Value* given = find_argument(before, write.name);
    const auto* tensor =
        given != nullptr ? given->get_if<TensorValue>() : nullptr;
    if (tensor == nullptr || !tensor->data.defined() ||
        contains(outputs, write.name) || written.contains(tensor->storage))
      continue;
    pairing.expected.push_back(Estimate::exact(tensor->data));
    pairing.actual.push_back({"the input " + write.name, write.value});
  }
}

}  // namespace

Arguments returned_by(const Outcome& outcome) {
  Arguments leaves = Outcome{outcome.results, {}}.outputs();
  std::erase_if(leaves,
                [](const Argument& leaf) { return leaf.value.is_none(); });
  return leaves;
}

Arguments arguments_after(const Call& call, const Outcome& outcome) {
  Arguments leaves = passed_leaves(call.arguments);
  for (Argument& write : passed_leaves(outcome.writes)) {
    const auto leaf = std::ranges::find(leaves, write.name, &Argument::name);
    // A list or dict may have grown.
    (leaf != leaves.end() ? *leaf : leaves.emplace_back()) = std::move(write);
  }
  return leaves;
}

Words output_arguments(const Call& call) {
  Words names;
  for (const Argument& argument : call.arguments) {
    const auto* tensor = argument.value.get_if<TensorValue>();
    if (tensor != nullptr && !is_context(argument) &&
        (call.writes_to(argument.name) ||
         contains({"out", "output", "out_ptr", "output_ptr"}, argument.name)))
      names.push_back(argument.name);
  }
  return names;
}

Pairing pair_outputs(const Call& call, const Estimates& estimates,
                     const Outcome& outcome) {
  const Arguments returned = returned_by(outcome);
  const Arguments after = arguments_after(call, outcome);
  Pairing pairing;
  size_t next = 0;
  for (const Estimate& estimate : estimates) {
    const std::string& name = estimate.written;
    if (name.empty()) {
      Argument result{fmt::format("result[{}]", next), {}};
      if (next < returned.size()) result = returned[next];
      ++next;
      pairing.actual.push_back(
          {result.name, in_type_of(estimate, result.value)});
    } else if (outcome.lacks_writes) {
      if (returned.empty() || !contains({"out", "lse"}, name))
        pairing.unrecorded.push_back(name);
      continue;
    } else {
      const Value* value = find_argument(after, name);
      pairing.actual.push_back({name, value != nullptr ? *value : Value()});
    }
    pairing.expected.push_back(estimate);
  }
  add_stray_writes(call, outcome, pairing);
  for (; next < returned.size(); ++next)
    pairing.actual.push_back(returned[next]);
  return pairing;
}

}  // namespace optape
