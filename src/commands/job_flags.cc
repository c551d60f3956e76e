#include "commands/job_flags.h"

#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <map>

#include "commands/standard_output.h"
#include "core/text.h"
#include "kernels/parallel.h"
#include "report/json.h"
#include "report/junit.h"
#include "report/text.h"

namespace optape {
namespace {

double parse_share(const std::string& text) {
  const bool has_sign = text.ends_with('%');
  double share =
      parse_real(text.substr(0, text.size() - (has_sign ? 1 : 0))).value_or(-1);
  if (has_sign || share > 1) share /= 100;
  if (!(share >= 0 && share <= 1)) {
    throw UsageError("--min-coverage {}: write a share such as 0.95 or 95%",
                     text);
  }
  return share;
}

}  // namespace

bool uses_color() {
  const char* refusal = std::getenv("NO_COLOR");
  return isatty(STDOUT_FILENO) != 0 && (refusal == nullptr || *refusal == '\0');
}

void declare_source(Flags& flags, std::string& source) {
  flags.add("SOURCE", "PATH", source, kSourceHelp);
}

void name_source(Results& results, const std::string& path) {
  results.source = path;
  results.rerun = {"replay", path.starts_with('-') ? "./" + path : path};
}

void declare_selection(Flags& flags, CallSelection& selection) {
  flags.add("--op", "GLOB", selection.operators, "Only these operators");
  flags.add_list("--call", "ID", selection.ids, "Only these calls");
  flags.add("--shard", "I/N", selection.shard,
            "Only part I of N, counted from 0; the parts are alike in cost");
}

void JobFlags::declare(Flags& flags) {
  declare_selection(flags, selection);
  declare_output(flags);
  declare_gate(flags);
  declare_judging(flags);
}

void JobFlags::declare_gate(Flags& flags) {
  flags.add_list("--fail-on", "FINDINGS", fail_on_,
                 "Also exit 1 on suspect, unchecked, nan, inf or varying");
  flags.add("--min-coverage", "SHARE", min_coverage_,
            "Exit 1 unless this share of the calls, and of their work, is "
            "checked, as 0.95 or 95%");
}

void JobFlags::declare_output(Flags& flags) {
  flags.add_switch("--json", prints_json_,
                   "Print the results as one JSON object");
  flags.add("--junit", "FILE", junit_path_, "Also write JUnit XML");
}

void JobFlags::declare_judging(Flags& flags) {
  flags.add("--threads", "N", threads_.threads, "Use at most N threads");
  flags.add("--task_topology_cpu_ids", "LIST", threads_.cpu_ids,
            "A thread on each of these CPUs, as 0,2,4");
  flags.add("--task_topology_group_count", "N", threads_.group_count,
            "So many threads, not pinned");
  flags.add("--task_topology_mode", "MODE", threads_.mode,
            "physical_cores: a thread on each core; the next three imply it");
  flags.add("--task_topology_nodes", "NODES", threads_.nodes,
            "NUMA nodes: current (default), all, or a list");
  flags.add("--task_topology_max_group_count", "N", threads_.max_group_count,
            "At most so many cores of a node (default 64)");
  flags.add("--task_topology_performance_level", "LEVEL",
            threads_.performance_level, "any, low or high");
  flags.add("--task_worker_stack_size", "BYTES", threads_.stack_size,
            "Of each worker thread");
  flags.add_switch("--dump_task_topologies", dumps_topology_,
                   "Print the threads that these flags give, and exit");
  flags.add("--bind", "OPERATOR=REFERENCE", judging.bindings,
            "Judge a custom operator as a core op or by package.function; "
            "attributes may follow as ,NAME=VALUE");
  flags.add_list("--numerics", "SETTINGS", judging.numerics,
                 "Allow for " + join(Numerics{~0U}.names(), ", "));
  flags.add("--allow-import", "MODULE", judging.worker.allowed_imports,
            "Import a module in the PyTorch worker, to replay its operators");
  flags.add(
      "--timeout", "SECONDS", judging.worker.timeout_seconds,
      fmt::format("How long a worker may take over one call (default {:g})",
                  judging.worker.timeout_seconds));
}

void JobFlags::declare_tile(Flags& flags) {
  flags.add("--tile", "M,N,K", judging.tile,
            "Tile sizes of the cpu engine's products; 0 is the default");
}

void JobFlags::start() {
  const std::map<std::string, bool*> switches = {
      {"suspect", &gate_.fail_on_suspect},
      {"unchecked", &gate_.fail_on_unchecked},
      {"nan", &gate_.fail_on_nan},
      {"inf", &gate_.fail_on_infinity},
      {"varying", &gate_.fail_on_varying}};
  for (const std::string& finding : fail_on_) {
    if (!switches.contains(finding))
      throw UsageError(
          "--fail-on {}: choose from suspect, unchecked, nan, inf and varying",
          finding);
    *switches.at(finding) = true;
  }
  if (!min_coverage_.empty()) gate_.min_coverage = parse_share(min_coverage_);
  judging.diagnoses_every_failure = !selection.ids.empty();
  // `run` has to refuse these before the program starts, not after.
  const Verifier checks_the_judging_flags(judging);
  selection.validate();
  set_threads(plan_threads(threads_));
  if (dumps_topology_) {
    fmt::print("{}", describe_threads(thread_plan()));
    throw Answered();
  }
}

Progress JobFlags::progress() {
  if (isatty(STDERR_FILENO) == 0) return {};
  using Clock = std::chrono::steady_clock;
  return [start = Clock::now(), shown = std::string()](int64_t done,
                                                       int64_t total) mutable {
    const double seconds =
        std::chrono::duration<double>(Clock::now() - start).count();
    std::string line =
        fmt::format("{}% of {}", 100 * done / std::max<int64_t>(total, 1),
                    counted(total, "call"));
    if (seconds > 1 && done > 0) {
      const double left = seconds * static_cast<double>(total - done) /
                          static_cast<double>(done);
      line += left < 100 ? fmt::format(", about {:.0f} s left", left)
                         : fmt::format(", about {:.0f} min left", left / 60);
    }
    if (line != std::exchange(shown, line))
      fmt::print(stderr, "\roptape: {}\x1b[K", line);
  };
}

void JobFlags::end_progress() {
  if (progress()) fmt::print(stderr, "\r\x1b[K");
}

void JobFlags::write_junit(const Results& results) const {
  if (!junit_path_.empty())
    write_file(junit_path_, results_as_junit(results, gate_));
}

void JobFlags::complete(Results& results) const {
  end_progress();
  // That is for `merge` to say: a shard may well have nothing to check.
  if (!results.shard) gate_.note_coverage(results);
}

int JobFlags::deliver(const Results& results, const std::string& trace_text,
                      const std::string& trace_json) const {
  return deliver_text(
      results, prints_json_
                   ? results_as_json(results, trace_json)
                   : trace_text + results_as_text(results, uses_color()));
}

int JobFlags::deliver_text(const Results& results,
                           const std::string& text) const {
  fmt::print("{}", text);
  flush_output();
  write_junit(results);
  return gate_.accepts(results) ? 0 : 1;
}

}  // namespace optape
