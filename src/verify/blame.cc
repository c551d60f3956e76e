#include "verify/blame.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "bindings/aten/aten.h"
#include "core/text.h"
#include "oracle/node.h"

namespace optape {
namespace {

std::string short_name(const Graph::Node& node) {
  return is_aten(node.op) ? aten_base_name(node.op)
                          : node.op.substr(0, node.op.rfind(".default"));
}

void add_once(Words& words, const std::string& word, size_t most) {
  if (!word.empty() && !contains(words, word) && words.size() < most)
    words.insert(words.begin(), word);
}

}  // namespace

std::string name_of_operand(const Graph& graph, const Cut& cut) {
  const Graph::Node& user = graph.nodes[cut.user];
  const auto holds_source = [&](const Argument& argument) {
    return std::ranges::count(uses_of({.op = {}, .arguments = {argument}}),
                              cut.source) > 0;
  };
  return fmt::format("{}'s `{}`", short_name(user),
                     std::ranges::find_if(user.arguments, holds_source)->name);
}

std::string origin_of(const Graph& graph, NodeResult value,
                      const std::string& kernel) {
  constexpr size_t kMostNodes = 32;
  Words ops;
  Words lines;
  // The latest node comes first, so that the nearest ones are named.
  std::set<int64_t, std::greater<>> pending = {value.node};
  for (size_t seen = 0; !pending.empty() && seen < kMostNodes; ++seen) {
    const Graph::Node& node =
        graph.nodes[pending.extract(pending.begin()).value()];
    if (node.op.empty() || (is_library_call(node) && !ops.empty())) continue;
    if (!is_view_operator(node.op) && !node.op.starts_with("optape.")) {
      add_once(ops, short_name(node), 10);
      add_once(lines, node.line, 4);
    }
    if (is_library_call(node)) continue;
    for (const NodeResult used : uses_of(node)) pending.insert(used.node);
  }
  std::string text =
      kernel.empty() ? "it" : "the kernel " + kernel + " wrote it";
  if (ops.empty()) return kernel.empty() ? "it is a view of an input" : text;
  text +=
      (kernel.empty() ? " comes from " : ", for the nodes ") + join(ops, ", ");
  std::string file;
  for (std::string& line : lines) {
    const std::string own = line.substr(0, line.rfind(':') + 1);
    if (std::exchange(file, own) == own) line.erase(0, own.size());
  }
  return lines.empty() ? text : text + " at " + join(lines, ", ");
}

}  // namespace optape
