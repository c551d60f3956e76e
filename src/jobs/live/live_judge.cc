#include "jobs/live/live_judge.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>

#include "kernels/parallel.h"
#include "tape/folder.h"

namespace optape {
namespace {

constexpr int64_t kCallsBefore = 8;

uint64_t kind_of(const Call& call) {
  const Site& site = call.origin.site;
  uint64_t kind = site.line;
  for (const std::string& part :
       {call.op, call.signature(), site.file, site.module})
    kind = checksum(bytes_of(part), kind);
  return kind;
}

// A damaged one may have been dropped as the tape was opened.
bool is_ready(const Call& call) {
  return !call.has_unconfirmed_inputs && (call.state == CallState::kReturned ||
                                          call.state == CallState::kThrew);
}

}  // namespace

LiveJudge::LiveJudge(Path tape, LiveOptions options)
    : tape_(std::move(tape)), options_(std::move(options)) {
  if (options_.keeps_only_failures) kept_.emplace(tape_, options_.max_size);
}

void LiveJudge::survey(const Tape& tape) {
  for (const Tape::Extent& extent : tape.extents()) {
    Stream& stream = streams_[extent.stream];
    // The writer may have been between two segments.
    if (extent.first_call < stream.extent.first_call) continue;
    const int64_t gone = std::min(extent.first_call - stream.extent.first_call,
                                  std::ssize(stream.entries));
    stream.entries.erase(stream.entries.begin(), stream.entries.begin() + gone);
    stream.extent = extent;
    for (int64_t number = extent.first_call + std::ssize(stream.entries);
         number < extent.end_call; ++number) {
      const Call call = tape.call(stream.index_of(number));
      Entry& entry = stream.entries.emplace_back();
      entry.computes = call.computes();
      entry.is_pending = call.state != CallState::kReturned || entry.computes;
      if (!entry.is_pending) continue;
      entry.kind = kind_of(call);
      entry.work = static_cast<float>(work_of(call));
    }
  }
}

std::vector<LiveJudge::Place> LiveJudge::pending_in_order() {
  constexpr size_t kMostKinds = 1 << 20;
  if (times_judged_.size() > kMostKinds) times_judged_.clear();
  std::unordered_map<uint64_t, int64_t> ahead;
  std::vector<std::pair<int64_t, Place>> ranked;
  for (auto& [number, stream] : streams_) {
    for (int64_t call = stream.extent.first_call; call < stream.extent.end_call;
         ++call) {
      const Entry& entry = stream.at(call);
      if (entry.is_pending)
        ranked.push_back(
            {times_judged_[entry.kind] + ahead[entry.kind]++, {&stream, call}});
    }
  }
  std::ranges::stable_sort(ranked, {}, &std::pair<int64_t, Place>::first);
  std::vector<Place> places;
  places.reserve(ranked.size());
  for (const auto& [rank, place] : ranked) places.push_back(place);
  return places;
}

void LiveJudge::judge_batch(const Tape& tape, const Collectives& collectives,
                            std::vector<std::pair<Place, Call>>& batch,
                            Found& found) {
  if (!verifier_ && !batch.empty()) verifier_.emplace(options_.judging());
  std::vector<CallResult> results(batch.size());
  parallel_for(std::ssize(batch), 1, [&](int64_t i, int64_t /*end*/) {
    Call call = batch[i].second;
    results[i] = verify_call(call, tape, collectives, *verifier_);
  });
  for (size_t i = 0; i < batch.size(); ++i) {
    const auto& [place, call] = batch[i];
    const Verdict verdict = results[i].judgement().verdict;
    Entry& entry = place.stream->at(place.call);
    ++times_judged_[entry.kind];
    // What it lacks may have been dropped, or not yet written by another rank.
    const bool may_change =
        verdict == Verdict::kIncomplete ||
        (verdict == Verdict::kUnchecked && call.role == Role::kCollective);
    if (may_change && !has_ended_) continue;
    entry.is_pending = false;
    entry.has_passed = verdict == Verdict::kPass;
    if (entry.has_passed && !entry.is_kept)
      not_kept_ += {-1, -entry.work, 1, entry.work};
    const std::optional<NonFinite>& non_finite = results[i].non_finite;
    if (!entry.has_passed || (non_finite && non_finite->is_origin()))
      found.emplace_back(place, std::move(results[i]));
  }
  batch.clear();
}

bool LiveJudge::judge_until(const Tape& tape,
                            const std::function<bool()>& is_over) {
  const Collectives collectives(tape);
  std::vector<std::pair<Place, Call>> batch;
  int64_t batch_elements = 0;
  Found found;
  bool is_through = true;
  for (const Place& place : pending_in_order()) {
    Call call = tape.call(place.stream->index_of(place.call));
    if (!has_ended_ && !is_ready(call)) continue;
    if (is_skipped(call) || !options_.selection.has(call.id, call.op)) {
      Entry& entry = place.stream->at(place.call);
      entry.is_pending = false;
      if (std::exchange(entry.computes, false) && !entry.is_kept)
        not_kept_ += {-1, -entry.work};
      continue;
    }
    const int64_t elements = element_total(call);
    if (batch.size() == kCallsPerBatch ||
        batch_elements + elements > kElementsPerBatch) {
      judge_batch(tape, collectives, batch, found);
      batch_elements = 0;
      is_through = !is_over();
      if (!is_through) break;
    }
    batch_elements += elements;
    batch.emplace_back(place, std::move(call));
  }
  judge_batch(tape, collectives, batch, found);
  std::ranges::sort(found, {}, [](const auto& one) {
    return one.first.stream->index_of(one.first.call);
  });
  for (auto& [place, result] : found) deal_with(tape, place, std::move(result));
  return is_through;
}

std::string LiveJudge::keep(const Tape& tape, const Place& place) {
  Stream& stream = *place.stream;
  std::string id;
  for (int64_t number =
           std::max(stream.extent.first_call, place.call - kCallsBefore);
       number <= place.call; ++number) {
    Entry& entry = stream.at(number);
    if (entry.is_kept) continue;
    Call call = tape.call(stream.index_of(number));
    // Its copy would lose the doubt, and could then be accused.
    if (call.has_unconfirmed_inputs && !entry.has_passed)
      withdraw_elements(call, "its inputs had not been confirmed");
    if (number < place.call && !has_ended_ && !is_ready(call)) continue;
    id = kept_->copy(std::move(call), stream.extent.stream);
    entry.is_kept = true;
    if (entry.has_passed) {
      not_kept_ += {0, 0, -1, -entry.work};
    } else if (entry.computes) {
      not_kept_ += {-1, -entry.work};
    }
  }
  return id;
}

void LiveJudge::deal_with(const Tape& tape, const Place& place,
                          CallResult result) {
  const bool has_failed = result.judgement().verdict == Verdict::kFail;
  if (kept_ && kept_->admits(result)) {
    result.id = keep(tape, place);
    const Call call = tape.call(place.stream->index_of(place.call));
    if (has_failed && call.role == Role::kCollective)
      kept_->note_failure(fmt::format("{} {} failed: {}", result.id, result.op,
                                      result.judgement().reason));
  }
  if (!has_failed || std::exchange(has_found_failure_, true) || has_ended_)
    return;
  options_.on_first_failure(result);
  if (options_.stops_at_failure)
    append_to_journal(
        tape_,
        {Event::kStopped, 0, 0,
         fmt::format("--stop-on stopped the program after {} failed at {}",
                     result.op, place_of(result.origin))});
}

void LiveJudge::count_all_calls(const Tape& tape, const Stream& stream) {
  not_kept_ += tape.dropped_from(stream.extent.stream);
  for (int64_t number = stream.extent.first_call;
       number < stream.extent.end_call; ++number) {
    const Call call = tape.call(stream.index_of(number));
    if (call.computes()) not_kept_ += {1, work_of(call)};
  }
}

// A data loader starts new workers for each epoch, and each has a stream.
void LiveJudge::retire_closed_streams(const Tape& tape) {
  if (streams_.size() < 2) return;
  std::erase_if(streams_, [&](const auto& numbered) {
    const Stream& stream = numbered.second;
    // The collectives of other ranks may still need it.
    if (numbered.first == streams_.begin()->first || !stream.extent.is_closed ||
        stream.extent.has_rank ||
        std::ranges::any_of(stream.entries, &Entry::is_pending))
      return false;
    count_all_calls(tape, stream);
    kept_->close(numbered.first);
    remove_segments(tape_, numbered.first);
    return true;
  });
}

void LiveJudge::follow(const std::stop_token& stop) {
  using std::chrono_literals::operator""ms;
  // The program comes first, and the judge's threads and workers inherit this.
  setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, 0) + 5);
  std::mutex mutex;
  std::condition_variable_any never;
  try {
    while (!stop.stop_requested() && (kept_ || !has_found_failure_)) {
      const Clock::time_point start = Clock::now();
      const std::unique_ptr<Tape> tape = open_tape(tape_, true);
      survey(*tape);
      // Most of the time is to go to judging, however long the tape is.
      const Clock::duration opening = Clock::now() - start;
      const auto deadline =
          start + std::max<Clock::duration>(500ms, 4 * opening);
      const bool is_through = judge_until(*tape, [&] {
        return stop.stop_requested() || Clock::now() > deadline;
      });
      if (kept_) retire_closed_streams(*tape);
      std::unique_lock lock(mutex);
      if (is_through)
        never.wait_for(lock, stop, std::max<Clock::duration>(100ms, opening),
                       [] { return false; });
    }
  } catch (const std::exception& error) {
    fmt::print(stderr, "optape: judging stops until the program ends: {}\n",
               printable(error.what()));
  }
}

void LiveJudge::finish() {
  if (!kept_) return;
  has_ended_ = true;
  const std::unique_ptr<Tape> tape = open_tape(tape_, true);
  survey(*tape);
  judge_until(*tape, [] { return false; });
  for (auto& [number, stream] : streams_) {
    // They show where the process was as it ended.
    if (!stream.entries.empty())
      keep(*tape, {&stream, stream.extent.end_call - 1});
    count_all_calls(*tape, stream);
    if (stream.extent.is_closed) kept_->close(number);
  }
  // Sums of rounded estimates do not cancel exactly.
  not_kept_.work = not_kept_.calls > 0 ? std::max(not_kept_.work, 1.0) : 0;
  kept_->replace_window(not_kept_);
}

}  // namespace optape
