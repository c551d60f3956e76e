// A core op or a bound operator, on one of the engines.

#include "bindings/aten/aten.h"
#include "bindings/aten/signatures.h"
#include "bindings/attributes.h"
#include "bindings/core_calls.h"
#include "core/error.h"
#include "generate/operand_reader.h"
#include "tools/run_module/callee.h"

namespace optape {
namespace {

class BuiltinCallee : public Callee {
 public:
  BuiltinCallee(const ModuleRun& run, Verifier& verifier)
      : run_(run), verifier_(verifier) {}

  Words functions() override {
    Words names;
    for (const OpSchema* op : all_ops()) names.push_back(op->name);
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
    if (run_.function.empty())
      throw UsageError("give a --module or a --function; see --help");
    return operator_named(run_.function);
  }

  Call call_of(const Operands& inputs) const {
    return call_from_flags(op(), inputs, run_.attributes, run_.results);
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
