#include "ops/attention_problem.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "ops/offload.h"

namespace optape {

AttentionProblem::AttentionProblem(const Tensor& q, const Tensor& k,
                                   const Tensor& v,
                                   const AttentionOptions& options)
    : q_(q), k_(k), v_(v), causal_(options.causal) {
  const auto mismatch = [&] {
    return InvalidCall(
        "attention: q {}, k {} and v {} do not fit [..., heads, length, width]",
        to_string(q.shape()), to_string(k.shape()), to_string(v.shape()));
  };
  if (std::min({q.rank(), k.rank(), v.rank()}) < 2 || q.dim(-1) != k.dim(-1) ||
      k.dim(-2) != v.dim(-2)) {
    throw mismatch();
  }
  const bool has_heads = std::max({q.rank(), k.rank(), v.rank()}) > 2;
  Shape batch;
  int64_t heads = 1;
  for (Tensor* operand : {&q_, &k_, &v_}) {
    if (operand->rank() == 2) *operand = operand->unsqueeze(0);
    batch = broadcast_shapes(batch, slice(operand->shape(), 0, -3));
    if (heads == 1) heads = operand->dim(-3);
  }
  for (Tensor* operand : {&q_, &k_, &v_}) {
    const int64_t own = operand == &q_ ? heads : operand->dim(-3);
    if (own != heads && (own == 0 || heads % own != 0)) throw mismatch();
    *operand = operand->expand(
        concatenate(batch, {own, operand->dim(-2), operand->dim(-1)}));
  }
  if (has_heads) head_shape_ = concatenate(batch, {heads});
  if (options.mask.defined()) {
    mask_ = options.mask.expand(
        concatenate(batch, {heads, query_count(), key_count()}));
  }
  scale_ =
      options.scale.value_or(1 / std::sqrt(static_cast<double>(q.dim(-1))));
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
  if (causal_ != Causal::kNone) {
    arguments.push_back(
        {"causal",
         {std::string(causal_ == Causal::kTopLeft ? "top_left"
                                                  : "bottom_right")}});
  }
  return arguments;
}

Tensor AttentionProblem::shared(const Tensor& heads, int64_t head) const {
  return heads.block(head / (q_.dim(-3) / heads.dim(-3)), 2);
}

int64_t AttentionProblem::visible_keys(int64_t query) const {
  if (causal_ == Causal::kNone) return key_count();
  const int64_t shift =
      causal_ == Causal::kBottomRight ? key_count() - query_count() : 0;
  return std::clamp<int64_t>(query + shift + 1, 0, key_count());
}

void AttentionProblem::read_bias(int64_t head, int64_t query,
                                 std::span<double> bias) const {
  constexpr double kHidden = -Budget::kInFull;
  const int64_t visible = std::min(visible_keys(query), std::ssize(bias));
  std::ranges::fill(bias.first(visible), 0);
  std::ranges::fill(bias.subspan(visible), kHidden);
  if (!mask_.defined()) return;
  mask_.read((head * query_count() + query) * key_count(), visible, DType::kF64,
             bias.data());
  if (mask_.dtype() != DType::kBool) return;
  for (double& keep : bias.first(visible)) keep = keep != 0 ? 0 : kHidden;
}

}  // namespace optape
