#include "jobs/test/size_rule.h"

#include <fmt/core.h>

#include <bit>
#include <cmath>

#include "core/text.h"

namespace optape {

bool SizeRule::is_of_kind(int64_t size) const {
  if (kind == Kind::kNoPowerOfTwo)
    return !std::has_single_bit(static_cast<uint64_t>(size));
  return kind == Kind::kAny ||
         (size % modulus == 0) == (kind == Kind::kMultiple);
}

SizeRule SizeRule::infer(int64_t failing,
                         const std::map<int64_t, bool>& fails) {
  if (failing == 0) return {.least = 0, .most = 0};
  std::vector<SizeRule> candidates = {{}};
  for (const Kind kind : {Kind::kNoMultiple, Kind::kMultiple}) {
    for (int64_t modulus = 2; modulus <= 8192; modulus *= 2)
      candidates.push_back({kind, modulus});
  }
  candidates.push_back({Kind::kNoPowerOfTwo});
  SizeRule best;
  double best_score = -INFINITY;
  for (SizeRule rule : candidates) {
    if (!rule.is_of_kind(failing)) continue;
    for (const auto& [size, has_failed] : fails) {
      if (has_failed || !rule.is_of_kind(size) || size == 0) continue;
      if (size < failing) rule.least = size + 1;
      if (size > failing) rule.most = std::min(rule.most, size - 1);
    }
    // Each clause has to explain more than one failure.
    double score = -(rule.kind != Kind::kAny ? 1.5 : 0) -
                   (rule.least > 1 ? 1.25 : 0) -
                   (rule.most < INT64_MAX ? 1.25 : 0);
    for (const auto& [size, has_failed] : fails)
      score += has_failed && rule.holds(size) ? 1 : 0;
    if (score > best_score) std::tie(best, best_score) = std::pair(rule, score);
  }
  return best;
}

std::string SizeRule::words() const {
  if (most == 0) return "is 0";
  if (least == most) return fmt::format("is {}", least);
  Words parts;
  if (least > 1)
    parts.push_back(
        fmt::format("over {}", is_of_kind(least) ? least - 1 : least));
  if (most < INT64_MAX) parts.push_back(fmt::format("under {}", most + 1));
  if (kind == Kind::kNoPowerOfTwo) parts.emplace_back("no power of two");
  if (kind == Kind::kNoMultiple)
    parts.push_back(modulus == 2 ? "odd"
                                 : fmt::format("no multiple of {}", modulus));
  if (kind == Kind::kMultiple)
    parts.push_back(fmt::format("a multiple of {}", modulus));
  return "is " + (parts.empty() ? "of another size" : join(parts, " and "));
}

}  // namespace optape
