#include "tools/run_module/run_module.h"

#include <algorithm>
#include <chrono>

#include "bindings/core_calls.h"
#include "core/error.h"
#include "engines/module/loaded_module.h"
#include "generate/operand_reader.h"
#include "tape/folder.h"
#include "tape/recorder.h"
#include "tools/run_module/callee.h"

namespace optape {
namespace {

bool is_kernel_module(const std::string& text) {
  if (names_a_source_module(text)) return true;
  const bool is_library =
      Path(text).extension() == ".so" || text.find(".so.") != std::string::npos;
  return is_library && std::filesystem::exists(text) &&
         !kernel_functions(text).empty();
}

void refuse(bool is_given, std::string_view flag, std::string_view callee) {
  if (is_given) throw UsageError("{} does not apply to {}", flag, callee);
}

std::unique_ptr<Callee> open_callee(const ModuleRun& run, Verifier& verifier) {
  const bool is_builtin = run.modules.empty();
  const bool is_kernel = std::ranges::any_of(run.modules, is_kernel_module);
  const char* kind = is_builtin  ? "a call without --module"
                     : is_kernel ? "a kernel module"
                                 : "an IREE module";
  refuse(!is_builtin && !run.engine.empty(), "--engine", kind);
  refuse(!is_kernel && !run.arguments.empty(), "--arguments", kind);
  if (!is_builtin && !is_kernel) {
    refuse(!run.results.empty(), "--result", kind);
    return make_iree_callee(run);
  }
  for (const std::string& flag : run.iree_flags) {
    // These steer our own threads too.
    refuse(!flag.starts_with("--task_"), split_once(flag, '=').first, kind);
  }
  refuse(run.devices.size() > 1, "a second --device", kind);
  refuse(run.modules.size() > 1, "a second --module", kind);
  refuse(is_builtin && !run.compile_flags.empty(), "--compile_flag", kind);
  return is_kernel ? make_kernel_callee(run)
                   : make_builtin_callee(run, verifier);
}

void validate(const ModuleRun& run) {
  run.tolerances.validate();
  for (const std::string& output : run.outputs) {
    if (output.empty() || output == "-" ||
        (output.size() > 1 && (output[0] == '@' || output[0] == '+')))
      continue;
    throw UsageError(
        "--output={}: write @FILE to replace a file, +FILE to append, - to "
        "print, or nothing to discard",
        output);
  }
  if (!run.op.empty()) op_named(run.op);
}

std::vector<ParameterFile> parameter_files(const ModuleRun& run) {
  std::vector<ParameterFile> files;
  for (const std::string& text : run.parameters)
    files.push_back(ParameterFile::parse(text));
  return files;
}

Operands read_inputs(const ModuleRun& run, Callee& callee) {
  const auto [slots, rest] = callee.slots();
  return OperandReader("--input", parameter_files(run))
      .read(run.inputs, slots, rest);
}

Outcome outcome_for(const Call& call, const Operands& results) {
  Outcome outcome;
  for (const Operand& result : results) {
    // Beside its tensors, a kernel may return a status.
    const bool is_aside = is_core_op(call.op) && results.size() > 1 &&
                          result.form != Operand::Form::kTensor;
    if (!is_aside) outcome.results.push_back(result.to_value());
  }
  return outcome;
}

// Invokes the callee, with `call` on a tape if one is wanted.
Invoked invoke(const ModuleRun& run, Callee& callee, const Operands& inputs,
               std::optional<Call>& call, const Print& print) {
  std::optional<Recorder> recorder;
  int64_t token = Recorder::kNotRecorded;
  if (!run.record.empty()) {
    if (!is_tape(run.record)) create_tape(run.record);
    require_tape(run.record);
    token = recorder.emplace(run.record, RecorderLimits()).begin(*call);
  }
  Invoked invocation;
  try {
    const auto start = std::chrono::steady_clock::now();
    invocation = callee.invoke(inputs, print);
    if (!call) return invocation;
    const std::chrono::nanoseconds spent =
        std::chrono::steady_clock::now() - start;
    call->duration_ns =
        invocation.duration_ns > 0 ? invocation.duration_ns : spent.count();
    invocation.execution.outcome = call->outcome =
        outcome_for(*call, invocation.results);
  } catch (const std::exception&) {
    if (recorder) recorder->abandon();
    throw;
  }
  if (!recorder) return invocation;
  recorder->end(token, call->outcome, call->duration_ns);
  // A tape holds values alone, and these may all be right.
  for (const std::string& fault : invocation.execution.faults) {
    recorder->note({Event::kLoss, -1, 0,
                    fmt::format("the kernel of a call of {} is at fault: {}",
                                call->op, fault)});
  }
  recorder->close();
  return invocation;
}

// Returns whether the results are as expected.
bool deliver(const ModuleRun& run, const Operands& results,
             const Print& print) {
  if (!run.outputs.empty() && run.outputs.size() != results.size()) {
    throw Error(
        "there are {} and {}; write --output= for one that is not wanted",
        counted(std::ssize(run.outputs), "--output flag"),
        counted(std::ssize(results), "result"));
  }
  std::vector<Slot> slots;
  for (const Operand& result : results) slots.push_back(result.slot());
  // An output may replace the very file that holds the expectation.
  const Operands expected =
      OperandReader("--expected_output", parameter_files(run))
          .read(run.expected_outputs, slots, Slot::kAny);
  for (size_t i = 0; i < run.outputs.size(); ++i)
    print(write_operand(results[i], run.outputs[i], run.element_budget));
  if (!run.expected_outputs.empty()) {
    if (expected.size() > results.size()) {
      throw Error("there are {} and only {}",
                  counted(std::ssize(expected), "expected output"),
                  counted(std::ssize(results), "result"));
    }
    const std::string differences =
        describe_differences(results, expected, run.tolerances);
    print(
        differences.empty()
            ? "[SUCCESS] all function outputs matched their expected values.\n"
            : differences);
    return differences.empty();
  }
  for (size_t i = 0; run.outputs.empty() && i < results.size(); ++i) {
    print(fmt::format("result[{}]: {}\n", i,
                      results[i].format(run.element_budget)));
  }
  return true;
}

}  // namespace

ModuleRunResult run_module(const ModuleRun& run, const Print& print) {
  validate(run);
  Verifier verifier(run.judging);
  const std::unique_ptr<Callee> callee = open_callee(run, verifier);
  const Operands inputs = read_inputs(run, *callee);
  std::optional<Call> call;
  if (run.verifies || !run.record.empty()) {
    call = callee->describe(inputs);
    call->id = "0";
    call->numerics = call->numerics.with(Numerics::parse(run.judging.numerics));
  }
  Invoked invocation = invoke(run, *callee, inputs, call, print);
  ModuleRunResult result{deliver(run, invocation.results, print),
                         invocation.execution.faults, std::nullopt};
  if (run.verifies) {
    invocation.execution.numerics =
        invocation.execution.numerics.with(call->numerics);
    result.verdict = CallResult::of(*call);
    result.verdict->recorded =
        verifier.judge_execution(*call, invocation.execution);
  }
  return result;
}

Words list_functions(const ModuleRun& run) {
  Verifier verifier(run.judging);
  return open_callee(run, verifier)->functions();
}

}  // namespace optape
