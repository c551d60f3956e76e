#include "report/json.h"

#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/text.h"
#include "report/wording.h"

namespace optape {
namespace {

Json mismatch_json(const Mismatch& mismatch) {
  return {{"output", mismatch.output},
          {"index", mismatch.index},
          {"actual", real_to_json(mismatch.actual)},
          {"expected", real_to_json(mismatch.expected)},
          {"budget", real_to_json(mismatch.budget)},
          {"ratio", real_to_json(mismatch.ratio)},
          {"outside", mismatch.outside},
          {"shape", mismatch.shape},
          {"first", mismatch.first},
          {"last", mismatch.last}};
}

Json judgement_json(const Judgement& judgement) {
  const bool has_method = judgement.method != Method::kNone;
  Json json = {
      {"verdict", name_of(judgement.verdict)},
      {"method", has_method ? Json(name_of(judgement.method)) : Json()},
      {"reason", judgement.reason},
      {"undecided", judgement.undecided}};
  if (!judgement.faults.empty()) json["faults"] = judgement.faults;
  if (judgement.mismatch) json["mismatch"] = mismatch_json(*judgement.mismatch);
  if (judgement.exceeds_hard_bound)
    json["exceeds_hard_bound"] = *judgement.exceeds_hard_bound;
  if (judgement.exceeds_hard_bound || !judgement.explained_by.empty())
    json["explained_by"] = judgement.explained_by;
  return json;
}

Json timing_json(const CallResult& call) {
  const Timing timing = call.timing.value_or(Timing());
  const auto when = [](bool is_known, const Json& value) {
    return is_known ? value : Json();
  };
  const bool is_timed = call.timing.has_value();
  return {{"engine", call.group->engine},
          {"key", call.group->key},
          {"count", call.group->size},
          {"median_us", when(is_timed, timing.median_ns / 1e3)},
          {"min_us", when(is_timed, timing.min_ns / 1e3)},
          {"spread", when(is_timed, timing.spread)},
          {"samples", timing.samples},
          {"stable", timing.is_stable},
          {"gflops",
           when(timing.operations > 0, timing.operations / timing.median_ns)},
          {"gbps", when(is_timed, timing.bytes / timing.median_ns)},
          {"share", when(is_timed, timing.share)},
          {"baseline_us",
           when(timing.change.has_value(), timing.baseline_ns / 1e3)},
          {"change", timing.change ? Json(name_of(*timing.change)) : Json()}};
}

Json call_json(const CallResult& call) {
  Json json = {{"id", call.id}, {"op", call.op}};
  json.update(judgement_json(call.judgement()));
  json["signature"] = call.signature;
  json.update(to_json(call.origin));
  json["duration_us"] = static_cast<double>(call.duration_ns) / 1e3;
  json["numerics"] = call.numerics.names();
  if (!call.assumptions.empty()) json["assumptions"] = call.assumptions;
  if (!call.compile_id.empty()) json["compile_id"] = call.compile_id;
  if (!call.probe.empty()) json["probe"] = call.probe;
  if (const std::optional<NonFinite>& found = call.non_finite)
    json["non_finite"] = {{"value", found->is_nan ? "nan" : "inf"},
                          {"cause", name_of(found->cause)},
                          {"output", found->output},
                          {"index", found->index},
                          {"count", found->count}};
  if (call.runs > 0)
    json.update({{"runs", call.runs},
                 {"distinct_results", call.distinct_results},
                 {"varies", call.distinct_results > 1}});
  if (call.group) json.update(timing_json(call));
  if (call.replayed) {
    json["recorded"] = call.recorded ? judgement_json(*call.recorded) : Json();
    json["replayed"] = judgement_json(*call.replayed);
    json["wrong"] =
        call.wrong_side().empty() ? Json() : Json(call.wrong_side());
  }
  return json;
}

// What `merge` needs beyond the usual keys.
void add_shard_keys(const CallResult& call, Json& json) {
  json["position"] = call.position;
  json["work"] = call.work;
  if (call.is_comparison) json["is_comparison"] = true;
  const Judgement& judgement = call.judgement();
  if (!judgement.mismatch) return;
  const HeatMap& map = judgement.mismatch->heat_map;
  Json& owner =
      !call.replayed
          ? json
          : json[&judgement == &*call.replayed ? "replayed" : "recorded"];
  for (int64_t i = 0; i < std::ssize(map.ratios); ++i)
    owner["mismatch"]["heat_map"][i / map.columns].push_back(
        map.ratios[i] == 0 ? Json(0) : real_to_json(map.ratios[i]));
}

}  // namespace

Json notices_json(const std::vector<Notice>& notices) {
  Json json = Json::array();
  for (const Notice& notice : notices) {
    json.push_back({{"failure", notice.is_failure}, {"text", notice.text}});
    if (notice.is_excuse) json.back()["excuse"] = true;
  }
  return json;
}

std::string results_as_json(const Results& results, const std::string& member) {
  Json summary;
  for (const Verdict verdict : kVerdicts) {
    summary[std::string(name_of(verdict))] = results.count(verdict);
  }
  summary["skipped"] = results.skipped;
  Json head = {{"summary", summary},
               {"coverage", results.coverage()},
               {"work_coverage", results.work_coverage()},
               {"dropped", results.dropped.calls},
               {"source", results.source},
               {"notices", notices_json(results.notices)}};
  if (results.dropped.passed > 0) head["not_kept"] = results.dropped.passed;
  if (results.time_coverage) head["time_coverage"] = *results.time_coverage;
  if (const CallResult* first = first_non_finite(results))
    head["first_non_finite"] = call_json(*first);
  if (const std::optional<Shard>& shard = results.shard)
    head["shard"] = {{"index", shard->index},
                     {"count", shard->count},
                     {"plan", shard->plan},
                     {"calls", results.calls.size()},
                     {"rerun", results.rerun},
                     {"flags", results.judging_flags},
                     {"carried_out", results.carried_out},
                     {"dropped_work", results.dropped.work},
                     {"not_kept_work", results.dropped.passed_work}};
  if (!results.engine.empty()) head["engine"] = results.engine;
  if (const std::optional<Sampling>& sampling = results.sampling) {
    head.update({{"threads", sampling->threads}, {"cold", sampling->is_cold}});
    if (sampling->ceilings)
      head["ceilings"] = {{"gflops", sampling->ceilings->gflops},
                          {"gbps", sampling->ceilings->gbps}};
  }
  // Written call by call, since a tree of them all would dwarf the text.
  std::string text = dump(head);
  text.back() = ',';
  if (!member.empty()) text += "\n" + member + ",";
  text += "\n\"calls\":[";
  for (const CallResult& call : results.calls) {
    text += &call == results.calls.data() ? "\n" : ",\n";
    Json json = call_json(call);
    if (call.judgement().verdict > Verdict::kUnchecked &&
        !results.rerun.empty())
      json["rerun"] = replay_command(results, call);
    if (results.shard) add_shard_keys(call, json);
    text += dump(json);
  }
  return text + "\n]}\n";
}

std::string judgement_as_json(const CallResult& call) {
  Json json = judgement_json(call.judgement());
  json["message"] = join(findings(call), "\n");
  return dump(json);
}

}  // namespace optape
