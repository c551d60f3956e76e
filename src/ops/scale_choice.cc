#include "ops/scale_choice.h"

#include <functional>

namespace optape {
namespace {

struct Convention {
  enum class Zero : uint8_t {
    kMiddle,
    kSigned,    // The value of largest magnitude gets the lowest code.
    kRange,     // The lowest value gets the lowest code.
    kWithZero,  // The same, once the range is widened to hold 0.
  };

  std::function<double(double)> scale_for;  // Of the magnitude, or the range.
  Zero zero = Zero::kMiddle;

  double low_of(const ScaledBlock& block) const {
    return zero == Zero::kWithZero ? std::min(block.low, 0.0) : block.low;
  }
  double reach_of(const ScaledBlock& block) const {
    if (zero < Zero::kRange)
      return std::max(std::abs(block.low), std::abs(block.high));
    return (zero == Zero::kWithZero ? std::max(block.high, 0.0) : block.high) -
           low_of(block);
  }
};

std::vector<Convention> conventions_for(const ScaleChoice& choice) {
  using Zero = Convention::Zero;
  const CodeRange codes = choice.codes;
  const double top = codes.highest - choice.middle;
  const auto over = [](double divisor) {
    return [divisor](double reach) { return reach / divisor; };
  };
  std::vector<Convention> all;
  if (choice.chooses_zero_points) {
    for (const Zero zero : {Zero::kWithZero, Zero::kRange})
      all.push_back({over(codes.highest - codes.lowest), zero});
  }
  if (choice.dtype != DType::kF8E8M0FNU) all.push_back({over(top)});
  if (is_integral(codes.dtype) && choice.middle > codes.lowest) {
    all.push_back({over(top + 0.5)});
    all.push_back({over(top + 1)});
    all.push_back({over(top + 1), Zero::kSigned});
  }
  if (is_integral(codes.dtype) && choice.dtype != DType::kF8E8M0FNU) return all;
  // The MX standard's power of two may clip, and the others in use do so less.
  const double highest_power = std::exp2(std::logb(top));
  const double half_step =
      is_float(codes.dtype) ? unit_roundoff(codes.dtype) : 0;
  all.push_back({[=](double reach) {
    return std::exp2(std::logb(reach)) / highest_power;
  }});
  all.push_back({[=](double reach) {
    return std::exp2(std::ceil(std::log2(reach / top)));
  }});
  all.push_back({[=](double reach) {
    return std::exp2(std::ceil(std::log2(reach))) / highest_power;
  }});
  all.push_back({[=](double reach) {
    return std::exp2(
               std::logb(reach + std::exp2(std::logb(reach)) * half_step)) /
           highest_power;
  }});
  return all;
}

class Corrector {
 public:
  Corrector(const ScaleChoice& choice, const Convention& convention)
      : choice_(choice), convention_(convention) {}

  // Returns whether anything was wrong.
  bool correct(ScaledBlock& block) const {
    if (!block.is_finite) return false;
    const ScaledBlock before = block;
    correct_scale(block);
    if (choice_.chooses_zero_points) correct_zero_point(block);
    return block.scale != before.scale ||
           (choice_.chooses_zero_points &&
            block.zero_point != before.zero_point);
  }

 private:
  double stored(double reach, double least) const {
    const double scale = convention_.scale_for(reach) / choice_.global_scale;
    return round_to(choice_.dtype,
                    std::min(std::max(scale, least), info(choice_.dtype).max));
  }

  void correct_scale(ScaledBlock& block) const {
    const double reach = convention_.reach_of(block);
    const double least = choice_.least.value_or(0);
    // Any scale serves a block of zeros.
    if (reach == 0 && std::isfinite(block.scale)) return;
    double floor = choice_.least.value_or(kHighestScaleFloor);
    if (!choice_.least && size_of(choice_.dtype) == 1)
      floor = std::ldexp(1.0, info(choice_.dtype).min_exponent);
    const double size = std::abs(block.scale);
    const bool is_signed = convention_.zero == Convention::Zero::kSigned;
    const bool has_right_sign =
        size == 0 || (block.scale < 0 ? is_signed && block.high >= -block.low
                                      : !is_signed || -block.low >= block.high);
    if (has_right_sign && size >= stored(reach * (1 - choice_.slack), least) &&
        size <=
            stored(reach * (1 + choice_.slack), floor * (1 + choice_.slack)))
      return;
    block.scale =
        stored(reach, least) * (is_signed && block.high > -block.low ? -1 : 1);
  }

  void correct_zero_point(ScaledBlock& block) const {
    const CodeRange& codes = choice_.codes;
    if (convention_.zero < Convention::Zero::kRange) {
      block.zero_point = choice_.middle;
      return;
    }
    const double steps =
        convention_.low_of(block) / (block.scale * choice_.global_scale);
    if (convention_.reach_of(block) == 0 || !std::isfinite(steps)) {
      if (!std::isfinite(block.zero_point)) block.zero_point = choice_.middle;
      return;
    }
    const double exact = codes.lowest - steps;
    const double slack = 0.5 + 2 * choice_.slack * std::abs(steps);
    if (!(std::abs(block.zero_point - exact) <= slack) &&
        block.zero_point != codes.nearest(exact))
      block.zero_point = codes.nearest(exact);
  }

  const ScaleChoice& choice_;
  const Convention& convention_;
};

}  // namespace

void ScaleChoice::correct(std::vector<ScaledBlock>& blocks) const {
  std::vector<ScaledBlock> best;
  int64_t fewest = INT64_MAX;
  for (const Convention& convention : conventions_for(*this)) {
    const Corrector corrector(*this, convention);
    std::vector<ScaledBlock> corrected = blocks;
    int64_t wrong = 0;
    for (ScaledBlock& block : corrected)
      wrong += corrector.correct(block) ? 1 : 0;
    if (wrong == 0) return;
    if (wrong >= fewest) continue;
    fewest = wrong;
    best = std::move(corrected);
  }
  blocks = std::move(best);
}

}  // namespace optape
