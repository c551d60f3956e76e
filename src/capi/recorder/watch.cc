#include "capi/recorder/watch.h"

#include <fmt/core.h>

#include <map>

#include "core/non_finite.h"

namespace optape {
namespace {

struct Watched {
  std::string op;
  Origin origin;
  InputFacts inputs;
};

thread_local std::map<int64_t, Watched> watched;

}  // namespace

void watch_inputs(int64_t token, const Call& call) {
  if (token >= 0 && call.role == Role::kCompute)
    watched[token] = {call.op, call.origin, facts_of_inputs(call)};
}

std::optional<std::string> watch_outputs(int64_t token, const Outcome& outcome,
                                         bool minds_infinity) {
  const auto entry = watched.extract(token);
  if (entry.empty()) return std::nullopt;
  const Watched& call = entry.mapped();
  const std::optional<NonFinite> found =
      find_non_finite(outcome, [&] { return call.inputs; });
  if (!found || found->cause == NonFinite::Cause::kPassedOn ||
      (!found->is_nan && !minds_infinity))
    return std::nullopt;
  return fmt::format("--stop-on stopped the program after {} at {}. {}",
                     call.op, place_of(call.origin), describe(*found));
}

}  // namespace optape
