#include "jobs/diff/plan.h"

#include <algorithm>
#include <map>
#include <set>

#include "bindings/aten/unwritten.h"
#include "jobs/diff/distance.h"
#include "jobs/diff/module_pairs.h"
#include "jobs/diff/rewrites.h"
#include "jobs/diff/tokens.h"

namespace optape {
namespace {

// Plans for two runs whose passes have the same shapes.
class Planner {
 public:
  explicit Planner(Plan& plan) : plan_(plan) {}

  void run() {
    pair_modules();
    const std::array<Shape, 2> repeats =
        pair_by_content(outline(0), outline(1), &Entry::is_in_background);
    Rewrites found = find_rewrites(
        plan_.outlines, align(outline(0), outline(1), repeats), is_in_module_);
    links_ = std::move(found.links);
    gaps_of_ = std::move(found.gaps_of);
    plan_.gaps = std::move(found.gaps);
    pair_outputs(repeats);
    join_at_marks();
    if (!plan_.gaps.empty()) {
      for (int64_t i = 0; i < std::ssize(links_); ++i) join_at_inputs(i);
    }
    for (Junction& junction : plan_.junctions) account_for(junction);
    join_loose_ends();
    for (int64_t i = 0; i <= std::ssize(links_); ++i) {
      for (auto [one, end] = added_.equal_range(i); one != end; ++one)
        plan_.links.push_back(one->second);
      if (i < std::ssize(links_)) plan_.links.push_back(links_[i]);
    }
  }

 private:
  const Outline& outline(size_t side) const { return *plan_.outlines.at(side); }
  const Write& write(size_t side, int64_t number) const {
    return outline(side).writes[number];
  }

  // Passes pair by their class, unless the runs have no class in common.
  void pair_modules() {
    std::array<std::map<std::string, Shape>, 2> passes;
    std::array<std::vector<bool>, 2> is_paired;
    for (const size_t side : {0, 1}) {
      for (const int64_t pass : passes_of(outline(side)))
        passes.at(side)[outline(side).module_calls[pass].path].push_back(pass);
      is_paired.at(side).resize(outline(side).module_calls.size());
    }
    if (std::ranges::none_of(passes[0], [&](const auto& one) {
          return passes[1].contains(one.first);
        }))
      passes = {{{{"", passes_of(outline(0))}}, {{"", passes_of(outline(1))}}}};
    for (const auto& [name, own] : passes[0]) {
      const Shape& other = passes[1][name];
      for (size_t i = 0; i < std::min(own.size(), other.size()); ++i) {
        std::ranges::copy(
            pair_module_calls(outline(0), own[i], outline(1), other[i]),
            std::back_inserter(module_pairs_));
        is_paired[0][own[i]] = is_paired[1][other[i]] = true;
      }
    }
    for (const size_t side : {0, 1}) {
      const std::vector<ModuleCall>& calls = outline(side).module_calls;
      for (size_t i = 0; i < calls.size(); ++i) {
        if (calls[i].parent != kNothing)
          is_paired.at(side)[i] = is_paired.at(side)[calls[i].parent];
      }
      // Backward calls, and what checkpointing recomputes, run in no module
      // call, but know their module.
      for (const Entry& entry : outline(side).entries)
        is_in_module_.at(side).push_back(
            entry.module_call != kNothing
                ? is_paired.at(side)[entry.module_call]
                : entry.module != 0 && !module_pairs_.empty());
    }
  }

  bool may_be_same(int64_t a, int64_t b) const {
    return write(0, a).shape == write(1, b).shape &&
           write(0, a).is_integral == write(1, b).is_integral;
  }

  void set_partners(int64_t a, int64_t b) {
    plan_.partners[0][a] = b;
    plan_.partners[1][b] = a;
  }

  void pair_outputs(const std::array<Shape, 2>& repeats) {
    for (const size_t side : {0, 1}) {
      links_of_.at(side).resize(outline(side).entries.size());
      is_accounted_.at(side).resize(outline(side).entries.size());
    }
    for (int64_t i = 0; i < std::ssize(links_); ++i) {
      const Link& link = links_[i];
      for (const size_t side : {0, 1}) {
        if (link.place(side) != kNothing)
          links_of_.at(side)[link.place(side)] = i;
      }
      if (link.a == kNothing || link.kind == Link::Kind::kAlone) continue;
      const Entry& a = outline(0).entries[link.a];
      const Entry& b =
          outline(1).entries[link.b != kNothing ? link.b : repeats[0][link.a]];
      // Each operator has by-products of its own.
      const int64_t count = std::min(
          {a.write_count, b.write_count, a.kind == b.kind ? INT64_MAX : 1});
      for (int64_t j = 0; j < count; ++j) {
        if (may_be_same(a.first_write + j, b.first_write + j))
          set_partners(a.first_write + j, b.first_write + j);
      }
    }
  }

  // Goes back over copies and marks that only this run has.
  int64_t origin(size_t side, int64_t number) const {
    while (number != kNothing && plan_.partners.at(side)[number] == kNothing) {
      const Write& own = write(side, number);
      if (!own.is_mark && !outline(side).entries[own.owner].is_copy) break;
      number = own.is_mark ? own.previous
                           : outline(side).entries[own.owner].reads[0];
    }
    return number;
  }

  bool is_from_gap(size_t side, int64_t number) const {
    number = origin(side, number);
    return number != kNothing && plan_.partners.at(side)[number] == kNothing &&
           links_[links_of_.at(side)[write(side, number).owner]].kind ==
               Link::Kind::kAlone;
  }

  // The first link at which both writes have been made.
  int64_t link_after(int64_t a, int64_t b) const {
    const auto after = [&](size_t side, int64_t time) {
      return time == 0 ? 0 : links_of_.at(side)[time - 1] + 1;
    };
    return std::max(after(0, write(0, a).time), after(1, write(1, b).time));
  }

  Junction& add(int64_t before, Spot a, Spot b, std::string name) {
    added_.emplace(before,
                   Link{Link::Kind::kJunction, std::ssize(plan_.junctions)});
    return plan_.junctions.emplace_back(Junction{a, {{b}}, std::move(name)});
  }

  void join_at_marks() {
    std::map<int64_t, std::pair<std::array<const Mark*, 2>, int64_t>> in_order;
    for (const auto& [a, b] : module_pairs_) {
      for (const auto& marks : pair_marks(outline(0), a, outline(1), b)) {
        if (may_be_same(marks[0]->write, marks[1]->write))
          in_order[marks[0]->write] = {marks, a};
      }
    }
    for (const auto& [a, found] : in_order) {
      const auto& [marks, call] = found;
      const int64_t b = marks[1]->write;
      const std::array origins = {origin(0, a), origin(1, b)};
      // It is data, which is compared where it is used.
      if (origins[0] == kNothing && origins[1] == kNothing) continue;
      const bool is_settled = origins[0] != kNothing &&
                              origins[1] != kNothing &&
                              plan_.partners[0][origins[0]] == origins[1] &&
                              write(0, a).layout == write(1, b).layout;
      set_partners(a, b);
      const ModuleCall& module = outline(0).module_calls[call];
      const bool is_layer = ends_layer(*marks[0], module);
      if (is_settled && !is_layer) continue;
      Junction& junction =
          add(link_after(a, b), {a}, {b}, name_of(*marks[0], module));
      junction.module = maker_of(*marks[0], outline(0), call);
      junction.is_settled = is_settled;
      junction.is_layer = is_layer;
    }
  }

  void join_at_inputs(int64_t place) {
    const Link link = links_[place];
    if (link.kind != Link::Kind::kPair) return;
    const Shape& a = outline(0).entries[link.a].reads;
    const Shape& b = outline(1).entries[link.b].reads;
    std::array<Arguments, 2> tensors;
    for (int64_t i = 0; i < std::ssize(a) && i < std::ssize(b); ++i) {
      const std::array is_of_gap = {is_from_gap(0, a[i]), is_from_gap(1, b[i])};
      if (!is_of_gap[0] && !is_of_gap[1]) continue;
      if (tensors[0].empty())
        tensors = {tensors_read_by(without_unwritten(outline(0).call(link.a))),
                   tensors_read_by(without_unwritten(outline(1).call(link.b)))};
      const TensorValue& x = *tensors[0].at(i).value.get_if<TensorValue>();
      const TensorValue& y = *tensors[1].at(i).value.get_if<TensorValue>();
      if (x.shape != y.shape) continue;
      add(place, {a[i], link.a, i, is_of_gap[0]},
          {b[i], link.b, i, is_of_gap[1]},
          fmt::format("the `{}` that the next {} gets", tensors[0][i].name,
                      outline(0).call(link.a).op));
      // Later graphs start from it, if it is all of a call's output.
      if (is_of_gap[0] && is_of_gap[1] && x.strides == y.strides &&
          x.offset == y.offset &&
          write(0, a[i]).layout == write(1, b[i]).layout &&
          write(0, a[i]).digest == x.digest)
        set_partners(a[i], b[i]);
    }
  }

  void account_for(Junction& junction) {
    if (junction.is_settled) return;
    plan_.trace(junction);
    for (const size_t side : {1, 0}) {
      for (const int64_t entry : junction.behind.at(side)) {
        is_accounted_.at(side)[entry] = true;
        const int64_t gap = gaps_of_.at(side)[entry];
        if (gap == kNothing) continue;
        joined_gaps_.insert(gap);
        junction.gap = gap;
      }
    }
  }

  // What no later call reads has no place to be compared at, so it pairs with
  // the nearest such tensor of the other run.
  void join_loose_ends(const std::array<Shape, 2>& ends) {
    constexpr size_t kMostCandidates = 512;
    const size_t first = plan_.junctions.size();
    Ruler ruler;
    for (const int64_t a : ends[0]) {
      std::pair<double, int64_t> best = {0.5, kNothing};
      for (const int64_t b :
           std::span(ends[1]).last(std::min(ends[1].size(), kMostCandidates))) {
        if (!may_be_same(a, b) || plan_.partners[1][b] != kNothing) continue;
        Value x{outline(0).tensor(a)};
        Value y{outline(1).tensor(b)};
        const double distance =
            ruler.measure(x, y).value_or(Distance::incomparable()).relative;
        if (distance < best.first ||
            (best.second == kNothing && a == ends[0].back() &&
             b == ends[1].back()))
          best = {distance, b};
      }
      if (best.second == kNothing) continue;
      add(link_after(a, best.second), {a}, {best.second}, "the result");
      set_partners(a, best.second);
    }
    for (size_t i = first; i < plan_.junctions.size(); ++i)
      account_for(plan_.junctions[i]);
  }

  // Makes a finding of each gap whose calls lead to nothing that both runs
  // have.
  void join_loose_ends() {
    struct Rest {
      std::array<Shape, 2> ends;
      std::array<Shape, 2> calls;
    };
    std::map<int64_t, Rest> rests;
    for (const size_t side : {0, 1}) {
      for (int64_t i = 0; i < std::ssize(outline(side).entries); ++i) {
        const Entry& entry = outline(side).entries[i];
        const int64_t gap = gaps_of_.at(side)[i];
        if (gap == kNothing || entry.is_envelope ||
            (is_in_module_.at(side)[i] && !entry.is_backward))
          continue;
        if (!entry.is_copy) rests[gap].calls.at(side).push_back(i);
        for (int64_t j = entry.first_write;
             j < entry.first_write + entry.write_count; ++j) {
          if (!write(side, j).is_read && !is_in_module_.at(side)[i])
            rests[gap].ends.at(side).push_back(j);
        }
      }
    }
    for (const auto& [gap, rest] : rests) {
      join_loose_ends(rest.ends);
      const auto [a, b] = plan_.gaps[gap].counts;
      const size_t side = a > 0 ? 0 : 1;
      const Shape& calls = rest.calls.at(side);
      const auto is_accounted = [&](int64_t i) {
        return is_accounted_.at(side)[i];
      };
      if (!calls.empty() &&
          (a > 0 && b > 0 ? !joined_gaps_.contains(gap)
                          : !std::ranges::all_of(calls, is_accounted)))
        added_.emplace(links_of_.at(side)[calls.back()] + 1,
                       Link{Link::Kind::kGap, gap});
    }
  }

  Plan& plan_;
  PlacePairs module_pairs_;
  std::vector<Link> links_;
  std::multimap<int64_t, Link> added_;  // By the link that they come before.
  std::set<int64_t> joined_gaps_;
  // By entry.
  std::array<Shape, 2> links_of_;
  std::array<Shape, 2> gaps_of_;
  std::array<std::vector<bool>, 2> is_in_module_;
  std::array<std::vector<bool>, 2> is_accounted_;  // It leads to a junction.
};

}  // namespace

TensorValue tensor_at(const Outline& outline, const Spot& spot) {
  if (spot.reader == kNothing) return outline.tensor(spot.write);
  return *tensors_read_by(without_unwritten(outline.call(spot.reader)))
              .at(spot.leaf)
              .value.get_if<TensorValue>();
}

// Where rows are paired, what was computed outside the model is its weights.
bool Plan::looks_behind(size_t side, int64_t entry) const {
  const Entry& own = outlines.at(side)->entries[entry];
  return !pairs_rows || own.module_call != kNothing || own.is_backward;
}

// A backward pass may use its module's own result, as fused attention does. The
// other run's need not, so that one's rounding of it must stay out.
bool Plan::starts_at(size_t side, int64_t write, int64_t reader) const {
  if (partners.at(side)[write] == kNothing) return false;
  const Outline& outline = *outlines.at(side);
  const int64_t made = outline.unmarked(write);
  if (reader == kNothing || made == kNothing) return true;
  const Entry& user = outline.entries[reader];
  const Entry& maker = outline.entries[outline.writes[made].owner];
  return !user.is_backward || maker.is_backward || user.module == 0 ||
         maker.module != user.module;
}

void Plan::trace(Junction& junction) const {
  for (const size_t side : {0, 1}) {
    const Outline& outline = *outlines.at(side);
    std::vector<std::pair<int64_t, int64_t>>
        open;  // Writes, and their readers.
    std::set<int64_t> calls;
    const auto look_behind = [&](int64_t number, int64_t reader) {
      const Write& write = outline.writes[number];
      if (write.is_mark) {
        open.emplace_back(write.previous, reader);
        return;
      }
      if (!looks_behind(side, write.owner) || !calls.insert(write.owner).second)
        return;
      for (const int64_t read : outline.entries[write.owner].reads)
        open.emplace_back(read, write.owner);
      // The rest of a buffer that was written in part.
      if (write.previous != kNothing &&
          outline.writes[write.previous].layout != write.layout)
        open.emplace_back(write.previous, reader);
    };
    const auto start = [&](const Spot& spot) {
      if (spot.is_judged() && spot.write != kNothing)
        return look_behind(spot.write, kNothing);
      open.emplace_back(spot.write, kNothing);
    };
    if (side == reference) start(junction.reference);
    for (const Piece& piece : junction.pieces) {
      if (side != reference) start(piece.spot);
    }
    while (!open.empty()) {
      const auto [number, reader] = open.back();
      open.pop_back();
      if (number != kNothing && !starts_at(side, number, reader))
        look_behind(number, reader);
    }
    junction.behind.at(side).assign(calls.begin(), calls.end());
  }
}

Plan plan_of(const Outline& a, const Outline& b, bool may_pair_rows) {
  Plan plan{{&a, &b}};
  plan.partners = {Shape(a.writes.size(), kNothing),
                   Shape(b.writes.size(), kNothing)};
  if (!may_pair_rows || !plan_by_rows(plan)) Planner(plan).run();
  return plan;
}

}  // namespace optape
