#include "capi/recorder/watch.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "core/infinity_trail.h"
#include "core/non_finite.h"

namespace optape {
namespace {

struct Watched {
  std::string op;
  Origin origin;
  InputFacts inputs;
  std::vector<uint64_t> read;
};

// An infinity that may yet be discarded.
struct Suspect {
  InfinityTrail trail;
  std::string reason;
  int64_t age = 0;
};

thread_local std::map<int64_t, Watched> watched;
thread_local std::deque<Suspect> suspects;

// Programs let these run into a pole or overflow on the side of a `where` that
// they do not take. Any other infinity stops the program at once.
bool may_be_meant(const std::string& op) {
  return std::ranges::any_of(
      std::array{"log*", "exp*", "div*", "reciprocal*", "rsqrt*", "xlogy*",
                 "atanh*", "erfinv*"},
      [&](const char* glob) { return operator_matches(glob, op); });
}

std::optional<std::string> follow_suspects(const Watched& call,
                                           const Outcome& outcome) {
  for (Suspect& suspect : suspects) {
    suspect.trail.follow(call.op, call.read, call.inputs.has_infinity, outcome);
    if (suspect.trail.has_taken_effect() ||
        (++suspect.age >= InfinityTrail::kLength &&
         !suspect.trail.is_discarded()))
      return end_watch();
  }
  while (!suspects.empty() && suspects.front().age >= InfinityTrail::kLength)
    suspects.pop_front();
  return std::nullopt;
}

}  // namespace

void watch_inputs(int64_t token, const Call& call) {
  if (token >= 0 && call.role == Role::kCompute)
    watched[token] = {call.op, call.origin, facts_of_inputs(call),
                      buffers_read(call)};
}

std::optional<std::string> watch_outputs(int64_t token, const Outcome& outcome,
                                         bool minds_infinity) {
  const auto entry = watched.extract(token);
  if (entry.empty()) return std::nullopt;
  const Watched& call = entry.mapped();
  if (std::optional<std::string> reason = follow_suspects(call, outcome))
    return reason;
  const std::optional<NonFinite> found =
      find_non_finite(outcome, [&] { return call.inputs; });
  if (!found || found->cause == NonFinite::Cause::kPassedOn ||
      (!found->is_nan && !minds_infinity))
    return std::nullopt;
  std::string reason =
      fmt::format("--stop-on stopped the program after {} at {}. {}", call.op,
                  place_of(call.origin), describe(*found));
  if (found->is_nan || !may_be_meant(call.op)) {
    suspects.clear();
    return reason;
  }
  suspects.push_back({InfinityTrail(outcome), std::move(reason)});
  return std::nullopt;
}

std::optional<std::string> end_watch() {
  for (const Suspect& suspect : std::exchange(suspects, {})) {
    if (!suspect.trail.is_discarded()) return suspect.reason;
  }
  return std::nullopt;
}

}  // namespace optape
