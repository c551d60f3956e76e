#include <algorithm>

#include "core/call_json.h"
#include "core/error.h"
#include "core/non_finite.h"
#include "verify/blame.h"
#include "verify/graph_references.h"
#include "verify/torch_library.h"

namespace optape {
namespace {

// A run of compiled code or of a backward pass, beside its graph.
class Region {
 public:
  using Kind = TracedReference::Kind;

  explicit Region(const ReferenceRequest& request)
      : call_(request.call),
        graph_(stored_graph(request, call_)),
        traced_(*call_.traced),
        outputs_(request.outcome.outputs()),
        // What the recorded run did on its way says nothing of a replay.
        is_recorded_(&request.outcome == &request.call.outcome) {
    if (!is_recorded_) traced_.inner_calls.clear();
    const size_t results = request.outcome.results.size();
    if (results != graph_.outputs.size())
      throw Unsupported("it has {} outputs, and its graph {}", results,
                        graph_.outputs.size());
    values_ = graph_.outputs;
    for (size_t i = results; i < outputs_.size(); ++i) {
      const Value* written = find_argument(graph_.writes, outputs_[i].name);
      values_.push_back(written != nullptr ? *written : Value());
    }
    for (const Graph::Node& node : graph_.nodes) {
      if (node.op != "optape.rand") continue;
      is_random_ = true;
      has_doubtful_numbers_ |= !request.device.starts_with("cpu") ||
                               find_argument(node.arguments, "permuted");
    }
    add_seeds(graph_, traced_.inner_calls);
    evaluate(request, 1);
    // Some of Triton's kernels take four numbers from each Philox counter.
    if (is_random_ && request.device.starts_with("cuda") &&
        judge_values(Detail::kVerdictOnly).verdict == Verdict::kFail)
      evaluate(request, 4);
    request.evaluator.count(simulated_.operations);
  }

  const Simulated& simulated() const { return simulated_; }
  const std::string& doubt() const { return traced_.doubt; }

  Judgement conclude(Detail detail) const {
    if (traced_.kind == Kind::kDerivative && !forward_agrees()) {
      return Judgement::without_method(
          Verdict::kUnchecked,
          "its forward runs more than recorded operators, so its derivative is "
          "not known; give it a reference with optape.api");
    }
    Judgement judgement = judge_values(detail);
    // It is no failure, because it does harm only if one of them is written.
    if (judgement.verdict < Verdict::kSuspect && is_recorded_ &&
        !traced_.aliases.empty()) {
      judgement.verdict = Verdict::kSuspect;
      judgement.reason = fmt::format(
          "`{}` shares its memory with `{}`, and in eager PyTorch it does not: "
          "a write to one would change the other",
          traced_.aliases[0][0], traced_.aliases[0][1]);
    }
    if (judgement.verdict != Verdict::kFail) return judgement;
    if (has_doubtful_numbers_) {
      return Judgement::without_method(
          Verdict::kUnchecked,
          "it differs from its graph, but may have drawn its random numbers in "
          "another order: " +
              judgement.reason);
    }
    if (traced_.kind == Kind::kDerivative) {
      judgement.verdict = Verdict::kSuspect;
      judgement.reason =
          "it is not the derivative of its forward: " + judgement.reason;
    }
    return judgement;
  }

 private:
  bool is_visible(size_t output) const {
    const std::optional<Shape>& visible = traced_.visible_results;
    return !visible || output >= graph_.outputs.size() ||
           std::ranges::count(*visible, static_cast<int64_t>(output)) > 0;
  }

  void evaluate(const ReferenceRequest& request, int64_t random_lanes) {
    SimulationRequest simulation{graph_, call_.arguments, {}, {}};
    for (size_t i = 0; i < values_.size(); ++i) {
      WantedOutput& wanted = simulation.outputs.emplace_back();
      const auto* value = values_[i].get_if<NodeResult>();
      // A backward pass gives None for a gradient that nobody asked for.
      if (value == nullptr || base_of(graph_, *value).op == "optape.empty" ||
          (!graph_.labels.empty() && outputs_[i].value.is_none()))
        continue;
      wanted = {*value,
                dtype_of(graph_, *value, call_.arguments).value_or(DType::kF32),
                elements_of(outputs_[i].value)};
    }
    // A hand-written backward is a fused kernel, like any with a reference.
    if (traced_.kind == Kind::kDeclared || traced_.kind == Kind::kDerivative) {
      simulation.conditions.narrow = narrow_type_of(call_);
      simulation.conditions.allows_rewrites = true;
    }
    simulation.conditions.random_lanes = random_lanes;
    simulation.resolution.trusts_nan = facts_of_inputs(call_).nans > 0;
    simulation.inner_calls = &traced_.inner_calls;
    simulated_ = simulate_for(request, std::move(simulation));
    for (size_t i = 0; i < values_.size(); ++i) {
      Estimate& estimate = simulated_.outputs[i];
      if (const Tensor number = elements_of(values_[i]); number.defined())
        estimate = Estimate::exact(number);
      estimate.is_minor |= !is_visible(i);
    }
    if (std::ranges::none_of(simulated_.outputs, [](const Estimate& estimate) {
          return estimate.value.defined();
        }))
      throw Unsupported("it has no output that can be judged");
  }

  // The outputs of a Function's forward follow its gradients, to show that the
  // graph is all that the forward computes.
  bool forward_agrees() const {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (!is_visible(i) && judge({Method::kGraph, {simulated_.outputs[i]}},
                                  {outputs_[i]}, Detail::kVerdictOnly)
                                    .verdict == Verdict::kFail)
        return false;
    }
    return true;
  }

  // The first wrong value in the graph's order is the nearest to the cause.
  Judgement judge_values(Detail detail) const {
    std::optional<Judgement> undecided;
    for (const auto& [cut, estimate] : simulated_.cuts) {
      Judgement judgement = judge(
          {Method::kGraph, {estimate}},
          {{name_of_operand(graph_, cut), {TensorValue::of(cut.recorded)}}},
          detail);
      if (judgement.verdict == Verdict::kFail) {
        judgement.add_note(origin_of(graph_, cut.source, cut.kernel));
        return judgement;
      }
      if (judgement.verdict != Verdict::kPass && !undecided)
        undecided = std::move(judgement);
    }
    Judgement judgement =
        judge({Method::kGraph, simulated_.outputs}, outputs_, detail);
    if (judgement.verdict == Verdict::kFail) explain(judgement);
    return judgement.verdict == Verdict::kPass && undecided ? *undecided
                                                            : judgement;
  }

  void explain(Judgement& judgement) const {
    std::optional<size_t> wrong;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const std::string& name = outputs_[i].name;
      if (judgement.reason.starts_with(name) &&
          (!wrong || name.size() > outputs_[*wrong].name.size()))
        wrong = i;
    }
    if (!wrong) return;
    if (*wrong < graph_.labels.size() && !graph_.labels[*wrong].empty())
      judgement.add_note(outputs_[*wrong].name + " is " +
                         graph_.labels[*wrong]);
    if (traced_.kind != Kind::kCompiled || !is_recorded_) return;
    const auto* value = values_[*wrong].get_if<NodeResult>();
    if (const std::optional<Cut>& stray = simulated_.first_stray) {
      judgement.add_note(name_of_operand(graph_, *stray) + " already differs");
      judgement.add_note(origin_of(graph_, stray->source, stray->kernel));
    } else if (value != nullptr) {
      judgement.add_note(origin_of(
          graph_, *value,
          *wrong < traced_.kernels.size() ? traced_.kernels[*wrong] : ""));
    }
  }

  Call call_;
  Graph graph_;
  TracedReference traced_;
  Arguments outputs_;
  bool is_recorded_;
  List values_;  // The graph's value for each of `outputs_`.
  bool is_random_ = false;
  bool has_doubtful_numbers_ = false;
  Simulated simulated_;
};

}  // namespace

Graph stored_graph(const ReferenceRequest& request, Call& call) {
  const std::string text = call.traced->graph_json();
  if (text.empty()) throw Unsupported("its graph is not on the tape");
  std::optional<Graph> graph = parse_graph(text);
  if (!graph && request.worker != nullptr) {
    try {
      call = request.worker->trace(call, {});
    } catch (const InvalidCall& error) {
      throw Unsupported("its graph does not run on the CPU: {}", error.what());
    }
    graph = parse_graph(call.traced->graph_json());
  }
  if (!graph) throw Unsupported("its graph needs PyTorch to be read");
  return *graph;
}

std::optional<DType> dtype_of(const Graph& graph, NodeResult value,
                              const Arguments& arguments) {
  const Graph::Node& node = graph.nodes[value.node];
  if (!node.op.empty()) {
    return value.output < std::ssize(node.dtypes) ? node.dtypes[value.output]
                                                  : std::nullopt;
  }
  for (const Argument& argument : arguments) {
    for (const Argument& leaf : leaves_of(argument)) {
      const auto* tensor = leaf.value.get_if<TensorValue>();
      if (tensor != nullptr && leaf.name == node.input) return tensor->dtype;
    }
  }
  return std::nullopt;
}

Reference region_reference(const ReferenceRequest& request) {
  const auto region = std::make_shared<Region>(request);
  return {Method::kGraph, region->simulated().outputs,
          region->simulated().relevant, region->doubt(),
          [region](Detail detail) { return region->conclude(detail); }};
}

}  // namespace optape
