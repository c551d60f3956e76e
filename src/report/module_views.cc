#include "report/module_views.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "report/drift.h"

namespace optape {
namespace {

struct Branch {
  std::string name;
  double drift = 0;
  std::optional<double> ratio = std::nullopt;
  bool has_finding = false;
  std::vector<Branch> children = {};

  void include(const std::string& path, double own_drift,
               std::optional<double> own_ratio, bool is_finding) {
    Branch* branch = this;
    for (const std::string& part :
         split(path.empty() ? "(no module)" : path, '.')) {
      auto child = std::ranges::find(branch->children, part, &Branch::name);
      if (child == branch->children.end())
        child = branch->children.insert(child, Branch{part});
      branch = &*child;
      branch->drift = std::max(branch->drift, own_drift);
      branch->ratio = std::max(branch->ratio, own_ratio);
      branch->has_finding |= is_finding;
    }
  }
};

// `may_open` is false beside the first finding's path, to keep the tree short.
void add_rows(const Branch& branch, int depth, bool may_open, Json& rows) {
  const bool is_outside = branch.has_finding || branch.ratio > 1;
  const bool is_far = branch.ratio > 10 || (is_outside && branch.ratio <= 1);
  rows.push_back(
      {{"begins", true},
       {"name", printable(branch.name)},
       {"tone", is_far       ? "fail"
                : is_outside ? "suspect"
                             : "pass"},
       {"has_children", !branch.children.empty()},
       {"is_open", may_open && (depth < 2 || is_outside)},
       {"drift", fmt::format("{:.2g}", branch.drift)},
       {"ratio", branch.ratio && (!is_outside || branch.ratio > 1)
                     ? fmt::format("{}{:.3g} times its budget",
                                   is_outside ? "" : "at most ", *branch.ratio)
                 : is_outside ? "has a finding"
                              : "within budget"}});
  for (const Branch& child : branch.children) {
    add_rows(child, depth + 1, may_open, rows);
    may_open &= !child.has_finding;
  }
  if (!branch.children.empty()) rows.push_back({{"ends", true}});
}

}  // namespace

Json module_tree(const Diff& diff) {
  Branch root;
  for (const ModuleDrift& module : drift_by_module(diff))
    root.include(module.module, module.largest, std::nullopt, false);
  for (const auto& [module, ratio] : diff.ratios)
    root.include(module, 0, ratio, false);
  for (const Difference& difference : diff.differences) {
    const CallResult& call = difference.call();
    const bool has_ratio = call.recorded && call.recorded->mismatch;
    root.include(call.origin.site.module, 0,
                 has_ratio ? std::optional(call.recorded->mismatch->ratio)
                           : std::nullopt,
                 true);
  }
  Json rows = Json::array();
  for (const Branch& child : root.children) add_rows(child, 0, true, rows);
  return rows.empty() ? Json() : Json{{"rows", rows}};
}

std::string token_map_svg(const Diff& diff) {
  constexpr double kLabel = 170;
  constexpr double kRow = 13;
  constexpr double kDecades = 4;
  double most = 0;
  size_t tokens = 0;
  for (const LayerDrift& layer : diff.layers) {
    tokens = std::max(tokens, layer.tokens.size());
    for (const double distance : layer.tokens) most = std::max(most, distance);
  }
  if (most == 0) return {};
  const double cell =
      std::min(40.0, (1000 - kLabel) / static_cast<double>(tokens));
  const double height = kRow * static_cast<double>(diff.layers.size());
  std::string svg = fmt::format(
      R"(<svg class="roofline tokens" viewBox="0 0 1000 {}" role="img" aria-label="Drift by token and layer">)",
      height + 18);
  double y = 0;
  for (const LayerDrift& layer : diff.layers) {
    svg += fmt::format(R"(<text x="0" y="{}">{}</text>)", y + kRow - 3,
                       markup_escaped(layer.module));
    for (size_t i = 0; i < layer.tokens.size(); ++i) {
      const double shade = std::clamp(
          1 + std::log10(layer.tokens[i] / most) / kDecades, 0.03, 1.0);
      svg += fmt::format(
          R"(<rect x="{:.2f}" y="{}" width="{:.2f}" height="{}" opacity="{:.2f}"><title>token {}: {:.2g}</title></rect>)",
          kLabel + cell * static_cast<double>(i), y, cell * 0.95, kRow - 1,
          shade * shade + 0.03, i, layer.tokens[i]);
    }
    y += kRow;
  }
  for (size_t i = 0; i < tokens; i += static_cast<size_t>(std::ceil(30 / cell)))
    svg += fmt::format(R"(<text x="{:.1f}" y="{}">{}</text>)",
                       kLabel + cell * static_cast<double>(i), height + 13, i);
  return svg + "</svg>";
}

}  // namespace optape
