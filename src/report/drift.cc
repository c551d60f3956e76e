#include "report/drift.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace optape {
namespace {

constexpr double kLeft = 44;
constexpr double kWidth = 940;
constexpr double kTop = 10;
constexpr double kHeight = 260;

// "model.layers.3" for "model.layers.3.mlp.up".
std::string layer_of(const std::string& module) {
  Words parts = split(module, '.');
  const auto number = std::ranges::find_if(parts, [](const std::string& part) {
    return parse_integer(part).has_value();
  });
  if (number != parts.end()) parts.erase(number + 1, parts.end());
  return join(parts, ".");
}

}  // namespace

std::vector<ModuleDrift> drift_by_module(const Diff& diff) {
  constexpr size_t kColours = 6;
  std::vector<ModuleDrift> modules;
  std::map<std::string, size_t> layers;
  for (const std::string& module : diff.modules)
    modules.push_back(
        {module,
         layers.try_emplace(layer_of(module), layers.size()).first->second %
             kColours});
  for (const Drift& drift : diff.drifts) {
    ModuleDrift& module = modules[drift.module];
    ++module.calls;
    module.largest = std::max(module.largest, drift.distance);
  }
  return modules;
}

std::string drift_svg(const Diff& diff) {
  if (diff.drifts.empty()) return {};
  const std::vector<ModuleDrift> modules = drift_by_module(diff);
  const auto [least, most] =
      std::ranges::minmax(diff.drifts, {}, &Drift::distance);
  const int top = static_cast<int>(std::floor(std::log10(most.distance))) + 1;
  const int bottom = std::max(
      static_cast<int>(std::floor(std::log10(least.distance))), top - 12);
  const auto x_of = [&](int64_t moment) {
    return kLeft + kWidth * static_cast<double>(moment) /
                       static_cast<double>(diff.moments);
  };
  const auto y_of = [&](double power) {
    return kTop + kHeight * std::min(1.0, (top - power) / (top - bottom));
  };
  std::string svg =
      R"(<svg class="roofline drift" viewBox="0 0 1000 300" role="img" aria-label="Drift along the run">)";
  for (int power = bottom; power <= top; ++power)
    svg += fmt::format(
        R"(<path class="grid" d="M{} {:.1f}h{}"/><text x="0" y="{:.1f}">1e{}</text>)",
        kLeft, y_of(power), kWidth, y_of(power) + 4, power);
  svg += fmt::format(
      R"(<text x="{}" y="292">first call</text><text x="{}" y="292" text-anchor="end">call {}</text>)",
      kLeft, kLeft + kWidth, diff.moments);
  std::map<int, const Difference*> marks;
  for (const Difference& difference : diff.differences)
    marks.try_emplace(static_cast<int>(x_of(difference.moment)), &difference);
  for (const auto& [x, difference] : marks)
    svg += fmt::format(
        R"(<path class="mark" d="M{} {}v{}"><title>{} {}</title></path>)", x,
        kTop, kHeight, name_of(difference->kind),
        markup_escaped(difference->call().op));
  // One point for each few pixels, however long the run.
  std::map<std::pair<int, int>, const Drift*> points;
  for (const Drift& drift : diff.drifts)
    points.try_emplace({static_cast<int>(x_of(drift.moment) / 3),
                        static_cast<int>(y_of(std::log10(drift.distance)) / 3)},
                       &drift);
  for (const auto& [cell, drift] : points)
    svg += fmt::format(
        R"(<circle class="layer-{}" cx="{:.1f}" cy="{:.1f}" r="2.5"><title>{} {:.2g}</title></circle>)",
        modules[drift->module].colour, x_of(drift->moment),
        y_of(std::log10(drift->distance)),
        markup_escaped(modules[drift->module].module), drift->distance);
  return svg + "</svg>";
}

}  // namespace optape
