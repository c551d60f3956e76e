#include <cmath>

#include "core/error.h"
#include "oracle/rules.h"

namespace optape {
namespace {

// One parameter's share of a fused optimiser's lists.
class ParameterStep {
 public:
  explicit ParameterStep(const NodeCall& call) : call_(call) {
    for (const std::string& name : call.call().written) {
      for (const Tensor& tensor : call.tensors(name))
        lists_[name].push_back(call.math.of(tensor));
    }
  }

  size_t count() { return lists_["self"].size(); }
  void select(size_t index) { index_ = index; }

  // Assigning to it sets the operator's output.
  Real& operator[](const std::string& name) {
    Reals& list = lists_[name];
    if (index_ >= list.size()) throw InvalidCall("`{}` is too short", name);
    return list[index_];
  }

  double step_number() const {
    return call_.tensors("state_steps").at(index_).at(0);
  }

  // Unscaled in place, and turned round if the optimiser maximises.
  Real gradient() {
    Real& stored = (*this)["grads"];
    if (call_.has("grad_scale")) stored = stored / call_.real("grad_scale");
    return call_.flag("maximize") ? -stored : stored;
  }

  Real with_decay(const Real& gradient) {
    if (call_.real("weight_decay") == 0) return gradient;
    return gradient + (*this)["self"] * call_.real("weight_decay");
  }

  Reals outputs() {
    Reals all;
    for (const std::string& name : call_.call().written)
      all.insert(all.end(), lists_[name].begin(), lists_[name].end());
    return all;
  }

 private:
  const NodeCall& call_;
  std::map<std::string, Reals> lists_;
  size_t index_ = 0;
};

template <typename Update>
Rule optimizer(Update update) {
  return {[=](const NodeCall& call) {
    if (!call.call().writes_to("self")) throw Unsupported("this overload");
    ParameterStep step(call);
    const bool is_skipped = call.real("found_inf", 0) != 0;
    const Reals unchanged = step.outputs();
    for (size_t i = 0; i < step.count(); ++i) {
      step.select(i);
      update(call, step);
    }
    return is_skipped ? unchanged : step.outputs();
  }};
}

// A GPU holds the betas in f32, so 1 - beta loses digits.
Real one_minus(const NodeCall& call, std::string_view name, double power = 1) {
  const Real beta = call.factor(name);
  return 1 - (power == 1 ? beta : beta.map("pow", power));
}

Rule adam(bool decouples_decay) {
  return optimizer([=](const NodeCall& call, ParameterStep& step) {
    const double rate = call.real("lr");
    Real gradient = step.gradient();
    Real& parameter = step["self"];
    if (decouples_decay) {
      parameter = (parameter * (1 - rate * call.real("weight_decay"))).stored();
    } else {
      gradient = step.with_decay(gradient);
    }
    Real& mean = step["exp_avgs"];
    Real& square = step["exp_avg_sqs"];
    mean = mean + (gradient - mean) * one_minus(call, "beta1");
    square = square * call.real("beta2") +
             gradient * gradient * one_minus(call, "beta2");
    Real scale = square;
    if (call.flag("amsgrad")) {
      Real& largest = step["max_exp_avg_sqs"];
      scale = largest = largest.map("maximum", square);
    }
    const double number = step.step_number();
    const Real divisor =
        scale.map("sqrt") / one_minus(call, "beta2", number).map("sqrt") +
        call.real("eps");
    parameter =
        parameter - mean / divisor * (rate / one_minus(call, "beta1", number));
  });
}

void sgd_step(const NodeCall& call, ParameterStep& step) {
  Real change = step.with_decay(step.gradient());
  const double momentum = call.real("momentum");
  call.ignore({"dampening", "nesterov", "is_first_step"});
  if (momentum != 0) {
    Real& buffer = step["momentum_buffer_list"];
    buffer = call.flag("is_first_step")
                 ? change
                 : buffer * momentum + change * (1 - call.real("dampening"));
    change = call.flag("nesterov") ? change + buffer * momentum : buffer;
  }
  step["self"] = step["self"] - change * call.real("lr");
}

void adagrad_step(const NodeCall& call, ParameterStep& step) {
  const Real gradient = step.with_decay(step.gradient());
  Real& sum = step["state_sums"];
  sum = sum + gradient * gradient;
  const double rate =
      call.real("lr") / (1 + (step.step_number() - 1) * call.real("lr_decay"));
  step["self"] =
      step["self"] - gradient / (sum.map("sqrt") + call.real("eps")) * rate;
}

}  // namespace

void add_optimizer_rules(RuleTable& table) {
  table["_fused_adam"] = adam(false);
  table["_fused_adamw"] = adam(true);
  table["_fused_sgd"] = optimizer(sgd_step);
  table["_fused_adagrad"] = optimizer(adagrad_step);
}

}  // namespace optape
