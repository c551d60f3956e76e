#pragma once

#include "tools/compile_trace/pages/pages.h"

namespace optape {

// What keeps a program from being exported, from the records of draft_export.
class ExportProblems {
 public:
  struct Problem {
    Finding finding;
    std::string page;  // The body of one, for a problem with an expression.
  };

  ExportProblems(const RecordReader& reader, const StackWriter& stacks)
      : reader_(reader), stacks_(stacks) {}

  std::optional<Problem> add(const Record& record);

 private:
  struct Expression {
    std::string text;
    Frame place;
    std::vector<int64_t> arguments = {};
  };

  Problem with_expression(const Json& metadata, const std::string& reason,
                          const std::string& detail) const;
  std::string tree_html(int64_t node, std::set<int64_t>& seen, int depth) const;

  const RecordReader& reader_;
  const StackWriter& stacks_;
  std::map<int64_t, Expression> expressions_;
};

}  // namespace optape
