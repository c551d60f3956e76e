#include "bindings/aten/aten.h"
#include "core/error.h"

namespace optape {
namespace {

// The plain operator's name for an argument of its foreach form.
std::string plain_name(const std::string& op, const std::string& name) {
  if (name == "tensors1") return "end";
  if (name == "weights") return "weight";
  if (name != "scalar" && name != "scalars" && name != "other") return name;
  if (op == "addcmul" || op == "addcdiv") return "value";
  if (op == "clamp_min" || op == "clamp_max")
    return op.substr(op.find('_') + 1);
  return "other";
}

}  // namespace

std::vector<Call> split_foreach(const Call& call) {
  constexpr std::string_view kPrefix = "_foreach_";
  const std::string name = aten_base_name(call.op);
  if (!name.starts_with(kPrefix)) return {};
  const std::string op = name.substr(kPrefix.size());
  const Value* self = find_argument(call.arguments, "self");
  const List* tensors = self != nullptr ? self->get_if<List>() : nullptr;
  if (tensors == nullptr || call.writes_to("out"))
    throw Unsupported("this overload");
  std::vector<Call> calls(tensors->size());
  for (size_t i = 0; i < tensors->size(); ++i) {
    Call& one = calls[i];
    one.op = "aten." + (op == "norm" ? "linalg_vector_norm" : op);
    one.written = call.written;
    for (const Argument& argument : call.arguments) {
      const List* list = argument.value.get_if<List>();
      if (list != nullptr ? list->size() != tensors->size()
                          : argument.name == "scalars") {
        throw Unsupported("{}={}", argument.name, to_string(argument.value));
      }
      one.arguments.push_back({plain_name(op, argument.name),
                               list != nullptr ? (*list)[i] : argument.value});
    }
  }
  return calls;
}

}  // namespace optape
