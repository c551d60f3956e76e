#include "jobs/baseline.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/error.h"
#include "core/limits.h"
#include "core/text.h"

namespace optape {

Baseline::Baseline(const Path& file) : file_(file) {
  const std::string text = read_text(file);
  try {
    require_shallow_json(text);
    const Json json = Json::parse(text);
    sampling_.threads = json.at("threads");
    sampling_.is_cold = json.at("cold");
    for (const Json& call : json.at("calls")) {
      has_one_engine_ &= call.at("engine") == json["calls"][0].at("engine");
      if (call.at("median_us").is_null()) continue;
      entries_.push_back({call.at("key"), call.at("engine"),
                          1e3 * call.at("median_us").get<double>(),
                          call.at("spread")});
    }
  } catch (const std::exception& error) {
    throw Error("{} is not what `optape bench --json` prints:{}", file.string(),
                split_once(error.what(), ']').second);
  }
}

const Baseline::Entry* Baseline::find(const CallResult& call) const {
  // A baseline of one engine is what every engine is compared with.
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.key == call.group->key &&
           (has_one_engine_ || entry.engine == call.group->engine);
  });
  return found == entries_.end() ? nullptr : &*found;
}

void Baseline::compare(Results& results) const {
  // Runs of one program differ by more than the samples within a run show.
  constexpr double kLeastNoise = 0.05;
  bool has_match = false;
  for (CallResult& call : results.calls) {
    const Entry* entry = call.timing ? find(call) : nullptr;
    if (entry == nullptr || !(entry->median_ns > 0)) continue;
    has_match = true;
    Timing& timing = *call.timing;
    const double noise =
        1 + std::max(kLeastNoise, entry->spread + timing.spread);
    timing.baseline_ns = entry->median_ns;
    timing.change =
        timing.median_ns > entry->median_ns * noise   ? Change::kSlower
        : timing.median_ns * noise < entry->median_ns ? Change::kFaster
                                                      : Change::kWithinNoise;
  }
  if (!has_match)
    results.notices.push_back(
        {!results.shard, file_.string().append(kNoBaselineMatch)});
  if (sampling_.threads != results.sampling->threads ||
      sampling_.is_cold != results.sampling->is_cold) {
    results.notices.push_back(
        {false,
         fmt::format("{} was measured on {}, with {} caches", file_.string(),
                     counted(sampling_.threads, "thread"),
                     sampling_.is_cold ? "cold" : "warm")});
  }
}

}  // namespace optape
