#include "jobs/diff/rewrites.h"

#include <algorithm>

namespace optape {
namespace {

// A budget widens with the calls that it spans, so a module with more calls of
// its own than this is treated as code outside modules is.
constexpr int64_t kLongestModule = 256;
// There, only so many light calls beside a gap are taken to be part of it.
constexpr int64_t kReach = 16;

class RewriteFinder {
 public:
  RewriteFinder(const std::array<const Outline*, 2>& outlines,
                const std::vector<Link>& links,
                const std::array<std::vector<bool>, 2>& is_in_module)
      : outlines_(outlines),
        links_(links),
        is_in_module_(is_in_module),
        size_(std::ssize(links)),
        is_seed_(size_),
        is_taken_(size_),
        paired_with_(outlines[0]->entries.size(), kNothing) {}

  Rewrites run() {
    for (int64_t i = 0; i < size_; ++i) {
      if (links_[i].kind == Link::Kind::kPair)
        paired_with_[links_[i].a] = links_[i].b;
      is_seed_[i] = is_seed(links_[i]);
    }
    for (int64_t i = 0; i < size_; ++i) {
      if (is_seed_[i] && !(is_in_module(links_[i]) && take_module(i)))
        take_neighbours(i);
    }
    Rewrites found;
    for (const size_t side : {0, 1})
      found.gaps_of.at(side).assign(outlines_.at(side)->entries.size(),
                                    kNothing);
    bool is_open = false;
    for (int64_t i = 0; i < size_; ++i) {
      if (is_taken_[i] && !is_open) found.gaps.emplace_back();
      is_open =
          is_taken_[i] || (is_open && links_[i].kind != Link::Kind::kPair);
      if (is_open && links_[i].kind != Link::Kind::kRepeated)
        add_to_gap(i, found);
      else
        found.links.push_back(links_[i]);
    }
    return found;
  }

 private:
  const Entry& entry(const Link& link, size_t side) const {
    return outlines_.at(side)->entries[link.place(side)];
  }
  const Entry& entry(int64_t i) const {
    return entry(links_[i], links_[i].first_side());
  }
  bool is_in_module(const Link& link) const {
    return is_in_module_.at(link.first_side())[link.place(link.first_side())];
  }

  // The call that made a tensor, copies aside.
  int64_t maker(size_t side, int64_t write) const {
    const Outline& outline = *outlines_.at(side);
    while ((write = outline.unmarked(write)) != kNothing) {
      const int64_t owner = outline.writes[write].owner;
      if (!outline.entries[owner].is_copy) return owner;
      write = outline.entries[owner].reads[0];
    }
    return kNothing;
  }

  // Whether this link alone shows that the code differs.
  bool is_seed(const Link& link) const {
    const Entry& own = entry(link, link.first_side());
    if (link.kind == Link::Kind::kRepeated || own.is_copy || own.is_envelope)
      return false;
    if (link.kind == Link::Kind::kAlone) return true;
    const Entry& other = entry(link, 1);
    if (!is_in_module(link) || (own.whole != 0 && own.whole == other.whole))
      return false;
    if (own.kind != other.kind) return true;
    // The same operators may take their operands in another order.
    for (size_t i = 0; i < std::min(own.reads.size(), other.reads.size());
         ++i) {
      const int64_t a = maker(0, own.reads[i]);
      const int64_t b = maker(1, other.reads[i]);
      if (a != kNothing && b != kNothing && paired_with_[a] != kNothing &&
          paired_with_[a] != b && outlines_[0]->entries[a].module == own.module)
        return true;
    }
    return false;
  }

  // All the calls in a row that the link's module made.
  bool take_module(int64_t seed) {
    if (seed < module_end_) return true;
    const auto belongs = [&](int64_t i) {
      return i >= 0 && i < size_ && std::abs(i - seed) <= kLongestModule &&
             (links_[i].kind != Link::Kind::kPair ||
              (entry(i).module == entry(seed).module &&
               entry(i).is_backward == entry(seed).is_backward));
    };
    int64_t first = seed;
    int64_t end = seed + 1;
    while (belongs(first - 1)) --first;
    while (belongs(end)) ++end;
    if (end - first > kLongestModule) return false;
    std::fill(is_taken_.begin() + first, is_taken_.begin() + end, true);
    for (module_end_ = seed;
         module_end_ < end && entry(module_end_).module == entry(seed).module;)
      ++module_end_;
    return true;
  }

  // An error passes through an elementwise call undiluted, so those are always
  // taken. A reduction is taken only between two seeds.
  void take_neighbours(int64_t seed) {
    is_taken_[seed] = true;
    for (const int64_t step : {-1, 1}) {
      bool is_adjacent = true;
      for (int64_t i = seed + step;
           i >= 0 && i < size_ && std::abs(i - seed) <= kReach; i += step) {
        if (is_seed_[i]) {
          std::fill(is_taken_.begin() + std::min(i, seed),
                    is_taken_.begin() + std::max(i, seed), true);
          break;
        }
        if (links_[i].kind != Link::Kind::kPair) continue;
        const Entry& own = entry(i);
        if (own.is_product || own.module != entry(seed).module ||
            (own.whole != 0 && own.whole == entry(links_[i], 1).whole))
          break;
        is_adjacent &= own.is_elementwise;
        if (is_adjacent) is_taken_[i] = true;
      }
    }
  }

  void add_to_gap(int64_t i, Rewrites& found) const {
    Gap& gap = found.gaps.back();
    for (const size_t side : {0, 1}) {
      const int64_t place = links_[i].place(side);
      if (place == kNothing) continue;
      found.links.push_back(Link::of_one(Link::Kind::kAlone, side, place));
      found.gaps_of.at(side)[place] = std::ssize(found.gaps) - 1;
      if (is_seed_[i] && gap.counts.at(side)++ == 0)
        gap.firsts.at(side) = place;
    }
  }

  const std::array<const Outline*, 2>& outlines_;
  const std::vector<Link>& links_;
  const std::array<std::vector<bool>, 2>& is_in_module_;
  int64_t size_;
  std::vector<bool> is_seed_;
  std::vector<bool> is_taken_;
  Shape paired_with_;       // By entry of A.
  int64_t module_end_ = 0;  // The seeds before this link are dealt with.
};

}  // namespace

Rewrites find_rewrites(const std::array<const Outline*, 2>& outlines,
                       const std::vector<Link>& links,
                       const std::array<std::vector<bool>, 2>& is_in_module) {
  return RewriteFinder(outlines, links, is_in_module).run();
}

}  // namespace optape
