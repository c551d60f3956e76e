#include "verify/fallback.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "bindings/aten/aten.h"
#include "bindings/aten/cuda_rules.h"
#include "bindings/aten/fallback_rules.h"
#include "bindings/outputs.h"
#include "core/error.h"
#include "verify/fallback_budget.h"

// A plain run of the implementation under test would let a bug widen its own
// budget. What rounding can do to an output is measured instead by nudging the
// inputs of the float64 run, as rounding them would. An implementation that is
// independent of the tested one is also run plainly.

namespace optape {
namespace {

DType widened(DType dtype) {
  if (is_complex(dtype)) return DType::kC128;
  return is_float(dtype) ? DType::kF64 : dtype;
}

// The type of an output, if its float64 counterpart can stand for that.
DType type_as_stored(const Tensor& actual, const Tensor& exact) {
  const bool is_same_kind =
      actual.defined() && widened(actual.dtype()) == widened(exact.dtype());
  return is_same_kind ? actual.dtype() : exact.dtype();
}

enum class Ties : uint8_t {
  kKept,
  // Equal values in different tensors part, as x and its mean do when a kernel
  // scales them before it subtracts.
  kKeptWithinTensors,
};

// Moves each element by up to `size` of itself. Equal values move alike.
Call nudged(Call call, double size, Ties ties) {
  uint64_t seed = 1;
  for (Argument& argument : call.arguments) {
    // An operand that is a Python number is rounded to the tensors' type.
    auto* number = argument.value.get_if<double>();
    if (number != nullptr && ties == Ties::kKeptWithinTensors &&
        (argument.name == "self" || argument.name == "other"))
      *number *= 1 + size;
  }
  // A function that makes floats of integers rounds them as it would floats.
  auto* only = call.arguments.size() == 1
                   ? call.arguments[0].value.get_if<TensorValue>()
                   : nullptr;
  if (only != nullptr && only->data.defined() &&
      ties == Ties::kKeptWithinTensors && is_integral(only->dtype)) {
    *only = TensorValue::of(only->data.to(DType::kF64));
  }
  for_each_tensor(call.arguments, [&](TensorValue& tensor) {
    if (!tensor.data.defined() || is_integral(tensor.dtype)) return;
    if (ties == Ties::kKeptWithinTensors) ++seed;
    tensor.data = tensor.data.clone();
    const Tensor reals = tensor.data.as_real();
    for (double& x : std::span(reals.data<double>(), reals.numel())) {
      // SplitMix64's finaliser.
      uint64_t bits = std::bit_cast<uint64_t>(x) + seed * 0x9E3779B97F4A7C15;
      bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
      bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
      x *= 1 + size * static_cast<double>(static_cast<int64_t>(bits)) * 0x1p-63;
    }
  });
  return call;
}

struct Runs {
  Arguments exact;
  Arguments tied_probe;
  Arguments free_probe;
  Arguments plain;
};

Tensor counterpart(const Arguments& run, size_t output, const Tensor& exact) {
  if (output >= run.size()) return {};
  const Tensor tensor = elements_of(run[output].value);
  return tensor.defined() && tensor.as_real().shape() == exact.shape()
             ? tensor.as_real()
             : Tensor();
}

Evidence evidence_for(const Runs& runs, size_t output) {
  Evidence evidence;
  const Tensor& exact = evidence.exact =
      elements_of(runs.exact[output].value).as_real();
  evidence.probes = {counterpart(runs.tied_probe, output, exact)};
  if (!is_integral(exact.dtype())) {
    evidence.probes.push_back(counterpart(runs.free_probe, output, exact));
  }
  evidence.plain = counterpart(runs.plain, output, exact);
  return evidence;
}

// The float64 run cannot tell which float type an operator returns, but it is
// never coarser than all that its arguments have or name.
DType permitted_type(const Call& call, DType returned) {
  std::optional<DType> coarsest;
  for (const Argument& argument : call.arguments) {
    for_each_leaf(argument.value, [&](const Value& leaf) {
      DType dtype = DType::kOpaque;
      if (const auto* tensor = leaf.get_if<TensorValue>())
        dtype = real_part(tensor->dtype);
      if (const auto* symbol = leaf.get_if<Symbol>())
        dtype = real_part(find_dtype(symbol->name).value_or(dtype));
      if (is_float(dtype) &&
          (!coarsest || unit_roundoff(dtype) > unit_roundoff(*coarsest)))
        coarsest = dtype;
    });
  }
  const bool is_too_coarse = coarsest && is_float(returned) &&
                             unit_roundoff(returned) > unit_roundoff(*coarsest);
  return is_too_coarse ? *coarsest : returned;
}

// The results of a run that the decorator made, unnamed, and then its writes.
Arguments stored_run(const Outcome& run) {
  if (run.results.empty()) return {};
  Arguments outputs = returned_by(run);
  for (Argument& output : outputs) output.name.clear();
  for (const Argument& write : run.writes)
    std::ranges::move(leaves_of(write), std::back_inserter(outputs));
  return outputs;
}

// `from_cuda` are the outputs under judgement, if a CUDA kernel made them.
Runs run_all(TorchWorker& worker, const Call& call, TorchRequest request,
             bool is_independent, const RoundingUnits& units,
             const Arguments* from_cuda) {
  const auto run = [&](const Call& variant) {
    Arguments outputs = worker.run(variant, request).outputs();
    return from_cuda != nullptr
               ? as_on_cuda(variant, std::move(outputs), *from_cuda)
               : outputs;
  };
  const auto try_run = [&](const Call& variant) -> Arguments {
    try {
      return run(variant);
    } catch (const InvalidCall&) {
      return {};  // A nudge may leave the operator's domain.
    } catch (const Unsupported&) {
      return {};  // The CPU may lack a kernel for the recorded types.
    }
  };
  Runs runs;
  if (is_independent) runs.plain = try_run(call);
  request.default_dtype = DType::kF64;
  const Call wide = in_float64(call);
  try {
    runs.exact = run(wide);
  } catch (const InvalidCall& error) {
    throw Unsupported("its reference does not run in float64: {}",
                      error.what());
  }
  runs.tied_probe = try_run(nudged(wide, units.nudge(), Ties::kKept));
  runs.free_probe =
      try_run(nudged(wide, units.nudge(), Ties::kKeptWithinTensors));
  return runs;
}

}  // namespace

Call in_float64(Call call) {
  call.numerics = {};
  for (Argument& argument : call.arguments) {
    if (argument.name == "half_to_float") argument.value = {false};
    for_each_leaf(argument.value, [](Value& leaf) {
      auto* symbol = leaf.get_if<Symbol>();
      if (symbol != nullptr && symbol->kind == "dtype") {
        const DType dtype = find_dtype(symbol->name).value_or(DType::kOpaque);
        if (widened(dtype) != dtype)
          symbol->name = info(widened(dtype)).long_name;
      }
      auto* tensor = leaf.get_if<TensorValue>();
      if (tensor == nullptr || widened(tensor->dtype) == tensor->dtype) return;
      tensor->dtype = widened(tensor->dtype);
      if (tensor->data.defined()) tensor->data = tensor->data.to(tensor->dtype);
    });
  }
  return call;
}

Reference stored_reference(const Call& call, const Outcome& outcome,
                           Numerics numerics) {
  const StoredReference& stored_runs = *call.reference;
  if (!stored_runs.error.empty())
    throw Error("reference= raised '{}'", stored_runs.error);
  const Runs runs{stored_run(stored_runs.exact),
                  stored_run(stored_runs.nudged),
                  {},
                  stored_run(stored_runs.plain)};
  if (runs.exact.empty())
    throw Unsupported("its reference returned and wrote nothing");
  Call passed = call;
  std::erase_if(passed.arguments, is_context);
  RoundingUnits units(passed, numerics);
  for_each_outcome_tensor(call.outcome, [&](const TensorValue& output) {
    units.include(output.dtype);
  });
  const Arguments returned = returned_by(outcome);
  const Arguments after = arguments_after(call, outcome);
  // A reference may return what the kernel writes in place.
  const Words places =
      stored_runs.exact.writes.empty() ? output_arguments(call) : Words();
  Reference reference{Method::kFallback, {}};
  for (size_t i = 0; i < runs.exact.size(); ++i) {
    Estimate estimate{elements_of(runs.exact[i].value)};
    if (!estimate.value.defined())
      throw Unsupported("its reference gives {}",
                        to_string(runs.exact[i].value));
    estimate.budget = fallback_budget(evidence_for(runs, i), units);
    const auto add = [&](const std::string& written, const Value* actual) {
      const Tensor stored = actual != nullptr ? elements_of(*actual) : Tensor();
      estimate.dtype = type_as_stored(stored, estimate.value);
      const Tensor plain =
          i < runs.plain.size() ? elements_of(runs.plain[i].value) : Tensor();
      if (plain.defined() && plain.dtype() != estimate.dtype)
        estimate.dtype = permitted_type(passed, estimate.dtype);
      estimate.written = written;
      reference.outputs.push_back(estimate);
    };
    const std::string& name = runs.exact[i].name;
    if (!name.empty()) add(name, find_argument(after, name));
    if (name.empty() && (!returned.empty() || i >= places.size()))
      add("", i < returned.size() ? &returned[i].value : nullptr);
    if (i < places.size()) add(places[i], find_argument(after, places[i]));
  }
  return reference;
}

Reference fallback_reference(const ReferenceRequest& asked,
                             const UserBinding* binding) {
  const Call& call = asked.call;
  const Arguments outputs = asked.outcome.outputs();
  TorchRequest request;
  if (binding != nullptr) {
    request.function = binding->target;
    request.attributes = binding->attributes;
  }
  const bool is_on_cuda =
      binding == nullptr && asked.device.starts_with("cuda");
  RoundingUnits units(call, asked.evaluator.numerics);
  for_each_tensor(
      outputs, [&](const TensorValue& output) { units.include(output.dtype); });
  const bool is_on_cpu = asked.device.starts_with("cpu");
  const Runs runs =
      run_all(*asked.worker, call, request, binding != nullptr || !is_on_cpu,
              units, is_on_cuda ? &outputs : nullptr);

  Reference reference{Method::kFallback, {}};
  for (size_t i = 0; i < runs.exact.size(); ++i) {
    Estimate& estimate = reference.outputs.emplace_back();
    const Value& exact = runs.exact[i].value;
    if (exact.is_none() || is_unspecified_output(call, i)) continue;
    estimate.value = elements_of(exact);
    if (!estimate.value.defined()) {
      throw Unsupported("its reference returns {}", to_string(exact));
    }
    const Tensor actual =
        i < outputs.size() ? elements_of(outputs[i].value) : Tensor();
    estimate.dtype = type_as_stored(actual, estimate.value);
    if (binding == nullptr)
      estimate.dtype = permitted_type(call, estimate.dtype);
    Evidence evidence = evidence_for(runs, i);
    if (is_on_cpu) evidence.instability = instability_on_cpu(call, runs.exact);
    if (is_on_cpu && is_narrow_float(estimate.dtype))
      evidence.stored_additions = stored_additions_on_cpu(call, i);
    if (is_on_cuda && is_narrow_float(estimate.dtype))
      evidence.stored_additions =
          stored_additions_on_cuda(call, estimate.value.numel());
    estimate.budget = fallback_budget(evidence, units);
  }
  if (std::ranges::none_of(reference.outputs, [](const Estimate& estimate) {
        return estimate.value.defined();
      })) {
    throw Unsupported("it has no output to judge");
  }
  return reference;
}

}  // namespace optape
