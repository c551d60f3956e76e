#include "tools/compile_trace/pages/trace_report.h"

#include <algorithm>

#include "core/error.h"
#include "tools/compile_trace/assets.h"
#include "tools/compile_trace/pages/overview.h"
#include "tools/compile_trace/pages/rank_files.h"

namespace optape {
namespace {

// The events of all ranks in one file, which is begun at the first.
class MergedEvents {
 public:
  static constexpr const char* kName = "chromium_events.json";

  explicit MergedEvents(ReportFolder& report) : report_(report) {}

  void add(Json& event, int64_t rank) {
    event["pid"] = rank;
    const bool is_first = !file_;
    if (is_first) file_ = report_.open(kName);
    file_->add(is_first ? "[\n" : ",\n");
    file_->add(dump(event));
  }

  // Whether there were any.
  bool finish() {
    if (!file_) return false;
    file_->add("]\n");
    file_->flush();
    return true;
  }

 private:
  ReportFolder& report_;
  std::optional<Appender> file_;
};

LogFindings write_index(const std::string& name,
                        std::vector<const Trace*> traces,
                        const Contents& contents, const TraceOptions& options,
                        IndexPage page, ReportFolder& report) {
  const bool is_above_logs = name == "index.html" && !traces[0]->folder.empty();
  TraceSummary summary(std::move(traces));
  summary.is_export = options.is_export;
  page.headline = summary.headline();
  page.notices.insert(page.notices.end(), summary.notices.begin(),
                      summary.notices.end());
  page.overview =
      overview_html(summary, contents, is_above_logs, page.results != nullptr);
  page.overview_style = assets::trace_css;
  page.overview_script =
      std::string(assets::pages_js).append(assets::overview_js);
  report.write(name, index_as_html(page));
  return {summary.text(), "\"trace\":" + summary.json(), summary.notices};
}

}  // namespace

LogFindings write_trace_report(const std::vector<LogFile>& logs,
                               const TraceOptions& options, IndexPage page,
                               ReportFolder& report) {
  std::vector<Trace> traces;
  traces.reserve(logs.size());
  MergedEvents events(report);
  for (const LogFile& log : logs) {
    Trace& trace = traces.emplace_back();
    trace.source = log.path;
    trace.folder = log.folder;
    trace.rank = log.rank;
    Contents contents =
        write_log_pages(log, options, report, trace, [&](Json& event) {
          if (log.rank && !log.folder.empty() && !options.is_export)
            events.add(event, *log.rank);
        });
    if (log.folder.empty() && page.results == nullptr && trace.records == 0 &&
        trace.losses.counts[0] > 0 &&
        trace.losses.counts[0] == trace.losses.total() &&
        !trace.losses.is_truncated)
      throw Error(
          "{} is no log of torch.compile: no line starts as a record does",
          trace.source);
    if (log.folder.empty() && page.results == nullptr && trace.records == 0 &&
        trace.losses.total() == 0)
      throw Error("{} holds no record", trace.source);
    const bool has_losses =
        trace.losses.total() > 0 || trace.losses.is_truncated;
    if (options.is_strict && !options.is_export && has_losses)
      throw Error("{}: {}", trace.source, trace.losses.sentence());
    if (page.results != nullptr) trace.add_runs(*page.results);
    if (log.folder.empty())
      return write_index("index.html", {&trace}, contents, options,
                         std::move(page), report);
    report.write(log.folder + "/collectives_parity.json", parity_json(trace));
    contents.files.emplace_back("collectives_parity.json");
    write_index(log.folder + "/index.html", {&trace}, contents, options,
                {.source = trace.source,
                 .custom_header = page.custom_header,
                 .is_below_index = true},
                report);
  }
  if (page.results == nullptr &&
      std::ranges::count(traces, 0, &Trace::records) == std::ssize(traces))
    throw Error("none of the {} holds a record",
                counted(std::ssize(traces), "log"));
  Contents contents;
  contents.files = write_rank_files(traces, report);
  if (events.finish()) contents.files.emplace_back(MergedEvents::kName);
  std::vector<const Trace*> all;
  all.reserve(traces.size());
  for (const Trace& trace : traces) all.push_back(&trace);
  return write_index("index.html", all, contents, options, std::move(page),
                     report);
}

}  // namespace optape
