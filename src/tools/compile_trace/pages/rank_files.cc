#include "tools/compile_trace/pages/rank_files.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "tools/compile_trace/log/ranks.h"

namespace optape {
namespace {

Json naming_event(const char* name, int64_t rank, std::optional<int64_t> row,
                  const char* key, const Json& value) {
  Json event = {
      {"name", name}, {"ph", "M"}, {"pid", rank}, {"args", {{key, value}}}};
  if (row) event["tid"] = *row;
  return event;
}

// Lays the graph's ops end to end.
void add_events(Json& events, int64_t rank, int64_t row,
                const std::string& graph, const std::vector<EstimatedOp>& ops) {
  double start = 0;
  for (const EstimatedOp& op : ops) {
    const double length = std::max(1.0, std::ceil(op.nanoseconds / 1e3));
    events.push_back(
        {{"name", op.name},
         {"ph", "X"},
         {"cat", "runtime"},
         {"ts", std::llround(start)},
         {"dur", std::llround(length)},
         {"pid", rank},
         {"tid", row},
         {"args",
          {{"graph", graph},
           {"rank", rank},
           {"runtime_ns", static_cast<int64_t>(op.nanoseconds)}}}});
    start += length;
  }
  events.push_back(
      naming_event("thread_name", rank, row, "name", "graph " + graph));
  events.push_back(
      naming_event("thread_sort_index", rank, row, "sort_index", row));
}

}  // namespace

std::string parity_json(const Trace& trace) {
  Json graphs = Json::array();
  for (const GraphFacts& graph : trace.graphs) {
    const Parity parity = parity_of(graph);
    if (parity.offset > 0 || parity.missing_waits > 0)
      graphs.push_back({{"graph", graph.id.directory()},
                        {"compile_id", graph.id.shown()},
                        {"offset", parity.offset},
                        {"missing_waits", parity.missing_waits}});
  }
  return dump({{"description",
                "Graphs whose code calls other collectives than were scheduled "
                "(offset), or waits for fewer than it calls (missing_waits)"},
               {"graphs", graphs}},
              2);
}

Words write_rank_files(const std::vector<Trace>& traces, ReportFolder& report) {
  Json schedules;
  Json estimates;
  Json events;
  std::map<std::string, int64_t> rows;
  for (const Trace& trace : traces) {
    if (!trace.rank) continue;
    const int64_t rank = *trace.rank;
    const size_t events_before = events.size();
    for (const GraphFacts& graph : trace.graphs) {
      const std::string name = graph.id.directory();
      if (graph.schedule && !graph.schedule->empty())
        schedules.push_back(
            {{"rank", rank}, {"graph", name}, {"ops", *graph.schedule}});
      if (!graph.estimates || graph.estimates->empty()) continue;
      Json ops;
      for (const EstimatedOp& op : *graph.estimates)
        ops.push_back(
            {{"name", op.name}, {"estimated_runtime_ns", op.nanoseconds}});
      estimates.push_back({{"rank", rank}, {"graph", name}, {"ops", ops}});
      add_events(events, rank,
                 rows.try_emplace(name, rows.size()).first->second, name,
                 *graph.estimates);
    }
    if (events.size() == events_before) continue;
    events.push_back(naming_event("process_name", rank, std::nullopt, "name",
                                  "Rank " + std::to_string(rank)));
    events.push_back(naming_event("process_sort_index", rank, std::nullopt,
                                  "sort_index", rank));
  }
  Words names;
  for (const auto& [name, json] :
       {std::pair{"collective_schedules.json", &schedules},
        {"runtime_estimations.json", &estimates},
        {"chromium_trace_with_runtime.json", &events}}) {
    if (json->empty()) continue;
    report.write(name, dump(*json, 2));
    names.emplace_back(name);
  }
  return names;
}

}  // namespace optape
