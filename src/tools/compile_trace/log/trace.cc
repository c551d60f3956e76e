#include "tools/compile_trace/log/trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace optape {

void Losses::add(Loss loss, int64_t line) {
  if (line == std::exchange(last_line, line)) return;
  ++counts.at(static_cast<size_t>(loss));
  if (first_line == 0) first_line = line;
}

int64_t Losses::total() const {
  return std::reduce(counts.begin(), counts.end());
}

std::string Losses::sentence() const {
  Words parts;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (counts.at(i) > 0)
      parts.push_back(fmt::format("{}: {}", kLossNames.at(i), counts.at(i)));
  }
  if (parts.empty()) return is_truncated ? "the log is truncated" : "";
  return fmt::format("{}{} lost or damaged, the first at line {} ({})",
                     is_truncated ? "the log is truncated; " : "",
                     counted(total(), "record"), first_line, join(parts, ", "));
}

std::string CacheCounts::count(std::string_view name) {
  const auto counts = [&](std::string_view word, int64_t& counter) {
    const bool is_there = name.find(word) != std::string_view::npos;
    counter += is_there ? 1 : 0;
    return is_there;
  };
  if (counts("cache_miss", misses)) return "❌";
  if (counts("cache_hit", hits)) return "✅";
  return counts("cache_bypass", bypasses) ? "❓" : "";
}

std::string CacheCounts::result() const {
  if (misses > 0) return "miss";
  if (hits > 0) return "hit";
  return bypasses > 0 ? "bypass" : "";
}

CacheCounts& CacheCounts::operator+=(const CacheCounts& other) {
  hits += other.hits;
  misses += other.misses;
  bypasses += other.bypasses;
  return *this;
}

std::string_view Compile::status() const {
  if (has_failed) return "failed";
  // Compiled autograd only captures a graph, which another id compiles.
  if (!has_metrics) return id.frame ? "unfinished" : "ok";
  if (ops == 0) return "empty";
  return restarts > 0 ? "restarted" : "ok";
}

std::string CompileRange::label() const {
  return first == last ? fmt::format("size {}", first)
                       : fmt::format("sizes {} to {}", first, last);
}

double CompileRange::seconds() const {
  double sum = 0;
  for (const Piece& piece : pieces) sum += piece.seconds;
  return sum;
}

double Trace::seconds() const {
  double sum = 0;
  for (const Compile& compile : compiles) sum += compile.seconds;
  return sum;
}

void Trace::add_runs(const Results& results) {
  std::map<std::string, Runs*> by_id;
  for (Compile& compile : compiles) by_id[compile.id.spelled()] = &compile.runs;
  for (const CallResult& call : results.calls) {
    const auto found = by_id.find(call.compile_id);
    if (found == by_id.end() || !processes.contains(call.origin.process))
      continue;
    Runs& runs = *found->second;
    ++runs.count;
    runs.seconds += static_cast<double>(call.duration_ns) / 1e9;
    if (runs.verdict && *runs.verdict >= call.judgement().verdict) continue;
    runs.verdict = call.judgement().verdict;
    runs.call = call.id;
  }
}

void merge_and_rank(std::vector<Finding>& findings) {
  std::vector<Finding> merged;
  std::map<std::string, size_t> places;
  for (Finding& finding : findings) {
    const auto [place, is_new] = places.try_emplace(
        fmt::format("{}\n{}\n{}\n{}", finding.kind, finding.reason,
                    finding.place.file, finding.place.line),
        merged.size());
    if (is_new) {
      merged.push_back(std::move(finding));
      continue;
    }
    Finding& same = merged[place->second];
    same.seconds += finding.seconds;
    same.count += finding.count;
    for (const auto list : {&Finding::compile_ids, &Finding::logs}) {
      for (const std::string& word : finding.*list) {
        if (!contains(same.*list, word)) (same.*list).push_back(word);
      }
    }
  }
  std::ranges::stable_sort(merged, {}, [](const Finding& finding) {
    return std::pair(finding.kind != "failure", -finding.seconds);
  });
  findings = std::move(merged);
}

}  // namespace optape
