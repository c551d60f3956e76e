#include "jobs/fallback.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "bindings/aten/aten.h"
#include "bindings/aten/fallback_rules.h"
#include "core/error.h"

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

enum class Ties : uint8_t {
  kKept,
  // Equal values in different tensors part, as x and its mean do when a kernel
  // scales them before it subtracts.
  kKeptWithinTensors,
};

// Moves each element by up to `size` of itself. Equal values move alike.
Call nudged(Call call, double size, Ties ties) {
  uint64_t seed = 1;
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

// The coarsest rounding that the call's types and settings allow.
struct Units {
  double arithmetic = 0x1p-52;
  double storage = 0;
  double tiny = 0;
  int64_t longest_axis = 1;
  int64_t largest_input = 1;

  Units(const Call& call, const Arguments& outputs, Numerics numerics) {
    const auto include = [&](const TensorValue& tensor) {
      const DType dtype = real_part(tensor.dtype);
      if (!is_float(dtype) || dtype == DType::kF64) return;
      arithmetic = 0x1p-24;
      tiny = 0x1p-126;
      if (dtype == DType::kF32) return;
      storage = std::max(storage, unit_roundoff(dtype));
      tiny = std::max(tiny, spacing(dtype, 0));
    };
    for_each_tensor(outputs, include);
    for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
      include(tensor);
      largest_input = std::max(largest_input, element_count(tensor.shape));
      for (const int64_t size : tensor.shape) {
        longest_axis = std::max(longest_axis, size);
      }
    });
    if (numerics.has(Setting::kTf32)) storage = std::max(storage, 0x1p-10);
    if (numerics.has(Setting::kBf16Products))
      storage = std::max(storage, 0x1p-8);
  }

  double nudge() const { return storage + 8 * arithmetic; }

  // The schema does not say how long the sums are; this is their likely bound.
  double sum_length(const Tensor& output) const {
    return static_cast<double>(std::max(
        longest_axis, largest_input / std::max<int64_t>(output.numel(), 1)));
  }
};

// The largest finite magnitude in each row, of `a` or of `a - b`.
std::vector<double> row_maxima(const Tensor& a, const Tensor& b,
                               int64_t length) {
  std::vector<double> maxima(a.numel() / length);
  std::vector<double> row(length);
  std::vector<double> other(length);
  for (int64_t i = 0; i < std::ssize(maxima); ++i) {
    a.read(i * length, length, DType::kF64, row.data());
    if (b.defined()) b.read(i * length, length, DType::kF64, other.data());
    for (int64_t j = 0; j < length; ++j) {
      const double size = std::abs(row[j] - other[j]);
      if (std::isfinite(size)) maxima[i] = std::max(maxima[i], size);
    }
  }
  return maxima;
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

Budget budget_of(const Runs& runs, size_t output, const Units& units,
                 int64_t stored_additions) {
  const Tensor exact = elements_of(runs.exact[output].value).as_real();
  if (exact.numel() == 0) return {};
  constexpr int64_t kShortestRow = 16;
  const int64_t length =
      exact.dim(-1) >= kShortestRow ? exact.dim(-1) : exact.numel();
  const double n = units.sum_length(exact);
  std::vector<double> deviations(exact.numel() / length);
  const auto include = [&](const Arguments& run, double weight) {
    const Tensor other = counterpart(run, output, exact);
    if (!other.defined()) return;
    const std::vector<double> maxima = row_maxima(exact, other, length);
    for (size_t i = 0; i < maxima.size(); ++i) {
      deviations[i] = std::max(deviations[i], weight * maxima[i]);
    }
  };
  // A nudge rounds each term once; a sum of n rounds sqrt(n) times as much.
  // Each stored addition rounds the running sum, which averages half the last.
  const double stored =
      units.storage * std::sqrt(static_cast<double>(stored_additions)) / 2;
  const double weight =
      1 + (units.arithmetic * std::sqrt(n) + stored) / units.nudge();
  include(runs.tied_probe, weight);
  if (!is_integral(exact.dtype())) include(runs.free_probe, weight);
  include(runs.plain, 1);

  std::vector<double> budgets = row_maxima(exact, {}, length);
  for (size_t i = 0; i < budgets.size(); ++i) {
    if (is_integral(exact.dtype())) {
      // A choice that rounding can change.
      budgets[i] = deviations[i] > 0 ? Budget::kUndecided : 0;
    } else {
      budgets[i] =
          2 * deviations[i] + units.tiny +
          ((16 + n) * units.arithmetic + units.storage + stored) * budgets[i];
    }
  }
  return Budget::by_element(0, [budgets, length](int64_t position, double) {
    return budgets[position / length];
  });
}

Runs run_all(TorchWorker& worker, const Call& call, TorchRequest request,
             bool is_independent, const Units& units) {
  const auto try_run = [&](const Call& variant) -> Arguments {
    try {
      return worker.run(variant, request).outputs();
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
    runs.exact = worker.run(wide, request).outputs();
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

Reference fallback_reference(TorchWorker& worker, const Call& call,
                             const UserBinding* binding,
                             const Arguments& outputs,
                             const std::string& device, Numerics numerics) {
  TorchRequest request;
  if (binding != nullptr) {
    request.function = binding->target;
    request.attributes = binding->attributes;
  } else if (!is_aten(call.op)) {
    throw Unsupported(
        "its only implementation is the one under test; give it a reference "
        "with --bind {}=CORE_OP or =package.function",
        call.op.substr(0, call.op.rfind(".default")));
  } else if (const std::string why = fallback_obstacle(call); !why.empty()) {
    throw Unsupported("a run in float64 is no reference: {}", why);
  }
  const Units units(call, outputs, numerics);
  const bool is_on_cpu = device.starts_with("cpu");
  const Runs runs =
      run_all(worker, call, request, binding != nullptr || !is_on_cpu, units);

  Reference reference{Method::kFallback, {}};
  for (size_t i = 0; i < runs.exact.size(); ++i) {
    Estimate& estimate = reference.outputs.emplace_back();
    const Value& exact = runs.exact[i].value;
    if (exact.is_none() || is_unspecified_output(call, i)) continue;
    estimate.value = elements_of(exact);
    if (!estimate.value.defined()) {
      throw Unsupported("its reference returns {}", to_string(exact));
    }
    // The float64 run cannot tell which float type the call should return.
    const Tensor actual =
        i < outputs.size() ? elements_of(outputs[i].value) : Tensor();
    const bool is_same_kind =
        actual.defined() &&
        widened(actual.dtype()) == widened(estimate.value.dtype());
    estimate.dtype = is_same_kind ? actual.dtype() : estimate.value.dtype();
    const bool is_stored = is_on_cpu && is_narrow_float(estimate.dtype);
    estimate.budget = budget_of(
        runs, i, units, is_stored ? stored_additions_on_cpu(call, i) : 0);
  }
  if (std::ranges::none_of(reference.outputs, [](const Estimate& estimate) {
        return estimate.value.defined();
      })) {
    throw Unsupported("it has no output to judge");
  }
  return reference;
}

}  // namespace optape
