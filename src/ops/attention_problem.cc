#include "ops/attention_problem.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "ops/offload.h"

namespace optape {
namespace {

// [heads, queries, keys], with any mask in it.
Tensor alibi_bias(const AttentionOptions& options, int64_t queries,
                  int64_t keys) {
  const int64_t heads = options.alibi_slopes.numel();
  const int64_t distances = queries + keys;
  const Tensor line = Tensor::empty(DType::kF64, {heads, distances});
  for (int64_t i = 0; i < line.numel(); ++i)
    line.data<double>()[i] = options.alibi_slopes.at(i / distances) *
                             static_cast<double>(i % distances - queries);
  // Each query's row is the one before it, moved by one key.
  Tensor bias =
      line.strided({heads, queries, keys}, {distances, -1, 1}, queries);
  if (!options.mask.defined()) return bias;
  bias = bias.clone();
  const Tensor mask = options.mask.expand(bias.shape());
  for (int64_t i = 0; i < bias.numel(); ++i)
    bias.data<double>()[i] += mask.dtype() != DType::kBool ? mask.at(i)
                              : mask.at(i) != 0            ? 0
                                                           : kHidden;
  return bias;
}

// Consecutive heads of `x` share a factor if there are fewer of those.
Tensor descaled(const Tensor& x, const Tensor& factors) {
  if (!factors.defined() || x.numel() == 0) return x;
  const int64_t heads = x.dim(-3);
  const int64_t count = factors.dim(-1);
  if (count == 0 || heads % count != 0)
    throw InvalidCall("attention: scales {} do not fit {} heads",
                      to_string(factors.shape()), heads);
  const Tensor all =
      factors.expand(concatenate(slice(x.shape(), 0, -3), {count}));
  Tensor result = Tensor::empty(DType::kF64, x.shape());
  result.copy_from(x);
  const int64_t size = result.numel() / all.numel();
  for (int64_t i = 0; i < all.numel(); ++i) {
    const double factor = all.at(i);
    for (double& value : std::span(result.data<double>() + i * size, size))
      value *= factor;
  }
  return result;
}

}  // namespace

AttentionProblem::AttentionProblem(const Tensor& q, const Tensor& k,
                                   const Tensor& v,
                                   const AttentionOptions& options)
    : dtype_(q.dtype()), q_(q), k_(k), v_(v), options_(options) {
  const auto mismatch = [&] {
    return InvalidCall(
        "attention: q {}, k {} and v {} do not fit [..., heads, length, width]",
        to_string(q.shape()), to_string(k.shape()), to_string(v.shape()));
  };
  if (std::min({q.rank(), k.rank(), v.rank()}) < 2 || q.dim(-1) != k.dim(-1) ||
      k.dim(-2) != v.dim(-2)) {
    throw mismatch();
  }
  if (options.rotation) {
    q_ = options.rotation->apply(q, key_count() - query_count());
    k_ = options.rotation->apply(k, 0);
  }
  const bool has_heads = std::max({q.rank(), k.rank(), v.rank()}) > 2;
  Shape batch;
  int64_t heads = 1;
  for (Tensor* operand : {&q_, &k_, &v_}) {
    if (operand->rank() == 2) *operand = operand->unsqueeze(0);
    batch = broadcast_shapes(batch, slice(operand->shape(), 0, -3));
    if (heads == 1) heads = operand->dim(-3);
  }
  const Tensor* factors = options.descales.data();
  for (Tensor* operand : {&q_, &k_, &v_}) {
    const int64_t own = operand == &q_ ? heads : operand->dim(-3);
    if (own != heads && (own == 0 || heads % own != 0)) throw mismatch();
    *operand = descaled(operand->expand(concatenate(
                            batch, {own, operand->dim(-2), operand->dim(-1)})),
                        *factors++);
  }
  if (has_heads) head_shape_ = concatenate(batch, {heads});
  mask_ = options.alibi_slopes.defined()
              ? alibi_bias(options, query_count(), key_count())
              : options.mask;
  if (mask_.defined())
    mask_ =
        mask_.expand(concatenate(batch, {heads, query_count(), key_count()}));
  scale_ =
      options.scale.value_or(1 / std::sqrt(static_cast<double>(q.dim(-1))));
  if (!(options.soft_cap >= 0) || std::isinf(options.soft_cap)) {
    throw InvalidCall(
        "attention: soft_cap is {}; it may be positive, or 0 for none",
        options.soft_cap);
  }
  const int64_t diagonal =
      options.causal == Causal::kTopLeft ? 0 : key_count() - query_count();
  const auto reach = [](int64_t window) {
    return window < 0 ? KeyBand::kUnlimited
                      : std::min(window, KeyBand::kUnlimited);
  };
  band_ = {
      key_count(), diagonal - reach(options.window_left),
      diagonal +
          (options.causal != Causal::kNone ? 0 : reach(options.window_right))};
}

Arguments AttentionProblem::arguments() const {
  const auto with_one_batch_axis = [](const std::string& name,
                                      const Tensor& tensor) {
    const Shape& shape = tensor.shape();
    return argument_of(name, tensor.rank() == 4
                                 ? tensor
                                 : tensor.reshape(concatenate(
                                       {element_count(slice(shape, 0, -3))},
                                       slice(shape, -3, tensor.rank()))));
  };
  Arguments arguments = {with_one_batch_axis("q", q_),
                         with_one_batch_axis("k", k_),
                         with_one_batch_axis("v", v_)};
  if (mask_.defined()) arguments.push_back(with_one_batch_axis("mask", mask_));
  arguments.push_back({"scale", {scale_}});
  if (options_.causal != Causal::kNone) {
    arguments.push_back(
        {"causal",
         {std::string(options_.causal == Causal::kTopLeft ? "top_left"
                                                          : "bottom_right")}});
  }
  if (options_.window_left >= 0 || options_.window_right >= 0) {
    arguments.push_back({"window_left", {options_.window_left}});
    arguments.push_back({"window_right", {options_.window_right}});
  }
  if (options_.soft_cap != 0)
    arguments.push_back({"soft_cap", {options_.soft_cap}});
  return arguments;
}

Tensor AttentionProblem::shared(const Tensor& heads, int64_t head) const {
  return heads.block(head / (q_.dim(-3) / heads.dim(-3)), 2);
}

void AttentionProblem::read_bias(int64_t head, int64_t query,
                                 std::span<double> bias) const {
  const int64_t first = band_.first(query);
  const std::span visible = bias.subspan(first, band_.end(query) - first);
  std::ranges::fill(bias, kHidden);
  std::ranges::fill(visible, 0);
  if (!mask_.defined()) return;
  mask_.read((head * query_count() + query) * key_count() + first,
             std::ssize(visible), DType::kF64, visible.data());
  if (mask_.dtype() != DType::kBool) return;
  for (double& keep : visible) keep = keep != 0 ? 0 : kHidden;
}

}  // namespace optape
