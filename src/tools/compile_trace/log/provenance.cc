#include "tools/compile_trace/log/provenance.h"

#include <algorithm>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>

#include "tools/compile_trace/log/loose_json.h"

namespace optape {
namespace {

using Lines = std::vector<int64_t>;
using Locate = std::function<Lines(const std::string&)>;

bool holds(std::string_view line, std::string_view text) {
  return line.find(text) != std::string_view::npos;
}

Locate nodes_of(const std::string& graph) {
  std::map<std::string, int64_t> definitions;
  int64_t number = 0;
  for (const std::string& whole : split(graph, '\n')) {
    const std::string_view line = trim(whole);
    ++number;
    if (!line.empty() && line[0] != '#')
      definitions[std::string(trim(line.substr(0, line.find_first_of(":="))))] =
          number;
  }
  return [all = std::move(definitions)](const std::string& name) {
    const auto found = all.find(name);
    return found == all.end() ? Lines() : Lines{found->second};
  };
}

Lines find_kernel(const Words& lines, size_t start, const std::string& kernel,
                  bool is_cpp) {
  const size_t colon = is_cpp ? kernel.rfind(':') : kernel.find(':');
  const std::string name = kernel.substr(0, colon);
  bool is_announced = false;
  for (size_t i = start; colon != std::string::npos && i < lines.size(); ++i) {
    if (is_announced && holds(lines[i], name) &&
        !(is_cpp && holds(lines[i], "_xnumel = ")))
      return {static_cast<int64_t>(i + 1)};
    is_announced |= holds(lines[i], kernel);
  }
  Lines found;
  for (size_t i = start; i < lines.size(); ++i) {
    if (holds(lines[i], name)) found.push_back(static_cast<int64_t>(i + 1));
  }
  return found;
}

Locate kernels_of(const std::string& code, bool is_cpp) {
  Words lines = split(code, '\n');
  const auto body = std::ranges::find_if(lines, [&](const std::string& line) {
    return is_cpp ? holds(line, "::run_impl(")
                  : holds(line, "def") && holds(line, "call") &&
                        holds(line, "args)");
  });
  const size_t start = body == lines.end() ? 0 : body - lines.begin();
  return [=, all = std::move(lines), known = std::map<std::string, Lines>()](
             const std::string& kernel) mutable {
    const auto [entry, is_new] = known.try_emplace(kernel);
    if (is_new) entry->second = find_kernel(all, start, kernel, is_cpp);
    return entry->second;
  };
}

Json by_lines(const Json& by_names, const Locate& from, const Locate& to) {
  std::map<int64_t, Lines> related;
  if (by_names.is_object()) {
    for (const auto& [name, others] : by_names.items()) {
      Lines targets;
      for (const std::string& other : words_of(others))
        std::ranges::copy(to(other), std::back_inserter(targets));
      if (targets.empty()) continue;
      for (const int64_t line : from(name)) related[line] = targets;
    }
  }
  Json json = Json::object();
  // Appending spares the search for each key.
  for (const auto& [line, targets] : related)
    json.get_ref<Json::object_t&>().emplace_back(std::to_string(line), targets);
  return json;
}

}  // namespace

void Provenance::trim_code() {
  if (const size_t id = python_code.find("# AOT ID:"); id != std::string::npos)
    python_code.erase(0, python_code.rfind('\n', id) + 1);
  for (std::string* code : {&python_code, &cpp_code})
    code->erase(0, code->find_first_not_of('\n'));
}

std::string Provenance::line_mappings() const {
  const Json names = parse_loosely(node_mappings);
  const Locate pre = nodes_of(pre_grad_graph);
  const Locate post = nodes_of(post_grad_graph);
  const Locate python = kernels_of(python_code, false);
  const Locate cpp = kernels_of(cpp_code, true);
  const Json& from_code = member(names, "cppCodeToPost");
  const Json& to_code = member(names, "postToCppCode");
  return dump({{"preToPost", by_lines(member(names, "preToPost"), pre, post)},
               {"postToPre", by_lines(member(names, "postToPre"), post, pre)},
               {"pyCodeToPost", by_lines(from_code, python, post)},
               {"postToPyCode", by_lines(to_code, post, python)},
               {"cppCodeToPost", by_lines(from_code, cpp, post)},
               {"postToCppCode", by_lines(to_code, post, cpp)}});
}

}  // namespace optape
