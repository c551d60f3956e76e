#include "tools/compile_trace/log/ranks.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

namespace optape {
namespace {

constexpr std::string_view kNamespace = "c10d_functional.";
constexpr const char* kWait = "wait_tensor";

// The family of the operator whose name `text` starts with, or "".
std::string family_of(std::string_view text) {
  for (const char* family : {"all_reduce", "reduce_scatter", "all_gather",
                             "broadcast", "all_to_all", "reduce", kWait}) {
    if (text.starts_with(family)) return family;
  }
  return "";
}

// A rank without a signature is left out.
using Signature = std::function<std::optional<std::string>(const Trace&)>;

std::vector<Ranks> groups_by(const std::vector<const Trace*>& traces,
                             const Signature& signature) {
  std::vector<Ranks> groups;
  std::map<std::string, size_t> places;
  for (const Trace* trace : traces) {
    const std::optional<std::string> own = signature(*trace);
    if (!own) continue;
    const auto [place, is_new] = places.try_emplace(*own, groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(trace->rank.value_or(0));
  }
  return groups;
}

std::string compile_ids_of(const Trace& trace) {
  Words ids;
  for (const Compile& compile : trace.compiles)
    ids.push_back(compile.id.spelled());
  std::ranges::sort(ids);
  return join(ids, " ");
}

// The graphs in the order of their names, since compiles may be in any order.
std::map<std::string, const GraphFacts*> sorted_graphs(const Trace& trace) {
  std::map<std::string, const GraphFacts*> graphs;
  for (const GraphFacts& graph : trace.graphs)
    graphs[graph.id.directory()] = &graph;
  return graphs;
}

std::string schedule_of(const Trace& trace, const std::string& only_id = "") {
  std::string ops;
  for (const auto& [name, graph] : sorted_graphs(trace)) {
    if (graph->schedule && (only_id.empty() || graph->id.spelled() == only_id))
      ops += join(*graph->schedule, ",") + ";";
  }
  return ops;
}

std::string tensor_metadata_of(const Trace& trace) {
  std::string hashes;
  for (const auto& [name, graph] : sorted_graphs(trace)) {
    if (graph->estimates) hashes += fmt::format("{} ", graph->tensor_metadata);
  }
  return hashes;
}

std::string cache_result_of(const Trace& trace, const std::string& id) {
  for (const Compile& compile : trace.compiles) {
    if (compile.id.spelled() == id) return compile.cache.result();
  }
  return "";
}

// What `describe` says of each graph that ran, in order.
Signature in_execution_order(std::string (*describe)(const Trace&,
                                                     const std::string&)) {
  return [describe](const Trace& trace) -> std::optional<std::string> {
    if (!trace.execution_order) return std::nullopt;
    std::map<std::string, size_t> known;
    std::string steps;
    for (const std::string& id : *trace.execution_order) {
      const auto [entry, is_new] = known.try_emplace(id);
      if (is_new) entry->second = std::hash<std::string>()(describe(trace, id));
      steps += fmt::format("{} ", entry->second);
    }
    return steps;
  };
}

void add_gaps(const std::vector<const Trace*>& traces,
              RankComparison& comparison) {
  std::set<size_t> counts;
  std::map<std::string, RuntimeGap> gaps;
  for (const Trace* trace : traces) {
    size_t count = 0;
    for (const GraphFacts& graph : trace->graphs) {
      if (!graph.estimates) continue;
      ++count;
      double ms = 0;
      for (const EstimatedOp& op : *graph.estimates) ms += op.nanoseconds / 1e6;
      const int64_t rank = trace->rank.value_or(0);
      const RuntimeGap own{graph.id.directory(), rank, rank, ms, ms};
      RuntimeGap& gap = gaps.try_emplace(own.graph, own).first->second;
      if (ms < gap.fastest_ms)
        std::tie(gap.fastest_rank, gap.fastest_ms) = std::pair(rank, ms);
      if (ms >= gap.slowest_ms)
        std::tie(gap.slowest_rank, gap.slowest_ms) = std::pair(rank, ms);
    }
    if (count > 0) counts.insert(count);
  }
  comparison.withholds_gaps = counts.size() > 1;
  if (comparison.withholds_gaps) return;
  for (const auto& [name, gap] : gaps) comparison.gaps.push_back(gap);
}

}  // namespace

RankComparison compare_ranks(const std::vector<const Trace*>& traces) {
  RankComparison comparison;
  const auto compare = [&](const char* key, const char* topic,
                           const Signature& signature) {
    const auto count = std::ranges::count_if(traces, [&](const Trace* trace) {
      return signature(*trace).has_value();
    });
    const bool is_covered =
        std::ranges::any_of(traces, [&](const Trace* trace) {
          return !signature(*trace).value_or("").empty();
        });
    if (count > 1 && is_covered)
      comparison.agreements.push_back(
          {key, topic, groups_by(traces, signature)});
  };
  compare("compile_ids", "Compile ids", compile_ids_of);
  compare("cache", "Cache hits and misses",
          [](const Trace& trace) { return trace.cache_marks; });
  compare("collectives", "Collective schedules",
          [](const Trace& trace) { return schedule_of(trace); });
  compare("tensor_metadata", "Tensor shapes and estimates", tensor_metadata_of);
  compare("execution_order", "Graphs in execution order",
          in_execution_order(
              [](const Trace&, const std::string& id) { return id; }));
  compare("execution_schedules", "Schedules in execution order",
          in_execution_order(schedule_of));
  compare("execution_cache", "Cache results in execution order",
          in_execution_order(cache_result_of));
  add_gaps(traces, comparison);
  return comparison;
}

Parity parity_of(const GraphFacts& graph) {
  if (!graph.schedule) return {};
  std::map<std::string, int64_t> gaps = graph.collectives_in_code;
  Parity parity;
  for (const auto& [family, count] : gaps)
    parity.missing_waits += family == kWait ? -count : count;
  parity.missing_waits = std::max<int64_t>(parity.missing_waits, 0);
  for (const auto& [family, count] :
       collectives_in_code(join(*graph.schedule, "\n")))
    gaps[family] -= count;
  for (const auto& [family, gap] : gaps)
    parity.offset += family == kWait ? 0 : std::abs(gap);
  return parity;
}

std::map<std::string, int64_t> collectives_in_code(std::string_view code) {
  std::map<std::string, int64_t> counts;
  for (size_t at = code.find(kNamespace); at != std::string_view::npos;
       at = code.find(kNamespace, at + 1)) {
    const size_t start = code.rfind('\n', at) + 1;
    const std::string_view before = code.substr(start, at - start);
    const std::string family = family_of(code.substr(at + kNamespace.size()));
    // Assertions quote the operator that made a buffer.
    if (!family.empty() && before.find_first_of("#'\"") == std::string::npos &&
        before.find("//") == std::string::npos)
      ++counts[family];
  }
  return counts;
}

}  // namespace optape
