#include "engines/adapting.h"

#include <algorithm>
#include <cmath>

#include "bindings/core_calls.h"
#include "core/error.h"
#include "ops/offload.h"

namespace optape {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr int64_t kSeesAll = std::numeric_limits<int64_t>::max();

class Adapter {
 public:
  Adapter(const Kernel& kernel, const Arguments& arguments) : kernel_(kernel) {
    call_.op = kernel.op;
    call_.arguments = arguments;
  }

  Call adapt(DType result) {
    const std::string key = dtype_key(call_, result);
    if (!kernel_.dtypes.empty() && !contains(kernel_.dtypes, key)) {
      throw Unsupported("it takes {}, and this call is {}",
                        join(kernel_.dtypes, " or "), key);
    }
    if (call_.op == "matmul") adapt_matmul();
    if (call_.op == "attention") adapt_attention();
    for (const Argument& argument : call_.arguments) {
      if (!kernel_.takes(argument.name))
        require_fixed(argument.name, argument.value);
    }
    for (const Argument& attribute : kernel_.attributes) {
      const std::string name = canonical_name(attribute.name);
      if (find(name) == nullptr && !kernel_.takes(name))
        require_fixed(name, default_argument(call_, name));
    }
    return call_;
  }

 private:
  const Value* find(const std::string& name) const {
    return find_argument(call_.arguments, name);
  }
  Tensor tensor(const std::string& name) const {
    return find(name) != nullptr ? elements_of(*find(name)) : Tensor();
  }
  void remove(const std::string& name) {
    std::erase_if(call_.arguments, [&](const Argument& argument) {
      return argument.name == name;
    });
  }
  void set(const std::string& name, Value value) {
    const auto found =
        std::ranges::find(call_.arguments, name, &Argument::name);
    if (found == call_.arguments.end())
      return call_.arguments.push_back({name, std::move(value)});
    found->value = std::move(value);
  }
  void set(const std::string& name, const Tensor& tensor) {
    set(name, Value{TensorValue::of(tensor)});
  }

  // What a kernel is not given has to be what it assumes.
  void require_fixed(const std::string& name, const Value& wanted) const {
    const Value* declared = kernel_.attribute(name);
    if (wanted.get_if<TensorValue>() != nullptr ||
        (declared == nullptr && name == "eps")) {
      throw Unsupported("it takes no {}", name);
    }
    if (name == "causal") return;
    const Value assumed =
        declared != nullptr ? *declared : default_argument(call_, name);
    const Tensor a = elements_of(assumed);
    const Tensor b = elements_of(wanted);
    // Programs hold these numbers as f32.
    const bool is_equal =
        a.defined() && b.defined()
            ? round_to(DType::kF32, a.at(0)) == round_to(DType::kF32, b.at(0))
            : to_string(assumed) == to_string(wanted);
    if (!is_equal)
      throw Unsupported("it has {}={}, and this call {}", name,
                        to_string(assumed), to_string(wanted));
  }

  void adapt_matmul() {
    for (const std::string operand : {"a", "b"}) {
      const Value* declared = kernel_.attribute("transpose_" + operand);
      if (declared == nullptr || !is_on(*declared)) continue;
      set(operand, tensor(operand).move_axis(-2, -1));
      set("transpose_" + operand, Value{true});
    }
    if (const Value* accumulator = kernel_.attribute("accumulator"))
      set("accumulator", *accumulator);
  }

  static bool is_on(const Value& flag) {
    const Tensor number = elements_of(flag);
    return number.defined() ? number.at(0) != 0 : !flag.is_none();
  }

  // The corner as a number: query i sees the keys up to i + this.
  int64_t diagonal_of(const Value* causal) const {
    if (causal == nullptr || !is_on(*causal)) return kSeesAll;
    const auto* corner = causal->get_if<std::string>();
    const int64_t keys = tensor("k").dim(2);
    const int64_t diagonal = corner != nullptr && *corner == "bottom_right"
                                 ? keys - tensor("q").dim(2)
                                 : 0;
    return diagonal >= keys - 1 ? kSeesAll : diagonal;
  }

  Tensor additive_mask(int64_t diagonal) const {
    const Tensor q = tensor("q");
    const Tensor given = tensor("mask");
    const int64_t keys = tensor("k").dim(2);
    const Tensor mask = Tensor::full(
        DType::kF64, concatenate(slice(q.shape(), 0, 3), {keys}), 0);
    if (given.defined()) mask.copy_from(given);
    const bool is_bool = given.defined() && given.dtype() == DType::kBool;
    const std::span values(mask.data<double>(), mask.numel());
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (is_bool) values[i] = values[i] != 0 ? 0 : kHidden;
      if (i % keys - i / keys % q.dim(2) > diagonal) values[i] = kHidden;
    }
    return mask.to(q.dtype());
  }

  void adapt_attention() {
    const Tensor q = tensor("q");
    for (const std::string name : {"k", "v"}) {
      const Tensor shared = tensor(name);
      if (kernel_.grouped || shared.dim(1) == q.dim(1)) continue;
      const Shape rows = slice(shared.shape(), 2, 4);
      set(name,
          shared.unsqueeze(2)
              .expand(concatenate(
                  {q.dim(0), shared.dim(1), q.dim(1) / shared.dim(1)}, rows))
              .reshape(concatenate(slice(q.shape(), 0, 2), rows)));
    }
    // A window hangs from the causal corner, which the rest may change.
    if (find("window_left") != nullptr && q.dim(2) != tensor("k").dim(2)) {
      throw Unsupported(
          "a window is not passed on unless queries and keys are equal in "
          "number");
    }
    int64_t wanted = diagonal_of(find("causal"));
    const Value* declared = kernel_.attribute("causal");
    const bool has_switch = kernel_.takes("causal");
    const Value own =
        declared != nullptr && is_on(*declared) ? *declared : Value{has_switch};
    remove("causal");
    if (diagonal_of(&own) == wanted) {
      set("causal", own);
      wanted = kSeesAll;
    } else if (has_switch || diagonal_of(&own) == kSeesAll) {
      set("causal", Value{false});
    } else {
      throw Unsupported("it is always causal, as this call is not");
    }
    if (wanted != kSeesAll && !kernel_.takes("mask"))
      throw Unsupported("it takes no mask, and is not causal as this call is");
    if (wanted != kSeesAll || find("mask") != nullptr)
      set("mask", additive_mask(wanted));
  }

  const Kernel& kernel_;
  Call call_;
};

}  // namespace

Call adapt_to_kernel(const Kernel& kernel, const Arguments& arguments,
                     DType result) {
  return Adapter(kernel, arguments).adapt(result);
}

std::string dtype_key(const Call& call, DType result) {
  Words names;
  for (const Argument& argument : call.arguments) {
    const auto* tensor = argument.value.get_if<TensorValue>();
    if (tensor != nullptr && argument.name != "mask")
      names.emplace_back(name_of(tensor->dtype));
  }
  names.emplace_back(name_of(result));
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return join(names, "-");
}

}  // namespace optape
