#include "bindings/aten/signatures.h"

#include <algorithm>
#include <span>
#include <utility>

#include "bindings/attributes.h"
#include "core/error.h"

namespace optape {
namespace {

// A line for each overload: its name, then each parameter as NAME[=DEFAULT],
// after $ for a tensor and * for a list of tensors.
constexpr std::string_view kSignatures =
#include "bindings/aten/signatures.inc"
    ;

std::vector<Words> overloads_of(const std::string& op) {
  std::vector<Words> overloads;
  for (const std::string& line : split(kSignatures, '\n')) {
    const std::string name = "aten." + line;
    if (name.starts_with(op + " ") || name.starts_with(op + "."))
      overloads.push_back(split(name, ' '));
  }
  return overloads;
}

bool is_tensor(const Value& value) {
  return value.get_if<TensorValue>() != nullptr;
}

std::optional<Call> fit(const Words& overload, const List& inputs,
                        const Arguments& attributes,
                        bool takes_numbers_as_tensors) {
  Call call;
  call.op = overload[0];
  auto input = inputs.begin();
  size_t attributes_used = 0;
  for (const std::string& parameter : std::span(overload).subspan(1)) {
    const bool is_list = parameter.starts_with('*');
    const bool wants_tensor = is_list || parameter.starts_with('$');
    const auto [name, preset] =
        split_once(parameter.substr(wants_tensor ? 1 : 0), '=');
    if (const Value* given = find_argument(attributes, name)) {
      call.arguments.push_back({name, *given});
      ++attributes_used;
    } else if (is_list) {
      const auto end = std::find_if_not(
          input, inputs.end(),
          [](const Value& item) { return is_tensor(item) || item.is_none(); });
      call.arguments.push_back({name, {List(std::exchange(input, end), end)}});
    } else if (input != inputs.end() &&
               (input->is_none() || is_tensor(*input) == wants_tensor ||
                (wants_tensor && takes_numbers_as_tensors))) {
      call.arguments.push_back({name, *input++});
    } else if (!preset.empty()) {
      call.arguments.push_back(parse_attribute(name, preset));
    } else {
      return std::nullopt;
    }
  }
  if (input != inputs.end() || attributes_used != attributes.size())
    return std::nullopt;
  return call;
}

}  // namespace

bool has_aten_signature(const std::string& op) {
  return !overloads_of(op).empty();
}

Call make_aten_call(const std::string& op, const List& inputs,
                    const Arguments& attributes) {
  const std::vector<Words> overloads = overloads_of(op);
  for (const bool takes_numbers_as_tensors : {false, true}) {
    for (const Words& overload : overloads) {
      if (auto call =
              fit(overload, inputs, attributes, takes_numbers_as_tensors))
        return *call;
    }
  }
  Words forms;
  for (const Words& overload : overloads) {
    const std::string parameters =
        join({overload.begin() + 1, overload.end()}, ", ");
    forms.push_back(fmt::format(
        "{}({})", overload[0],
        replace_all(replace_all(parameters, "$", "tensor "), "*", "tensors ")));
  }
  throw InvalidCall("these inputs and attributes do not fit {}",
                    join(forms, " or "));
}

}  // namespace optape
