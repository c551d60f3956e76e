#include "jobs/live/kept_tape.h"

#include "core/stored_call.h"
#include "core/text.h"
#include "tape/folder.h"

namespace optape {

KeptTape::KeptTape(Path window, int64_t max_size)
    : window_(std::move(window)),
      folder_(kept_tape_path(window_)),
      max_size_(max_size) {
  create_tape(folder_);
}

bool KeptTape::admits(const CallResult& result) {
  constexpr int64_t kMostOfOneGroup = 100;
  const Verdict verdict = result.judgement().verdict;
  const bool is_failure = verdict >= Verdict::kIncomplete;
  const std::string what = fmt::format("{} {}", name_of(verdict), result.op);
  const Site& site = result.origin.site;
  const int64_t earlier =
      group_sizes_[fmt::format("{} {}:{}", what, site.file, site.line)]++;
  // Half of the room is for failures alone, and the first of a kind always
  // fits.
  if ((is_failure && earlier == 0) ||
      (earlier < kMostOfOneGroup && size_ < max_size_ / (is_failure ? 1 : 2)))
    return true;
  if (verdict != Verdict::kPass) ++left_out_[what];
  return false;
}

std::string KeptTape::copy(Call call, int64_t stream) {
  constexpr int64_t kNoLimit = int64_t{1} << 56;
  try {
    if (call.state == CallState::kDamaged) throw DamagedData("{}", call.remark);
    call = as_stored(std::move(call));
    load_inputs(call);
    load(call.outcome);
  } catch (const Error& error) {
    note_failure(fmt::format("a call of {} could not be kept: {}", call.op,
                             error.what()));
    return {};
  }
  std::unique_ptr<Recorder>& recorder = recorders_[stream];
  if (!recorder) {
    recorder =
        std::make_unique<Recorder>(folder_, RecorderLimits{kNoLimit, kNoLimit});
    recorder->set_process(call.origin.process);
  }
  if (call.origin.rank) recorder->set_rank(*call.origin.rank);
  // Readers work these out again from how the program ended.
  const std::string_view threw = "the program ended after it threw ";
  const bool has_thrown =
      call.state == CallState::kThrew || call.remark.starts_with(threw);
  const std::string exception = replace_all(call.remark, threw, "");
  if (call.state != CallState::kReturned) call.remark.clear();
  std::string id = recorder->next_id();
  size_ -= recorder->size();
  const int64_t token = recorder->begin(call);
  if (has_thrown) {
    recorder->end(token, {}, call.duration_ns, exception);
  } else if (call.state == CallState::kReturned) {
    recorder->end(token, call.outcome, call.duration_ns);
  }
  size_ += recorder->size();
  return id;
}

void KeptTape::note_failure(const std::string& text) const {
  append_to_journal(folder_, {Event::kLoss, -1, 0, text});
}

void KeptTape::close(int64_t stream) { recorders_.erase(stream); }

void KeptTape::replace_window(const Dropped& not_kept) {
  // Their processes never closed them.
  for (const auto& [stream, recorder] : recorders_) recorder->abandon();
  for (JournalEntry entry : read_journal(window_).entries) {
    // The streams have other numbers here.
    if (entry.event == Event::kLoss) entry.number = -1;
    if (entry.event != Event::kClosed) append_to_journal(folder_, entry);
  }
  for (const auto& [what, count] : left_out_) {
    const auto [verdict, op] = split_once(what, ' ');
    append_to_journal(folder_,
                      {Event::kNote, 0, 0,
                       fmt::format("{} more of {} had the verdict `{}`, "
                                   "and were not kept",
                                   counted(count, "call"), op, verdict)});
  }
  append_to_journal(folder_, {Event::kPassed, 0, not_kept.passed,
                              fmt::format("{}", not_kept.passed_work)});
  append_to_journal(folder_, {Event::kUnjudged, 0, not_kept.calls,
                              fmt::format("{}", not_kept.work)});
  remove_tape(window_);
  rename(folder_, window_);
}

}  // namespace optape
