#include <cmath>
#include <numbers>

#include "oracle/rules.h"

namespace optape {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

// An activation as a function of its input.
template <typename Formula>
Rule activation(Formula formula) {
  return {[=](const NodeCall& call) -> Reals {
    return {formula(call, call.input("self"))};
  }};
}

// Its backward, from the incoming gradient and the one tensor that was saved.
template <typename Formula>
Rule backward_of(Formula formula) {
  return {[=](const NodeCall& call) -> Reals {
    return {formula(
        call, call.input("grad_output"),
        call.input(call.first_of({"self", "output", "self_or_result"})))};
  }};
}

// Back ends differ in whether they round a threshold to the data's type.
Real is_at_most(const NodeCall& call, const Real& x, std::string_view limit) {
  return x.map("le", call.operand(limit));
}

Real softplus_of(const Real& x) {
  return x.map("relu") + (-x.map("abs")).map("exp").map("log1p");
}

Real hard_sigmoid_of(const Real& x) {
  return (x + 3).map("relu").map("minimum", 6) / 6;
}

Real gelu_slope(const NodeCall& call, const Real& x) {
  if (call.text("approximate", "none") != "tanh") {
    const Real density = (x * x * -0.5).map("exp") * (inv_sqrtpi / sqrt2);
    return ((x / sqrt2).map("erf") + 1) * 0.5 + x * density;
  }
  constexpr double kBeta = sqrt2 * inv_sqrtpi;
  constexpr double kKappa = 0.044715;
  const Real square = x * x;
  const Real t = (x * (square * kKappa + 1) * kBeta).map("tanh");
  return (t + 1 + x * (1 - t * t) * (square * (3 * kKappa) + 1) * kBeta) * 0.5;
}

Real elu_of(const NodeCall& call, const Real& x) {
  // Some kernels subtract 1 from exp(x), which cancels near 0.
  const Real negative = call.math.with_error_of(
      (x * call.factor("input_scale")).map("minimum", 0).map("expm1"),
      where(x.map("lt", 0), 4, 0), {});
  return (x.map("relu") + negative * call.factor("alpha")) *
         call.factor("scale");
}

Real elu_gradient(const NodeCall& call, const Real& gradient, const Real& x) {
  const Real rate = call.factor("input_scale");
  const Real floor = call.factor("alpha") * call.factor("scale");
  const Real negative =
      call.flag("is_result") ? x + floor : (x * rate).map("exp") * floor;
  return gradient *
         where(x.map("le", 0), negative * rate, call.factor("scale"));
}

void add_forward_rules(RuleTable& table) {
  table["gelu"] = activation([](const NodeCall& call, const Real& x) {
    return x.map(call.text("approximate", "none") == "tanh" ? "gelu_tanh"
                                                            : "gelu");
  });
  table["leaky_relu"] = activation([](const NodeCall& call, const Real& x) {
    return x.map("relu") + x.map("minimum", 0) * call.factor("negative_slope");
  });
  table["threshold"] = activation([](const NodeCall& call, const Real& x) {
    return where(is_at_most(call, x, "threshold"), call.operand("value"), x);
  });
  table["elu"] = activation(elu_of);
  table["softplus"] = activation([](const NodeCall& call, const Real& x) {
    const Real scaled = x * call.factor("beta");
    return where(scaled.map("gt", call.factor("threshold")), x,
                 softplus_of(scaled) / call.factor("beta"));
  });
  table["mish"] = activation([](const NodeCall&, const Real& x) {
    return x * softplus_of(x).map("tanh");
  });
  table["hardsigmoid"] = activation(
      [](const NodeCall&, const Real& x) { return hard_sigmoid_of(x); });
  table["hardswish"] = activation(
      [](const NodeCall&, const Real& x) { return x * hard_sigmoid_of(x); });
  // The second result is scratch space.
  table["log_sigmoid_forward"] = {[](const NodeCall& call) -> Reals {
    return {-softplus_of(-call.input("self")), {}};
  }};
}

void add_smooth_gradients(RuleTable& table) {
  table["gelu_backward"] =
      backward_of([](const NodeCall& call, const Real& g, const Real& x) {
        return g * gelu_slope(call, x);
      });
  table["silu_backward"] =
      backward_of([](const NodeCall&, const Real& g, const Real& x) {
        const Real gate = x.map("sigmoid");
        return g * gate * (x * (1 - gate) + 1);
      });
  // PyTorch computes these two in the 16-bit type itself.
  table["sigmoid_backward"] =
      backward_of([](const NodeCall&, const Real& g, const Real& y) {
        return (g * (1 - y).stored()).stored() * y;
      });
  table["tanh_backward"] =
      backward_of([](const NodeCall&, const Real& g, const Real& y) {
        return g * (1 - (y * y).stored()).stored();
      });
  table["mish_backward"] =
      backward_of([](const NodeCall&, const Real& g, const Real& x) {
        const Real t = softplus_of(x).map("tanh");
        return g * (t + x * x.map("sigmoid") * (1 - t * t));
      });
  table["log_sigmoid_backward"] =
      backward_of([](const NodeCall& call, const Real& g, const Real& x) {
        call.ignore({"buffer"});
        // The CPU subtracts from 1, with a term that the forward pass stored.
        return g * (1 - x.map("sigmoid")).stored();
      });
  table["softplus_backward"] =
      backward_of([](const NodeCall& call, const Real& g, const Real& x) {
        const Real scaled = x * call.factor("beta");
        return where(scaled.map("gt", call.factor("threshold")), g,
                     g * scaled.map("sigmoid"));
      });
}

void add_kinked_gradients(RuleTable& table) {
  table["elu_backward"] = backward_of(elu_gradient);
  table["threshold_backward"] =
      backward_of([](const NodeCall& call, const Real& g, const Real& x) {
        return where(is_at_most(call, x, "threshold"), 0, g);
      });
  table["leaky_relu_backward"] =
      backward_of([](const NodeCall& call, const Real& g, const Real& x) {
        call.ignore({"self_is_result"});
        return where(x.map("gt", 0), g, g * call.factor("negative_slope"));
      });
  table["hardtanh_backward"] =
      backward_of([](const NodeCall& call, const Real& g, const Real& x) {
        return where(is_at_most(call, x, "min_val"), 0,
                     where(x.map("ge", call.operand("max_val")), 0, g));
      });
  table["hardsigmoid_backward"] =
      backward_of([](const NodeCall&, const Real& g, const Real& x) {
        return where(x.map("abs").map("lt", 3), g / 6, 0);
      });
  table["hardswish_backward"] =
      backward_of([](const NodeCall&, const Real& g, const Real& x) {
        return where(x.map("le", -3), 0,
                     where(x.map("lt", 3), g * (x / 3 + 0.5), g));
      });
  table["native_dropout_backward"] = {[](const NodeCall& call) -> Reals {
    return {call.input("grad_output") * call.input("mask") *
            call.operand("scale")};
  }};
}

}  // namespace

void add_activation_rules(RuleTable& table) {
  add_forward_rules(table);
  add_smooth_gradients(table);
  add_kinked_gradients(table);
}

}  // namespace optape
