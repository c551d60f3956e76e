#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ops/lowering.h"
#include "oracle/arithmetic.h"

// The oracle's own formulas for PyTorch's operators. A rule reads its call as a
// binding does, so an option that it does not model is never ignored.

namespace optape {

// A node's call, with its arithmetic. A tensor's `dtype` is the one that the
// program gave it, while its elements may be in f64.
class NodeCall : public Lowering {
 public:
  NodeCall(const Call& call, Arithmetic& arithmetic);

  const Conditions& conditions() const { return math.run().conditions; }

  // Undefined where the argument is None.
  Real input(std::string_view name) const;
  // The same for an operand that a kernel may first round to the result's type.
  Real operand(std::string_view name) const;
  // Python numbers are kept in the working precision.
  Real factor(std::string_view name, double otherwise = 1) const;
  // Whether this item of a list of flags, such as `output_mask`, is set.
  bool wants(std::string_view name, size_t item) const;
  // The first of these arguments that the call has.
  std::string_view first_of(
      std::initializer_list<std::string_view> names) const;

  Arithmetic& math;
};

// In the order of Outcome::outputs(). One that is undefined is unspecified.
using Reals = std::vector<Real>;

struct Rule {
  enum class Kind : uint8_t {
    kArithmetic,  // It is for float results. Integers go to the binding.
    kAnyType,
    kMovement,  // Every element of a result is one of an input's.
    kView,      // The same, and the result shares the input's memory.
  };

  std::function<Reals(const NodeCall&)> evaluate;
  Kind kind = Kind::kArithmetic;
};
// By the operator's base name, as aten_base_name gives it.
using RuleTable = std::map<std::string, Rule, std::less<>>;

// Null if there is none.
const Rule* find_rule(const std::string& op);

// The families.
void add_activation_rules(RuleTable& table);
void add_ascend_rules(RuleTable& table);
void add_attention_rules(RuleTable& table);
void add_indexing_rules(RuleTable& table);
void add_loss_rules(RuleTable& table);
void add_norm_rules(RuleTable& table);
void add_optimizer_rules(RuleTable& table);
void add_pointwise_rules(RuleTable& table);
void add_pooling_rules(RuleTable& table);
void add_product_rules(RuleTable& table);
void add_random_rules(RuleTable& table);
void add_reduction_rules(RuleTable& table);
void add_view_rules(RuleTable& table);

// What rules share.

// exp(x - shift) with its sum along the axes, where the shift is each row's
// largest element, or 0 if that is infinite.
struct Exponentials {
  Exponentials(const Real& x, const Shape& axes);

  Real shift;
  Real terms;
  Real total;
};

Tensor zeros(const Shape& shape);

}  // namespace optape
