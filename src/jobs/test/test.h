#pragma once

#include "jobs/test/search.h"

// `optape test`: makes inputs from one example, and judges a kernel on them.

namespace optape {

struct TestOptions {
  SubjectOptions subject;
  SearchOptions search;
  Words pins;
  std::string probe;  // If not empty, the only one to run.
  double seconds = 300;
  bool keeps_calls = false;
  std::function<void(size_t probes)> on_progress;
  // Called after the search, while the workers are still there.
  std::function<void(Subject&, Prober&, const InputMaker&)> at_end;
};

struct TestResults {
  struct Finding {
    std::string trigger;
    int64_t probes;  // That failed by it.
    size_t call;     // The smallest of them, among the results.
    Call kept;       // That with its outputs, if calls are kept.
  };
  // Probes that gave no verdict, for one reason.
  struct Omission {
    ProbeResult::Status status;
    std::string why;
    std::string first;  // What sets the first of them apart.
    int64_t count;
  };

  Results results;  // A call for each probe that was judged.
  std::string example;
  std::vector<std::pair<std::string, int64_t>> tried;  // By what they vary.
  bool has_backward = false;
  std::vector<Finding> bugs;
  std::vector<Omission> omissions;
};

// Throws Error for a file or a call that cannot be tested.
TestResults test_kernel(const TestOptions& options);

}  // namespace optape
