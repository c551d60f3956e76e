// PyTorch's own quantised tensors, and the linear layers of torch.ao.

#include "bindings/aten/quantised.h"
#include "core/error.h"
#include "core/packed.h"
#include "ops/elementwise.h"
#include "ops/quantiser.h"

namespace optape {
namespace {

// The scales and zero points broadcast to the codes.
struct QuantisedTensor {
  explicit QuantisedTensor(const Value& value) {
    if (container_of(value) != kQuantisedTensor ||
        value.get_if<List>()->size() != 4)
      throw Unsupported("{} in the place of a quantised tensor",
                        to_string(value));
    const List& parts = *value.get_if<List>();
    codes = elements_of(parts[0]);
    scale = elements_of(parts[1]);
    zero_point = elements_of(parts[2]);
    if (!codes.defined() || !scale.defined() || !zero_point.defined())
      throw Unsupported("a quantised tensor without its data");
  }

  // Of a matrix, with one scale for all of it or for each row.
  Quantisation by_row() const {
    if (scale.numel() > 1 && (scale.rank() != 2 || scale.dim(1) != 1))
      throw Unsupported("scales along another axis than the first");
    return {.scale = scale, .zero_point = zero_point};
  }

  Tensor codes;
  Tensor scale;
  Tensor zero_point;
};

// Each leaf is expected unchanged.
void expect_same(const Value& value, Estimates& estimates) {
  for_each_leaf(value, [&](const Value& leaf) {
    const Tensor tensor = elements_of(leaf);
    estimates.push_back(tensor.defined() ? Estimate::exact(tensor)
                                         : Estimate());
  });
}

// The leaves of the quantised tensor that holds `x`. The scale broadcasts to
// it.
Estimates quantised(const Lowering& call, const Estimate& x,
                    const Tensor& scale, const Tensor& zero_point,
                    DType dtype) {
  if (!is_integral(dtype) || !is_integral(zero_point.dtype()))
    throw Unsupported("quantising to {} with {} zero points", name_of(dtype),
                      name_of(zero_point.dtype()));
  // Each row gets one scale, so it ends where the axis with scales moves on.
  Shape rows = scale.numel() == 1 && x.value.rank() > 0
                   ? slice(x.shape(), 0, -1)
                   : x.shape();
  while (scale.numel() > 1 && scale.dim(std::ssize(rows) - 1) == 1)
    rows.pop_back();
  const Shape shape = {
      element_count(rows),
      element_count(slice(x.shape(), std::ssize(rows), x.value.rank()))};
  const auto spread = [&](const Tensor& grid) {
    return grid.numel() == 1
               ? grid
               : grid.reshape(slice(grid.shape(), 0, std::ssize(rows)))
                     .expand(rows)
                     .reshape({shape[0]});
  };
  const Tensor judged = call.judged(0);
  const bool fits = judged.defined() && judged.shape() == x.shape() &&
                    judged.dtype() == dtype;
  const Estimate codes =
      quantise(call.evaluator(), x.reshape(shape),
               {.how = {dtype, spread(scale), spread(zero_point)},
                .codes = fits ? judged.reshape(shape) : Tensor()})[0];
  return {codes.reshape(x.shape()),
          Estimate::exact(scale.to(DType::kF64)),
          Estimate::exact(zero_point.to(DType::kI64)),
          {}};
}

Estimates lower_per_tensor(const Lowering& call) {
  return quantised(call, Estimate::exact(call.tensor("self")),
                   call.tensor("scale").reshape({}),
                   call.tensor("zero_point").reshape({}),
                   call.dtype("dtype").value_or(DType::kOpaque));
}

Estimates lower_per_channel(const Lowering& call) {
  const Tensor self = call.tensor("self");
  if (self.rank() == 0)
    throw InvalidCall("quantize_per_channel: the tensor has no axes");
  Shape shape(self.rank(), 1);
  const int64_t axis = normalize_axis(call.integer("axis"), self.rank());
  shape[axis] = self.dim(axis);
  return quantised(call, Estimate::exact(self),
                   call.tensor("scales").reshape(shape),
                   call.tensor("zero_points").reshape(shape),
                   call.dtype("dtype").value_or(DType::kOpaque));
}

Estimates lower_dequantize(const Lowering& call) {
  const QuantisedTensor self(call.value("self"));
  const Shape& shape = self.codes.shape();
  const auto spread = [&](const Tensor& grid) {
    return grid.numel() == 1 ? grid : grid.expand(shape);
  };
  return {dequantise(
      call.evaluator(), self.codes,
      {.scale = spread(self.scale), .zero_point = spread(self.zero_point)},
      DType::kF32)};
}

Estimates lower_int_repr(const Lowering& call) {
  return {Estimate::exact(as_plain(QuantisedTensor(call.value("self")).codes))};
}

// Its weight and its bias.
const List& layer_of(const Lowering& call) {
  const Value& layer = call.value("W_prepack");
  if (container_of(layer) != kPackedLinear || layer.get_if<List>()->size() != 3)
    throw Unsupported("a layer whose weights are not on record");
  return *layer.get_if<List>();
}

Estimate linear(const Lowering& call, const Tensor& x, MatmulOptions options,
                bool has_relu) {
  const List& layer = layer_of(call);
  Tensor weight = elements_of(layer[0]);
  if (!weight.defined()) {
    const QuantisedTensor codes(layer[0]);
    weight = codes.codes;
    options.of_b = codes.by_row().transposed();
  }
  options.addend = elements_of(layer[1]);
  const Estimate sum =
      matmul(call.evaluator(), x, weight.move_axis(0, 1), DType::kF32, options);
  return has_relu ? elementwise(call.evaluator(), "relu", {sum}, DType::kF32)
                  : sum;
}

// The input is quantised as a whole. Not every back end honours `reduce_range`.
Binding dynamic_linear(bool has_relu) {
  return [has_relu](const Lowering& call) -> Estimates {
    const auto rule = [](double highest) {
      return ActivationRule{.codes = {DType::kU8, 0, highest},
                            .scale = ActivationRule::Scale::kAsymmetric,
                            .group = ActivationRule::kTensor,
                            .least_scale = 6.1e-5};
    };
    MatmulOptions options{.activation_rules = {rule(255)},
                          .judged = call.judged(0)};
    if (call.flag("reduce_range"))
      options.activation_rules = {rule(127), rule(255)};
    // After a ReLU only the positive results say anything about the product.
    if (has_relu && options.judged.defined()) {
      options.judged = options.judged.to(DType::kF64).clone();
      for (double& y :
           std::span(options.judged.data<double>(), options.judged.numel()))
        y = y > 0 ? y : NAN;
    }
    return {linear(call, call.tensor("X"), options, has_relu)};
  };
}

Binding static_linear(bool has_relu) {
  return [has_relu](const Lowering& call) {
    const QuantisedTensor x(call.value("X"));
    if (x.scale.numel() != 1) throw Unsupported("an input with several scales");
    Estimate sum = linear(call, x.codes, {.of_a = x.by_row()}, has_relu);
    // Some back ends round the bias to a whole number of the sum's own steps.
    const Tensor scales = QuantisedTensor(layer_of(call)[0]).scale;
    sum.budget =
        Budget::by_element(0, [inner = sum.budget, scales,
                               step = x.scale.at(0)](int64_t position, double) {
          return std::max(0.0, inner.at(position)) +
                 step * scales.at(position % scales.numel()) / 2;
        });
    return quantised(call, sum, call.tensor("Y_scale_i"),
                     call.tensor("Y_zero_point_i"), x.codes.dtype());
  };
}

Estimates lower_prepack(const Lowering& call) {
  Estimates estimates;
  expect_same(call.value("W"), estimates);
  expect_same(call.value("B"), estimates);
  // Back ends give a missing bias back as zeros, and keep scales in f32.
  if (!call.has("B")) estimates.back() = {};
  if (estimates.size() == 5)
    estimates[1] = may_round(estimates[1], DType::kF32);
  if (estimates.size() == 5) estimates[1].dtype = DType::kF64;
  estimates.emplace_back();
  return estimates;
}

}  // namespace

void add_quantised_tensors(BindingTable& table) {
  table["quantize_per_tensor"] = lower_per_tensor;
  table["quantize_per_channel"] = lower_per_channel;
  table["dequantize"] = lower_dequantize;
  table["int_repr"] = lower_int_repr;
}

void add_quantised_layers(BindingTable& table) {
  for (const bool has_relu : {false, true}) {
    const std::string name =
        has_relu ? "quantized.linear_relu" : "quantized.linear";
    table[name] = static_linear(has_relu);
    table[name + "_dynamic"] = dynamic_linear(has_relu);
    table[name + "_dynamic_fp16"] =
        [has_relu](const Lowering& call) -> Estimates {
      return {linear(call, call.tensor("X"), {}, has_relu)};
    };
  }
  table["quantized.linear_prepack"] = lower_prepack;
}

bool has_quantised_tensor(const Call& call) {
  bool found = false;
  const auto look = [&](const Value& leaf) {
    const auto* symbol = leaf.get_if<Symbol>();
    found |= symbol != nullptr && symbol->kind == "container" &&
             symbol->name == kQuantisedTensor;
  };
  for (const Argument& argument : call.arguments)
    for_each_leaf(argument.value, look);
  for (const Value& result : call.outcome.results) for_each_leaf(result, look);
  return found;
}

}  // namespace optape
