#include "core/error.h"
#include "ops/indexing.h"
#include "oracle/rules.h"

namespace optape {
namespace {

// PyTorch's codes for `reduction`.
constexpr int64_t kUnreduced = 0;
constexpr int64_t kMean = 1;

// For each sample of a negative log likelihood: where its target's score lies,
// and its weight.
struct Targets {
  explicit Targets(const NodeCall& call) {
    const Shape& scores = call.shape("self");
    const int64_t axis = scores.size() == 1 ? 0 : 1;
    const Tensor classes = call.tensor("target").to(DType::kI64).clone();
    const Tensor by_class = call.optional_tensor("weight");
    const Tensor kept = Tensor::empty(DType::kBool, classes.shape());
    const Tensor shares = zeros(classes.shape());
    const int64_t ignored = call.integer("ignore_index");
    for (int64_t i = 0; i < classes.numel(); ++i) {
      int64_t& target = classes.data<int64_t>()[i];
      kept.data<uint8_t>()[i] = target == ignored ? 0 : 1;
      if (target == ignored) {
        target = 0;
      } else if (target < 0 || target >= scores.at(axis) ||
                 (by_class.defined() && target >= by_class.numel())) {
        throw InvalidCall("target {} is no class", target);
      } else {
        shares.data<double>()[i] = by_class.defined() ? by_class.at(target) : 1;
      }
    }
    positions =
        positions_along(scores, axis,
                        axis == 0 ? classes.reshape({1}) : classes.unsqueeze(1))
            .reshape(classes.shape());
    is_kept = call.math.of(kept);
    weights = call.math.of(shares);
  }

  Tensor positions;
  Real is_kept;
  Real weights;
};

// The CPU sums 16-bit losses in their own type, in a tree of short runs.
Real total_loss(const NodeCall& call, const Real& losses) {
  const int64_t stored = call.conditions().is_on_cpu()
                             ? std::min<int64_t>(losses.value.numel(), 32)
                             : 0;
  return call.math.sum(losses, axes_between(0, losses.value.rank()), stored)
      .reshape({});
}

Reals likelihood_loss(const NodeCall& call) {
  const Targets targets(call);
  const Real scores =
      call.math.of(take(call.tensor("self"), targets.positions));
  const Real losses =
      where(targets.is_kept, -(scores * targets.weights), 0).stored();
  const int64_t reduction = call.integer("reduction");
  if (reduction == kUnreduced)
    return {call.shape("self").size() == 1 ? losses.reshape({}) : losses, {}};
  const Real sum = total_loss(call, losses);
  const Real weight = total_loss(call, targets.weights);
  return {reduction == kMean ? sum.stored() / weight.stored() : sum, weight};
}

Reals likelihood_gradient(const NodeCall& call) {
  const Targets targets(call);
  Real gradient = call.input("grad_output");
  call.ignore({"total_weight"});
  if (call.integer("reduction") == kMean)
    gradient = (gradient / call.input("total_weight")).stored();
  const Real values = where(targets.is_kept, -(gradient * targets.weights), 0);
  return {put(zeros(call.shape("self")), targets.positions,
              values.value.reshape(targets.positions.shape()), {})};
}

Reals squared_error(const NodeCall& call) {
  const Real difference =
      (call.operand("self") - call.operand("target")).stored();
  const Real losses = (difference * difference).stored();
  const Shape axes = axes_between(0, losses.value.rank());
  const int64_t reduction = call.integer("reduction");
  if (reduction == kUnreduced) return {losses};
  return {
      (reduction == kMean ? losses.mean(axes) : losses.sum(axes)).reshape({})};
}

Reals squared_error_gradient(const NodeCall& call) {
  const Real x = call.operand("self");
  const double count = call.integer("reduction") == kMean
                           ? static_cast<double>(x.value.numel())
                           : 1;
  const Real scale = call.math.constant(2 / count).stored();
  return {((x - call.operand("target")).stored() * scale).stored() *
          call.input("grad_output")};
}

}  // namespace

void add_loss_rules(RuleTable& table) {
  table["nll_loss_forward"] = table["nll_loss2d_forward"] = {likelihood_loss};
  table["nll_loss_backward"] =
      table["nll_loss2d_backward"] = {likelihood_gradient};
  table["mse_loss"] = {squared_error};
  table["mse_loss_backward"] = {squared_error_gradient};
}

}  // namespace optape
