#pragma once

#include <set>

#include "jobs/diff/diff.h"
#include "jobs/diff/junction.h"

namespace optape {

// Puts what junctions and gaps show into a diff, and keeps its drift. The
// methods that may add a difference return whether the runs part there.
class RewriteFindings {
 public:
  RewriteFindings(const Plan& plan, Diff& diff);

  void add_drift(const std::string& module, double distance, int64_t moment);
  void note_wrong_call(size_t side, int64_t entry, int64_t moment);
  bool add_gap(int64_t number, const std::string& consequence, int64_t moment);
  bool add_meeting(const Junction& junction, const Meeting& meeting,
                   int64_t moment, bool has_parted);
  void finish();

 private:
  // With the last call of each run that leads to the junction.
  Difference difference_at(const Junction& junction, int64_t moment) const;
  bool add_disagreement(const Junction& junction, const Meeting& meeting,
                        Difference found);
  void add_variance(const Junction& junction, const Meeting& meeting,
                    Difference found);
  void add_loss(const std::string& module, const Meeting& meeting);
  void add_layer(const Junction& junction, const Meeting& meeting);

  const Plan& plan_;
  Diff& diff_;
  std::map<std::string, size_t> modules_;
  std::array<std::map<int64_t, int64_t>, 2> wrong_calls_;  // Their moments.
  std::set<int64_t> reported_gaps_;
  std::set<std::pair<std::string, bool>> reported_modules_;  // And if backward.
  std::array<int64_t, 2>
      first_codes_;  // The entries at which modules read some.
  // Calls before those that only that run makes. They are findings unless it
  // turns out to be quantised, in which case they quantised it.
  std::vector<Difference> preparations_;
  double largest_drift_ = 0;
  int64_t undecided_ = 0;
  std::string first_undecided_;
};

}  // namespace optape
