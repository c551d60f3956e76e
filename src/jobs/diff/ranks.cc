#include "jobs/diff/ranks.h"

#include <algorithm>
#include <map>
#include <set>

#include "jobs/diff/outline.h"
#include "jobs/diff/replicas.h"

// Every rank is compared with a reference. What only a minority shows against
// it is their departure. A second reference does the same for the first.

namespace optape {
namespace {

using Kind = Difference::Kind;
using Ranks = std::vector<const Outline*>;

// Of each rank the process with most calls, the most typical rank first.
Ranks ranks_of(const std::vector<Outline>& outlines) {
  std::map<int64_t, const Outline*> mains;
  for (const Outline& outline : outlines) {
    if (!outline.rank) continue;
    const Outline*& main = mains[*outline.rank];
    if (main == nullptr || outline.entries.size() > main->entries.size())
      main = &outline;
  }
  std::map<const Outline*, std::pair<uint64_t, uint64_t>> sums;
  std::map<uint64_t, int64_t> likes;
  Ranks ranks;
  for (const auto& [rank, outline] : mains) {
    auto& [kinds, contents] = sums[ranks.emplace_back(outline)];
    for (const Entry& entry : outline->entries) {
      kinds = kinds * 31 + entry.kind;
      contents = contents * 31 + entry.whole;
    }
    ++likes[kinds];
    ++likes[contents];
  }
  std::ranges::stable_sort(ranks, std::greater(), [&](const Outline* outline) {
    return std::pair(likes[sums[outline].first], likes[sums[outline].second]);
  });
  return ranks;
}

class RankComparer {
 public:
  RankComparer(Ranks ranks, const JudgingOptions& options,
               const Progress& progress, Diff& whole)
      : ranks_(std::move(ranks)),
        verifier_(options),
        progress_(progress),
        whole_(whole) {}

  void run() {
    if (compare_with(0)) compare_with(1);
    blame_equal_calls();
    // With no majority, none is to blame.
    if (whole_.differences.empty()) whole_.differences = std::move(undecided_);
  }

 private:
  static std::string place_of(const Difference& found) {
    return fmt::format(
        "{} {} {}", name_of(found.kind),
        found.calls[0] ? found.calls[0]->id : std::to_string(found.moment),
        found.reason.substr(0, found.reason.find("` ")));
  }

  void add(Difference found, size_t side, const Outline& rank) {
    const std::optional<CallResult>& own = found.calls.at(side);
    if (!seen_.emplace(*rank.rank, found.kind, own ? own->id : "").second)
      return;
    found.departing_rank = rank.rank;
    found.is_wrong = {side == 0, side == 1};
    if (found.kind == Kind::kWrongKernel)
      found.reason = fmt::format("the kernel is wrong on rank {}", *rank.rank);
    whole_.differences.push_back(std::move(found));
  }

  // A rank that shares a wrong call with the reference shows no difference.
  void blame_equal_calls() {
    const Source& source = *ranks_[0]->source;
    std::map<int64_t, Difference> by_index;
    for (const Difference& found : whole_.differences) {
      if (found.kind == Kind::kWrongKernel)
        by_index.emplace(source.find(found.call().id).value(), found);
    }
    std::map<uint64_t, const Difference*> by_hash;
    for (const Outline* rank : ranks_) {
      for (const Entry& entry : rank->entries) {
        if (entry.whole != 0 && by_index.contains(entry.index))
          by_hash[entry.whole] = &by_index.at(entry.index);
      }
    }
    for (const Outline* rank : ranks_) {
      for (const Entry& entry : rank->entries) {
        if (!by_hash.contains(entry.whole)) continue;
        Difference found = *by_hash[entry.whole];
        const size_t side = found.is_wrong[0] ? 0 : 1;
        CallResult own = CallResult::of(source.call(entry.index));
        own.recorded = found.call().recorded;
        found.calls.at(side) = std::move(own);
        add(std::move(found), side, *rank);
      }
    }
  }

  // Whether most ranks showed something against it.
  bool compare_with(size_t reference) {
    std::vector<std::pair<const Outline*, Difference>> all;
    std::map<std::string, size_t> counts;
    for (const Outline* rank : ranks_) {
      if (rank == ranks_[reference]) continue;
      Diff scratch;
      scratch.is_exact = whole_.is_exact;
      scratch.rank_count = whole_.rank_count;
      Diff& diff = reference == 0 ? whole_ : scratch;
      std::vector<Difference> kept = std::exchange(diff.differences, {});
      compare_processes(*ranks_[reference], *rank, verifier_, progress_, diff);
      for (Difference& found :
           std::exchange(diff.differences, std::move(kept))) {
        ++counts[place_of(found)];
        all.emplace_back(rank, std::move(found));
      }
    }
    bool is_doubtful = false;
    for (const auto& [rank, found] : all) {
      const bool is_data = found.kind == Kind::kChangedInput ||
                           found.kind == Kind::kChangedArgument;
      if (found.kind == Kind::kWrongKernel || found.kind == Kind::kIncomplete) {
        if (found.is_wrong[0]) add(found, 0, *ranks_[reference]);
        if (found.is_wrong[1]) add(found, 1, *rank);
      } else if (2 * counts[place_of(found)] < ranks_.size()) {
        add(found, 1, *rank);
      } else {
        is_doubtful = true;
        has_own_data_ |= is_data;
        if (reference == 0 && (!is_data || whole_.is_exact))
          undecided_.push_back(found);
      }
    }
    if (has_own_data_ && reference == 0)
      whole_.notices.push_back({false,
                                "inputs that differ on half of the ranks or "
                                "more are taken to be their own data"});
    return is_doubtful && ranks_.size() > 2;
  }

  Ranks ranks_;
  Verifier verifier_;
  const Progress& progress_;
  Diff& whole_;
  std::vector<Difference> undecided_;
  std::set<std::tuple<int64_t, Kind, std::string>> seen_;
  bool has_own_data_ = false;
};

}  // namespace

Diff diff_ranks(const std::string& path, bool is_exact,
                const JudgingOptions& options, const Progress& progress) {
  const std::unique_ptr<Source> source = open_source(path);
  const std::vector<Outline> outlines = outlines_of(*source);
  const Ranks ranks = ranks_of(outlines);
  if (ranks.size() < 2)
    throw Error("{} has calls of {}, and --ranks needs two", path,
                counted(std::ssize(ranks), "rank"));
  Diff diff;
  diff.sources = {"a typical rank of " + path, "each other rank"};
  diff.is_exact = is_exact;
  diff.rank_count = std::ssize(ranks);
  diff.notices = source->notices();
  RankComparer(ranks, options, progress, diff).run();
  if (std::optional<Difference> parted = find_parted_replicas(ranks))
    diff.differences.push_back(std::move(*parted));
  diff.finish();
  return diff;
}

}  // namespace optape
