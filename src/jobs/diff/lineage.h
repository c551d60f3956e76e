#pragma once

#include <set>
#include <unordered_map>

#include "jobs/diff/examination.h"

namespace optape {

// How far two results that have no reference may lie apart, in the 2-norm, if
// their inputs lie `inherited` apart. It is a last resort, and a guess.
double rounding_allowance(double inherited, double unit);

// Remembers how far each buffer differed when a call wrote it. An input that
// differs by more was changed by something else.
class Lineage {
 public:
  void forget(size_t side, const std::vector<uint64_t>& storages);
  bool explains(const Compared& input, double unit) const;
  // The largest relative distance that its inputs had when they were made.
  double inherited_by(const Examination& seen) const;

  // The inputs differ, and that has been reported.
  void accept(const Compared& input);
  // A junction compares these, wherever a shared call reads them.
  void excuse(const Compared& output);
  void add_outputs(const Examination& seen, double inherited, bool is_copy);

 private:
  struct Fact {
    double largest = 0;
    double relative = 0;
    double rounding = 0;    // Of copies since, relative to each element.
    double allowance = -1;  // Where the call's outputs could not be compared.

    void include(const Fact& other);
  };

  Fact fact_of(const Compared& tensor) const;
  void add(const Compared& tensor, const Fact& fact);

  std::array<std::unordered_map<uint64_t, Fact>, 2> facts_;
  // Differing numbers, which may come back through the program's own code.
  std::set<std::pair<double, double>> numbers_;
  double latest_ = 0;
};

}  // namespace optape
