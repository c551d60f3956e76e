#include <algorithm>
#include <cmath>

#include "bindings/outputs.h"
#include "core/error.h"
#include "core/non_finite.h"
#include "verify/graph_references.h"
#include "verify/torch_library.h"

// References that the user wrote. Most were traced into a graph. One that uses
// NumPy, or reads a float out of a tensor, was run instead, and its outputs
// were stored.

namespace optape {
namespace {

// One output of the kernel, and the output of the reference that it must match.
struct Slot {
  size_t source;
  std::string written;  // Empty if the kernel returns it.
  Tensor actual;
};

// `names` has an empty one for each result of the reference, and then the
// arguments that it wrote.
std::vector<Slot> slots_of(const ReferenceRequest& request,
                           const Words& names) {
  const Call& call = request.call;
  const auto results = static_cast<size_t>(std::ranges::count(names, ""));
  std::vector<Slot> slots;
  if (!is_judged_as_function(request)) {
    const Arguments outputs = request.outcome.outputs();
    for (size_t i = 0; i < (results > 0 ? results : names.size()); ++i) {
      const Value* actual =
          results > 0 ? (i < outputs.size() ? &outputs[i].value : nullptr)
                      : find_argument(outputs, names[i]);
      slots.push_back({i, "", actual ? elements_of(*actual) : Tensor()});
    }
    return slots;
  }
  const Arguments returned = returned_by(request.outcome);
  const Arguments after = arguments_after(call, request.outcome);
  const auto add_write = [&](size_t source, const std::string& name) {
    const Value* actual = find_argument(after, name);
    slots.push_back({source, name, actual ? elements_of(*actual) : Tensor()});
  };
  // A reference may return what the kernel writes in place.
  const Words places =
      results == names.size() ? output_arguments(call) : Words();
  for (size_t i = 0; i < names.size(); ++i) {
    if (!names[i].empty()) {
      add_write(i, names[i]);
    } else if (!returned.empty() || i >= places.size()) {
      slots.push_back(
          {i, "",
           i < returned.size() ? elements_of(returned[i].value) : Tensor()});
    }
    if (i < places.size()) add_write(i, places[i]);
  }
  return slots;
}

// The kernel must return the reference's type. A buffer has its own, though,
// and a reference that goes to f64 does so for precision.
DType expected_type(const Call& call, const Slot& slot, DType of_reference) {
  if (!slot.actual.defined() || !is_float(slot.actual.dtype()) ||
      !is_float(of_reference))
    return of_reference;
  if (!slot.written.empty() || (!call.invocation && !call.written.empty()))
    return slot.actual.dtype();
  bool has_f64_input = false;
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    has_f64_input |= tensor.dtype == DType::kF64;
  });
  return of_reference == DType::kF64 && !has_f64_input
             ? permitted_type(call, slot.actual.dtype())
             : of_reference;
}

// A graph that was traced on other shapes may have their sizes as constants.
void require_traced_shapes(const Graph& graph, const Call& call) {
  Arguments leaves;
  for (const Argument& argument : call.arguments)
    std::ranges::move(leaves_of(argument), std::back_inserter(leaves));
  for (const Graph::Node& node : graph.nodes) {
    const Value* leaf = find_argument(leaves, node.input);
    const auto* tensor =
        leaf != nullptr ? leaf->get_if<TensorValue>() : nullptr;
    if (tensor == nullptr) continue;
    const auto fits = [&](int64_t now, int64_t traced) {
      return now == traced || std::ranges::count(graph.free_sizes, traced) > 0;
    };
    if (!std::ranges::equal(tensor->shape, node.shape, fits))
      throw Unsupported("its reference was traced with `{}` of shape {}",
                        node.input, to_string(node.shape));
  }
}

Reference from_graph(const ReferenceRequest& request, Call call) {
  Graph graph = stored_graph(request, call);
  require_traced_shapes(graph, call);
  Words names;
  List values;
  for (const Value& output : graph.outputs) {
    if (output.is_none()) continue;
    names.emplace_back();
    values.push_back(output);
  }
  for (const auto& [name, value] : graph.writes) {
    names.push_back(name);
    values.push_back(value);
  }
  const std::vector<Slot> slots = slots_of(request, names);
  SimulationRequest simulation{graph, call.arguments, {}, {}};
  for (const Slot& slot : slots) {
    WantedOutput& wanted = simulation.outputs.emplace_back();
    const auto* value = values[slot.source].get_if<NodeResult>();
    if (value == nullptr) continue;
    const DType own =
        dtype_of(graph, *value, call.arguments).value_or(DType::kF32);
    wanted = {*value, expected_type(call, slot, own), slot.actual};
    if (wanted.dtype == own) continue;
    graph.nodes.push_back({.op = "aten._to_copy.default",
                           .arguments = {{"self", {*value}}},
                           .dtypes = {wanted.dtype}});
    wanted.value = {std::ssize(graph.nodes) - 1, 0};
  }
  simulation.conditions.narrow = narrow_type_of(call);
  simulation.conditions.allows_rewrites = true;
  simulation.resolution.trusts_nan = facts_of_inputs(call).nans > 0;
  Simulated simulated = simulate_for(request, std::move(simulation));
  request.evaluator.count(simulated.operations);
  for (size_t i = 0; i < slots.size(); ++i) {
    const Value& value = values[slots[i].source];
    Estimate& estimate = simulated.outputs[i];
    if (elements_of(value).defined())
      estimate = Estimate::exact(elements_of(value));
    if (!estimate.value.defined())
      throw Unsupported("its reference gives {}", to_string(value));
    estimate.written = slots[i].written;
  }
  return {Method::kGraph, std::move(simulated.outputs), simulated.relevant};
}

// The results of a stored run, unnamed, and then its writes.
Arguments outputs_of(const Outcome& run) {
  if (run.results.empty()) return {};
  Arguments outputs = returned_by(run);
  for (Argument& output : outputs) output.name.clear();
  for (const Argument& write : run.writes)
    std::ranges::move(leaves_of(write), std::back_inserter(outputs));
  return outputs;
}

// Two runs say little of one element, so each also takes its row's root mean
// square. The reference's own sums may be more careful than a kernel's need be.
Tensor deviations_of(const Tensor& exact, const Tensors& runs, double growth) {
  constexpr int64_t kShortestRow = 16;
  const int64_t total = exact.numel();
  const int64_t length = exact.dim(-1) >= kShortestRow ? exact.dim(-1) : total;
  Tensor deviations = Tensor::empty(DType::kF64, exact.shape());
  for (int64_t start = 0; start < total; start += length) {
    const std::span row(deviations.data<double>() + start, length);
    double squares = 0;
    for (int64_t i = 0; i < length; ++i) {
      const double value = exact.at(start + i);
      row[i] = growth * std::abs(value);
      for (const Tensor& run : runs)
        row[i] = std::max(row[i], std::abs(run.at(start + i) - value) / 2);
      if (!std::isfinite(row[i])) row[i] = 0;
      squares += row[i] * row[i];
    }
    for (double& x : row)
      x = std::max(x, std::sqrt(squares / static_cast<double>(length)) / 2);
  }
  return deviations;
}

// The relative error of the longest sum that the call's shapes allow.
double growth_of_sums(const Call& call, DType dtype, Numerics numerics) {
  int64_t longest = 1;
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    for (const int64_t size : tensor.shape) longest = std::max(longest, size);
  });
  const double factors = numerics.has(Setting::kBf16Products) ? 0x1p-9
                         : numerics.has(Setting::kTf32)       ? 0x1p-11
                                                              : 0;
  return factors + (real_part(dtype) == DType::kF64 ? 0x1p-51 : 0x1p-24) *
                       (2 + 0.3 * std::sqrt(static_cast<double>(longest)));
}

Reference from_stored_runs(const ReferenceRequest& request, const Call& call) {
  const StoredReference& stored = *call.reference;
  if (!stored.error.empty())
    throw Error("the reference raised '{}'", stored.error);
  const Arguments exact = outputs_of(stored.exact);
  const Arguments plain = outputs_of(stored.plain);
  const Arguments nudged = outputs_of(stored.nudged);
  Words names;
  for (const Argument& output : exact) names.push_back(output.name);
  Reference reference{Method::kFallback, {}};
  for (const Slot& slot : slots_of(request, names)) {
    const Tensor value = elements_of(exact[slot.source].value);
    if (!value.defined())
      throw Unsupported("its reference gives {}",
                        to_string(exact[slot.source].value));
    Tensors runs;
    DType dtype = value.dtype();
    for (const Arguments* run : {&nudged, &plain}) {
      const Tensor own = slot.source < run->size()
                             ? elements_of((*run)[slot.source].value)
                             : Tensor();
      if (!own.defined() || own.shape() != value.shape()) continue;
      runs.push_back(own.as_real());
      dtype = own.dtype();
    }
    dtype = expected_type(call, slot, dtype);
    const auto spread = std::make_shared<Spread>(
        value, dtype, Tensor(), Resolution{.trusts_nan = true});
    if (is_integral(dtype)) {
      for (const Tensor& run : runs)
        spread->add(Spread::RunKind::kRounding, run);
    } else if (value.numel() > 0) {
      spread->set_deviations(deviations_of(
          value.as_real(), runs,
          growth_of_sums(call, dtype, request.evaluator.numerics)));
    }
    reference.outputs.push_back(spread->estimate());
    reference.outputs.back().written = slot.written;
  }
  return reference;
}

}  // namespace

Reference declared_reference(const ReferenceRequest& request,
                             const Call& call) {
  Reference reference =
      call.traced ? from_graph(request, call) : from_stored_runs(request, call);
  if (reference.outputs.empty())
    throw Unsupported("its reference returned and wrote nothing");
  return reference;
}

}  // namespace optape
