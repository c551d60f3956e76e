#pragma once

#include <chrono>
#include <deque>
#include <stop_token>
#include <unordered_map>

#include "jobs/live/kept_tape.h"
#include "jobs/verify.h"

namespace optape {

struct LiveOptions {
  // Under --keep failures, the tape holds so many of each process's last calls
  // while they wait to be judged.
  static constexpr int64_t kWindow = 50'000;

  bool keeps_only_failures = false;
  bool stops_at_failure = false;
  int64_t max_size = 0;  // Of what is kept.
  CallSelection selection;
  // Asked once the program has made a call, when its interpreter is known.
  std::function<JudgingOptions()> judging;
  std::function<void(const CallResult&)> on_first_failure;
};

// Judges the calls on a tape while a program adds to it. If it cannot keep up,
// the kinds of call that it has judged least often come first.
class LiveJudge {
 public:
  LiveJudge(Path tape, LiveOptions options);

  // Judges until it is asked to stop. It throws nothing.
  void follow(const std::stop_token& stop);
  // Once the program has ended: judges what is left, and leaves on the tape
  // only what is to be kept.
  void finish();

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    uint64_t kind = 0;
    float work = 0;
    bool computes = false;
    bool is_pending = false;
    bool has_passed = false;
    bool is_kept = false;
  };
  struct Stream {
    Tape::Extent extent = {};
    std::deque<Entry> entries;  // From `extent.first_call` on.

    Entry& at(int64_t call) { return entries.at(call - extent.first_call); }
    int64_t index_of(int64_t call) const {
      return extent.first_index + call - extent.first_call;
    }
  };
  struct Place {
    Stream* stream;
    int64_t call;
  };
  using Found = std::vector<std::pair<Place, CallResult>>;

  void survey(const Tape& tape);
  std::vector<Place> pending_in_order();
  // Returns whether it got through all that it could judge.
  bool judge_until(const Tape& tape, const std::function<bool()>& is_over);
  void judge_batch(const Tape& tape, const Collectives& collectives,
                   std::vector<std::pair<Place, Call>>& batch, Found& found);
  void deal_with(const Tape& tape, const Place& place, CallResult result);
  // Keeps a call and those just before it, and returns its new id.
  std::string keep(const Tape& tape, const Place& place);
  void count_all_calls(const Tape& tape, const Stream& stream);
  void retire_closed_streams(const Tape& tape);

  Path tape_;
  LiveOptions options_;
  std::optional<KeptTape> kept_;
  std::optional<Verifier> verifier_;
  std::map<int64_t, Stream> streams_;
  std::unordered_map<uint64_t, int64_t> times_judged_;  // By kind.
  // A call that passes or is kept is taken off `calls` at once. All the calls
  // of a stream are added to it at the end.
  Dropped not_kept_;
  bool has_ended_ = false;
  bool has_found_failure_ = false;
};

}  // namespace optape
