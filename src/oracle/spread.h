#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ops/estimate.h"

// How far the runs of a graph scatter around one exact value, and the budget
// that follows. docs/budgets.md gives the method and its constants.

namespace optape {

// The runs that set each element's deviation, and the further ones that show
// how much a slice's score varies by chance.
inline constexpr int64_t kRoundingRuns = 8;
inline constexpr int64_t kHeldOutRuns = 16;

// What holds for all the values of one graph.
struct Resolution {
  double coarsest_unit = 0;  // Of any type that the graph computes in.
  // Whether an exact value that is not finite has to be matched. A formula can
  // give NaN at a point where a kernel rightly gives the limit.
  bool trusts_nan = false;
  bool trusts_infinity = true;
};

class Spread : public std::enable_shared_from_this<Spread> {
 public:
  enum class RunKind : uint8_t {
    kRounding,
    kHeldOut,
    kCoarse,     // Shows where a value may overflow or leave its domain.
    kOtherSide,  // Exact, but with the choices of a coarse run.
  };

  // `actual` is undefined if no kernel's output is to be judged.
  Spread(const Tensor& exact, DType dtype, const Tensor& actual,
         const Resolution& resolution);

  // Returns whether the run fits: one of another shape took another path.
  bool add(RunKind kind, const Tensor& run, bool has_overflowed = false);
  // Sets the deviations from other evidence than runs of a graph.
  void set_deviations(const Tensor& deviations);

  // Budgets only grow with more runs, so once the output is within them, or is
  // wrong whatever they are, no more are needed.
  bool needs_more_runs();
  // Whether it is off by more than further runs could explain.
  bool is_far_off() const;
  // Whether only a few elements are outside, or are grossly off on no known
  // side of a choice.
  bool has_few_unexplained() const;
  // Whether an element is not finite, and no run has shown how that can be.
  bool has_unexplained_overflow() const;
  // From now on, an element that is within its budget needs no further runs.
  void accept_gross_errors() { minds_gross_errors_ = false; }

  Estimate estimate();
  double largest() const { return reals_.defined() ? 1 / scale_ : 0; }
  double typical_budget() const;

 private:
  // The scores of the slices along one axis, or of the whole, in held-out runs.
  struct Calibration {
    double count = 0;
    double sum = 0;
    double squares = 0;
    double highest = 0;
  };
  struct Survey {
    double worst = 0;  // In deviations.
    double scale_error = 0;
    int64_t unexplained = 0;
    int64_t outside = 0;
    double largest_outlier = 0;  // The error of an element that is outside.
    std::vector<float> squares;  // Of each element's error, in deviations.
  };

  void update_floors();
  double variance_at(int64_t i, bool with_held_out = true) const;
  double jump_at(int64_t i) const;
  double outlier_limit() const;
  double budget_at(int64_t i, double enough) const;
  Alternatives sides_at(int64_t i) const;
  // With kUntilOutside the figures mean nothing once an element is outside.
  enum class Extent : uint8_t { kWhole, kUntilOutside, kWithoutHeldOut };
  Survey survey(const Tensor& values, Extent extent = Extent::kWhole) const;
  std::string shared_error(const Survey& found) const;
  double accumulate(const Tensor& run, Tensor& squares) const;
  void calibrate(const Tensor& run);
  void add_integers(const Tensor& run);
  void mark(int64_t i, uint8_t flag);

  Tensor exact_;  // As it is shown: it may be complex.
  Tensor reals_;
  DType dtype_;
  Tensor actual_;
  Resolution resolution_;
  bool is_settled_ = false;
  bool minds_gross_errors_ = true;

  // Distances are held times this, so that their squares stay within range.
  double scale_ = 1;
  double total_size_ = 0;
  double absolute_floor_ = 0;
  double relative_floor_ = 0;
  Tensor squares_;
  Tensor held_out_squares_;
  Tensor lowest_;
  Tensor highest_;
  std::vector<uint8_t> flags_;
  double scale_squares_ = 0;
  double held_out_scale_squares_ = 0;
  double held_out_outlier_ = 0;
  std::vector<Calibration> calibrations_;
};

}  // namespace optape
