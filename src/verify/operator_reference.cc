#include <algorithm>

#include "bindings/aten/cuda_rules.h"
#include "bindings/aten/fallback_rules.h"
#include "core/error.h"
#include "verify/graph_references.h"
#include "verify/torch_library.h"

namespace optape {

Reference operator_reference(const ReferenceRequest& request) {
  const Call& call = request.call;
  if (has_absorbed_scores(call))
    throw Unsupported(
        "a row lies wholly under a huge mask, which absorbs its scores");
  if (const std::string why = obstacle_on_cuda(call);
      !why.empty() && request.device.starts_with("cuda"))
    throw Unsupported("a run on the CPU is no reference: {}", why);

  Graph graph{{{.op = call.op, .arguments = call.arguments}}, {}};
  Graph::Node& node = graph.nodes[0];
  node.written = call.written;
  SimulationRequest simulation{graph, call.arguments, {}, {}};
  for (const Argument& output : request.outcome.outputs()) {
    const Tensor actual = elements_of(output.value);
    std::optional<DType> dtype;
    if (const auto* tensor = output.value.get_if<TensorValue>()) {
      dtype = permitted_type(call, tensor->dtype);
    } else if (actual.defined()) {
      dtype = actual.dtype();
    }
    const NodeResult value{0, std::ssize(node.dtypes)};
    const bool is_specified = !is_unspecified_output(call, node.dtypes.size());
    simulation.outputs.push_back(
        {is_specified ? std::optional(value) : std::nullopt,
         dtype.value_or(DType::kF32), actual});
    node.dtypes.push_back(dtype);
  }
  // PyTorch's 16-bit kernels store many values that its decompositions do not.
  simulation.conditions.narrow = narrow_type_of(call);
  simulation.conditions.narrows_intermediates = true;
  simulation.resolution.trusts_infinity = false;
  Simulated simulated = simulate_for(request, std::move(simulation));
  if (std::ranges::none_of(simulated.outputs, [](const Estimate& estimate) {
        return estimate.value.defined();
      }))
    throw Unsupported("it has no output to judge");

  Reference reference{
      simulated.has_run_pytorch ? Method::kFallback : Method::kGraph,
      std::move(simulated.outputs), simulated.relevant};
  // A kernel for another device is other code than the CPU's.
  if (simulated.has_run_pytorch && request.device.starts_with("cpu"))
    reference.doubt = "its only reference is the same kernel in float64";
  if (!simulated.has_run_pytorch) request.evaluator.count(simulated.operations);
  return reference;
}

}  // namespace optape
