#include "report/losses.h"

#include <algorithm>
#include <cmath>

namespace optape {
namespace {

std::string label_of(const QuantisationLoss& loss) {
  return loss.module.empty() ? "(no module)" : loss.module;
}

std::string figures_of(const QuantisationLoss& loss) {
  return fmt::format("{} by itself, {:.2g} in all",
                     loss.own ? fmt::format("{:.2g}", *loss.own) : "unknown",
                     loss.total);
}

}  // namespace

std::string losses_as_text(const Diff& diff) {
  constexpr size_t kShown = 5;
  if (diff.losses.empty()) return {};
  std::vector<QuantisationLoss> largest = diff.losses;
  std::ranges::stable_sort(largest, std::greater(), &QuantisationLoss::own);
  largest.resize(std::min(largest.size(), kShown));
  std::string text =
      "What quantising lost, over the norm of a module's output, is no "
      "finding. The largest:\n";
  for (const QuantisationLoss& loss : largest)
    text += "  " + printable(label_of(loss) + ": " + figures_of(loss)) + "\n";
  return text;
}

std::string loss_svg(const Diff& diff) {
  constexpr double kLabelWidth = 50;
  constexpr double kBarHeight = 200;
  constexpr int kDecades = 4;
  if (diff.losses.empty()) return {};
  const auto y_of = [](double loss) {
    return 10 + kBarHeight * std::clamp(-std::log10(loss) / kDecades, 0.0, 1.0);
  };
  std::string svg = fmt::format(
      R"(<svg class="roofline losses" viewBox="0 0 1000 {}" role="img" aria-label="Quantisation loss by module">)",
      kBarHeight + 20);
  for (int decade = 0; decade <= kDecades; ++decade) {
    const double loss = std::pow(10, -decade);
    svg += fmt::format(
        R"(<path d="M{0} {1:.1f}H1000"/><text x="0" y="{2:.1f}">{3:g}%</text>)",
        kLabelWidth, y_of(loss), y_of(loss) + 4, 100 * loss);
  }
  const double width = std::min(
      40.0, (1000 - kLabelWidth) / static_cast<double>(diff.losses.size()));
  double x = kLabelWidth;
  for (const QuantisationLoss& loss : diff.losses) {
    const double top = y_of(loss.own.value_or(0));
    svg += fmt::format(
        R"(<g><title>{}</title><rect x="{:.2f}" y="{:.1f}" width="{:.2f}" height="{:.1f}"/><circle cx="{:.2f}" cy="{:.1f}" r="2"/></g>)",
        markup_escaped(label_of(loss) + ": " + figures_of(loss)), x, top,
        0.85 * width, 10 + kBarHeight - top, x + 0.425 * width,
        y_of(loss.total));
    x += width;
  }
  return svg + "</svg>";
}

}  // namespace optape
