#include "jobs/diff/rewrite_findings.h"

#include <algorithm>

#include "jobs/diff/invariance.h"
#include "jobs/diff/lineage.h"
#include "jobs/diff/quantisation.h"

namespace optape {
namespace {

void set_token(Difference& found, const TokenPair& token) {
  found.token = token.position;
  found.sequence = token.batch_places[0];
}

}  // namespace

RewriteFindings::RewriteFindings(const Plan& plan, Diff& diff)
    : plan_(plan),
      diff_(diff),
      first_codes_{first_use_of_codes(*plan.outlines[0]),
                   first_use_of_codes(*plan.outlines[1])} {
  for (size_t i = 0; i < diff.modules.size(); ++i)
    modules_[diff.modules[i]] = i;
}

void RewriteFindings::add_drift(const std::string& module, double distance,
                                int64_t moment) {
  if (distance == 0) return;
  const auto [entry, is_new] =
      modules_.try_emplace(module, diff_.modules.size());
  if (is_new) diff_.modules.push_back(module);
  diff_.drifts.push_back({moment, distance, entry->second});
  largest_drift_ = std::max(largest_drift_, distance);
}

void RewriteFindings::note_wrong_call(size_t side, int64_t entry,
                                      int64_t moment) {
  wrong_calls_.at(side)[entry] = moment;
}

bool RewriteFindings::add_gap(int64_t number, const std::string& consequence,
                              int64_t moment) {
  if (!reported_gaps_.insert(number).second) return true;
  const Gap& gap = plan_.gaps[number];
  Difference found{Difference::Kind::kControlFlow, "", {}};
  found.moment = moment;
  for (const size_t side : {0, 1}) {
    if (gap.counts.at(side) > 0)
      found.calls.at(side) =
          CallResult::of(plan_.outlines.at(side)->call(gap.firsts.at(side)));
  }
  const size_t side = gap.counts[0] > 0 ? 0 : 1;
  found.reason =
      gap.counts.at(1 - side) == 0
          ? fmt::format("from here, only {} makes {}", "AB"[side],
                        counted(gap.counts.at(side), "call"))
          : fmt::format(
                "from here, A makes {} where B makes {}, starting with {}",
                counted(gap.counts[0], "call"), gap.counts[1],
                found.calls[1]->op);
  found.reason += consequence;
  const bool may_prepare = gap.counts.at(1 - side) == 0 &&
                           gap.firsts.at(side) < first_codes_.at(side);
  (may_prepare ? preparations_ : diff_.differences).push_back(std::move(found));
  return !may_prepare;
}

Difference RewriteFindings::difference_at(const Junction& junction,
                                          int64_t moment) const {
  Difference found{Difference::Kind::kWrongModule, "", {}};
  found.moment = moment;
  for (const size_t side : {0, 1}) {
    const Outline& outline = *plan_.outlines.at(side);
    const Shape& behind = junction.behind.at(side);
    const auto last =
        std::find_if(behind.rbegin(), behind.rend(),
                     [&](int64_t i) { return !outline.entries[i].is_copy; });
    const Spot& spot =
        side == plan_.reference ? junction.reference : junction.pieces[0].spot;
    const int64_t place =
        last != behind.rend() ? *last
        : spot.reader != kNothing
            ? spot.reader
            : std::max<int64_t>(outline.writes[spot.write].time - 1, 0);
    found.calls.at(side) = CallResult::of(outline.call(place));
  }
  // A gradient belongs to the module whose backward calls made it.
  const size_t maker = junction.behind[1].empty() ? 0 : 1;
  const std::string module = junction.module.empty()
                                 ? found.calls.at(maker)->origin.site.module
                                 : junction.module;
  for (std::optional<CallResult>& call : found.calls)
    call->origin.site.module = module;
  return found;
}

bool RewriteFindings::add_disagreement(const Junction& junction,
                                       const Meeting& meeting,
                                       Difference found) {
  std::optional<int64_t> cause;
  for (const size_t side : {0, 1}) {
    for (const int64_t entry : junction.behind.at(side)) {
      if (const auto wrong = wrong_calls_.at(side).find(entry);
          wrong != wrong_calls_.at(side).end())
        cause = std::min(cause.value_or(INT64_MAX), wrong->second);
    }
  }
  const Site& site = found.calls[1]->origin.site;
  const std::string reason = fmt::format(
      "{} is not what {}'s calls give on {}'s inputs: {}", junction.name,
      "AB"[plan_.reference], "BA"[plan_.reference], meeting.reason);
  if (site.module.empty()) {
    if (cause) return true;
    if (junction.gap != kNothing)
      return add_gap(junction.gap, ", and " + reason, found.moment);
    found.kind = Difference::Kind::kChangedInput;
  } else if (!reported_modules_.emplace(site.module, !site.backward.empty())
                  .second) {
    return true;
  }
  found.reason = reason;
  found.is_wrong = {false, true};
  if (meeting.token) set_token(found, *meeting.token);
  if (cause) {
    found.reason += ". A wrong kernel within it is listed next";
    found.moment = *cause - 1;
    found.do_inputs_agree = false;
  }
  diff_.differences.push_back(std::move(found));
  return true;
}

void RewriteFindings::add_variance(const Junction& junction,
                                   const Meeting& meeting, Difference found) {
  found.kind = Difference::Kind::kRounding;
  found.reason =
      fmt::format("{} {}", junction.name, describe(meeting.distance));
  if (junction.row_count > 0) {
    const Variance variance = first_variance(plan_, junction);
    set_token(found, variance.token);
    for (const size_t side : {0, 1}) {
      if (variance.calls.at(side) != kNothing)
        found.calls.at(side) = CallResult::of(
            plan_.outlines.at(side)->call(variance.calls.at(side)));
    }
    found.reason = "this operator is not batch-invariant: from equal inputs, " +
                   found.reason;
  }
  diff_.differences.push_back(std::move(found));
}

void RewriteFindings::add_loss(const std::string& module,
                               const Meeting& meeting) {
  auto loss =
      std::ranges::find(diff_.losses, module, &QuantisationLoss::module);
  if (loss == diff_.losses.end())
    loss = diff_.losses.insert(loss, {module, std::nullopt});
  loss->own = std::max(loss->own, meeting.loss);
  loss->total = std::max(loss->total, meeting.distance.relative);
}

void RewriteFindings::add_layer(const Junction& junction,
                                const Meeting& meeting) {
  constexpr size_t kMostTokens = 512;
  auto layer =
      std::ranges::find(diff_.layers, junction.module, &LayerDrift::module);
  if (layer == diff_.layers.end())
    layer = diff_.layers.insert(layer, {junction.module, {}});
  for (const double distance : meeting.row_distances) {
    if (layer->tokens.size() < kMostTokens) layer->tokens.push_back(distance);
  }
}

bool RewriteFindings::add_meeting(const Junction& junction,
                                  const Meeting& meeting, int64_t moment,
                                  bool has_parted) {
  if (junction.is_layer) add_layer(junction, meeting);
  if (junction.is_settled) return false;
  if (meeting.finding == Meeting::Finding::kAgrees) ++diff_.agreeing_values;
  if (meeting.finding == Meeting::Finding::kAgrees &&
      meeting.distance.is_identical)
    return false;
  Difference found = difference_at(junction, moment);
  const std::string module = found.calls[1]->origin.site.module;
  found.do_inputs_agree = !has_parted;
  const double allowance = rounding_allowance(
      diff_.rank_count > 0 ? 0 : 8 * largest_drift_, meeting.unit);
  add_drift(module, meeting.distance.relative, moment);
  if (meeting.finding == Meeting::Finding::kQuantised) {
    add_loss(module, meeting);
    if (!diff_.is_exact) return false;
  }
  if (meeting.ratio)
    diff_.ratios[module] = std::max(diff_.ratios[module], *meeting.ratio);
  if (meeting.finding == Meeting::Finding::kDisagrees)
    return add_disagreement(junction, meeting, std::move(found));
  if (meeting.finding == Meeting::Finding::kOtherData) {
    found.kind = Difference::Kind::kChangedInput;
    found.reason = "other weights or data: " + meeting.reason;
    found.do_inputs_agree = false;
  } else if (meeting.finding == Meeting::Finding::kDamaged) {
    found.kind = Difference::Kind::kIncomplete;
    found.reason = meeting.reason;
  } else if (meeting.finding == Meeting::Finding::kNoReference &&
             meeting.distance.relative > allowance) {
    found.kind = Difference::Kind::kUnexplained;
    found.reason =
        fmt::format("{} {}, which is more than rounding; {}", junction.name,
                    describe(meeting.distance), meeting.reason);
  } else if (diff_.is_exact && !has_parted && !meeting.distance.is_identical) {
    add_variance(junction, meeting, std::move(found));
    return true;
  } else {
    if (meeting.finding != Meeting::Finding::kAgrees && !meeting.loss &&
        undecided_++ == 0)
      first_undecided_ =
          fmt::format("{}{}: {}", junction.name,
                      module.empty() ? "" : ", in " + module, meeting.reason);
    return false;
  }
  diff_.differences.push_back(std::move(found));
  return true;
}

void RewriteFindings::finish() {
  if (diff_.losses.empty())
    std::ranges::move(preparations_, std::back_inserter(diff_.differences));
  if (plan_.pairs_rows)
    diff_.notices.push_back(
        {false, fmt::format("the shapes differ, so rows were paired: the runs "
                            "share {}, of {} in A and {} in B",
                            counted(plan_.shared_tokens, "token"),
                            plan_.token_counts[0], plan_.token_counts[1])});
  if (undecided_ > 0)
    diff_.notices.push_back(
        {false, fmt::format(
                    "{} of rewritten code could not be judged. The first is {}",
                    counted(undecided_, "value"), first_undecided_)});
}

}  // namespace optape
