#include "report/diff.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "report/assets.h"
#include "report/drift.h"
#include "report/json.h"
#include "report/losses.h"
#include "report/module_views.h"
#include "report/template.h"
#include "report/text.h"
#include "report/wording.h"

namespace optape {
namespace {

using Kind = Difference::Kind;

std::string label_of(const Difference& difference) {
  return replace_all(name_of(difference.kind), "_", " ");
}

std::string ids_of(const Difference& difference) {
  Words ids;
  for (const size_t side : {0, 1}) {
    if (const std::optional<CallResult>& call = difference.calls.at(side))
      ids.push_back(fmt::format("{} {}", "AB"[side], call -> id));
  }
  return join(ids, ", ");
}

int64_t count_of(const Diff& diff, Kind kind) {
  return std::ranges::count(diff.differences, kind, &Difference::kind);
}

std::string token_of(const Difference& difference) {
  if (!difference.token) return {};
  return fmt::format(", at token {}{}", *difference.token,
                     difference.sequence > 0
                         ? fmt::format(" of sequence {}", difference.sequence)
                         : "");
}

std::string shares_of(const Diff& diff) {
  return fmt::format("{}% of the work of A and {}% of B",
                     percent_rounded_down(diff.compared_share(0)),
                     percent_rounded_down(diff.compared_share(1)));
}

// A module is named by its path, and any other finding by its call.
std::string subject_of(const Difference& difference) {
  const CallResult& call = difference.call();
  return difference.kind == Kind::kWrongModule ? call.origin.site.module
                                               : call.op;
}

std::string headline_of(const Diff& diff) {
  if (const Shape ranks = diff.departing_ranks(); !ranks.empty())
    return fmt::format(
        "Rank {} departs from the others, first by {} at {} ({}){}", ranks[0],
        label_of(diff.differences[0]), diff.differences[0].call().op,
        diff.differences[0].call().id,
        ranks.size() > 1
            ? fmt::format("; so do {}",
                          to_string(slice(ranks, 1, std::ssize(ranks))))
            : "");
  if (diff.rank_count > 0 && diff.agrees())
    return fmt::format("None of the {} ranks departs from the others",
                       diff.rank_count);
  if (const Difference* first = diff.first_divergence()) {
    if (first->kind == Kind::kReplicasPart)
      return fmt::format("The replicas of {} part in step {}",
                         first->call().origin.site.module,
                         first->call().origin.step);
    if (first->kind == Kind::kWrongModule)
      return fmt::format(
          "The runs diverge in {}{}{}", first->call().origin.site.module,
          first->call().origin.site.backward.empty() ? ""
                                                     : ", in its backward pass",
          token_of(*first));
    return fmt::format("The runs diverge at {} ({}){}", first->call().op,
                       ids_of(*first), token_of(*first));
  }
  if (!diff.differences.empty())
    return fmt::format("The runs differ, first by {} at {} ({})",
                       label_of(diff.differences[0]),
                       diff.differences[0].call().op,
                       ids_of(diff.differences[0]));
  if (!diff.agrees()) return "The runs cannot be said to agree";
  const std::string scope =
      std::min(diff.compared_share(0), diff.compared_share(1)) < 0.99
          ? " in what was compared, which is " + shares_of(diff)
          : "";
  if (!diff.losses.empty())
    return fmt::format(
        "The runs differ by the quantising of {}, and have no culprit{}",
        counted(std::ssize(diff.losses), "module"), scope);
  if (diff.rounded + diff.suspect == 0 && diff.drifts.empty())
    return "The runs are identical" +
           (scope.empty() ? " in every value that was compared" : scope);
  return fmt::format(
      "The runs agree up to rounding{}: there is drift, and no culprit", scope);
}

std::string counts_of(const Diff& diff) {
  return fmt::format(
      "Pairs of calls: {} identical, {} that differ and both pass, {} suspect, "
      "{} unchecked. Unpaired: {} in A, {} in B. Wrong kernels: {}.\n"
      "Compared {}.{}",
      diff.identical, diff.rounded, diff.suspect, diff.unchecked,
      diff.unpaired[0], diff.unpaired[1], count_of(diff, Kind::kWrongKernel),
      shares_of(diff),
      diff.agreeing_values + count_of(diff, Kind::kWrongModule) == 0
          ? ""
          : fmt::format(
                " Values of rewritten code that agree: {}. Wrong modules: {}.",
                diff.agreeing_values, count_of(diff, Kind::kWrongModule)));
}

Words lines_of(const Difference& difference) {
  Words lines = {difference.reason};
  if (difference.token)
    lines.push_back("it parts first" + token_of(difference).substr(1));
  if (difference.call().recorded && (difference.kind == Kind::kWrongKernel ||
                                     difference.kind == Kind::kIncomplete ||
                                     difference.kind == Kind::kUnexplained))
    append(lines, findings(difference.call()));
  return lines;
}

Json difference_json(const Difference& difference) {
  const CallResult& call = difference.call();
  const auto id = [&](size_t side) {
    return difference.calls.at(side) ? Json(difference.calls.at(side)->id)
                                     : Json();
  };
  const auto judgement = [&](size_t side) {
    const std::optional<CallResult>& own = difference.calls.at(side);
    return own && own->recorded ? Json::parse(judgement_as_json(*own)) : Json();
  };
  const auto [a, b] = difference.is_wrong;
  Json json = {
      {"id", call.id},
      {"id_a", id(0)},
      {"id_b", id(1)},
      {"op", call.op},
      {"kind", name_of(difference.kind)},
      {"verdict", difference.kind == Kind::kIncomplete ? "incomplete" : "fail"},
      {"method",
       difference.kind == Kind::kWrongKernel ? name_of(call.judgement().method)
       : difference.kind == Kind::kWrongModule ? name_of(Method::kGraph)
                                               : "exact"},
      {"wrong", a || b ? Json(a == b ? "both"
                              : a    ? "a"
                                     : "b")
                       : Json()},
      {"reason", difference.reason},
      {"signature", call.signature}};
  json.update(to_json(call.origin));
  if (difference.token)
    json.update(
        {{"token", *difference.token}, {"sequence", difference.sequence}});
  json.update({{"a", judgement(0)}, {"b", judgement(1)}});
  return json;
}

}  // namespace

std::string diff_as_text(const Diff& diff) {
  const auto most_shown = [](Kind kind) {
    return kind == Kind::kWrongKernel ? 50 : 10;
  };
  std::string text =
      printable(headline_of(diff)) + ".\n" + counts_of(diff) + "\n";
  if (const std::vector<ModuleDrift> modules = drift_by_module(diff);
      !modules.empty()) {
    const ModuleDrift& most =
        *std::ranges::max_element(modules, {}, &ModuleDrift::largest);
    text += printable(fmt::format(
                "Outputs lie up to {:.2g} of their norm apart{}.", most.largest,
                most.module.empty() ? "" : ", in " + most.module)) +
            "\n";
  }
  text += losses_as_text(diff) + notices_as_text(diff.notices);
  std::map<Kind, int64_t> counts;
  for (const Difference& difference : diff.differences) {
    if (++counts[difference.kind] > most_shown(difference.kind)) continue;
    const CallResult& call = difference.call();
    text += "\n" +
            printable(fmt::format(
                "{}: {} {} ({})", label_of(difference), subject_of(difference),
                difference.kind == Kind::kWrongModule ? "up to " + call.op
                                                      : call.signature,
                ids_of(difference))) +
            "\n";
    const auto add = [&](const char* indent, const std::string& line) {
      if (!line.empty()) text += indent + printable(line) + "\n";
    };
    add("  at ", place_of(call.origin));
    add("     ", call.origin.site.code);
    for (const std::string& line : lines_of(difference)) add("  ", line);
  }
  for (const auto& [kind, count] : counts) {
    if (count > most_shown(kind))
      text += fmt::format("\nThere are {} of {} in all; --json lists them.\n",
                          count, name_of(kind));
  }
  return text;
}

std::string diff_as_json(const Diff& diff) {
  const int64_t incomplete = count_of(diff, Kind::kIncomplete);
  const Difference* first = diff.first_divergence();
  Json json = {
      {"summary",
       {{"pass", diff.identical + diff.rounded + diff.agreeing_values},
        {"fail", std::ssize(diff.differences) - incomplete},
        {"suspect", diff.suspect},
        {"unchecked", diff.unchecked},
        {"incomplete", incomplete},
        {"error", 0},
        {"skipped", diff.unpaired[0] + diff.unpaired[1]}}},
      {"a", diff.sources[0]},
      {"b", diff.sources[1]},
      {"agree", diff.agrees()},
      {"compared",
       {{"a", diff.compared_share(0)}, {"b", diff.compared_share(1)}}},
      {"identical", diff.identical},
      {"first_divergence", first != nullptr ? difference_json(*first) : Json()},
      {"culprits", Json::array()},
      {"notices", notices_json(diff.notices)},
      {"drift", Json::array()},
      {"calls", Json::array()}};
  if (diff.rank_count > 0) json["departing_ranks"] = diff.departing_ranks();
  for (const ModuleDrift& module : drift_by_module(diff))
    json["drift"].push_back({{"module", module.module},
                             {"calls", module.calls},
                             {"largest", module.largest}});
  for (const QuantisationLoss& loss : diff.losses)
    json["quantisation_loss"].push_back(
        {{"module", loss.module},
         {"own", loss.own ? Json(*loss.own) : Json()},
         {"total", loss.total}});
  for (const Difference& difference : diff.differences) {
    json["calls"].push_back(difference_json(difference));
    if (difference.kind == Kind::kWrongKernel)
      json["culprits"].push_back(json["calls"].back());
  }
  return dump(json) + "\n";
}

std::string diff_as_html(const Diff& diff) {
  constexpr size_t kOpenCards = 2;
  constexpr size_t kMostCards = 200;
  Json page = {
      {"style", assets::report_css},   {"a", diff.sources[0]},
      {"b", diff.sources[1]},          {"headline", headline_of(diff)},
      {"counts", counts_of(diff)},     {"notices", notices_json(diff.notices)},
      {"plot", drift_svg(diff)},       {"tree", module_tree(diff)},
      {"tokens", token_map_svg(diff)}, {"losses", loss_svg(diff)}};
  for (size_t i = 0; i < std::min(diff.differences.size(), kMostCards); ++i) {
    const Difference& difference = diff.differences[i];
    const CallResult& call = difference.call();
    page["cards"].push_back(
        {{"tone", difference.kind == Kind::kWrongKernel ||
                          difference.kind == Kind::kWrongModule
                      ? "fail"
                      : "suspect"},
         {"folded",
          i == kOpenCards
              ? Json(std::min(diff.differences.size(), kMostCards) - i)
              : Json()},
         {"label", label_of(difference)},
         {"op", subject_of(difference)},
         {"ids", ids_of(difference)},
         {"signature", call.signature},
         {"place", place_of(call.origin)},
         {"code", call.origin.site.code},
         {"lines", lines_of(difference)}});
  }
  page["has_folded_cards"] = diff.differences.size() > kOpenCards;
  if (diff.differences.size() > kMostCards)
    page["more"] = diff.differences.size() - kMostCards;
  return render(assets::diff_html, page);
}

Results diff_as_results(const Diff& diff) {
  Results results;
  results.source = diff.sources[0] + " against " + diff.sources[1];
  results.notices = diff.notices;
  for (const Difference& difference : diff.differences)
    results.calls.emplace_back(difference.call()).recorded =
        Judgement::without_method(Verdict::kFail,
                                  join(lines_of(difference), "; "));
  if (diff.agrees()) {
    CallResult& whole = results.calls.emplace_back();
    whole.op = "diff";
    whole.id = "the runs agree";
    whole.recorded = Judgement::without_method(Verdict::kPass, "");
  }
  return results;
}

}  // namespace optape
