#pragma once

#include <string>
#include <vector>

#include "commands/command.h"
#include "jobs/selection.h"
#include "kernels/topology.h"
#include "verify/verifier.h"

namespace optape {

bool uses_color();

inline constexpr const char* kSourceHelp =
    "A tape, an output folder of `optape run`, a dump, a database, or a "
    "generated suite";

void declare_source(Flags& flags, std::string& source);
void name_source(Results& results, const std::string& path);
void declare_selection(Flags& flags, CallSelection& selection);

// The flags that every judging command shares, and what they do with results.
class JobFlags {
 public:
  void declare(Flags& flags);
  // Parts of that, for commands that need no more.
  void declare_output(Flags& flags);
  void declare_gate(Flags& flags);
  void declare_judging(Flags& flags);

  // For commands that run the cpu engine.
  void declare_tile(Flags& flags);

  // Applies --threads, and throws UsageError for any flag that is wrong.
  void start();

  CallSelection selection;
  JudgingOptions judging;

  int64_t threads() const { return threads_.threads; }
  void print_only_json() {
    prints_json_ = true;
    junit_path_.clear();
  }
  bool prints_json() const { return prints_json_; }

  // Shown on a terminal only.
  static Progress progress();
  static void end_progress();

  void write_junit(const Results& results) const;

  // Adds what the gate has to say.
  void complete(Results& results) const;
  // Prints completed results, and returns the exit status.
  int deliver(const Results& results, const std::string& trace_text = "",
              const std::string& trace_json = "") const;
  // The same, with this text in place of the usual one.
  int deliver_text(const Results& results, const std::string& text) const;

 private:
  bool prints_json_ = false;
  std::string junit_path_;
  ThreadOptions threads_;
  bool dumps_topology_ = false;
  std::vector<std::string> fail_on_;
  std::string min_coverage_;
  Gate gate_;
};

}  // namespace optape
