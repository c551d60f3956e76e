#include "jobs/diff/alignment.h"

#include <algorithm>
#include <array>
#include <span>
#include <unordered_map>
#include <unordered_set>

// Calls whose inputs are unique and equal on both sides anchor the rest.
// Between them, equal kinds are matched by the fewest edits. Copies come last,
// since a change of dtype adds so many that look alike.

namespace optape {
namespace {

struct Token {
  int64_t place;
  uint64_t kind;
  uint64_t inputs;
  uint64_t whole;
};
using Tokens = std::span<const Token>;
using Matches = std::vector<std::pair<int64_t, int64_t>>;

std::vector<Token> tokens_of(const Outline& outline, const Shape& repeats,
                             bool minds_steps) {
  std::vector<Token> tokens;
  for (int64_t i = 0; i < std::ssize(outline.entries); ++i) {
    const Entry& entry = outline.entries[i];
    const uint64_t kind = entry.kind + (minds_steps ? entry.step : 0);
    if (!entry.is_copy && repeats[i] == kNothing)
      tokens.push_back(
          {i, kind, entry.inputs == 0 ? 0 : entry.inputs ^ kind, entry.whole});
  }
  return tokens;
}

// Myers's search, which settles for its furthest path after so many edits.
// Returns how far it came in each.
std::pair<int64_t, int64_t> match_start(Tokens a, Tokens b, Matches& matches) {
  constexpr int64_t kMostEdits = 512;
  const int64_t n = std::ssize(a);
  const int64_t m = std::ssize(b);
  std::vector<Shape> rounds;  // The furthest x on each diagonal k = x - y.
  const auto reach = [&](int64_t d, int64_t k) { return rounds[d][k + d]; };
  const auto goes_down = [&](int64_t d, int64_t k) {
    return k == -d || (k != d && reach(d - 1, k - 1) < reach(d - 1, k + 1));
  };
  const auto start = [&](int64_t d, int64_t k) -> int64_t {
    if (d == 0) return 0;
    return goes_down(d, k) ? reach(d - 1, k + 1) : reach(d - 1, k - 1) + 1;
  };
  std::array<int64_t, 3> best = {-1, 0, 0};  // x + y, d and k.
  for (int64_t d = 0; d <= kMostEdits && best[0] < n + m; ++d) {
    rounds.emplace_back(2 * d + 1);
    for (int64_t k = -d; k <= d; k += 2) {
      int64_t x = start(d, k);
      while (x < n && x - k < m && a[x].kind == b[x - k].kind) ++x;
      rounds[d][k + d] = x;
      if (x <= n && x - k <= m && 2 * x - k > best[0]) best = {2 * x - k, d, k};
    }
  }
  const int64_t first = std::ssize(matches);
  for (int64_t d = best[1], k = best[2]; d >= 0; --d) {
    for (int64_t x = reach(d, k); x > start(d, k); --x)
      matches.emplace_back(a[x - 1].place, b[x - 1 - k].place);
    if (d > 0) k += goes_down(d, k) ? 1 : -1;
  }
  std::reverse(matches.begin() + first, matches.end());
  const int64_t x = reach(best[1], best[2]);
  return {x, x - best[2]};
}

std::vector<Token> those_also_in(Tokens own, Tokens other) {
  std::unordered_set<uint64_t> kinds;
  for (const Token& token : other) kinds.insert(token.kind);
  std::vector<Token> kept;
  std::ranges::copy_if(own, std::back_inserter(kept), [&](const Token& token) {
    return kinds.contains(token.kind);
  });
  return kept;
}

// Follows equal inputs, even repeated ones, across calls that the longer side
// adds.
void match_inputs(Tokens& a, Tokens& b, Matches& matches) {
  while (!a.empty() && !b.empty()) {
    Tokens& longer = a.size() > b.size() ? a : b;
    const Tokens shorter = a.size() > b.size() ? b : a;
    const Tokens reach = longer.first(longer.size() - shorter.size() + 1);
    const auto found =
        std::ranges::find(reach, shorter[0].inputs, &Token::inputs);
    if (shorter[0].inputs == 0 || found == reach.end()) return;
    longer = longer.subspan(found - reach.begin());
    matches.emplace_back(a[0].place, b[0].place);
    const bool have_parted = a[0].whole != b[0].whole;
    a = a.subspan(1);
    b = b.subspan(1);
    if (have_parted) return;
  }
}

void match_kinds(Tokens a, Tokens b, Matches& matches) {
  match_inputs(a, b, matches);
  if (a.empty() || b.empty()) return;
  const std::vector<Token> left = those_also_in(a, b);
  const std::vector<Token> right = those_also_in(b, a);
  for (a = left, b = right; !a.empty() && !b.empty();) {
    const auto [x, y] = match_start(a, b, matches);
    a = a.subspan(x);
    b = b.subspan(y);
  }
}

// As places among the tokens: the longest chain that ascends on both sides.
Matches anchors_of(Tokens a, Tokens b) {
  constexpr int64_t kAbsent = -1;
  constexpr int64_t kRepeated = -2;
  std::unordered_map<uint64_t, std::array<int64_t, 2>> places;
  places.reserve(a.size());
  for (const int side : {0, 1}) {
    const Tokens tokens = side == 0 ? a : b;
    for (int64_t i = 0; i < std::ssize(tokens); ++i) {
      int64_t& place =
          places.try_emplace(tokens[i].inputs, std::array{kAbsent, kAbsent})
              .first->second.at(side);
      place = place == kAbsent ? i : kRepeated;
    }
  }
  Matches unique;
  Shape before;
  Shape tails;
  for (const Token& token : a) {
    const auto [x, y] = places[token.inputs];
    if (token.inputs == 0 || x < 0 || y < 0) continue;
    auto tail = std::ranges::lower_bound(
        tails, y, {}, [&](int64_t i) { return unique[i].second; });
    before.push_back(tail == tails.begin() ? -1 : tail[-1]);
    (tail == tails.end() ? tails.emplace_back() : *tail) = std::ssize(unique);
    unique.emplace_back(x, y);
  }
  Matches chain;
  for (int64_t i = tails.empty() ? -1 : tails.back(); i >= 0; i = before[i])
    chain.push_back(unique[i]);
  std::ranges::reverse(chain);
  return chain;
}

Matches match(Tokens a, Tokens b) {
  Matches matches;
  int64_t x = 0;
  int64_t y = 0;
  for (const auto& [next_x, next_y] : anchors_of(a, b)) {
    match_kinds(a.subspan(x, next_x - x), b.subspan(y, next_y - y), matches);
    matches.emplace_back(a[next_x].place, b[next_y].place);
    x = next_x + 1;
    y = next_y + 1;
  }
  match_kinds(a.subspan(x), b.subspan(y), matches);
  return matches;
}

class Linker {
 public:
  Linker(const Outline& a, const Outline& b,
         const std::array<Shape, 2>& repeats)
      : entries_{&a.entries, &b.entries}, repeats_(repeats) {}

  // Links all that comes before these places. Calls of equal shapes, one for
  // one, were renamed.
  void link_up_to(int64_t x, int64_t y) {
    const Shape left = places(0, x, false);
    const Shape right = places(1, y, false);
    if (!are_alike(left, right, &Entry::form)) return leave_alone_up_to(x, y);
    for (size_t i = 0; i < left.size(); ++i) {
      link_copies_up_to(left[i], right[i]);
      pair(left[i], right[i]);
    }
    link_copies_up_to(x, y);
  }

  void pair(int64_t x, int64_t y) {
    leave_alone_up_to(x, y);
    links.push_back({Link::Kind::kPair, next_[0]++, next_[1]++});
  }

  std::vector<Link> links;

 private:
  // Background threads take turns by chance, so the order of their copies says
  // nothing.
  Shape places(size_t side, int64_t end, bool of_copies) const {
    Shape found;
    for (int64_t i = next_.at(side); i < end; ++i) {
      const Entry& entry = (*entries_.at(side))[i];
      if (entry.is_copy == of_copies && repeats_.at(side)[i] == kNothing &&
          !(of_copies && entry.is_in_background))
        found.push_back(i);
    }
    return found;
  }

  bool are_alike(const Shape& left, const Shape& right,
                 uint64_t Entry::*hash) const {
    return std::ranges::equal(left, right, [&](int64_t i, int64_t j) {
      return (*entries_[0])[i].*hash == (*entries_[1])[j].*hash;
    });
  }

  void link_copies_up_to(int64_t x, int64_t y) {
    const Shape left = places(0, x, true);
    const Shape right = places(1, y, true);
    const size_t count = are_alike(left, right, &Entry::kind) ? left.size() : 0;
    for (size_t i = 0; i < count; ++i) pair(left[i], right[i]);
    leave_alone_up_to(x, y);
  }

  void leave_alone_up_to(int64_t x, int64_t y) {
    for (const size_t side : {0, 1}) {
      for (int64_t& i = next_.at(side); i < (side == 0 ? x : y); ++i)
        links.push_back(Link::of_one(repeats_.at(side)[i] == kNothing
                                         ? Link::Kind::kAlone
                                         : Link::Kind::kRepeated,
                                     side, i));
    }
  }

  std::array<const std::vector<Entry>*, 2> entries_;
  const std::array<Shape, 2>& repeats_;
  std::array<int64_t, 2> next_ = {};
};

}  // namespace

std::array<Shape, 2> pair_by_content(
    const Outline& a, const Outline& b,
    const std::function<bool(const Entry&)>& is_free) {
  const std::array entries = {&a.entries, &b.entries};
  std::array<Shape, 2> repeats = {Shape(a.entries.size(), kNothing),
                                  Shape(b.entries.size(), kNothing)};
  // Two free calls pair first, so that no call in order loses its partner.
  for (const auto& [side, is_other_free] :
       {std::pair(0, true), {0, false}, {1, false}}) {
    const std::vector<Entry>& own = *entries.at(side);
    const std::vector<Entry>& other = *entries.at(1 - side);
    if (std::ranges::none_of(own, is_free)) continue;
    std::unordered_map<uint64_t, Shape> open;
    for (int64_t i = std::ssize(other); i-- > 0;) {
      if (other[i].whole != 0 && repeats.at(1 - side)[i] == kNothing &&
          is_free(other[i]) == is_other_free)
        open[other[i].whole].push_back(i);
    }
    for (int64_t i = 0; i < std::ssize(own); ++i) {
      const auto found = open.find(own[i].whole);
      if (!is_free(own[i]) || repeats.at(side)[i] != kNothing ||
          found == open.end() || found->second.empty())
        continue;
      repeats.at(side)[i] = found->second.back();
      repeats.at(1 - side)[found->second.back()] = i;
      found->second.pop_back();
    }
  }
  return repeats;
}

std::vector<Link> align(const Outline& a, const Outline& b,
                        const std::array<Shape, 2>& repeats) {
  const auto has_steps = [](const Outline& outline) {
    return !outline.entries.empty() && outline.entries.back().step > 0;
  };
  const bool minds_steps = has_steps(a) && has_steps(b);
  Linker linker(a, b, repeats);
  for (const auto& [x, y] : match(tokens_of(a, repeats[0], minds_steps),
                                  tokens_of(b, repeats[1], minds_steps))) {
    linker.link_up_to(x, y);
    linker.pair(x, y);
  }
  linker.link_up_to(std::ssize(a.entries), std::ssize(b.entries));
  return std::move(linker.links);
}

}  // namespace optape
