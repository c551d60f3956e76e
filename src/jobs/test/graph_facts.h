#pragma once

#include <map>
#include <set>

#include "core/call.h"
#include "jobs/shrink/cutting.h"

// What a reference's graph does with each input, which says what values are
// valid for it and which are likely to show a bug.

namespace optape {

// Of an input that holds indices.
struct IndexUse {
  int64_t bound = 0;  // In the example.
  std::optional<SizeSlot> indexed =
      std::nullopt;               // The axis that has that size.
  bool must_be_distinct = false;  // Repeats would race to write one place.
};

struct InputUse {
  bool is_read = false;
  bool needs_positive = false;  // It reaches a logarithm, a root or a divisor.
  bool is_probability = false;  // So does 1 minus it, or a loss takes it so.
  bool may_be_masked = false;   // It reaches a softmax or a maximum.
  std::set<double> thresholds;
  std::set<int64_t> fixed_axes;  // It reads their elements one by one.
  std::optional<IndexUse> index;
  std::set<int64_t> ignored;  // Indices that stand for none.
};

struct ReferenceFacts {
  bool is_known = false;
  std::map<std::string, InputUse> inputs;
  std::set<double> epsilons;
  // For each operator, the sizes of the axes of its operands.
  std::set<std::set<int64_t>> sizes_that_meet;
  double largest_exponent = 0;  // That any exp gets from the example.
  bool has_kink = false;        // Such as ReLU's, or a comparison's.
  bool has_maximum = false;     // Or any other choice among elements.

  const InputUse& of(const std::string& input) const;
};

ReferenceFacts read_facts(const Graph& graph, const Arguments& arguments);

}  // namespace optape
