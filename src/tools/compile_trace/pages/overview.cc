#include "tools/compile_trace/pages/overview.h"

#include <fmt/core.h>

#include <algorithm>

#include "report/template.h"
#include "tools/compile_trace/assets.h"
#include "tools/compile_trace/pages/vllm_summary.h"

namespace optape {
namespace {

// The JSON has them all.
constexpr size_t kMostFindings = 2000;
constexpr size_t kMostRowsAboveLogs = 2000;

std::string anchor_of(const std::string& spelled) {
  return "compile-" + replace_all(replace_all(spelled, "/", "-"), "!", "a");
}

std::string percent(double part, double whole) {
  return fmt::format("{:.2f}", 100 * part / whole);
}

std::string bar_html(const std::vector<Stretch>& timeline, double whole) {
  Json stretches;
  for (const Stretch& stretch : timeline) {
    if (stretch.seconds < whole / 2000) continue;
    const auto phase = static_cast<size_t>(stretch.phase);
    stretches.push_back({{"phase", phase},
                         {"width", percent(stretch.seconds, whole)},
                         {"name", kPhaseNames.at(phase)},
                         {"time", duration_text(stretch.seconds)}});
  }
  return render(assets::bar_html, {{"stretches", stretches}});
}

double length_of(const Compile& compile) {
  double seconds = 0;
  for (const Stretch& stretch : compile.timeline) seconds += stretch.seconds;
  return seconds;
}

Json origin_of(const Compile& compile) {
  const Frame& frame = compile.compiled_at;
  if (frame.file.empty()) return {};
  return {{"at", printable(place_text(frame))},
          {"code", printable(frame.code)}};
}

class Overview {
 public:
  Overview(const TraceSummary& summary, const Contents& contents,
           bool is_above_logs, bool has_calls)
      : summary_(summary),
        contents_(contents),
        is_above_logs_(is_above_logs),
        has_calls_(has_calls) {
    for (const Listing& listing : contents.listings)
      listings_[listing.id.spelled()].push_back(&listing);
    for (const Trace* trace : summary.traces) {
      double total = 0;
      for (const Compile& compile : trace->compiles) {
        statuses_[compile.id.spelled()] = compile.status();
        longest_compile_ = std::max(longest_compile_, length_of(compile));
        total += length_of(compile);
        has_runs_ |= compile.runs.count > 0;
      }
      longest_log_ = std::max(longest_log_, total);
    }
  }

  std::string html() const {
    const StackTree::Label label = [&](const CompileId& id) {
      const auto status = statuses_.find(id.spelled());
      if (status == statuses_.end()) return Json();
      return Json{{"status", status->second},
                  {"anchor", anchor_of(id.spelled())},
                  {"id", id.shown()}};
    };
    const bool has_graphs =
        std::ranges::any_of(contents_.listings, [](const Listing& listing) {
          return std::ranges::any_of(
              listing.artifacts,
              [](const Artifact& one) { return !one.text.empty(); });
        });
    return render(
        assets::overview_html,
        {{"headline", has_calls_ ? summary_.headline() : ""},
         {"tiles", tiles()},
         {"has_timeline", longest_log_ > 0},
         {"lanes", lanes()},
         {"phases", phases()},
         {"ranks", is_above_logs_ ? ranks() : Json()},
         {"findings", findings()},
         {"vllm", is_above_logs_ ? ""
                                 : vllm_summary_html(*summary_.traces.front(),
                                                     contents_.listings)},
         {"has_graphs", has_graphs},
         {"has_compiles", summary_.compiles > 0},
         {"has_runs", has_runs_},
         {"compiles", compiles()},
         {"has_other_files", !files_of("-/-").empty()},
         {"other_files", files_of("-/-")},
         {"files", contents_.files},
         {"starts", contents_.starts.html(contents_.stacks, label)},
         {"strays", contents_.strays.html(contents_.stacks, label)}});
  }

 private:
  std::string page_of(const std::string& folder) const {
    return is_above_logs_ ? folder + "/index.html" : "";
  }

  Json tiles() const {
    Json all = Json::array();
    const auto add = [&](const std::string& value, const std::string& label,
                         const char* tone, const char* kind = "") {
      all.push_back(
          {{"value", value}, {"label", label}, {"tone", tone}, {"kind", kind}});
    };
    if (summary_.compiles == 0) return all;
    add(duration_text(summary_.seconds), "compiling", "plain");
    add(std::to_string(summary_.compiles), "compile ids", "plain");
    for (const auto& [kind, label] : {std::pair{"graph_break", "graph breaks"},
                                      {"recompile", "recompiles"},
                                      {"failure", "failures"}})
      add(std::to_string(summary_.count(kind)), label, kind, kind);
    const CacheCounts& cache = summary_.cache;
    add(fmt::format("{} / {} / {}", cache.hits, cache.misses, cache.bypasses),
        "cache hit / miss / bypass", "plain");
    return all;
  }

  Json lanes() const {
    Json all = Json::array();
    for (const Trace* trace : summary_.traces) {
      Json lane;
      for (const Compile& compile : trace->compiles) {
        const double length = length_of(compile);
        if (length <= longest_log_ / 5000) continue;
        const std::string id = compile.id.spelled();
        lane.push_back({{"url", page_of(trace->folder) + "#" + anchor_of(id)},
                        {"width", percent(length, longest_log_)},
                        {"bar", bar_html(compile.timeline, length)},
                        {"label", length > longest_log_ / 30 ? id : ""}});
      }
      all.push_back(
          {{"name", is_above_logs_ ? trace->folder : ""}, {"lane", lane}});
    }
    return all;
  }

  Json phases() const {
    std::array<double, kPhaseNames.size()> totals = {};
    for (const Trace* trace : summary_.traces) {
      for (const Compile& compile : trace->compiles) {
        for (const Stretch& stretch : compile.timeline)
          totals.at(static_cast<size_t>(stretch.phase)) += stretch.seconds;
      }
    }
    Json all = Json::array();
    for (size_t i = 0; i < totals.size(); ++i) {
      if (totals.at(i) > 0)
        all.push_back({{"number", i},
                       {"name", kPhaseNames.at(i)},
                       {"time", duration_text(totals.at(i))}});
    }
    return all;
  }

  Json ranks() const {
    Json json = {{"logs", Json::array()},
                 {"agreements", Json::array()},
                 {"withholds_gaps", summary_.ranks.withholds_gaps}};
    for (const Trace* trace : summary_.traces)
      json["logs"].push_back(trace->folder);
    for (const Agreement& agreement : summary_.ranks.agreements)
      json["agreements"].push_back({{"text", agreement_text(agreement)},
                                    {"diverges", agreement.diverges()}});
    HtmlTable gaps{"Estimated run times",
                   {"graph", "gap", "fastest", "slowest"}};
    for (const RuntimeGap& gap : summary_.ranks.gaps)
      gaps.rows.push_back(
          {gap.graph, fmt::format("{:.3f} ms", gap.slowest_ms - gap.fastest_ms),
           fmt::format("rank {}: {:.3f} ms", gap.fastest_rank, gap.fastest_ms),
           fmt::format("rank {}: {:.3f} ms", gap.slowest_rank,
                       gap.slowest_ms)});
    json["gaps"] = gaps.html();
    return json;
  }

  std::string findings() const {
    std::string html;
    const std::string& own = summary_.traces.front()->folder;
    for (size_t i = 0; i < std::min(summary_.findings.size(), kMostFindings);
         ++i) {
      const Finding& finding = summary_.findings[i];
      const std::string page =
          page_of(finding.logs.empty() ? own : finding.logs[0]);
      Json ids = Json::array();
      for (const std::string& id : finding.compile_ids) {
        if (statuses_.contains(id))
          ids.push_back({{"id", id}, {"url", page + "#" + anchor_of(id)}});
      }
      const size_t skipped = is_above_logs_ || own.empty() ? 0 : own.size() + 1;
      html += render(
          assets::finding_html,
          {{"kind", finding.kind},
           {"label", kind_text(finding)},
           {"reason", finding.reason},
           {"place", place_text(finding.place)},
           {"function", finding.place.function},
           {"code", finding.place.code},
           {"cost",
            finding.kind == "export" ? "" : duration_text(finding.seconds)},
           {"times", finding.count > 1 ? std::to_string(finding.count) : ""},
           {"logs", join(finding.logs, ", ")},
           {"detail", finding.detail},
           {"page",
            finding.page.empty() ? "" : url_of(finding.page.substr(skipped))},
           {"ids", ids}});
    }
    return html;
  }

  Json files_of(const std::string& spelled) const {
    const auto found = listings_.find(spelled);
    Json attempts;
    if (found == listings_.end()) return attempts;
    for (const Listing* listing : found->second) {
      if (!listing->artifacts.empty())
        attempts.push_back({{"id", listing->id.shown()},
                            {"list", artifacts_html(listing->artifacts, "")}});
    }
    return attempts;
  }

  std::string compiles() const {
    std::string html;
    size_t rows = 0;
    for (const Trace* trace : summary_.traces) {
      for (const Compile& compile : trace->compiles) {
        const Runs& runs = compile.runs;
        if (is_above_logs_ && ++rows > kMostRowsAboveLogs &&
            runs.verdict <= Verdict::kUnchecked)
          continue;
        const std::string anchor = anchor_of(compile.id.spelled());
        html += render(
            assets::compile_html,
            {{"anchor", is_above_logs_ ? "" : anchor},
             {"url",
              is_above_logs_ ? page_of(trace->folder) + "#" + anchor : ""},
             {"log", is_above_logs_ ? trace->folder : ""},
             {"id", compile.id.spelled()},
             {"status", compile.status()},
             {"function",
              replace_all(compile.function.function, "torch_dynamo_", "")},
             {"place", place_text(compile.function)},
             {"time", duration_text(compile.seconds)},
             {"bar", bar_html(compile.timeline, longest_compile_)},
             {"ops", compile.ops},
             {"guards", compile.guards},
             {"cache", compile.cache.result()},
             {"has_runs", has_runs_},
             {"site",
              Path(place_text(compile.compiled_at)).filename().string()},
             {"origin", origin_of(compile)},
             {"runs", runs.count > 0 ? std::to_string(runs.count) : "?"},
             {"runs_hint", runs.count > 0
                               ? ""
                               : "unknown: only Inductor's graphs are counted"},
             {"run_time", runs.count > 0 ? duration_text(runs.seconds) : ""},
             {"verdict", runs.verdict ? name_of(*runs.verdict) : ""},
             {"call", runs.call},
             {"files", files_of(compile.id.spelled())}});
      }
    }
    return html;
  }

  const TraceSummary& summary_;
  const Contents& contents_;
  bool is_above_logs_;
  bool has_calls_;
  bool has_runs_ = false;
  double longest_compile_ = 0;
  double longest_log_ = 0;
  std::map<std::string, std::vector<const Listing*>> listings_;
  std::map<std::string, std::string_view> statuses_;
};

}  // namespace

std::string overview_html(const TraceSummary& summary, const Contents& contents,
                          bool is_above_logs, bool has_calls) {
  return Overview(summary, contents, is_above_logs, has_calls).html();
}

}  // namespace optape
