#include <cmath>

#include "core/error.h"
#include "oracle/rules.h"

// Every norm is seen as one layout: the axes that its statistics span, and a
// shape with which its weights broadcast.

namespace optape {
namespace {

struct NormLayout {
  Shape shape;       // Of the input, as it is reshaped.
  Shape reduced;     // The axes of one mean.
  Shape shared;      // The axes along which one weight is used.
  Shape statistics;  // The shape in which the operator returns its means.
  Shape parameters;  // And the shape of its weights.

  Shape without(const Shape& axes) const {
    Shape result = shape;
    for (const int64_t axis : axes) result[axis] = 1;
    return result;
  }
  Real statistic(const Real& x) const {
    return x.defined() ? x.reshape(without(reduced)) : x;
  }
  Real parameter(const Real& x) const {
    return x.defined() ? x.reshape(without(shared)) : x;
  }
  int64_t length() const { return count_along(shape, reduced); }
};

NormLayout layer_layout(const NodeCall& call) {
  const Shape& shape = call.shape("input");
  const int64_t rank = std::ssize(shape);
  const int64_t first = rank - std::ssize(call.integers("normalized_shape"));
  if (first < 0) throw InvalidCall("normalized_shape has too many axes");
  NormLayout layout{shape,
                    axes_between(first, rank),
                    axes_between(0, first),
                    {},
                    slice(shape, first, rank)};
  layout.statistics = layout.without(layout.reduced);
  return layout;
}

NormLayout group_layout(const NodeCall& call) {
  const int64_t groups = call.integer("group");
  if (groups < 1) throw InvalidCall("group norm has no groups");
  const int64_t batch = call.integer("N");
  const int64_t channels = call.integer("C");
  return {{batch, groups, channels / groups, call.integer("HxW")},
          {2, 3},
          {0, 3},
          {batch, groups},
          {channels}};
}

NormLayout batch_layout(const NodeCall& call) {
  const Shape& shape = call.shape("input");
  if (shape.size() < 2) throw InvalidCall("batch norm needs two axes");
  const Shape others = concatenate({0}, axes_between(2, std::ssize(shape)));
  return {shape, others, others, {shape[1]}, {shape[1]}};
}

// Kernels fold the mean into a bias, x * rstd - mean * rstd, which loses the
// digits that a large mean takes up. So much is allowed up to a mean of 65536
// deviations, which costs 1% of one. Beyond that a kernel must subtract first.
Real standardized(const Real& x, const Real& mean, const Real& rstd,
                  int64_t length) {
  if (!mean.defined()) return x * rstd;
  Real result = (x - mean) * rstd;
  if (!x.math->run().noise) return result;
  return x.math->with_error_of(
      result, (mean * rstd).map("abs").map("minimum", 0x1p16), {length});
}

Real with_weights(const NodeCall& call, const NormLayout& layout, Real y) {
  if (call.has("weight")) y = y * layout.parameter(call.input("weight"));
  if (call.has("bias")) y = y + layout.parameter(call.input("bias"));
  return y.reshape(call.shape("input"));
}

Real input_of(const NodeCall& call, const NormLayout& layout) {
  if (element_count(layout.shape) == 0) throw Unsupported("empty tensors");
  return call.input("input").reshape(layout.shape);
}

struct Moments {
  Real mean;
  Real variance;
};

Moments moments_of(const Real& x, const NormLayout& layout) {
  const Real mean = x.mean(layout.reduced);
  const Real centred = x.math->with_error_of(x - mean, mean, {});
  return {mean, (centred * centred).mean(layout.reduced)};
}

Reals normalize(const NodeCall& call, const NormLayout& layout,
                const Moments& moments, const Real& eps) {
  const Real rstd = (moments.variance + eps).map("rsqrt");
  const Real x = input_of(call, layout);
  // The CPU's batch norm stores its statistics first, and reads them back.
  const bool stores = call.conditions().is_on_cpu() &&
                      call.call().op.find("batch_norm") != std::string::npos;
  const Real y =
      stores ? standardized(x, call.math.stored(moments.mean), rstd.stored(), 1)
             : standardized(x, moments.mean, rstd, 1);
  return {
      with_weights(call, layout, y),
      moments.mean.defined() ? moments.mean.reshape(layout.statistics) : Real(),
      rstd.reshape(layout.statistics)};
}

Reals layer_norm_forward(const NodeCall& call) {
  const NormLayout layout = layer_layout(call);
  return normalize(call, layout, moments_of(input_of(call, layout), layout),
                   call.factor("eps"));
}

Reals rms_norm_forward(const NodeCall& call) {
  const NormLayout layout = layer_layout(call);
  const Real x = input_of(call, layout);
  const double epsilon = call.math.storage() == DType::kF64 ? 0x1p-52 : 0x1p-23;
  const Reals all = normalize(call, layout, {{}, (x * x).mean(layout.reduced)},
                              call.factor("eps", epsilon));
  return {all[0], all[2]};
}

Reals group_norm_forward(const NodeCall& call) {
  const NormLayout layout = group_layout(call);
  Moments moments = moments_of(input_of(call, layout), layout);
  // With channels last, the CPU takes the variance as E[x^2] - E[x]^2.
  const Shape& strides = call.layout("input").strides;
  if (call.conditions().is_on_cpu() && strides.size() > 2 && strides[1] == 1) {
    moments.variance = call.math.with_error_of(
        moments.variance, moments.mean * moments.mean, {4 * layout.length()});
  }
  return normalize(call, layout, moments, call.factor("eps"));
}

// The results are the output, two statistics, sometimes a workspace, and then
// the running statistics if the operator writes or returns them.
Rule batch_norm_forward(std::optional<bool> trains, size_t results) {
  return {[=](const NodeCall& call) {
    const NormLayout layout = batch_layout(call);
    const bool is_training = trains ? *trains : call.flag("training");
    Moments running{layout.statistic(call.input("running_mean")),
                    layout.statistic(call.input("running_var"))};
    if (running.mean.defined() != running.variance.defined() ||
        (!is_training && !running.mean.defined()))
      throw InvalidCall("batch norm lacks a running statistic");
    const Moments moments =
        is_training ? moments_of(input_of(call, layout), layout) : running;
    Reals all = normalize(call, layout, moments,
                          call.factor(call.first_of({"eps", "epsilon"})));
    // In evaluation only PyTorch's own CUDA kernel returns statistics.
    if (!is_training && !(call.conditions().is_on_cuda() && results == 3))
      all.resize(1);
    all.resize(results);
    const Real rate =
        call.factor(call.first_of({"momentum", "exponential_average_factor"}));
    if (!running.mean.defined()) return all;
    if (is_training) {
      const auto n = static_cast<double>(layout.length());
      const auto updated = [&](const Real& old, const Real& now) {
        const bool is_narrow =
            is_narrow_float(call.layout("running_mean").dtype);
        return old * (1 - rate) + (is_narrow ? now.stored() : now) * rate;
      };
      running = {updated(running.mean, moments.mean),
                 updated(running.variance, moments.variance * (n / (n - 1)))};
    }
    if (call.call().writes_to("running_mean") ||
        call.call().op.find("functional") != std::string::npos) {
      all.push_back(running.mean.reshape(layout.parameters));
      all.push_back(running.variance.reshape(layout.parameters));
    }
    return all;
  }};
}

struct SavedStatistics {
  Real mean;  // Undefined for an RMS norm.
  Real rstd;
  bool depends_on_input = true;
  int64_t stored_additions = 0;  // In the sums for the weight and the bias.
};

// The gradients of the input, the weight and the bias.
Reals norm_backward(const NodeCall& call, const NormLayout& layout,
                    const SavedStatistics& saved) {
  call.ignore({"bias"});
  const Real gradient = call.input(call.first_of({"grad_out", "grad_output"}))
                            .reshape(layout.shape);
  const Real rstd = layout.statistic(saved.rstd);
  const Real unit =
      standardized(input_of(call, layout), layout.statistic(saved.mean), rstd,
                   layout.length());
  const Real weight = layout.parameter(call.input("weight"));
  Reals results(3);
  if (call.wants("output_mask", 0)) {
    const Real weighted = weight.defined() ? gradient * weight : gradient;
    Real own = weighted;
    if (saved.depends_on_input) {
      own = own - unit * (weighted * unit).mean(layout.reduced);
      if (saved.mean.defined()) own = own - weighted.mean(layout.reduced);
    }
    // Kernels scale each of these terms before they subtract them.
    own = call.math.with_error_of(own, weighted, {});
    results[0] = (own * rstd).reshape(call.shape("input"));
  }
  const auto total = [&](const Real& terms) {
    return call.math.sum(terms, layout.shared, saved.stored_additions)
        .reshape(layout.parameters);
  };
  if (call.wants("output_mask", 1)) results[1] = total(gradient * unit);
  if (call.wants("output_mask", 2)) results[2] = total(gradient);
  return results;
}

Reals layer_norm_backward(const NodeCall& call) {
  const NormLayout layout = layer_layout(call);
  // The CPU adds each row in turn to the stored gradients.
  const int64_t rows = count_along(layout.shape, layout.shared);
  return norm_backward(call, layout,
                       {call.input("mean"), call.input("rstd"), true,
                        call.conditions().is_on_cpu() ? rows : 0});
}

Reals batch_norm_backward(const NodeCall& call) {
  call.ignore({"reserve", "reserveSpace", "running_mean", "running_var"});
  // cuDNN's `save_var` also holds the inverse deviation.
  const std::string_view rstd = call.first_of({"save_invstd", "save_var"});
  const Real eps = call.factor(call.first_of({"eps", "epsilon"}));
  SavedStatistics saved{call.input("save_mean"), call.input(rstd),
                        call.flag(call.first_of({"train", "update"}), true)};
  if (!saved.depends_on_input) {
    saved.mean = call.input("running_mean");
    saved.rstd = (call.math.of(call.tensor("running_var")) + eps).map("rsqrt");
  }
  if (!saved.mean.defined() || !saved.rstd.defined())
    throw Unsupported("a call without its statistics");
  return norm_backward(call, batch_layout(call), saved);
}

}  // namespace

void add_norm_rules(RuleTable& table) {
  table["native_layer_norm"] = {layer_norm_forward};
  table["native_layer_norm_backward"] = {layer_norm_backward};
  table["_fused_rms_norm"] = {rms_norm_forward};
  table["_fused_rms_norm_backward"] = {[](const NodeCall& call) {
    Reals results = norm_backward(call, layer_layout(call),
                                  {{}, call.math.of(call.tensor("rstd"))});
    results.pop_back();
    return results;
  }};
  table["native_group_norm"] = {group_norm_forward};
  table["native_group_norm_backward"] = {[](const NodeCall& call) {
    return norm_backward(call, group_layout(call),
                         {call.input("mean"), call.input("rstd")});
  }};

  table["native_batch_norm"] = table["_native_batch_norm_legit"] =
      table["_native_batch_norm_legit_functional"] =
          table["miopen_batch_norm"] = batch_norm_forward(std::nullopt, 3);
  table["_native_batch_norm_legit_no_training"] = batch_norm_forward(false, 3);
  table["cudnn_batch_norm"] = batch_norm_forward(std::nullopt, 4);
  table["_batch_norm_with_update"] =
      table["_batch_norm_with_update_functional"] = batch_norm_forward(true, 4);
  table["_batch_norm_no_update"] = batch_norm_forward(false, 4);
  for (const std::string prefix : {"", "native_", "cudnn_", "miopen_"})
    table[prefix + "batch_norm_backward"] = {batch_norm_backward};
}

}  // namespace optape
