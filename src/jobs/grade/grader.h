#pragma once

#include "engines/torch/nursery.h"
#include "jobs/grade/measures.h"
#include "jobs/grade/problem.h"
#include "jobs/test/test.h"

// `optape test --against`: grades generated kernels in a benchmark's format.

namespace optape {

struct GradeOptions {
  TestOptions test;
  std::string full_size = "auto";  // Or "always" or "never".
  int64_t memory = 0;              // What a candidate may allocate.
  bool times = false;
  bool writes_traces =
      false;               // Then each workload is tried, and timed briefly.
  bool is_seeded = false;  // Otherwise each candidate gets a seed by chance.
};

// From best to worst.
enum class Standing : uint8_t {
  kRight,
  kUnchecked,
  kOwnShapeOnly,
  kWrong,
  kError
};

std::string_view name_of(Standing standing);

// A candidate at one set of sizes.
struct CaseGrade {
  std::string label;
  bool is_own = false;  // They are the task's, or a workload's.
  Json workload;
  Standing standing = Standing::kUnchecked;
  std::string reason = {};  // Unless a finding of the test tells it.
  bool was_tried = false;
  bool was_loaded = false;
  bool is_interpreted = false;
  // Whether nothing failed at the example's own shapes.
  bool is_right_as_given = false;
  bool is_wrong_at_any_shape = false;  // The example passed, but not its like.
  TestResults test = {};
  std::optional<Closeness> closeness = std::nullopt;
  std::optional<Race> race = std::nullopt;
};

struct Grade {
  Standing standing = Standing::kUnchecked;
  std::vector<CaseGrade> cases;  // Smallest first.
  std::optional<double> pytorch_share;
  uint64_t seed = 0;
  std::string hardware;
  std::string torch_version;
  double seconds = 0;

  // The one that says most about the standing.
  const CaseGrade& telling_case() const;
};

class Grader {
 public:
  explicit Grader(GradeOptions options);

  // Whatever the candidate does, this returns. Throws Error for a task that
  // does not run, and Unavailable without PyTorch.
  Grade grade(const Problem& problem);

 private:
  const Json& survey_of(const Problem& problem);
  WorkerStart start_with(Json order, const Path& folder);
  std::string why_left_out(const Json& sizes, const Grade& so_far) const;
  std::string why_too_large(const Json& sizes, bool is_smallest) const;
  void try_case(const Problem& problem, const Json& sizes, bool is_timed,
                Grade& grade);

  GradeOptions options_;
  Nursery nursery_;
  std::map<std::string, Json> surveys_;
};

}  // namespace optape
