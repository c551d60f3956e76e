#include "core/call.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>

#include <fmt/core.h>
#include "core/text.h"

namespace optape {
namespace {

constexpr std::array<std::string_view, 7> kRoleNames = {
    "compute", "view",       "allocation", "random_fill",
    "random",  "collective", "opaque"};

void flatten(const std::string& name, const Value& value, Arguments& leaves) {
  const List* list = value.get_if<List>();
  if (list == nullptr) return leaves.push_back({name, value});
  for (size_t i = 0; i < list->size(); ++i) {
    flatten(name + "[" + std::to_string(i) + "]", (*list)[i], leaves);
  }
}

bool same_view(const Value& first, const Value& second) {
  const auto* a = first.get_if<TensorValue>();
  const auto* b = second.get_if<TensorValue>();
  // An empty tensor has no memory to be known by.
  return a != nullptr && b != nullptr &&
         (a->storage != 0 || element_count(a->shape) == 0) &&
         a->storage == b->storage && a->offset == b->offset &&
         a->shape == b->shape && a->strides == b->strides;
}

// A compiled graph may take hundreds of weights.
std::string join_first(Words words) {
  constexpr size_t kShown = 16;
  if (words.size() > kShown) {
    words[kShown] = "and " + std::to_string(words.size() - kShown) + " more";
    words.resize(kShown + 1);
  }
  return join(words, ", ");
}

void fetch_elements(TensorValue& tensor) {
  if (tensor.fetch && !tensor.data.defined()) tensor.data = tensor.fetch();
}

// PyTorch's meta and fake tensors have a shape and no elements. A call that
// gives nothing else has run no kernel.
bool only_infers_shapes(const Call& call) {
  int64_t real = 0;
  int64_t hollow = 0;
  const auto count = [&](const TensorValue& tensor) {
    ++(tensor.device == "meta" || tensor.absent == "it is a FakeTensor" ? hollow
                                                                        : real);
  };
  for_each_outcome_tensor(call.outcome, count);
  if (real + hollow == 0) for_each_tensor(call.arguments, count);
  return hollow > 0 && real == 0;
}

}  // namespace

std::string_view name_of(Role role) {
  return kRoleNames.at(static_cast<size_t>(role));
}

std::string_view name_of(CallState state) {
  constexpr std::array<std::string_view, 7> kNames = {
      "returned", "threw",   "unfinished", "abandoned",
      "damaged",  "not_run", "excused"};
  return kNames.at(static_cast<size_t>(state));
}

std::optional<Role> find_role(std::string_view name) {
  const auto* found = std::ranges::find(kRoleNames, name);
  if (found == kRoleNames.end()) return std::nullopt;
  return static_cast<Role>(found - kRoleNames.begin());
}

const Value* find_argument(const Arguments& arguments, std::string_view name) {
  const auto found = std::ranges::find(arguments, name, &Argument::name);
  return found == arguments.end() ? nullptr : &found->value;
}

std::string unused_name(const Arguments& arguments, const std::string& name) {
  std::string result = name;
  for (int i = 2; find_argument(arguments, result) != nullptr; ++i)
    result = name + "_" + std::to_string(i);
  return result;
}

Arguments leaves_of(const Argument& argument) {
  Arguments leaves;
  flatten(argument.name, argument.value, leaves);
  return leaves;
}

Arguments shown_parts(const Argument& argument) {
  bool has_tensor = false;
  for_each_leaf(argument.value, [&](const Value& leaf) {
    has_tensor |= leaf.get_if<TensorValue>() != nullptr;
  });
  return has_tensor ? leaves_of(argument) : Arguments{argument};
}

std::string_view short_path(std::string_view file) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    if (const size_t at = file.rfind(folder); at != std::string_view::npos)
      return file.substr(at + folder.size());
  }
  return file;
}

std::string place_of(const Origin& origin) {
  const Site& site = origin.site;
  std::vector<std::string> parts;
  if (!site.file.empty()) {
    parts.push_back(fmt::format("{}:{}", short_path(site.file), site.line));
  }
  if (!site.module.empty()) parts.push_back("in " + site.module);
  if (!site.backward.empty())
    parts.push_back("backward (" + site.backward + ")");
  if (origin.step != 0) parts.push_back(fmt::format("step {}", origin.step));
  if (origin.rank) parts.push_back(fmt::format("rank {}", *origin.rank));
  return join(parts, ", ");
}

Arguments Outcome::outputs() const {
  Arguments leaves;
  flatten("result", results.size() == 1 ? results[0] : Value{results}, leaves);
  const int64_t returned = std::ssize(leaves);
  Arguments written;
  for (const Argument& write : writes) {
    flatten(write.name, write.value, written);
  }
  for (Argument& write : written) {
    const auto is_write = [&](const Argument& result) {
      return same_view(result.value, write.value);
    };
    if (!write.value.is_none() &&
        std::none_of(leaves.begin(), leaves.begin() + returned, is_write)) {
      leaves.push_back(std::move(write));
    }
  }
  return leaves;
}

bool Call::computes() const {
  return role != Role::kView && role != Role::kAllocation &&
         role != Role::kRandomFill && !only_infers_shapes(*this);
}

void Call::drop_reference_for_these_values() {
  reference.reset();
  if (traced && traced->reads_values) traced.reset();
}

std::string Call::function_name() const {
  return invocation && op.starts_with(invocation->module + ".")
             ? op.substr(invocation->module.size() + 1)
             : op;
}

bool Call::writes_to(std::string_view argument) const {
  return std::ranges::find(written, argument) != written.end();
}

std::string Call::signature() const {
  std::vector<std::string> inputs;
  for (const Argument& argument : arguments) {
    bool has_tensor = false;
    for_each_leaf(argument.value, [&](const Value& leaf) {
      has_tensor |= leaf.get_if<TensorValue>() != nullptr;
    });
    if (has_tensor && !is_context(argument))
      inputs.push_back(to_string(argument.value));
  }
  std::vector<std::string> outputs;
  for (const Value& result : outcome.results) {
    outputs.push_back(to_string(result));
  }
  return "(" + join_first(inputs) + ")" + (outputs.empty() ? "" : " -> ") +
         join_first(outputs);
}

Arguments with_prefix(const Arguments& arguments, std::string_view prefix) {
  Arguments found;
  for (const Argument& argument : arguments) {
    if (argument.name.starts_with(prefix))
      found.push_back({argument.name.substr(prefix.size()), argument.value});
  }
  return found;
}

void load_inputs(Call& call) {
  for_each_tensor(call.arguments, fetch_elements);
  if (call.like) for_each_tensor(call.like->attributes, fetch_elements);
  if (auto& traced = call.traced) {
    if (traced->graph_text) fetch_elements(*traced->graph_text);
    for (InnerCall& inner : traced->inner_calls) {
      for_each_listed_tensor(inner.operands, fetch_elements);
      for_each_listed_tensor(inner.outputs, fetch_elements);
    }
  }
  if (auto& runs = call.reference) {
    for (Outcome* run : {&runs->exact, &runs->nudged, &runs->plain}) load(*run);
  }
}

void load(Outcome& outcome) {
  for_each_outcome_tensor(outcome, fetch_elements);
}

bool operator_matches(std::string_view glob, const std::string& op) {
  const std::string pattern = replace_all(glob, "::", ".");
  const auto matches = [&](const std::string& name) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  };
  const std::vector<std::string> parts = split(op, '.');
  return matches(op) ||
         (parts.back() != "default" && parts[0] != "aten" &&
          matches(parts.back())) ||
         (parts.size() >= 2 &&
          (matches(parts[1]) || matches(parts[0] + "." + parts[1])));
}

}  // namespace optape
