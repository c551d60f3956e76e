#include "core/work.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace optape {
namespace {

// The names of PyTorch's own operators say which are products. Any other
// kernel may be one.
bool may_be_product(const Call& call) {
  constexpr std::array<std::string_view, 10> kProducts = {
      "mm",  "matmul", "linear", "conv",        "attention",
      "rnn", "lstm",   "gru",    "transformer", "dist"};
  if (call.role == Role::kCollective) return false;
  return !call.op.starts_with("aten.") ||
         std::ranges::any_of(kProducts, [&](std::string_view part) {
           return call.op.find(part) != std::string::npos;
         });
}

}  // namespace

WorkEstimate::WorkEstimate(const Call& call)
    : may_be_product_(may_be_product(call)) {
  for (const Argument& argument : call.arguments) {
    if (is_context(argument)) continue;
    for_each_leaf(argument.value, [this](const Value& leaf) {
      if (const auto* tensor = leaf.get_if<TensorValue>()) add(*tensor);
    });
  }
}

void WorkEstimate::add_results(const Outcome& outcome) {
  for (const Value& result : outcome.results) {
    for_each_leaf(result, [this](const Value& leaf) {
      if (const auto* tensor = leaf.get_if<TensorValue>()) add(*tensor);
    });
  }
}

void WorkEstimate::add(const TensorValue& tensor) {
  const Shape& shape = tensor.shape;
  const auto size = static_cast<double>(
      tensor.region.empty() ? element_count(shape)
                            : element_count(tensor.data_shape()));
  elements_ += size;
  if (!may_be_product_ || shape.size() < 2 || shape.back() < 2 || size == 0)
    return;
  const int64_t rows = shape[shape.size() - 2];
  const double batch = size / static_cast<double>(rows * shape.back());
  if (matrices_++ == 0) {
    batch_ = batch;
    rows_ = rows;
    columns_ = shape.back();
  }
  log_sizes_ += std::log(size);
  if (batch != batch_) return;
  ++with_same_batch_;
  if (rows == rows_ && shape.back() == columns_) ++with_same_shape_;
}

double WorkEstimate::operations() const {
  const bool is_elementwise =
      matrices_ == 3 && with_same_shape_ == 3 && rows_ != columns_;
  if (matrices_ < 3 || is_elementwise) return elements_;
  // The three matrices of a product hold MK, KN and MN elements, so it has
  // sqrt(MK * KN * MN) terms. Each further matrix stands for another product.
  const auto count = static_cast<double>(matrices_);
  const double terms = std::exp(1.5 * log_sizes_ / count) /
                       std::sqrt(with_same_batch_ >= 3 ? batch_ : 1);
  return std::max(elements_, 2 * terms * (count - 2));
}

double work_of(const Call& call, std::optional<double> counted) {
  WorkEstimate estimate(call);
  estimate.add_results(call.outcome);
  return counted ? std::max(*counted, estimate.elements())
                 : estimate.operations();
}

}  // namespace optape
