// A core op or a bound operator, on one of the engines.

#include "bindings/aten/aten.h"
#include "bindings/aten/signatures.h"
#include "bindings/attributes.h"
#include "bindings/core/core_ops.h"
#include "bindings/core/defaults.h"
#include "core/error.h"
#include "jobs/run_module/callee.h"

namespace optape {
namespace {

class BuiltinCallee : public Callee {
 public:
  BuiltinCallee(const ModuleRun& run, Verifier& verifier)
      : run_(run), verifier_(verifier) {}

  Words functions() override {
    Words names = core_op_names();
    for (const std::string& name : bound_aten_names())
      names.push_back("aten." + name);
    return names;
  }

  std::pair<std::vector<Slot>, Slot> slots() override {
    return {{}, op() == "copy" ? Slot::kReference : Slot::kAny};
  }

  Call describe(const Operands& inputs) override {
    return run_.op.empty()
               ? call_of(inputs)
               : call_on(run_.op, inputs, parse_attributes(run_.attributes));
  }

  Invoked invoke(const Operands& inputs, const Print& print) override {
    const std::string exec_line = "EXEC @" + run_.function + "\n";
    // It takes any number of any type, to look at files and convert them.
    if (op() == "copy" && engine_name() == "cpu" && run_.results.empty() &&
        run_.attributes.empty()) {
      print(exec_line);
      Operands results = inputs;
      for (Operand& result : results) {
        if (result.form == Operand::Form::kStorage)
          result.form = Operand::Form::kTensor;
      }
      return {results};
    }
    const Call call = call_of(inputs);
    const std::unique_ptr<Engine> engine =
        make_engine(engine_name(), verifier_.engine_context());
    print(exec_line);
    Invoked invocation{{}, engine->run(call, {})};
    for (const Argument& output : invocation.execution.outcome.outputs())
      invocation.results.push_back(Operand::of(output.value));
    // Its parts are of the op that ran, which need not be the one to verify.
    if (!run_.op.empty() && run_.op != call.op)
      invocation.execution.parts.clear();
    require_declared_results(invocation.results);
    return invocation;
  }

 private:
  std::string engine_name() const {
    std::string engine = run_.engine.empty() ? "cpu" : run_.engine;
    if (run_.devices.empty()) return engine;
    if (engine == "torch" || engine == "iree")
      return engine + ":" + run_.devices[0];
    throw UsageError(
        "--device needs --module, --engine=torch or --engine=iree");
  }

  std::string op() const {
    std::string name = replace_all(run_.function, "::", ".");
    if (name.empty())
      throw UsageError("give a --module or a --function; see --help");
    if (is_core_op(name) || name.find('.') != std::string::npos) return name;
    if (has_aten_signature("aten." + name)) return "aten." + name;
    throw UsageError(
        "'{}' is neither a core op nor a bound operator; --list_functions "
        "shows them",
        name);
  }

  Call call_of(const Operands& inputs) const {
    const std::string name = op();
    const Arguments attributes = parse_attributes(run_.attributes);
    List values;
    for (const Operand& input : inputs) {
      if (input.form == Operand::Form::kStorage)
        throw UsageError("{} returns its results, and takes no &TENSOR", name);
      values.push_back(input.to_value());
    }
    Call call = has_aten_signature(name)
                    ? make_aten_call(name, values, attributes)
                    : call_on(name, inputs, attributes);
    if (split(call.op, '.').size() == 2) call.op += ".default";
    for (const std::string& result : run_.results)
      call.outcome.results.push_back({parse_result(result)});
    if (is_core_op(name) && run_.results.empty()) {
      call.outcome.results = {
          {TensorValue::without_elements(default_result_type(call), {})}};
      // The next ring needs the log-sum-exp.
      if (name == "ring_mla")
        call.outcome.results.push_back(
            {TensorValue::without_elements(DType::kF32, {})});
    }
    return call;
  }

  void require_declared_results(const Operands& results) const {
    for (size_t i = 0; i < run_.results.size(); ++i) {
      const TensorValue wanted = parse_result(run_.results[i]);
      const ArrayType* type = i < results.size() && results[i].has_elements()
                                  ? &results[i].array.type
                                  : nullptr;
      if (type != nullptr && type->element.dtype == wanted.dtype &&
          (wanted.shape.empty() || wanted.shape == type->shape))
        continue;
      throw Error("--result={}: {} gives {}", run_.results[i], run_.function,
                  type != nullptr ? type->name() : "no such result");
    }
  }

  const ModuleRun& run_;
  Verifier& verifier_;
};

}  // namespace

std::unique_ptr<Callee> make_builtin_callee(const ModuleRun& run,
                                            Verifier& verifier) {
  return std::make_unique<BuiltinCallee>(run, verifier);
}

}  // namespace optape
