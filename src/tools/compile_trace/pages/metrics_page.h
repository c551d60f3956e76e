#pragma once

#include "tools/compile_trace/pages/pages.h"

namespace optape {

// Gathers what the metrics page of one compile shows beside its metrics.
class MetricsPage {
 public:
  // Whether records of this kind are rows of the page.
  static bool takes(const std::string& kind);

  void add(const Record& record, const RecordReader& reader,
           const StackWriter& stacks);
  std::string body(const Json& metrics, std::span<const Artifact> files) const;

  std::string stack;  // As HTML.

 private:
  std::map<std::string, HtmlTable> tables_;
};

// The rows that a record of metrics adds to failures_and_restarts.html.
void add_failures(Json& rows, const Record& record, const std::string& page);

// Nothing if the payload is no array of guards.
std::optional<std::string> guards_html(const Record& record,
                                       const RecordReader& reader,
                                       const StackWriter& stacks);

}  // namespace optape
