#include "tools/compile_trace/pages/summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "report/text.h"
#include "tools/compile_trace/pages/stacks.h"
#include "tools/compile_trace/pages/vllm_summary.h"

namespace optape {
namespace {

Json cache_json(const CacheCounts& cache) {
  return {{"hits", cache.hits},
          {"misses", cache.misses},
          {"bypasses", cache.bypasses}};
}

Json rank_json(const Trace& trace) {
  return trace.rank ? Json(*trace.rank) : Json();
}

Json finding_json(const Finding& finding) {
  return {{"kind", finding.kind},
          {"reason", finding.reason},
          {"file", finding.place.file},
          {"line", finding.place.line},
          {"function", finding.place.function},
          {"code", finding.place.code},
          {"compile_ids", finding.compile_ids},
          {"seconds", finding.seconds},
          {"count", finding.count},
          {"logs", finding.logs},
          {"detail", finding.detail}};
}

Json frame_json(const Frame& frame) {
  if (frame.file.empty()) return nullptr;
  return {{"file", frame.file}, {"line", frame.line}, {"code", frame.code}};
}

Json compile_json(const Trace& trace, const Compile& compile) {
  std::map<std::string, double> phases;
  for (const Stretch& stretch : compile.timeline)
    phases[kPhaseNames.at(static_cast<size_t>(stretch.phase))] +=
        stretch.seconds;
  const Runs& runs = compile.runs;
  return {{"compile_id", compile.id.spelled()},
          {"rank", rank_json(trace)},
          {"log", trace.folder},
          {"function", compile.function.function},
          {"file", compile.function.file},
          {"line", compile.function.line},
          {"status", compile.status()},
          {"seconds", compile.seconds},
          {"phases", phases},
          {"restarts", compile.restarts},
          {"ops", compile.ops},
          {"nodes", compile.nodes},
          {"guards", compile.guards},
          {"cache", cache_json(compile.cache)},
          {"compiled_at", frame_json(compile.compiled_at)},
          {"runs", runs.count > 0 ? Json(runs.count) : Json()},
          {"run_seconds", runs.count > 0 ? Json(runs.seconds) : Json()},
          {"verdict", runs.verdict ? Json(name_of(*runs.verdict)) : Json()}};
}

Json log_json(const Trace& trace) {
  Json losses = Json::object();
  for (size_t i = 0; i < kLossNames.size(); ++i)
    losses[kLossNames.at(i)] = trace.losses.counts.at(i);
  return {{"path", trace.source},
          {"folder", trace.folder},
          {"rank", rank_json(trace)},
          {"torch_version", trace.torch_version},
          {"records", trace.records},
          {"lost", trace.losses.total()},
          {"losses", losses},
          {"truncated", trace.losses.is_truncated},
          {"unknown_kinds", trace.unknown_kinds},
          {"vllm", vllm_summary_json(trace)}};
}

Json ranks_json(const RankComparison& ranks) {
  Json json = Json::object();
  for (const Agreement& agreement : ranks.agreements)
    json[agreement.key] = {{"diverges", agreement.diverges()},
                           {"groups", agreement.groups}};
  if (ranks.withholds_gaps) json["runtime"] = nullptr;
  for (const RuntimeGap& gap : ranks.gaps)
    json["runtime"].push_back({{"graph", gap.graph},
                               {"fastest_rank", gap.fastest_rank},
                               {"fastest_ms", gap.fastest_ms},
                               {"slowest_rank", gap.slowest_rank},
                               {"slowest_ms", gap.slowest_ms}});
  return json;
}

void add_notices(const Trace& trace, std::vector<Notice>& notices) {
  if (const std::string lost = trace.losses.sentence(); !lost.empty())
    notices.push_back({false, trace.source + ": " + lost});
  Words kinds;
  for (const auto& [kind, count] : trace.unknown_kinds)
    kinds.push_back(fmt::format("{} ({})", kind, count));
  if (!kinds.empty())
    notices.push_back(
        {false,
         fmt::format("{}: records of unknown kinds are kept in raw.jsonl: {}",
                     trace.source, join(kinds, ", "))});
}

}  // namespace

TraceSummary::TraceSummary(std::vector<const Trace*> all)
    : traces(std::move(all)) {
  std::vector<const Trace*> ranked;
  for (const Trace* trace : traces) {
    for (Finding finding : trace->findings) {
      if (traces.size() > 1) finding.logs = {trace->folder};
      findings.push_back(std::move(finding));
    }
    cache += trace->cache;
    seconds += trace->seconds();
    compiles += std::ssize(trace->compiles);
    add_notices(*trace, notices);
    if (trace->rank) ranked.push_back(trace);
  }
  merge_and_rank(findings);
  if (ranked.size() > 1) ranks = compare_ranks(ranked);
}

int64_t TraceSummary::count(std::string_view kind) const {
  return std::ranges::count(findings, kind, &Finding::kind);
}

std::string TraceSummary::headline() const {
  if (is_export || (compiles == 0 && count("export") > 0))
    return count("export") == 0
               ? "The export had no problem"
               : "The export has " + counted(count("export"), "problem");
  if (compiles == 0) return "The log has no compile id";
  Words parts;
  for (const auto& [kind, noun] : {std::pair{"failure", "failure"},
                                   {"graph_break", "graph break"},
                                   {"recompile", "recompile"},
                                   {"restart", "restart"}}) {
    if (count(kind) > 0) parts.push_back(counted(count(kind), noun));
  }
  std::string found = "No graph break or recompile";
  if (!parts.empty()) {
    found = parts.back();
    parts.pop_back();
  }
  return fmt::format("{}{}{} in {} of compiling", join(parts, ", "),
                     parts.empty() ? "" : " and ", found,
                     duration_text(seconds));
}

std::string TraceSummary::text() const {
  constexpr size_t kShown = 10;
  std::string text = headline() + ".\n";
  const auto add = [&](const std::string& line) {
    text.append(printable(line)).append("\n");
  };
  for (size_t i = 0; i < std::min(findings.size(), kShown); ++i) {
    const Finding& finding = findings[i];
    const std::string place = place_text(finding.place);
    add(fmt::format(
        "  {:>7}  {}{}{}: {}",
        finding.kind == "export" ? "" : duration_text(finding.seconds),
        kind_text(finding), place.empty() ? "" : " at ", place,
        finding.reason));
  }
  if (findings.size() > kShown)
    add(fmt::format("  and {} more", findings.size() - kShown));
  // Every rank compiles the same ranges.
  for (const std::string& line : vllm_summary_lines(*traces.front())) add(line);
  for (const Trace* trace : traces) {
    for (const Compile& compile : trace->compiles) {
      const Runs& runs = compile.runs;
      if (!runs.verdict || *runs.verdict <= Verdict::kUnchecked) continue;
      add(fmt::format("Compile id [{}] of {} at {}: {}, first in call {}",
                      compile.id.spelled(), compile.function.function,
                      place_text(compile.function), name_of(*runs.verdict),
                      runs.call));
    }
  }
  for (const Agreement& agreement : ranks.agreements) {
    if (agreement.diverges()) add(agreement_text(agreement));
  }
  return text;
}

std::string TraceSummary::json() const {
  Json all = {{"compile_seconds", seconds}, {"cache", cache_json(cache)},
              {"findings", Json::array()},  {"compiles", Json::array()},
              {"logs", Json::array()},      {"ranks", ranks_json(ranks)}};
  for (const Finding& finding : findings)
    all["findings"].push_back(finding_json(finding));
  for (const Trace* trace : traces) {
    all["logs"].push_back(log_json(*trace));
    for (const Compile& compile : trace->compiles)
      all["compiles"].push_back(compile_json(*trace, compile));
  }
  return dump(all);
}

std::string duration_text(double seconds) {
  if (seconds >= 99.5) return fmt::format("{:.0f} s", seconds);
  if (seconds >= 0.9995) return fmt::format("{:.1f} s", seconds);
  if (seconds >= 0.00095 || seconds == 0)
    return fmt::format("{:.0f} ms", seconds * 1e3);
  return fmt::format("{:.0f} µs", seconds * 1e6);
}

std::string agreement_text(const Agreement& agreement) {
  if (!agreement.diverges()) return agreement.topic + " agree across ranks";
  std::string text = agreement.topic + " diverge across ranks:";
  for (const Ranks& group : agreement.groups)
    text += fmt::format(" [{}]", fmt::join(group, ", "));
  return text;
}

std::string kind_text(const Finding& finding) {
  return replace_all(finding.kind, "_", " ");
}

}  // namespace optape
