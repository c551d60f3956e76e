#include "jobs/shrink/simplifying.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "jobs/shrink/cutting.h"

namespace optape {
namespace {

Words tensor_names(Call call) {
  Words names;
  for_each_passed(call, [&](const std::string& name, const Value& leaf) {
    if (leaf.get_if<TensorValue>() != nullptr) names.push_back(name);
  });
  return names;
}

TensorValue& tensor_named(Call& call, const std::string& wanted) {
  TensorValue* found = nullptr;
  for_each_passed(call, [&](const std::string& name, Value& leaf) {
    if (name == wanted) found = leaf.get_if<TensorValue>();
  });
  return *found;
}

bool is_row_major(const TensorValue& tensor) {
  const Shape plain = row_major_strides(tensor.shape);
  for (size_t axis = 0; axis < plain.size(); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != plain[axis])
      return false;
  }
  return true;
}

// Simplest first: functions of an element and its position.
std::vector<double (*)(double, int64_t)> simpler_values(DType dtype) {
  if (is_complex(dtype) || is_packed(dtype)) return {};
  if (dtype == DType::kBool) return {[](double, int64_t) { return 1.0; }};
  if (dtype == DType::kI64 || dtype == DType::kI32)
    return {[](double, int64_t) { return 0.0; }};
  return {[](double, int64_t) { return 1.0; },
          [](double, int64_t position) {
            return static_cast<double>(1 + position % 7);
          },
          [](double x, int64_t) { return std::round(x); },
          [](double x, int64_t) {
            return std::abs(x) < 1e6 ? std::round(x * 16) / 16 : x;
          }};
}

}  // namespace

Words drop_options(const Call& call, const Offer& offer) {
  Words needs;
  Words names;
  for (const Argument& argument : call.arguments) {
    if (!is_context(argument) && !argument.value.is_none() &&
        !call.writes_to(argument.name))
      names.push_back(argument.name);
  }
  for (const std::string& name : names) {
    Call variant = call;
    const auto argument =
        std::ranges::find(variant.arguments, name, &Argument::name);
    const Value before = argument->value;
    if (const bool* flag = before.get_if<bool>()) {
      argument->value = {false};
      if (*flag && !offer(variant)) needs.push_back(name + "=True");
      continue;
    }
    argument->value = {};
    const bool is_tensor = before.get_if<TensorValue>() != nullptr;
    if (is_tensor || (call.invocation && argument - variant.arguments.begin() <
                                             call.invocation->positional)) {
      offer(variant);
      continue;
    }
    variant.arguments.erase(argument);
    offer(variant);
  }
  return needs;
}

Words simplify_layouts(const Call& call, const Offer& offer) {
  if (has_aliases(call)) return {"arguments that share memory"};
  Words needs;
  for (const std::string& name : tensor_names(call)) {
    const auto offer_with =
        [&](const std::function<void(TensorValue&)>& change) {
          Call variant = call;
          TensorValue& tensor = tensor_named(variant, name);
          const std::pair before(tensor.strides, tensor.offset);
          change(tensor);
          if (std::pair(tensor.strides, tensor.offset) == before) return true;
          if (tensor.data.defined()) set_elements(tensor, Tensor(tensor.data));
          return offer(variant);
        };
    if (!offer_with([](TensorValue& tensor) {
          tensor.strides = row_major_strides(tensor.shape);
        }) &&
        !offer_with([](TensorValue& tensor) { limit_gaps(tensor, 0); }))
      offer_with([](TensorValue& tensor) { limit_gaps(tensor, 1); });
    offer_with([](TensorValue& tensor) { tensor.offset = 0; });
    Call now = call;
    const TensorValue& tensor = tensor_named(now, name);
    if (!is_row_major(tensor))
      needs.push_back(
          fmt::format("`{}` not to be contiguous: its strides are {}", name,
                      to_string(tensor.strides)));
    if (tensor.offset != 0)
      needs.push_back(fmt::format("`{}` to start at an offset, such as {}",
                                  name, tensor.offset));
  }
  return needs;
}

Words simplify_values(const Call& call, const Offer& offer) {
  if (has_aliases(call)) return {};
  Words needs;
  for (const std::string& name : tensor_names(call)) {
    Call variant = call;
    TensorValue& tensor = tensor_named(variant, name);
    const Tensor original = tensor.data;
    if (!original.defined() || original.numel() == 0) continue;
    const auto choices = simpler_values(tensor.dtype);
    const bool is_simpler =
        std::ranges::any_of(choices, [&](const auto simpler) {
          const Tensor values = original.to(DType::kF64).clone();
          int64_t position = 0;
          for (double& x : std::span(values.data<double>(), values.numel()))
            x = simpler(x, position++);
          set_elements(tensor, values);
          return offer(variant);
        });
    if (!is_simpler && is_float(tensor.dtype))
      needs.push_back(fmt::format("the values of `{}`", name));
  }
  return needs;
}

}  // namespace optape
