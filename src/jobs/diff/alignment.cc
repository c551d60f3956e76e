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

std::vector<Token> tokens_of(const Outline& outline, bool minds_steps) {
  std::vector<Token> tokens;
  for (int64_t i = 0; i < std::ssize(outline.entries); ++i) {
    const Entry& entry = outline.entries[i];
    const uint64_t kind = entry.kind + (minds_steps ? entry.step : 0);
    if (!entry.is_copy)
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
  Linker(const Outline& a, const Outline& b) : a_(a.entries), b_(b.entries) {}

  // Links all that comes before these places. Calls of equal shapes, one for
  // one, were renamed.
  void link_up_to(int64_t x, int64_t y) {
    const Shape left = computing(a_, x_, x);
    const Shape right = computing(b_, y_, y);
    if (std::ranges::equal(left, right, [&](int64_t i, int64_t j) {
          return a_[i].form == b_[j].form;
        })) {
      for (size_t i = 0; i < left.size(); ++i) {
        link_copies_up_to(left[i], right[i]);
        pair();
      }
      return link_copies_up_to(x, y);
    }
    leave_alone_up_to(left.empty() ? x_ : left.back() + 1,
                      right.empty() ? y_ : right.back() + 1);
    links.push_back({Link::Kind::kGap, left.empty() ? -1 : left.back(),
                     right.empty() ? -1 : right.back()});
    leave_alone_up_to(x, y);
  }

  void pair() { links.push_back({Link::Kind::kPair, x_++, y_++}); }

  std::vector<Link> links;

 private:
  static Shape computing(const std::vector<Entry>& entries, int64_t from,
                         int64_t to) {
    Shape places;
    for (; from < to; ++from) {
      if (!entries[from].is_copy) places.push_back(from);
    }
    return places;
  }

  void link_copies_up_to(int64_t x, int64_t y) {
    const bool are_alike = std::equal(
        a_.begin() + x_, a_.begin() + x, b_.begin() + y_, b_.begin() + y,
        [](const Entry& a, const Entry& b) { return a.kind == b.kind; });
    while (are_alike && x_ < x) pair();
    leave_alone_up_to(x, y);
  }

  void leave_alone_up_to(int64_t x, int64_t y) {
    while (x_ < x) links.push_back({Link::Kind::kAlone, x_++, -1});
    while (y_ < y) links.push_back({Link::Kind::kAlone, -1, y_++});
  }

  const std::vector<Entry>& a_;
  const std::vector<Entry>& b_;
  int64_t x_ = 0;
  int64_t y_ = 0;
};

}  // namespace

std::vector<Link> align(const Outline& a, const Outline& b) {
  const auto has_steps = [](const Outline& outline) {
    return !outline.entries.empty() && outline.entries.back().step > 0;
  };
  const bool minds_steps = has_steps(a) && has_steps(b);
  Linker linker(a, b);
  for (const auto& [x, y] :
       match(tokens_of(a, minds_steps), tokens_of(b, minds_steps))) {
    linker.link_up_to(x, y);
    linker.pair();
  }
  linker.link_up_to(std::ssize(a.entries), std::ssize(b.entries));
  return std::move(linker.links);
}

}  // namespace optape
