#pragma once

#include <array>

#include "jobs/diff/alignment.h"

// What is to be compared in two processes, and in which order. Arrays of two
// are for A and B.

namespace optape {

// A tensor of one run: a write itself, or what a call read after that write.
struct Spot {
  int64_t write = kNothing;
  int64_t reader = kNothing;
  int64_t leaf = 0;        // Among the reader's tensors.
  bool is_of_gap = false;  // The write is no boundary, and no pair's output.

  // Whether the junction has to vouch for the write, and cannot start from it.
  bool is_judged() const { return reader == kNothing || is_of_gap; }
};

TensorValue tensor_at(const Outline& outline, const Spot& spot);

// One token, in the reference run and in the other.
struct TokenPair {
  std::array<int64_t, 2> rows;  // In the junction's tensors.
  // Its sequence and its place in it, within the shapes of its two passes.
  std::array<int64_t, 2> batch_places;
  std::array<int64_t, 2> time_places;
  int64_t position;  // In its sequence of the reference run, over all passes.
};

// A tensor of the judged run, which has all of the junction or some rows.
struct Piece {
  Spot spot;
  int64_t row_count = 0;
  std::array<int64_t, 2> extent =
      {};  // Its pass's sequences, and their length.
  std::vector<TokenPair> tokens = {};
};

// A value that both runs compute, although by different calls. The calls that
// lead to it in one run are the reference for the other's.
struct Junction {
  Spot reference;
  std::vector<Piece> pieces;
  std::string name;
  std::string module = {};  // The one that is wrong if the value is.
  int64_t row_count = 0;    // 0 unless rows are paired.
  std::array<int64_t, 2> extent = {};
  bool is_settled = false;  // The calls that made it are compared as a pair.
  bool is_layer = false;    // It is a row of the map of tokens.
  // The unpaired calls that lead to it, in order.
  std::array<Shape, 2> behind = {};
  // Outside modules, the stretch of unpaired calls that it ends.
  int64_t gap = kNothing;
};

// A stretch of calls that the runs do not share.
struct Gap {
  std::array<int64_t, 2> counts = {};
  std::array<int64_t, 2> firsts = {kNothing, kNothing};
};

struct Plan {
  std::array<const Outline*, 2> outlines;
  size_t reference = 0;
  bool pairs_rows = false;
  std::vector<Link> links = {};
  std::vector<Junction> junctions = {};
  std::vector<Gap> gaps = {};
  // For each write, the other run's write of the same value. Where rows are
  // paired it is the junction instead.
  std::array<Shape, 2> partners = {};
  // Where rows are paired: the tokens of each run, and those that both have.
  std::array<int64_t, 2> token_counts = {};
  int64_t shared_tokens = 0;

  // Whether a graph goes on through this call to what it read. If not, its
  // outputs are taken as they were recorded.
  bool looks_behind(size_t side, int64_t entry) const;
  // Whether a graph takes this write as given, where `reader` reads it.
  bool starts_at(size_t side, int64_t write, int64_t reader) const;
  // Fills in `behind`.
  void trace(Junction& junction) const;
};

Plan plan_of(const Outline& a, const Outline& b, bool may_pair_rows);

}  // namespace optape
