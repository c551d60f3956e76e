// A function of a kernel module.

#include <algorithm>

#include "bindings/attributes.h"
#include "bindings/core_calls.h"
#include "core/error.h"
#include "engines/adapting.h"
#include "engines/module/loaded_module.h"
#include "generate/operand_reader.h"
#include "tools/run_module/callee.h"

namespace optape {
namespace {

using Form = Operand::Form;

Module module_of(const ModuleRun& run) {
  Module module = find_module(run.modules[0]);
  append(module.flags, run.compile_flags);
  return module;
}

bool is_storage(const Operand& operand) {
  return operand.form == Form::kStorage;
}

// A kernel, with the operand that each of its arguments got, if any.
struct Assignment {
  Kernel kernel;
  std::vector<const Operand*> operands;
  bool has_declared_op = false;
};

class KernelCallee : public Callee {
 public:
  explicit KernelCallee(const ModuleRun& run)
      : run_(run),
        module_(module_of(run), run.judging.worker.timeout_seconds) {}

  Words functions() override { return module_.functions(); }

  Call describe(const Operands& inputs) override {
    Assignment assignment = assign(inputs);
    if (assignment.kernel.op.empty() && run_.verifies &&
        run_.judging.bindings.empty()) {
      throw UsageError("say which op {} implements, as in --verify=matmul",
                       assignment.kernel.function);
    }
    // A guess from a name must not reach a tape, where it would be judged.
    if (!assignment.has_declared_op &&
        (!run_.verifies || !run_.judging.bindings.empty()))
      assignment.kernel.op.clear();
    return call_of(assignment);
  }

  Invoked invoke(const Operands& inputs, const Print& print) override {
    const Assignment assignment = assign(inputs);
    const Kernel& kernel = assignment.kernel;
    const Call call = call_of(assignment);
    Arguments arguments;
    Words written;
    size_t outputs = 0;
    for (size_t i = 0; i < kernel.arguments.size(); ++i) {
      const std::string& entry = kernel.arguments[i];
      const Operand* operand = assignment.operands[i];
      const Value value = operand != nullptr ? value_of(*operand)
                          : entry == "out"
                              ? Value{output_of(kernel, call, outputs++)}
                              : argument_value(kernel, entry, call);
      arguments.push_back(
          {unused_name(arguments,
                       entry == "in" ? fmt::format("argument {}", i) : entry),
           value});
      if (entry == "out" || (operand != nullptr && is_storage(*operand)))
        written.push_back(arguments.back().name);
    }
    if (!written.empty() && outputs < run_.results.size())
      throw UsageError("--result={} has no `out` among the arguments {}",
                       run_.results[outputs], join(kernel.arguments, ", "));
    for (const std::string& name : written) {
      if (outputs > 0 && name == "out")
        require_declared_dtypes(kernel, call, *find_argument(arguments, name));
    }
    print("EXEC @" + kernel.function + "\n");
    const KernelRun run = module_.run(kernel, arguments, written);
    if (written.empty())
      require_declared_results(kernel, call, run.outcome.outputs());
    Invoked invocation{.results = {}, .duration_ns = run.duration_ns};
    invocation.execution.faults = run.faults;
    for (const Argument& write : run.outcome.writes)
      invocation.results.push_back(Operand::of(write.value));
    for (const Argument& result : leaves_of({"result", {run.outcome.results}}))
      invocation.results.push_back(Operand::of(result.value));
    return invocation;
  }

 private:
  static Value value_of(const Operand& operand) {
    if (operand.array.blocks) return {TensorValue::of(operand.array.tensor())};
    if (!is_storage(operand) || !operand.is_blank) return operand.to_value();
    return {TensorValue::without_elements(operand.array.tensor().dtype(),
                                          operand.array.type.shape)};
  }

  static TensorValue output_of(const Kernel& kernel, const Call& call,
                               size_t index) {
    const bool can_infer = index == 0 && !kernel.op.empty();
    if (index >= kernel.results.size()) {
      if (can_infer)
        return TensorValue::without_elements(default_result_type(call),
                                             result_shape(call));
      throw UsageError("declare output {} of {}, as in --result=4x4xf32", index,
                       kernel.function);
    }
    const TensorValue declared = parse_result(kernel.results[index]);
    return can_infer && declared.shape.empty()
               ? TensorValue::without_elements(declared.dtype,
                                               result_shape(call))
               : declared;
  }

  static void require_declared_dtypes(const Kernel& kernel, const Call& call,
                                      const Value& result) {
    const auto* tensor = result.get_if<TensorValue>();
    if (tensor == nullptr || kernel.dtypes.empty() ||
        contains(kernel.dtypes, dtype_key(call, tensor->dtype)))
      return;
    throw Error("{} takes {}, and this call is {}", kernel.function,
                join(kernel.dtypes, " or "), dtype_key(call, tensor->dtype));
  }

  // A result of a narrower type would be judged by that type's wider budget.
  static void require_declared_results(const Kernel& kernel, const Call& call,
                                       const Arguments& returned) {
    if (!returned.empty())
      require_declared_dtypes(kernel, call, returned[0].value);
    for (size_t i = 0; i < kernel.results.size(); ++i) {
      const std::string wanted = to_string({output_of(kernel, call, i)});
      const std::string found =
          i < returned.size() ? to_string(returned[i].value) : "nothing";
      if (found != wanted)
        throw Error("{} returned {}, not the declared {}", kernel.function,
                    found, wanted);
    }
  }

  Kernel flagged_kernel() const {
    Kernel kernel = module_.declared(run_.function);
    if (!run_.op.empty()) kernel.op = run_.op;
    if (!run_.results.empty()) kernel.results = run_.results;
    if (!run_.devices.empty()) kernel.device = run_.devices[0];
    if (!run_.arguments.empty())
      kernel.set("arguments", replace_all(run_.arguments, ",", ":"));
    for (const Argument& attribute : parse_attributes(run_.attributes)) {
      std::erase_if(kernel.attributes, [&](const Argument& old) {
        return canonical_name(old.name) == canonical_name(attribute.name);
      });
      kernel.attributes.push_back(attribute);
    }
    return kernel;
  }

  // Where the inputs spell out outputs or numbers, they are all the arguments.
  void complete_arguments(Kernel& kernel, const Operands& inputs,
                          bool needs_op) {
    const bool is_spelled_out =
        std::ranges::any_of(inputs, [](const Operand& input) {
          return is_storage(input) || input.form == Form::kScalar;
        });
    if (!is_spelled_out && !kernel.op.empty()) {
      try {
        return module_.deduce(kernel);
      } catch (const UsageError&) {
        if (needs_op) throw;
      }
    }
    if (!needs_op) kernel.op.clear();
    kernel.arguments.assign(inputs.size(), "in");
    kernel.arguments.insert(kernel.arguments.end(), kernel.results.size(),
                            "out");
  }

  static bool accepts(const Kernel& kernel, size_t position,
                      const Operand& operand) {
    const std::string& entry = kernel.arguments[position];
    if (entry == "in") return true;
    if (entry == "out") return is_storage(operand);
    if (constant_in(entry)) return false;
    const std::string name = canonical_name(entry);
    if (kernel.attribute(name) != nullptr ||
        (!kernel.op.empty() &&
         contains(op_named(kernel.op).attributes, name))) {
      return operand.form == Form::kScalar;
    }
    return !is_storage(operand) ||
           !contains({kernel.arguments.begin() + static_cast<int64_t>(position),
                      kernel.arguments.end()},
                     "out");
  }

  Assignment assign(const Operands& inputs) {
    Assignment assignment{flagged_kernel(), {}};
    Kernel& kernel = assignment.kernel;
    assignment.has_declared_op = !kernel.op.empty();
    module_.guess_op(kernel);
    if (kernel.arguments.empty())
      complete_arguments(kernel, inputs,
                         assignment.has_declared_op || run_.verifies);
    auto next = inputs.begin();
    for (size_t i = 0; i < kernel.arguments.size(); ++i) {
      const bool is_taken = next != inputs.end() && accepts(kernel, i, *next);
      if (!is_taken && kernel.arguments[i] == "in")
        throw UsageError("{}({}) needs more inputs than {}", kernel.function,
                         join(kernel.arguments, ", "), inputs.size());
      assignment.operands.push_back(is_taken ? &*next++ : nullptr);
    }
    if (next != inputs.end()) {
      throw UsageError(
          "{}({}) has no place for input {}; an output is written as &{}, or "
          "left out",
          kernel.function, join(kernel.arguments, ", "), next - inputs.begin(),
          next->array.type.name());
    }
    return assignment;
  }

  static Call call_of(const Assignment& assignment) {
    const Kernel& kernel = assignment.kernel;
    const bool has_out =
        kernel.takes("out") ||
        std::ranges::any_of(assignment.operands, [](const Operand* operand) {
          return operand != nullptr && is_storage(*operand) &&
                 operand->is_blank;
        });
    Operands unnamed;
    Arguments named;
    for (size_t i = 0; i < kernel.arguments.size(); ++i) {
      const Operand* operand = assignment.operands[i];
      if (operand == nullptr || kernel.arguments[i] == "out") continue;
      if (kernel.arguments[i] != "in") {
        named.push_back(
            {canonical_name(kernel.arguments[i]), operand->to_value()});
        continue;
      }
      unnamed.push_back(*operand);
      // Storage that comes first, with no other output, is worked on in place.
      if (i == 0 && is_storage(*operand) && !has_out &&
          needs_every_tensor(assignment))
        unnamed.back().form = Form::kTensor;
    }
    for (const Argument& attribute : kernel.attributes) {
      if (find_argument(named, canonical_name(attribute.name)) == nullptr)
        named.push_back(attribute);
    }
    Call call =
        call_on(kernel.op.empty() ? "module." + kernel.function : kernel.op,
                unnamed, named);
    call.numerics = kernel.numerics;
    return call;
  }

  static bool needs_every_tensor(const Assignment& assignment) {
    const size_t plain =
        std::ranges::count_if(assignment.operands, [](const Operand* operand) {
          return operand != nullptr && operand->form == Form::kTensor;
        });
    return assignment.kernel.op.empty() ||
           plain < op_named(assignment.kernel.op).required_inputs;
  }

  const ModuleRun& run_;
  LoadedModule module_;
};

}  // namespace

std::unique_ptr<Callee> make_kernel_callee(const ModuleRun& run) {
  return std::make_unique<KernelCallee>(run);
}

}  // namespace optape
