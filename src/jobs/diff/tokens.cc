#include "jobs/diff/tokens.h"

#include <algorithm>
#include <map>
#include <set>

#include "jobs/diff/module_pairs.h"
#include "tape/hash.h"

namespace optape {
namespace {

struct Pass {
  int64_t call;
  TensorValue input;  // The token ids, or else the first tensor.
  Tensor mask = {};   // Zero for padding.
  std::array<int64_t, 2> extent = {};  // Its sequences, and their length.
  bool is_of_tokens = false;           // Otherwise each row stands alone.
};

struct PlacedToken {
  uint64_t key;
  int64_t pass;
  int64_t batch_place;
  int64_t time_place;
  int64_t position;
};
using Sequence = std::vector<PlacedToken>;

// The passes of the module that makes the most module calls: the model.
std::vector<Pass> model_passes(const Outline& outline) {
  std::map<std::string, std::pair<int64_t, Shape>> by_name;
  for (const int64_t pass : passes_of(outline)) {
    auto& [size, passes] = by_name[outline.module_calls[pass].path];
    size += outline.module_calls[pass].end - pass;
    passes.push_back(pass);
  }
  std::vector<Pass> found;
  if (by_name.empty()) return found;
  const auto size_of_model = [](const auto& one) { return one.second.first; };
  for (const int64_t call :
       std::ranges::max_element(by_name, {}, size_of_model)->second.second) {
    const std::vector<Mark>& marks = outline.module_calls[call].marks;
    auto input = std::ranges::find(marks, "input_ids", &Mark::name);
    if (input == marks.end())
      input = std::ranges::find(marks, "inputs_embeds", &Mark::name);
    if (input == marks.end()) input = marks.begin();
    if (input == marks.end() || input->kind != Boundary::Kind::kInputs)
      return {};
    found.push_back({call, outline.tensor(input->write)});
    if (found.back().input.shape.empty()) return {};
  }
  return found;
}

// How many leading axes number the tokens. A row of floats is one token, such
// as an image, unless the runs cut it up differently.
int64_t token_axes(const Pass& pass,
                   const std::array<std::vector<Pass>, 2>& all) {
  const Shape& shape = pass.input.shape;
  const auto has_other_rows = [&](const Pass& other) {
    return !std::equal(shape.begin() + 1, shape.end(),
                       other.input.shape.begin() + 1, other.input.shape.end());
  };
  const bool is_cut = std::ranges::any_of(all[0], has_other_rows) ||
                      std::ranges::any_of(all[1], has_other_rows);
  return is_integral(pass.input.dtype) ? std::min<int64_t>(std::ssize(shape), 2)
                                       : (shape.size() == 3 && is_cut ? 2 : 1);
}

void measure(Pass& pass, int64_t axes, const Outline& outline) {
  const Shape& shape = pass.input.shape;
  const bool is_packed = axes == 1 && is_integral(pass.input.dtype);
  pass.extent = {is_packed ? 1 : shape[0],
                 axes == 2 || is_packed ? shape[axes - 1] : 1};
  for (const Mark& mark : outline.module_calls[pass.call].marks) {
    if (mark.kind != Boundary::Kind::kInputs || mark.name != "attention_mask")
      continue;
    // It also covers the tokens of earlier passes.
    const Tensor mask = outline.tensor(mark.write).fetch();
    if (mask.rank() == 2 && mask.dim(0) == pass.extent[0] &&
        mask.dim(1) >= pass.extent[1])
      pass.mask = mask.narrow(1, mask.dim(1) - pass.extent[1], pass.extent[1]);
  }
}

// A row of one pass goes on in that row of the next, if it has as many.
std::vector<Sequence> sequences_of(const std::vector<Pass>& passes) {
  std::vector<Sequence> sequences;
  for (int64_t i = 0; i < std::ssize(passes); ++i) {
    const auto [count, length] = passes[i].extent;
    const Tensor data = passes[i].input.fetch();
    // Runs in two precisions agree on this much.
    const Tensor keys =
        data.to(is_integral(data.dtype()) ? DType::kI64 : DType::kBF16)
            .as_bytes();
    const int64_t size = keys.numel() / (count * length);
    if (i == 0 || count != passes[i - 1].extent[0] || !passes[i].is_of_tokens)
      sequences.resize(sequences.size() + count);
    for (int64_t row = 0; row < count * length; ++row) {
      if (passes[i].mask.defined() && passes[i].mask.at(row) == 0) continue;
      Sequence& sequence = sequences[sequences.size() - count + row / length];
      const Bytes bytes(keys.data() + row * size, size);
      sequence.push_back({checksum(bytes), i, row / length, row % length,
                          std::ssize(sequence)});
    }
  }
  return sequences;
}

// By the first run's pass, and then by the second's.
using TokenMatches =
    std::map<int64_t, std::map<int64_t, std::vector<TokenPair>>>;

// Each sequence of one run is looked for in the other's, longest match first.
// One that matches in less than half of its tokens is another sequence.
TokenMatches match_tokens(const std::array<std::vector<Sequence>, 2>& runs) {
  struct Stretch {
    int64_t length;
    std::array<const PlacedToken*, 2> starts;
  };
  std::vector<Stretch> stretches;
  for (const size_t side : {0, 1}) {
    std::multimap<uint64_t, std::span<const PlacedToken>> places;
    for (const Sequence& sequence : runs.at(1 - side)) {
      for (size_t i = 0; i < sequence.size(); ++i)
        places.emplace(sequence[i].key, std::span(sequence).subspan(i));
    }
    for (const Sequence& own : runs.at(side)) {
      if (own.empty()) continue;
      for (auto [one, end] = places.equal_range(own[0].key); one != end;
           ++one) {
        const std::span<const PlacedToken> other = one->second;
        const int64_t length =
            std::ranges::mismatch(own, other, {}, &PlacedToken::key,
                                  &PlacedToken::key)
                .in1 -
            own.begin();
        const int64_t shorter =
            other[0].position == 0
                ? std::min(std::ssize(own), std::ssize(other))
                : std::ssize(own);
        if (2 * length < shorter) continue;
        stretches.push_back({length, {own.data(), other.data()}});
        if (side == 1)
          std::swap(stretches.back().starts[0], stretches.back().starts[1]);
      }
    }
  }
  std::ranges::stable_sort(stretches, std::greater(), &Stretch::length);
  std::set<const PlacedToken*> taken;
  TokenMatches matches;
  for (const auto& [length, starts] : stretches) {
    if (taken.contains(starts[0]) || taken.contains(starts[1])) continue;
    for (int64_t i = 0; i < length && !taken.contains(starts[0] + i) &&
                        !taken.contains(starts[1] + i);
         ++i) {
      const PlacedToken& a = starts[0][i];
      const PlacedToken& b = starts[1][i];
      taken.insert({&a, &b});
      matches[a.pass][b.pass].push_back({{},
                                         {a.batch_place, b.batch_place},
                                         {a.time_place, b.time_place},
                                         a.position});
    }
  }
  return matches;
}

// How the leading axes of a tensor number the tokens of a pass.
struct Rows {
  int64_t per_sequence = 0;
  int64_t sequences = 0;
  Shape rest;

  int64_t count() const { return sequences * per_sequence; }
  // One row for a longer sequence is its last token's.
  int64_t row_of(int64_t batch_place, int64_t time_place,
                 int64_t length) const {
    if (per_sequence < length && time_place != length - 1) return kNothing;
    return (sequences > 1 ? batch_place : 0) * per_sequence +
           std::min(time_place, per_sequence - 1);
  }
};

// The ways to read a shape, the likeliest first.
std::vector<Rows> readings_of(const Shape& shape, const Pass& pass,
                              bool is_result) {
  const auto [count, length] = pass.extent;
  std::vector<Rows> readings;
  const auto add_if = [&](const Shape& start, int64_t sequences,
                          int64_t per_sequence) {
    if (shape.size() >= start.size() &&
        std::equal(start.begin(), start.end(), shape.begin()))
      readings.push_back({per_sequence,
                          sequences,
                          {shape.begin() + std::ssize(start), shape.end()}});
  };
  add_if({count, length}, count, length);
  add_if({count * length}, count, length);
  if (length > 1) add_if({1, length}, 1, length);
  if (shape.size() == 3) add_if({count, 1}, count, 1);
  if (is_result) add_if({count}, count, 1);
  // A decode step's positions, which all its sequences share.
  if (length == 1 && shape.size() == 3 && pass.is_of_tokens)
    add_if({1, 1}, 1, 1);
  return readings;
}

class RowPlanner {
 public:
  RowPlanner(Plan& plan, std::array<std::vector<Pass>, 2> passes)
      : plan_(plan),
        passes_(std::move(passes)),
        own_(*plan.outlines.at(plan.reference)),
        other_(*plan.outlines.at(1 - plan.reference)) {}

  void add(int64_t own_pass, int64_t other_pass,
           const std::vector<TokenPair>& tokens) {
    const std::array<const Pass*, 2> passes = {&passes_[0][own_pass],
                                               &passes_[1][other_pass]};
    for (const auto& [a, b] :
         pair_module_calls(own_, passes[0]->call, other_, passes[1]->call)) {
      for (const auto& marks : pair_marks(own_, a, other_, b))
        add(marks, a, passes, tokens);
    }
  }

  void finish() {
    std::multimap<int64_t, Link> in_time;
    for (auto& [write, junction] : junctions_) {
      const int64_t number = std::ssize(plan_.junctions);
      plan_.partners.at(plan_.reference)[write] = number;
      for (const Piece& piece : junction.pieces)
        plan_.partners.at(1 - plan_.reference)[piece.spot.write] = number;
      in_time.emplace(own_.writes[write].time,
                      Link{Link::Kind::kJunction, number});
      plan_.junctions.push_back(std::move(junction));
    }
    for (Junction& junction : plan_.junctions) plan_.trace(junction);
    const std::array<Shape, 2> repeats =
        pair_by_content(own_, other_, [](const Entry&) { return true; });
    // The other run's calls are not judged one by one: its junctions cover
    // them.
    for (int64_t i = 0; i < std::ssize(other_.entries); ++i) {
      if (repeats[1][i] != kNothing)
        plan_.links.push_back(
            Link::of_one(Link::Kind::kRepeated, 1 - plan_.reference, i));
    }
    for (int64_t i = 0; i < std::ssize(own_.entries); ++i)
      in_time.emplace(
          i, Link::of_one(repeats[0][i] == kNothing ? Link::Kind::kAlone
                                                    : Link::Kind::kRepeated,
                          plan_.reference, i));
    for (const auto& [time, link] : in_time) plan_.links.push_back(link);
  }

 private:
  void add(const std::array<const Mark*, 2>& marks, int64_t call,
           const std::array<const Pass*, 2>& passes,
           const std::vector<TokenPair>& tokens) {
    const Mark& mark = *marks[0];
    const ModuleCall& module = own_.module_calls[call];
    const Write& write = own_.writes[mark.write];
    // A loss and its gradients are sums over all tokens.
    const bool has_all =
        plan_.shared_tokens ==
            std::max(plan_.token_counts[0], plan_.token_counts[1]) &&
        passes_[0].size() == 1 && passes_[1].size() == 1;
    // Positions and masks differ with the layout, and show in the outputs.
    if (write.is_integral != other_.writes[marks[1]->write].is_integral ||
        (mark.kind == Boundary::Kind::kInputs &&
         (write.is_integral || module.parent == kNothing)) ||
        (mark.kind == Boundary::Kind::kGradients && !has_all))
      return;
    const std::array shapes = {own_.tensor(mark.write).shape,
                               other_.tensor(marks[1]->write).shape};
    const bool is_result =
        module.parent == kNothing && mark.kind == Boundary::Kind::kOutputs;
    const bool is_whole =
        shapes[0].empty() || (mark.kind == Boundary::Kind::kGradients &&
                              !mark.name.starts_with("inputs.") &&
                              !mark.name.starts_with("outputs."));
    Junction made{
        {mark.write}, {}, name_of(mark, module), maker_of(mark, own_, call)};
    made.is_layer = ends_layer(mark, module);
    made.extent = passes[0]->extent;
    Piece piece{{marks[1]->write}, 0, passes[1]->extent};
    if (is_whole ? !has_all || shapes[0] != shapes[1]
                 : !pair_rows(shapes, passes, is_result, tokens, made, piece))
      return;
    Junction& junction = junctions_.try_emplace(mark.write, made).first->second;
    junction.pieces.push_back(std::move(piece));
  }

  static bool pair_rows(const std::array<Shape, 2>& shapes,
                        const std::array<const Pass*, 2>& passes,
                        bool is_result, const std::vector<TokenPair>& tokens,
                        Junction& junction, Piece& piece) {
    const std::vector<Rows> own = readings_of(shapes[0], *passes[0], is_result);
    const std::vector<Rows> others =
        readings_of(shapes[1], *passes[1], is_result);
    for (const Rows& rows : own) {
      const auto other = std::ranges::find(others, rows.rest, &Rows::rest);
      if (other == others.end()) continue;
      std::set<int64_t> seen;
      for (TokenPair token : tokens) {
        token.rows = {rows.row_of(token.batch_places[0], token.time_places[0],
                                  passes[0]->extent[1]),
                      other->row_of(token.batch_places[1], token.time_places[1],
                                    passes[1]->extent[1])};
        if (token.rows[0] != kNothing && token.rows[1] != kNothing &&
            seen.insert(token.rows[0]).second)
          piece.tokens.push_back(token);
      }
      junction.row_count = rows.count();
      piece.row_count = other->count();
      break;
    }
    return !piece.tokens.empty();
  }

  Plan& plan_;
  std::array<std::vector<Pass>, 2> passes_;  // The reference run's first.
  const Outline& own_;
  const Outline& other_;
  std::map<int64_t, Junction> junctions_;  // By the reference run's write.
};

// The weights then change from pass to pass.
bool trains(const Outline& outline, const std::vector<Pass>& passes) {
  return passes.size() > 1 && outline.entries.back().step > 0 &&
         std::ranges::any_of(outline.entries, &Entry::is_backward);
}

}  // namespace

bool plan_by_rows(Plan& plan) {
  std::array passes = {model_passes(*plan.outlines[0]),
                       model_passes(*plan.outlines[1])};
  const auto shape_of = [](const Pass& pass) { return pass.input.shape; };
  const auto [end_a, end_b] =
      std::ranges::mismatch(passes[0], passes[1], {}, shape_of, shape_of);
  if (end_a == passes[0].end() || end_b == passes[1].end()) return false;
  std::array<std::vector<Sequence>, 2> sequences;
  std::array<int64_t, 2> counts = {};
  for (const size_t side : {0, 1}) {
    if (trains(*plan.outlines.at(side), passes.at(side))) return false;
    for (Pass& pass : passes.at(side)) {
      const int64_t axes = token_axes(pass, passes);
      pass.is_of_tokens = axes == 2 || is_integral(pass.input.dtype);
      measure(pass, axes, *plan.outlines.at(side));
    }
    sequences.at(side) = sequences_of(passes.at(side));
    for (const Sequence& sequence : sequences.at(side))
      counts.at(side) += std::ssize(sequence);
  }
  // The run with fewer and smaller passes has the graphs that cost least.
  const size_t reference = std::pair(passes[1].size(), counts[1]) <
                                   std::pair(passes[0].size(), counts[0])
                               ? 1
                               : 0;
  if (reference == 1) {
    std::swap(passes[0], passes[1]);
    std::swap(sequences[0], sequences[1]);
  }
  const TokenMatches matches = match_tokens(sequences);
  if (matches.empty()) return false;
  plan.reference = reference;
  plan.pairs_rows = true;
  plan.token_counts = counts;
  for (const auto& [own, others] : matches) {
    for (const auto& [other, tokens] : others)
      plan.shared_tokens += std::ssize(tokens);
  }
  RowPlanner planner(plan, std::move(passes));
  for (const auto& [own, others] : matches) {
    for (const auto& [other, tokens] : others) planner.add(own, other, tokens);
  }
  planner.finish();
  return true;
}

}  // namespace optape
