#pragma once

#include "commands/ray_flags.h"
#include "jobs/grade/grader.h"

namespace optape {

// The part of `optape test` that --against turns on.
class GradingFlags {
 public:
  void declare(Flags& flags, JobFlags& job);
  bool is_wanted() const { return !against_.empty(); }
  // Before JobFlags::start. Throws UsageError.
  void start(JobFlags& job) const;
  // Returns the exit status.
  int run(GradeOptions options, const JobFlags& job, const Path& output,
          bool overwrites);

 private:
  int grade_one(const GradeOptions& options, const JobFlags& job,
                const Path& output) const;
  int grade_run(const GradeOptions& options, const JobFlags& job, Path output,
                bool overwrites) const;

  std::string against_;
  std::string workloads_;
  std::string full_size_ = "auto";
  std::string memory_;
  bool times_ = false;
  bool counts_own_shape_ = false;
  RayFlags ray_;
};

}  // namespace optape
