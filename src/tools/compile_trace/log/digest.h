#pragma once

#include "tools/compile_trace/log/log_reader.h"
#include "tools/compile_trace/log/reasons.h"

namespace optape {

// Boils a log's records down to a Trace, one at a time.
class Digest {
 public:
  Digest(Trace& trace, const RecordReader& reader)
      : trace_(trace), reader_(reader) {}

  void add(const Record& record);
  // The parsed payload of a chromium_event.
  void add_event(const Record& record, const Json& event);
  void finish();

 private:
  // What is known of a compile before its metrics arrive.
  struct Pending {
    size_t compile = 0;
    std::vector<size_t> breaks = {};
    std::optional<size_t> cause = {};  // The break that made this frame.
    Words recompile_reasons = {};
    std::vector<Phase> open_phases = {};
    double last_event_us = 0;
  };

  Pending& pending(const CompileId& id);
  Compile& compile(const CompileId& id);
  GraphFacts& graph(const CompileId& id);
  size_t add_finding(const std::string& kind, const CompileId& id,
                     Explanation explanation, double seconds);
  void add_artifact(const Record& record);
  void add_metrics(const Record& record);
  void add_failure(const Record& record, double seconds);
  void add_start(const Record& record);
  std::optional<size_t> last_break_in(const Frame& function) const;
  bool charge_to_break(size_t cause, const Frame& function, double seconds);

  Trace& trace_;
  const RecordReader& reader_;
  std::map<std::string, Pending> pending_;
  std::map<std::string, size_t> graphs_;
  // By file and function: the last finding that had it on its stack.
  std::map<std::pair<std::string, std::string>, size_t> last_breaks_;
};

}  // namespace optape
