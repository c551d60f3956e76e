#include "bindings/aten/aten.h"
#include "core/call_json.h"
#include "jobs/shrink/dimensions.h"
#include "jobs/test/subject.h"

namespace optape {
namespace {

// An operator of PyTorch's is its own graph.
Graph graph_of_operator(const Call& call) {
  Graph graph;
  Arguments arguments = call.arguments;
  for (Argument& argument : arguments) {
    const Arguments leaves = leaves_of(argument);
    size_t next = 0;
    for_each_leaf(argument.value, [&](Value& leaf) {
      const std::string& name = leaves[next++].name;
      if (leaf.get_if<TensorValue>() == nullptr) return;
      leaf = {NodeResult{std::ssize(graph.nodes), 0}};
      graph.nodes.push_back({.op = {}, .input = name});
    });
  }
  graph.outputs = {{NodeResult{std::ssize(graph.nodes), 0}}};
  graph.nodes.push_back({.op = call.op, .arguments = arguments});
  return graph;
}

class CallSubject : public Subject {
 public:
  CallSubject(Call call, const SubjectOptions& options)
      : verifier_(options.judging),
        engine_(make_engine(!options.engine.empty() ? options.engine
                            : !options.device.empty()
                                ? "torch:" + options.device
                                : recorded_engine(call),
                            verifier_.engine_context())),
        own_kernels_(make_engine("cpu", verifier_.engine_context())) {
    if (call.has_reference_for_these_values())
      throw Error(
          "the reference of call {} holds for its recorded inputs alone; test "
          "the kernel from a Python file",
          call.id);
    example = for_variants(std::move(call));
    may_write = example.written;
    const Answer answer = verifier_.reference_for(
        example, {Evaluator::Mode::kFast, {}}, Effort::kValuesOnly);
    if (!answer.reference)
      throw Error("{} cannot be tested: {}", example.op, answer.reason);
    validity_.emplace(verifier_, example);
  }

  bool accepts(const Call& call) override {
    return validity_ && validity_->accepts(call);
  }

  Call with_reference(Call call) override {
    if (!accepts(call)) throw InvalidCall("its inputs do not fit each other");
    return call;
  }

  std::optional<Graph> graph_of(const Call& call) override {
    if (call.traced) return parse_graph(call.traced->graph_json());
    return is_aten(call.op) ? std::optional(graph_of_operator(call))
                            : std::nullopt;
  }

  Trial run_kernel(const Call& call) override {
    return try_call(verifier_, *engine_, call);
  }
  Trial run_reference(const Call& call) override {
    return try_call(verifier_, *own_kernels_, call);
  }
  Verifier& verifier() override { return verifier_; }

 private:
  Verifier verifier_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<Engine> own_kernels_;
  std::optional<Validity> validity_;
};

}  // namespace

std::unique_ptr<Subject> make_call_subject(Call call,
                                           const SubjectOptions& options) {
  return std::make_unique<CallSubject>(std::move(call), options);
}

Value words_as_value(const Words& words) {
  List list;
  for (const std::string& word : words) list.push_back({word});
  return {list};
}

}  // namespace optape
