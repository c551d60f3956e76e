#include "report/json_reader.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/error.h"
#include "core/text.h"

namespace optape {
namespace {

template <typename Enum>
Enum named(const Json& name, Enum last) {
  for (int i = 0; i <= static_cast<int>(last); ++i) {
    if (name_of(static_cast<Enum>(i)) ==
        (name.is_null() ? "" : name.get<std::string>()))
      return static_cast<Enum>(i);
  }
  throw Error("{} is no known name", dump(name));
}

double real_of(const Json& json) {
  if (json.is_null()) return 0;
  return json.is_string() ? parse_real(json.get<std::string>()).value_or(0)
                          : json.get<double>();
}

Mismatch mismatch_of(const Json& json) {
  Mismatch mismatch{json.at("output"),
                    json.at("shape"),
                    json.at("outside"),
                    json.at("first"),
                    json.at("last"),
                    json.at("index"),
                    real_of(json.at("actual")),
                    real_of(json.at("expected")),
                    "",
                    "",
                    real_of(json.at("budget")),
                    real_of(json.at("ratio")),
                    {}};
  element_count(mismatch.shape);
  if (mismatch.first.size() != mismatch.shape.size() ||
      mismatch.last.size() != mismatch.shape.size())
    throw Error("a mismatch does not fit its shape");
  for (const Json& row : json.value("heat_map", Json::array())) {
    ++mismatch.heat_map.rows;
    mismatch.heat_map.columns = std::ssize(row);
    for (const Json& ratio : row)
      mismatch.heat_map.ratios.push_back(static_cast<float>(real_of(ratio)));
  }
  return mismatch;
}

std::optional<Judgement> judgement_of(const Json& json) {
  if (json.is_null()) return std::nullopt;
  Judgement judgement = Judgement::without_method(
      named(json.at("verdict"), Verdict::kFail), json.at("reason"));
  judgement.method = named(json.at("method"), Method::kGraph);
  judgement.undecided = json.at("undecided");
  judgement.faults = json.value("faults", Words());
  judgement.explained_by = json.value("explained_by", Words());
  if (json.contains("exceeds_hard_bound"))
    judgement.exceeds_hard_bound = json["exceeds_hard_bound"].get<bool>();
  if (json.contains("mismatch"))
    judgement.mismatch = mismatch_of(json["mismatch"]);
  return judgement;
}

void read_timing(const Json& json, CallResult& call) {
  call.group = {json.at("key"), json.at("engine"), json.at("count")};
  if (json.at("median_us").is_null()) return;
  const double median = 1e3 * real_of(json["median_us"]);
  call.timing = {.median_ns = median,
                 .spread = json.at("spread"),
                 .samples = json.at("samples"),
                 .is_stable = json.at("stable"),
                 .operations = real_of(json.at("gflops")) * median,
                 .bytes = real_of(json.at("gbps")) * median,
                 .baseline_ns = 1e3 * real_of(json.at("baseline_us")),
                 .min_ns = 1e3 * real_of(json.at("min_us"))};
  if (!json.at("change").is_null())
    call.timing->change = named(json["change"], Change::kSlower);
}

CallResult call_of(const Json& json) {
  CallResult call;
  call.position = json.value("position", int64_t{0});
  call.work = json.value("work", 1.0);
  call.id = json.at("id");
  call.op = json.at("op");
  call.signature = json.at("signature");
  call.origin = {{json.at("file"), json.at("line"), json.at("code"),
                  json.at("module"), json.at("backward")},
                 json.at("process"),
                 json.at("thread"),
                 std::nullopt,
                 json.at("step")};
  if (!json.at("rank").is_null())
    call.origin.rank = json["rank"].get<int64_t>();
  call.duration_ns = std::llround(1e3 * real_of(json.at("duration_us")));
  call.numerics = Numerics::parse(json.at("numerics"));
  call.assumptions = json.value("assumptions", Words());
  call.compile_id = json.value("compile_id", "");
  call.recorded =
      judgement_of(json.contains("replayed") ? json.at("recorded") : json);
  if (json.contains("replayed"))
    call.replayed = judgement_of(json["replayed"]).value();
  call.is_comparison = json.value("is_comparison", false);
  call.runs = json.value("runs", int64_t{0});
  call.distinct_results = json.value("distinct_results", int64_t{0});
  if (json.contains("key")) read_timing(json, call);
  if (json.contains("non_finite")) {
    const Json& found = json["non_finite"];
    call.non_finite = {named(found.at("cause"), NonFinite::Cause::kDiscarded),
                       found.at("value") == "nan", found.at("output"),
                       found.at("index"), found.at("count")};
  }
  return call;
}

void read_head(const Json& json, Results& results) {
  results.source = json.at("source");
  results.engine = json.value("engine", "");
  results.skipped = json.at("summary").at("skipped");
  if (json.contains("threads"))
    results.sampling = {json["threads"], json.at("cold")};
  if (!json.contains("shard")) return;
  const Json& shard = json["shard"];
  results.shard = {shard.at("index"), shard.at("count"), shard.at("plan")};
  if (results.shard->index < 0 || results.shard->index >= results.shard->count)
    throw Error("its shard is none of the job's");
  results.rerun = shard.at("rerun");
  results.judging_flags = shard.at("flags");
  results.carried_out = shard.at("carried_out");
  results.dropped = {
      json.value("dropped", int64_t{0}), shard.value("dropped_work", 0.0),
      json.value("not_kept", int64_t{0}), shard.value("not_kept_work", 0.0)};
  for (const Json& notice : json.at("notices"))
    results.notices.push_back({notice.at("failure"), notice.at("text"),
                               notice.value("excuse", false)});
  if (std::ssize(results.calls) != shard.at("calls"))
    throw Error("some of its calls are missing");
}

}  // namespace

Results read_results(const Path& file) {
  const std::string text = read_text(file);
  Results results;
  try {
    // Each call is let go as it is read, since a tree of them all is huge.
    bool is_in_calls = false;
    read_head(
        Json::parse(text,
                    [&](int depth, Json::parse_event_t event, Json& part) {
                      if (depth > 16) throw Error("it nests too deeply");
                      if (depth == 1 && event == Json::parse_event_t::key)
                        is_in_calls = part == "calls";
                      if (!is_in_calls || depth != 2 ||
                          event != Json::parse_event_t::object_end)
                        return true;
                      results.calls.push_back(call_of(part));
                      return false;
                    }),
        results);
  } catch (const std::exception& error) {
    throw Error("{} is not what a job prints with --json: {}", file.string(),
                trim(text).empty() ? "it is empty, as when the job was killed"
                                   : error.what());
  }
  return results;
}

}  // namespace optape
