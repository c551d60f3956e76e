#include "jobs/export/reproducer.h"

#include <algorithm>

#include "bindings/functions.h"
#include "core/error.h"
#include "core/packed.h"
#include "jobs/export/bounds.h"
#include "jobs/trial.h"
#include "verify/heuristics.h"

namespace optape {
namespace {

// The launch of a user's kernel that fails, or else the first.
KernelLaunch launch_of(const Call& call, const std::string& name,
                       Verifier& verifier) {
  std::vector<KernelLaunch> launches;
  EngineContext context = verifier.engine_context();
  context.on_launch = [&](const KernelLaunch& launch) {
    launches.push_back(launch);
  };
  const std::unique_ptr<Engine> engine = make_engine(name, context);
  const Trial whole = try_call(verifier, *engine, call);
  const std::vector<KernelLaunch> all = launches;
  if (all.empty()) throw Unsupported("{}", whole.judgement.reason);
  if (all.size() == 1 || whole.judgement.verdict == Verdict::kError)
    return all.back();
  const auto failing =
      std::ranges::find_if(all, [&](const KernelLaunch& launch) {
        return whole.has_failed() &&
               try_call(verifier, *engine, launch.call).has_failed();
      });
  return failing != all.end() ? *failing : all.front();
}

void require_callable(const Call& call, const TorchWorker& worker) {
  if (call.op.find('.') == std::string::npos ||
      call.op.starts_with("ascend.") || call.op.starts_with("inductor."))
    throw Unsupported(
        "{} is no kernel that Python can call; name yours with --engine "
        "module:PATH, or export a tape",
        call.op);
  if (!call.invocation) return;
  const std::string& module = call.invocation->module;
  if (module == "__main__" ||
      (!is_bound_function(call) && !worker.allows(module)))
    throw Unsupported(
        "the test would call {}, which has to be in a module that "
        "--allow-import names",
        call.op);
}

std::string device_for(const Call& call, const std::string& engine) {
  const std::string device =
      split_once(engine.empty() ? recorded_engine(call) : engine, ':').second;
  return device.empty() ? "cpu" : device;
}

void add_checks(const Reference& reference, Reproducer& test) {
  size_t position = 0;
  for (Estimate expected : reference.outputs) {
    const size_t own = expected.written.empty() ? position++ : 0;
    // Padding and workspaces may hold anything.
    if (!expected.value.defined() || expected.defined_part) continue;
    if (!expected.is_statistic && is_float(expected.dtype) &&
        is_too_wide(expected))
      throw Unsupported(
          "its budget is so wide that the test could hardly fail");
    const std::string name = fmt::format("output_{}", test.checks.size());
    test.checks.push_back({name, expected.written, own, expected.dtype});
    if (expected.is_statistic) test.checks.back().dtype.reset();
    // The test compares codes by their bytes.
    if (expected.dtype > DType::kOpaque) {
      if (!is_packed(expected.dtype)) test.checks.back().dtype.reset();
      expected = Estimate::exact(as_plain(expected.value.to(expected.dtype)));
    }
    const Bounds bounds = bounds_of(expected);
    for (const auto& [suffix, tensor] :
         {std::pair(".expected", expected.value.as_real()),
          {".lowest", bounds.lowest},
          {".highest", bounds.highest},
          {".may_be_nan", bounds.may_be_nan}})
      test.bounds.push_back({name + suffix, {TensorValue::of(tensor)}});
  }
  if (test.checks.empty())
    throw Unsupported("it has no output that a test could check");
}

Reference required_reference(Verifier& verifier, const Call& call,
                             Numerics numerics) {
  const Answer answer = verifier.reference_for(
      call, {Evaluator::Mode::kOracle, numerics}, Effort::kFull);
  if (!answer.reference) throw Unsupported("{}", answer.reason);
  if (answer.reference->judge_as_a_whole)
    throw Unsupported(
        "compiled code and backward passes cannot be called alone");
  return *answer.reference;
}

}  // namespace

Reproducer reproducer_of(const Call& call, const std::string& engine,
                         const JudgingOptions& judging) {
  Reproducer test{call,
                  call,
                  {},
                  judging.worker.allowed_imports,
                  device_for(call, engine),
                  judging.worker.timeout_seconds,
                  {},
                  {}};
  Verifier verifier(judging);
  if (engine.starts_with("module:")) {
    const KernelLaunch& launch =
        test.launch.emplace(launch_of(call, engine, verifier));
    test.call = launch.call;
    test.device = launch.device;
    test.imports.clear();
    Verifier without_bindings({{}, judging.numerics, {}});
    add_checks(required_reference(without_bindings, launch.call,
                                  launch.kernel.numerics),
               test);
    return test;
  }
  if (!engine.empty() && !engine.starts_with("torch") &&
      !engine.starts_with("auto"))
    throw Unsupported(
        "a Python test runs PyTorch's kernel or yours, and not the engine {}; "
        "export a flagfile",
        engine);
  require_callable(call, verifier.engine_context().torch_worker);
  add_checks(required_reference(verifier, call, call.numerics), test);
  return test;
}

}  // namespace optape
