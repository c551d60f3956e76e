#include "jobs/grade/measures.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/random.h"
#include "core/statistics.h"

namespace optape {
namespace {

std::string device_in(const Call& call) {
  return split_once(recorded_engine(call), ':').second;
}

TorchRequest request_for(const Call& call, const char* task = "run") {
  const std::string device = device_in(call);
  return {.task = task, .device = device.empty() ? "cpu" : device};
}

Call without_tensors(Call call) {
  call.arguments = {{kMayWrite, {}}};
  return call;
}

// An idle request takes as long as a timed one, but for the kernel.
double time_one_run(TorchWorker& worker, const char* preparation,
                    const Call& call) {
  const TorchRequest request = request_for(call);
  const Call signal = without_tensors(call);
  const auto time_of = [&](const char* task) {
    const auto start = std::chrono::steady_clock::now();
    worker.ask(task, signal, request);
    return std::chrono::duration<double, std::milli>(
               std::chrono::steady_clock::now() - start)
        .count();
  };
  worker.ask(preparation, call, request);
  const double whole = time_of("go");
  return std::max(whole - std::min(time_of("idle"), time_of("idle")),
                  whole / 10);
}

// Student's interval for the mean of the logarithms of the rounds' ratios.
Speedup speedup_of(const std::vector<double>& own,
                   const std::vector<double>& baseline) {
  std::vector<double> logs;
  for (size_t i = 0; i < own.size(); ++i)
    logs.push_back(std::log(baseline[i] / own[i]));
  const double mean = mean_of(logs);
  const auto freedom = static_cast<double>(logs.size() - 1);
  double squares = 0;
  for (const double value : logs) squares += (value - mean) * (value - mean);
  const double quantile = 1.96 + 2.4 / freedom + 4.6 / (freedom * freedom);
  const double reach = quantile * std::sqrt(squares / freedom / (freedom + 1));
  return {mean_of(baseline),
          std::exp(mean),
          {std::exp(mean - reach), std::exp(mean + reach)}};
}

// Hands out what the timed run left in the worker.
class TimedResult : public Engine {
 public:
  explicit TimedResult(TorchWorker& worker) : worker_(worker) {}
  Execution run(const Call& call, const Repeats& /*repeats*/) override {
    Execution execution =
        worker_.run(without_tensors(call), request_for(call, "collect"));
    execution.numerics = call.numerics;
    return execution;
  }

 private:
  TorchWorker& worker_;
};

}  // namespace

Closeness measure_closeness(Subject& subject, Prober& prober,
                            std::optional<Tolerance> tolerance) {
  const Call call = prober.inputs_of(prober.example());
  std::array<Arguments, 2> outputs;
  try {
    outputs = {
        subject.kernel_worker()->run(call, request_for(call)).outcome.outputs(),
        subject.verifier()
            .engine_context()
            .torch_worker.run(call, request_for(call, "reference"))
            .outcome.outputs()};
  } catch (const Error&) {
    return {};
  }
  Closeness found{outputs[0].size() == outputs[1].size()};
  for (size_t i = 0; found.is_close && i < outputs[0].size(); ++i) {
    const Tensor own = elements_of(outputs[0][i].value);
    const Tensor other = elements_of(outputs[1][i].value);
    if (!own.defined() || !other.defined()) continue;
    if (own.shape() != other.shape() || own.dtype() != other.dtype()) return {};
    const double usual = size_of(other.dtype()) <= 2 ? 1e-2 : 1e-4;
    const Tolerance rule = tolerance.value_or(Tolerance{usual, usual});
    const std::array wide = {own.as_real().to(DType::kF64),
                             other.as_real().to(DType::kF64)};
    int64_t close = 0;
    for (int64_t j = 0; j < wide[0].numel(); ++j) {
      const double expected = wide[1].data<double>()[j];
      const double actual = wide[0].data<double>()[j];
      const double error = actual == expected ? 0 : std::abs(actual - expected);
      close += error == 0 || (std::isfinite(error) &&
                              error <= rule.absolute +
                                           rule.relative * std::abs(expected))
                   ? 1
                   : 0;
      if (!std::isfinite(error)) continue;
      found.absolute_error = std::max(found.absolute_error, error);
      found.relative_error =
          std::max(found.relative_error, error / (std::abs(expected) + 1e-8));
    }
    found.is_close = static_cast<double>(close) >=
                     rule.share * static_cast<double>(wide[0].numel());
  }
  return found;
}

std::optional<double> measure_pytorch_share(Subject& subject, Prober& prober) {
  const Call call = prober.inputs_of({});
  const auto count = [&](TorchWorker& worker) {
    return Json::parse(worker.ask("count", call, request_for(call)).text);
  };
  try {
    const Json own = count(*subject.kernel_worker());
    if (!own.at("has_own_kernel").get<bool>()) return 1;
    const double all = count(subject.verifier().engine_context().torch_worker)
                           .at("operations");
    return std::min(0.99,
                    own.at("operations").get<double>() / std::max(all, 1.0));
  } catch (const Error&) {
    return std::nullopt;
  }
}

Race race(Subject& subject, Prober& prober, bool is_thorough, uint64_t seed) {
  constexpr int64_t kWarmUps = 1;
  const int64_t rounds = is_thorough ? 15 : 3;
  TorchWorker& kernel = *subject.kernel_worker();
  TorchWorker& reference = subject.verifier().engine_context().torch_worker;
  std::array<std::vector<double>, 3>
      times;  // The candidate, eager and compiled.
  bool compiles = is_thorough;
  // All rounds are judged where that is cheap.
  const bool judges_all = prober.run(prober.example()).cost < 200;
  const int64_t judged = Generator{seed}.below(rounds);
  for (int64_t round = -kWarmUps; round < rounds; ++round) {
    const Call call = prober.inputs_of(
        prober.example().with("draw", fmt::format("round{}", round)));
    try {
      times[0].push_back(time_one_run(kernel, "prepare", call));
    } catch (const Error& error) {
      return {.failure = error.what()};
    }
    if (judges_all || round == judged) {
      TimedResult engine(kernel);
      const Judgement judgement =
          try_call(subject.verifier(), engine, subject.with_reference(call))
              .judgement;
      if (judgement.verdict >= Verdict::kError)
        return {.failure = judgement.reason};
    }
    times[1].push_back(time_one_run(reference, "prepare", call));
    try {
      if (compiles)
        times[2].push_back(time_one_run(reference, "prepare compiled", call));
    } catch (const Error&) {
      compiles = false;
    }
    if (round == -1) times = {};
  }
  return {
      times[0], speedup_of(times[0], times[1]),
      compiles ? std::optional(speedup_of(times[0], times[2])) : std::nullopt,
      is_thorough, ""};
}

}  // namespace optape
