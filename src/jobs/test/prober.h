#pragma once

#include <chrono>
#include <deque>

#include "jobs/test/inputs.h"

namespace optape {

struct ProbeResult {
  enum class Status : uint8_t {
    kJudged,
    kRefused,  // The kernel raised.
    kDropped,  // It is no fair test: the reference refuses or fails it.
    kNotRun,   // Time ran out, or its like has crashed or hung too often.
  };

  Probe probe;
  Status status = Status::kNotRun;
  std::string why = {};  // Unless it was judged.
  CallResult result = {};
  Trial::Way way = Trial::Way::kUndecided;
  std::string symptom = {};  // Equal for failures that may be one bug.
  double cost = 0;  // In about milliseconds, but counted and not timed.

  bool has_failed() const {
    return status == Status::kJudged && way > Trial::Way::kUndecided;
  }
  // It has failed, and is more than suspect.
  bool is_wrong() const {
    return has_failed() && result.judgement().verdict > Verdict::kSuspect;
  }
  bool has_passed() const {
    return status == Status::kJudged && way == Trial::Way::kPass;
  }
  // The kernel's worker has to be started anew after it.
  bool is_fatal() const {
    return way == Trial::Way::kCrash || way == Trial::Way::kHang;
  }
};

// The tensors and numbers that a run gave.
std::vector<Tensor> outputs_in(const Trial& trial);

// Runs probes, each once, and decides which of their failures count.
class Prober {
 public:
  Prober(Subject& subject, const InputMaker& maker, Axes axes, double seconds);

  const ProbeResult& run(const Probe& probe);
  // The call of a probe, with its reference. Throws InvalidCall.
  Call call_of(const Probe& probe);
  // The same without its reference.
  Call inputs_of(const Probe& probe) const {
    return maker_.forward_call(axes, probe);
  }
  // The call, and the kernel's run of it.
  std::pair<Call, Trial> try_again(const Probe& probe);
  // How long the kernel takes on it once anything that it needs is compiled.
  double seconds_of(const Probe& probe);
  // The probe with the size of every axis spelled out.
  Probe in_full(Probe probe) const;
  Probe example() const;

  // Notes on results that differ between runs, or with the batch.
  Words variations();
  // An axis along which the reference treats each row by itself.
  const Axis* batch_axis();

  const std::deque<ProbeResult>& results() const { return results_; }
  // Whether the kernel crashed on a probe that it survived in a new worker.
  bool has_stray_crash() const { return has_stray_crash_; }
  bool is_interpreted() const { return is_interpreted_; }
  // Allows a quarter of the time again, from now.
  void extend_time() {
    start_ = std::chrono::steady_clock::now();
    seconds_ /= 4;
    ends_at_failure = false;
  }

  Axes axes;
  bool ends_at_failure = false;
  std::function<void(size_t count)> on_progress;

 private:
  bool is_too_large(const Probe& probe) const;
  bool has_sound_forward(const Probe& probe);
  void tile(Call& call);
  std::vector<Tensor> exact_outputs(const Call& call, const Trial& trial);
  Words flaws_of_reference(const Call& call);
  std::string why_unfair(const Probe& probe, const Call& call,
                         const Trial& trial);
  bool is_at_kink(const Probe& probe, const Call& call, const Trial& trial);
  bool is_chance(const Probe& probe, const Trial& trial);
  void judge(const Probe& probe, ProbeResult& result);

  Subject& subject_;
  const InputMaker& maker_;
  double seconds_;
  std::chrono::steady_clock::time_point start_ =
      std::chrono::steady_clock::now();
  std::deque<ProbeResult> results_;
  ProbeResult skipped_;
  std::map<std::string, const ProbeResult*> by_text_;
  std::pair<std::string, Outcome> last_forward_;
  std::map<std::string, int64_t> fatalities_;  // By the key of a feature.
  std::optional<const Axis*> batch_axis_;
  bool is_interpreted_ = false;
  bool has_stray_crash_ = false;
};

}  // namespace optape
