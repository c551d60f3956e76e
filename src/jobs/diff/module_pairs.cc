#include "jobs/diff/module_pairs.h"

#include <algorithm>
#include <map>

#include "core/text.h"

namespace optape {
namespace {

// The pass itself goes by its class, which a rewrite may rename.
std::map<std::string, Shape> calls_by_path(const Outline& outline,
                                           int64_t pass) {
  std::map<std::string, Shape> found = {{"", {pass}}};
  const std::vector<ModuleCall>& calls = outline.module_calls;
  for (int64_t i = pass + 1; i < calls[pass].end; ++i) {
    int64_t root = i;
    while (calls[root].parent != kNothing) root = calls[root].parent;
    const std::string path = plain_module(calls[i].path);
    if (root == pass && !path.empty() &&
        path != plain_module(calls[calls[i].parent].path))
      found[path].push_back(i);
  }
  return found;
}

const Mark* first_input(const ModuleCall& call) {
  return !call.marks.empty() && call.marks[0].kind == Boundary::Kind::kInputs
             ? call.marks.data()
             : nullptr;
}

int64_t count_streams(const Outline& outline, const ModuleCall& call) {
  const Mark* first = first_input(call);
  return std::ranges::count_if(call.marks, [&](const Mark& mark) {
    const Write& write = outline.writes[mark.write];
    return mark.kind == Boundary::Kind::kInputs && !write.is_integral &&
           mark.name.find('.') == std::string::npos &&
           write.shape == outline.writes[first->write].shape;
  });
}

}  // namespace

Shape passes_of(const Outline& outline) {
  Shape passes;
  for (int64_t i = 0; i < std::ssize(outline.module_calls); ++i) {
    if (outline.module_calls[i].parent == kNothing) passes.push_back(i);
  }
  return passes;
}

PlacePairs pair_module_calls(const Outline& a, int64_t pass_a, const Outline& b,
                             int64_t pass_b) {
  PlacePairs pairs;
  const std::map<std::string, Shape> others = calls_by_path(b, pass_b);
  for (const auto& [path, own] : calls_by_path(a, pass_a)) {
    const auto other = others.find(path);
    if (other == others.end() || other->second.size() != own.size()) continue;
    for (size_t i = 0; i < own.size(); ++i)
      pairs.push_back({own[i], other->second[i]});
  }
  return pairs;
}

std::vector<std::array<const Mark*, 2>> pair_marks(const Outline& a,
                                                   int64_t call_a,
                                                   const Outline& b,
                                                   int64_t call_b) {
  const ModuleCall& own = a.module_calls[call_a];
  const ModuleCall& other = b.module_calls[call_b];
  std::vector<std::array<const Mark*, 2>> pairs;
  if (own.parent != kNothing &&
      count_streams(a, own) != count_streams(b, other))
    return pairs;
  // Equal names keep their order, as those of two backward passes do.
  std::multimap<std::pair<Boundary::Kind, std::string_view>, const Mark*> open;
  for (const Mark& mark : other.marks)
    open.insert({{mark.kind, mark.name}, &mark});
  for (const Mark& mark : own.marks) {
    const auto [found, end] = open.equal_range({mark.kind, mark.name});
    if (found != end) {
      pairs.push_back({&mark, found->second});
      open.erase(found);
    } else if (const Mark* first = first_input(other);
               &mark == first_input(own) && first != nullptr &&
               (mark.name == "0") != (first->name == "0")) {
      pairs.push_back({&mark, first});  // One passes it by keyword.
    }
  }
  return pairs;
}

std::string name_of(const Mark& mark, const ModuleCall& call) {
  const auto labelled = [](const std::string& noun, const std::string& name) {
    return name == "0" ? noun : fmt::format("{} `{}`", noun, name);
  };
  const auto [side, name] = split_once(mark.name, '.');
  switch (mark.kind) {
    case Boundary::Kind::kOutputs:
      return labelled("its output", mark.name);
    case Boundary::Kind::kInputs:
      return fmt::format("{} of {}", labelled("the input", mark.name),
                         call.path);
    default:
      return side == "inputs" || side == "outputs"
                 ? fmt::format(
                       "the gradient of {} of {}",
                       labelled(side == "inputs" ? "the input" : "the output",
                                name),
                       call.path)
                 : fmt::format("the gradient of `{}`", mark.name);
  }
}

std::string maker_of(const Mark& mark, const Outline& outline, int64_t call) {
  if (mark.kind == Boundary::Kind::kInputs)
    call = outline.module_calls[call].parent;
  return mark.kind == Boundary::Kind::kGradients || call == kNothing
             ? ""
             : outline.module_calls[call].path;
}

bool ends_layer(const Mark& mark, const ModuleCall& call) {
  const Words parts = split(call.path, '.');
  const auto is_number = [](const std::string& part) {
    return parse_integer(part).has_value();
  };
  return mark.kind == Boundary::Kind::kOutputs && mark.name == "0" &&
         parts.end() - std::ranges::find_if(parts, is_number) == 1;
}

}  // namespace optape
