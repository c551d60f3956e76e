#pragma once

#include "jobs/grade/grader.h"

// Grades as text, JSON and HTML, and in the benchmarks' own formats. A batch
// keeps each grade as its JSON, which docs/grading.md describes.

namespace optape {

Json grade_as_json(const Problem& problem, const Grade& grade);

// A line for each workload that was judged, in FlashInfer Trace's schema.
std::string grade_as_traces(const Problem& problem, const Grade& grade);

// The candidate as one call, for gates, JUnit and shards.
CallResult grade_as_result(const Json& grade, bool counts_own_shape = false);

std::string grade_as_text(const Json& grade);

struct Batch {
  std::string source;
  std::vector<Json> grades;
  bool counts_own_shape = false;
};

// By the name of its file: one for a run of one level.
std::map<std::string, std::string> batch_as_eval_results(const Batch& batch);
Json batch_as_json(const Batch& batch);
std::string batch_as_text(const Batch& batch);
std::string batch_as_html(const Batch& batch);

}  // namespace optape
