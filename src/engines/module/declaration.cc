#include "engines/module/declaration.h"

#include <algorithm>
#include <cctype>
#include <deque>
#include <nlohmann/json.hpp>

#include "bindings/core_calls.h"
#include "core/call_json.h"
#include "core/error.h"

namespace optape {
namespace {

struct Signature {
  Words parameters;      // "tensor", or TVM-FFI's name of another type.
  bool returns = false;  // A tensor, rather than nothing or a status.
};

std::string kind_of(const Json& type) {
  const std::string name = type.at("type");
  if (name == "Optional") return kind_of(type.at("args").at(0));
  return name.find("Tensor") != std::string::npos ? "tensor" : name;
}

std::optional<Signature> signature_in(const std::string& metadata) {
  try {
    const Json schema =
        Json::parse(Json::parse(metadata).at("type_schema").get<std::string>());
    // Older runtimes list the return type and the parameters as one.
    const bool is_named = schema.contains("named_args");
    Json types =
        is_named ? schema["named_args"].at("params") : schema.at("args");
    Json returned = is_named ? schema["named_args"].at("return") : types.at(0);
    if (!is_named) types.erase(0);
    Signature signature{
        {},
        kind_of(returned.is_array() ? returned.at(0) : returned) == "tensor"};
    for (const Json& type : types)
      signature.parameters.push_back(kind_of(type));
    return signature;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

// What most kernels for the op look like.
Signature usual_signature(const OpSchema& op) {
  Signature signature{Words(op.required_inputs + 1, "tensor")};
  for (size_t i = op.required_inputs; i < op.kernel_parameters.size(); ++i)
    signature.parameters.emplace_back(
        contains(op.inputs, op.kernel_parameters[i]) ? "tensor" : "float");
  return signature;
}

}  // namespace

std::string op_suggested_by(const std::string& name) {
  if (is_core_op(name)) return name;
  std::string letters = lower_case(name);
  std::erase_if(letters, [](char letter) {
    return std::isalpha(static_cast<unsigned char>(letter)) == 0;
  });
  static const std::vector<std::pair<std::string, std::string>> hints = {
      {"attention", "attention"},    {"attn", "attention"},
      {"rms", "rms_norm"},           {"layernorm", "layer_norm"},
      {"logsoftmax", "log_softmax"}, {"softmax", "softmax"},
      {"matmul", "matmul"},          {"gemm", "matmul"}};
  for (const auto& [part, op] : hints) {
    if (letters.find(part) != std::string::npos) return op;
  }
  const Words words = split(lower_case(name), '_');
  return contains(words, "mm") || contains(words, "bmm") ? "matmul" : "";
}

Words deduce_arguments(const Kernel& kernel, const std::string& metadata) {
  const OpSchema& core = op_named(kernel.op);
  const Signature signature =
      signature_in(metadata).value_or(usual_signature(core));
  const auto numbers = [&](bool are_real) {
    const Words names = positional_attributes(kernel.op, are_real);
    return std::deque<std::string>(names.begin(), names.end());
  };
  std::deque<std::string> reals = numbers(true);
  std::deque<std::string> switches = numbers(false);
  const size_t tensor_count =
      std::ranges::count(signature.parameters, "tensor");
  const size_t input_count =
      tensor_count - (signature.returns || tensor_count == 0 ? 0 : 1);
  std::deque<std::string> tensors(core.inputs.begin(), core.inputs.end());
  bool fits =
      input_count >= core.required_inputs && input_count <= core.inputs.size();
  tensors.resize(input_count);
  tensors.emplace_back("out");
  Words arguments;
  for (const std::string& kind : signature.parameters) {
    std::deque<std::string>& names = kind == "tensor"  ? tensors
                                     : kind == "float" ? reals
                                                       : switches;
    fits = fits && !names.empty() &&
           contains({"tensor", "float", "bool", "int"}, kind);
    if (!fits) break;
    arguments.push_back(names.front());
    names.pop_front();
  }
  if (fits) return arguments;
  throw UsageError(
      "cannot tell how {}({}) takes the arguments of {} ({}); declare its "
      "`arguments`, as in {}",
      kernel.function, join(signature.parameters, ", "), kernel.op,
      join(core.inputs, ", "),
      "arguments=" +
          join({core.inputs.begin(),
                core.inputs.begin() +
                    static_cast<int64_t>(core.required_inputs)},
               ":") +
          ":out");
}

}  // namespace optape
