#pragma once

#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/file.h"

namespace optape {

// A candidate with its KernelBench task, or a solution with its definition.
struct Problem {
  std::string name;
  Json task;       // What the reference's worker is told.
  Json candidate;  // What the candidate's is told.
  // In a KernelBench run.
  int64_t level = 0;
  int64_t number = 0;
  int64_t sample = 0;

  bool is_definition() const { return task.contains("definition"); }
};

struct NamedText {
  std::string name;
  std::string text;
};

// A task that starts with a brace is a definition. Throws Error, which names
// the file and what it lacks.
Problem problem_of(const NamedText& candidate, const NamedText& task,
                   const NamedText& workloads);

// The candidates of a KernelBench run, with their tasks from a checkout.
std::vector<Problem> problems_in(const Path& run, const Path& tasks);

}  // namespace optape
