#include "jobs/diff/diff.h"

#include <algorithm>

#include "jobs/diff/outline.h"

namespace optape {
namespace {

using Outlines = std::span<const Outline>;

// Takes the processes of one rank from the front.
Outlines take_rank(Outlines& outlines, int64_t rank) {
  size_t count = 0;
  while (count < outlines.size() && outlines[count].rank.value_or(0) == rank)
    ++count;
  return std::exchange(outlines, outlines.subspan(count)).first(count);
}

// Processes of one rank, such as loaders of data, begin in any order.
size_t closest_to(const Outline& own,
                  const std::vector<const Outline*>& others) {
  const auto likeness = [&](const Outline* other) {
    int64_t score = 0;
    for (size_t i = 0;
         i < std::min({own.entries.size(), other->entries.size(), size_t{256}});
         ++i)
      score += (own.entries[i].kind == other->entries[i].kind ? 1 : 0) +
               (own.entries[i].inputs == other->entries[i].inputs ? 1 : 0);
    return score;
  };
  return std::ranges::max_element(others, {}, likeness) - others.begin();
}

void compare_rank(Outlines a, Outlines b, Verifier& verifier,
                  const Progress& progress, Diff& diff) {
  const Outline none;
  std::vector<const Outline*> left;
  for (const Outline& outline : b) left.push_back(&outline);
  for (const Outline& outline : a) {
    const Outline* other = &none;
    if (!left.empty()) {
      other = left[closest_to(outline, left)];
      std::erase(left, other);
    }
    compare_processes(outline, *other, verifier, progress, diff);
  }
  for (const Outline* outline : left)
    compare_processes(none, *outline, verifier, progress, diff);
}

}  // namespace

std::string_view name_of(Difference::Kind kind) {
  constexpr std::array<std::string_view, 11> kNames = {
      "wrong_kernel",     "unexplained",  "changed_operator", "changed_input",
      "changed_argument", "control_flow", "non_finite",       "incomplete",
      "rounding",         "wrong_module", "replicas_part"};
  return kNames.at(static_cast<size_t>(kind));
}

const CallResult& Difference::call() const {
  return calls
      .at(!calls[0] || (calls[1] && is_wrong[1] && !is_wrong[0]) ? 1 : 0)
      .value();
}

const Difference* Diff::first_divergence() const {
  const auto found =
      std::ranges::find_if(differences, &Difference::do_inputs_agree);
  return found == differences.end() ? nullptr : &*found;
}

bool Diff::agrees() const {
  return differences.empty() &&
         std::ranges::none_of(notices, &Notice::is_failure);
}

double Diff::compared_share(size_t side) const {
  return work.at(side) > 0
             ? std::min(1.0, compared_work.at(side) / work.at(side))
             : 0;
}

Shape Diff::departing_ranks() const {
  Shape ranks;
  for (const Difference& difference : differences) {
    if (difference.departing_rank &&
        std::ranges::count(ranks, *difference.departing_rank) == 0)
      ranks.push_back(*difference.departing_rank);
  }
  return ranks;
}

void Diff::finish() {
  std::ranges::stable_sort(differences, {}, &Difference::moment);
  if (identical + rounded + suspect + agreeing_values == 0 && drifts.empty() &&
      differences.empty())
    notices.push_back({true, "no call could be compared"});
}

Diff diff_sources(const std::array<std::string, 2>& paths, bool is_exact,
                  const JudgingOptions& options, const Progress& progress) {
  Diff diff;
  diff.sources = paths;
  diff.is_exact = is_exact;
  std::array<std::unique_ptr<Source>, 2> sources;
  std::array<std::vector<Outline>, 2> outlines;
  for (const size_t side : {0, 1}) {
    sources.at(side) = open_source(paths.at(side));
    outlines.at(side) = outlines_of(*sources.at(side));
    std::erase_if(outlines.at(side),
                  [](const Outline& one) { return one.entries.empty(); });
    for (const Notice& notice : sources.at(side)->notices())
      diff.notices.push_back(
          {notice.is_failure, paths.at(side) + ": " + notice.text});
  }
  Verifier verifier(options);
  for (Outlines a = outlines[0], b = outlines[1]; !a.empty() || !b.empty();) {
    const auto next = [](Outlines rest) {
      return rest.empty() ? INT64_MAX : rest[0].rank.value_or(0);
    };
    const int64_t rank = std::min(next(a), next(b));
    compare_rank(take_rank(a, rank), take_rank(b, rank), verifier, progress,
                 diff);
  }
  diff.finish();
  return diff;
}

}  // namespace optape
