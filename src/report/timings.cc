#include "report/timings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace optape {
namespace {

// Three significant digits, and no exponent.
std::string rounded(double number) {
  const int digits =
      number > 0
          ? std::clamp(2 - static_cast<int>(std::floor(std::log10(number))), 0,
                       6)
          : 0;
  return fmt::format("{:.{}f}", number, digits);
}

std::string duration_text(double nanoseconds) {
  if (nanoseconds < 1e6) return rounded(nanoseconds / 1e3) + " us";
  return nanoseconds < 1e9 ? rounded(nanoseconds / 1e6) + " ms"
                           : rounded(nanoseconds / 1e9) + " s";
}

std::string change_text(const Timing& timing) {
  if (!timing.change) return "new";
  const double ratio = timing.median_ns / timing.baseline_ns;
  if (*timing.change == Change::kWithinNoise)
    return std::string(name_of(*timing.change));
  return fmt::format("{:.2f}x {}", std::max(ratio, 1 / ratio),
                     name_of(*timing.change));
}

// Powers of ten, laid along pixels.
struct ChartAxis {
  double from_pixel;
  double to_pixel;
  int lowest = INT32_MAX;
  int highest = INT32_MIN;

  void cover(double value) {
    lowest = std::min(lowest, static_cast<int>(std::floor(std::log10(value))));
    highest =
        std::max(highest, static_cast<int>(std::floor(std::log10(value))) + 1);
  }
  double at(double value) const {
    return std::lerp(from_pixel, to_pixel,
                     (std::log10(value) - lowest) / (highest - lowest));
  }
};

std::string label(double x, double y, std::string_view anchor,
                  const std::string& text) {
  return fmt::format(
      R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
      markup_escaped(text));
}

std::string grid_of(const ChartAxis& x, const ChartAxis& y,
                    const std::string& across, const std::string& upward) {
  std::string svg;
  for (int power = x.lowest; power <= x.highest; ++power) {
    const double value = std::pow(10, power);
    svg += fmt::format(R"(<path class="grid" d="M{:.1f} {}V{}"/>)", x.at(value),
                       y.from_pixel, y.to_pixel);
    svg += label(x.at(value), y.from_pixel + 16, "middle",
                 fmt::format("{:g}", value));
  }
  for (int power = y.lowest; power <= y.highest; ++power) {
    const double value = std::pow(10, power);
    svg += fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/>)",
                       x.from_pixel, y.at(value), x.to_pixel);
    svg += label(x.from_pixel - 6, y.at(value) + 4, "end",
                 fmt::format("{:g}", value));
  }
  return svg +
         label((x.from_pixel + x.to_pixel) / 2, y.from_pixel + 34, "middle",
               across) +
         label(x.from_pixel, y.to_pixel - 10, "middle", upward);
}

}  // namespace

std::vector<Words> timing_table(const Results& results) {
  const bool has_baseline =
      std::ranges::any_of(results.calls, [](const CallResult& call) {
        return call.timing && call.timing->change;
      });
  std::vector<Words> rows = {{"share", "median", "spread", "GFLOP/s", "GB/s",
                              "calls", "engine", "verdict", "id", "call"}};
  constexpr int kBaselineColumn = 3;
  if (has_baseline)
    rows[0].insert(rows[0].begin() + kBaselineColumn, "baseline");
  for (const CallResult& call : results.calls) {
    if (!call.timing) continue;
    const Timing& timing = *call.timing;
    rows.push_back(
        {fmt::format("{:.1f}%", 100 * timing.share),
         duration_text(timing.median_ns),
         fmt::format("{}{:.1f}%", timing.is_stable ? "" : "~",
                     100 * timing.spread),
         timing.operations > 0 ? rounded(timing.operations / timing.median_ns)
                               : "-",
         rounded(timing.bytes / timing.median_ns),
         std::to_string(call.group->size), printable(call.group->engine),
         std::string(name_of(call.judgement().verdict)), printable(call.id),
         printable(call.op + " " + call.signature)});
    if (has_baseline)
      rows.back().insert(rows.back().begin() + kBaselineColumn,
                         change_text(timing));
  }
  return rows;
}

std::string sampling_sentence(const Sampling& sampling) {
  std::string text = fmt::format(
      "Timed on {}, with {} caches; ~ marks a median that had not settled.",
      counted(sampling.threads, "thread"), sampling.is_cold ? "cold" : "warm");
  if (!sampling.ceilings) return text;
  return text + fmt::format(
                    " The host's ceilings are {} GFLOP/s in f32, and {} GB/s "
                    "from memory.",
                    rounded(sampling.ceilings->gflops),
                    rounded(sampling.ceilings->gbps));
}

std::string durations_svg(const Results& results) {
  constexpr size_t kMostPoints = 5000;
  ChartAxis x{56, 700};
  ChartAxis y{330, 30};
  std::vector<const CallResult*> calls;
  for (const CallResult& call : results.calls) {
    if (!call.timing || call.timing->min_ns <= 0 || call.duration_ns <= 0 ||
        calls.size() == kMostPoints)
      continue;
    calls.push_back(&call);
    for (ChartAxis* axis : {&x, &y}) {
      axis->cover(static_cast<double>(call.duration_ns) / 1e3);
      axis->cover(call.timing->min_ns / 1e3);
    }
  }
  if (calls.empty()) return {};
  std::string svg =
      grid_of(x, y, "profiled or recorded, µs", "replayed, µs") +
      fmt::format(R"(<path class="roof" d="M{} {}L{} {}"/>)", x.from_pixel,
                  y.from_pixel, x.to_pixel, y.to_pixel);
  for (const CallResult* call : calls) {
    const auto before = static_cast<double>(call->duration_ns);
    const double ratio = call->timing->min_ns / before;
    svg += fmt::format(
        R"(<circle class="point engine-{}" cx="{:.1f}" cy="{:.1f}" r="4"><title>{}</title></circle>)",
        ratio >= 0.8 && ratio <= 1.2 ? 0 : 2, x.at(before / 1e3),
        y.at(call->timing->min_ns / 1e3),
        markup_escaped(fmt::format("{} {}: {} times {}", call->id,
                                   call->signature, rounded(ratio),
                                   duration_text(before))));
  }
  return R"(<svg id="durations" class="roofline" viewBox="0 0 720 372" role="img" aria-label="Replayed against profiled durations">)" +
         svg + "</svg>";
}

std::string roofline_svg(const Results& results) {
  if (!results.sampling || !results.sampling->ceilings) return {};
  const auto [peak, bandwidth] = *results.sampling->ceilings;
  const double ridge = peak / bandwidth;
  ChartAxis x{56, 700};
  ChartAxis y{330, 30};
  x.cover(ridge / 10);
  x.cover(ridge * 3);
  y.cover(peak);
  std::vector<const CallResult*> calls;
  for (const CallResult& call : results.calls) {
    if (!call.timing || call.timing->operations <= 0 || call.timing->bytes <= 0)
      continue;
    calls.push_back(&call);
    x.cover(call.timing->operations / call.timing->bytes);
    y.cover(call.timing->operations / call.timing->median_ns);
  }
  const double leftmost = std::pow(10, x.lowest);
  y.cover(leftmost * bandwidth);
  std::string svg = grid_of(x, y, "operations per byte", "GFLOP/s");
  svg +=
      fmt::format(R"(<path class="roof" d="M{:.1f} {:.1f}L{:.1f} {:.1f}H{}"/>)",
                  x.from_pixel, y.at(leftmost * bandwidth), x.at(ridge),
                  y.at(peak), x.to_pixel);
  svg += label(x.to_pixel, y.at(peak) - 6, "end",
               fmt::format("host: {} GFLOP/s in f32, {} GB/s", rounded(peak),
                           rounded(bandwidth)));
  constexpr size_t kColors = 4;
  Words engines;
  for (const CallResult* call : calls) {
    const Timing& timing = *call->timing;
    if (!contains(engines, call->group->engine))
      engines.push_back(call->group->engine);
    const double rate = timing.operations / timing.median_ns;
    svg += fmt::format(
        R"(<circle class="point engine-{}" cx="{:.1f}" cy="{:.1f}" r="{:.1f}"><title>{}</title></circle>)",
        (std::ranges::find(engines, call->group->engine) - engines.begin()) %
            kColors,
        x.at(timing.operations / timing.bytes), y.at(rate),
        3 + 7 * std::sqrt(timing.share),
        markup_escaped(fmt::format("{} {} on {}: {} GFLOP/s", call->op,
                                   call->signature, call->group->engine,
                                   rounded(rate))));
  }
  for (size_t i = 0; i < engines.size(); ++i) {
    const double row = y.from_pixel - 14 - 18 * static_cast<double>(i);
    svg += fmt::format(R"(<circle class="engine-{}" cx="{}" cy="{}" r="5"/>)",
                       i % kColors, x.to_pixel - 12, row) +
           label(x.to_pixel - 24, row + 4, "end", engines[i]);
  }
  return R"(<svg class="roofline" viewBox="0 0 720 372" role="img" aria-label="Roofline">)" +
         svg + "</svg>";
}

}  // namespace optape
