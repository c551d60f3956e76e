#include "tape/recorder.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "core/error.h"
#include "core/text.h"
#include "tape/folder.h"
#include "tape/payload.h"

namespace optape {
namespace {

int64_t default_max_size(const Path& tape) {
  constexpr int64_t kCeiling = int64_t{20} << 30;
  constexpr int64_t kFloor = int64_t{1} << 20;
  std::error_code error;
  const auto space = std::filesystem::space(tape, error);
  if (error) return kCeiling;
  // The program needs the disk too.
  return std::clamp(static_cast<int64_t>(space.available / 5 * 4), kFloor,
                    kCeiling);
}

}  // namespace

struct Recorder::Presumed {
  Presumptions::Check check;
  Call call;
};

Recorder::Recorder(Path tape, const RecorderLimits& limits)
    : tape_(std::move(tape)),
      limits_(limits),
      presumptions_(std::make_unique<Presumptions>()) {
  require_tape(tape_);
  if (limits_.max_size == 0) limits_.max_size = default_max_size(tape_);
}

Recorder::~Recorder() { close(); }

std::string Recorder::omission_for(int64_t largest, int64_t total) const {
  if (largest > limits_.max_tensor_size) {
    return fmt::format("a tensor of {} exceeds --max-tensor-size",
                       format_byte_size(largest));
  }
  // The inputs and the outputs of one call have to fit together.
  if (total > limits_.max_size / 16 * 7) {
    return fmt::format("{} of tensors do not fit within --max-size",
                       format_byte_size(total));
  }
  return {};
}

template <typename Write>
void Recorder::write_or_stop(Write write) {
  try {
    write();
  } catch (const std::exception& error) {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    const std::string loss = fmt::format(
        "process {} stopped recording after {}, and all later calls are lost: "
        "{}",
        getpid(), counted(writer_ ? writer_->call_count() : 0, "call"),
        error.what());
    std::fprintf(stderr, "optape: %s\n", loss.c_str());
    note({Event::kLoss, writer_ ? writer_->stream() : -1, 0, loss});
  }
}

StreamWriter& Recorder::writer() {
  if (!writer_) {
    writer_ = std::make_unique<StreamWriter>(
        tape_, StreamInfo{getpid(), rank_, 0, limits_.keep_last},
        limits_.max_size);
  }
  return *writer_;
}

int64_t Recorder::begin(const Call& call, bool is_lent) {
  if (const std::lock_guard lock(mutex_); stopped_) return kNotRecorded;
  int64_t token = kNotRecorded;
  write_or_stop([&] {
    const std::optional<int64_t> first = try_begin(call, is_lent);
    token = first ? *first : try_begin(call, false).value();
  });
  return token;
}

std::optional<int64_t> Recorder::try_begin(const Call& call, bool presumes) {
  Payload payload(*presumptions_,
                  presumes ? Payload::Use::kPresume : Payload::Use::kLearn);
  for_each_tensor(call.arguments, [&](auto& one) { payload.measure(one); });
  const std::string omission = omission_for(payload.largest(), payload.total());
  std::string body = encode_begin(call, payload.store(), omission);
  std::unique_ptr<Presumed> presumed;
  if (!payload.presumed().empty())
    presumed = std::make_unique<Presumed>(
        Presumed{presumptions_->check(payload.presumed()), call});
  const std::lock_guard lock(mutex_);
  if (stopped_) return kNotRecorded;
  if (!writer().has(payload.presumed())) return std::nullopt;
  const int64_t number = open_calls_.emplace_back(writer_->append_begin(
      presumed ? RecordKind::kPresumedBegin : RecordKind::kBegin,
      std::move(body), payload.chunks()));
  if (presumed) presumed_[number] = std::move(presumed);
  // The lowest bit remembers that outputs without inputs are of no use.
  return 2 * number + (omission.empty() ? 0 : 1);
}

bool Recorder::confirm(int64_t call) {
  std::unique_lock lock(mutex_);
  const auto taken = presumed_.extract(call);
  lock.unlock();
  if (taken.empty()) return false;
  const auto& [check, given] = *taken.mapped();
  if (check.holds()) return true;
  // What a kernel has made of its input must not pass for that input.
  const bool is_spoiled = check.were_overwritten();
  if (!has_noted_change_.at(is_spoiled ? 1 : 0).exchange(true))
    note({Event::kNote, 0, 0,
          fmt::format(
              "a large input of {} changed {} call {} of process {}, and no "
              "recorded call wrote to it; it is stored as it was {} the call",
              given.op, is_spoiled ? "during" : "before or during", call,
              getpid(), is_spoiled ? "before" : "after")});
  if (is_spoiled) return true;
  Payload payload(*presumptions_, Payload::Use::kLearn);
  for_each_tensor(given.arguments, [&](auto& one) { payload.measure(one); });
  std::string body = encode_begin(given, payload.store(), "");
  lock.lock();
  if (!stopped_)
    writer_->append_to(call, RecordKind::kBegin, std::move(body),
                       payload.chunks());
  return false;
}

void Recorder::end(int64_t token, const Outcome& outcome, int64_t duration_ns,
                   const std::optional<std::string>& exception) {
  if (token < 0) return;
  write_or_stop([&] {
    const RecordKind kind =
        confirm(token / 2) ? RecordKind::kConfirmingEnd : RecordKind::kEnd;
    Payload payload(*presumptions_, Payload::Use::kForget);
    for_each_outcome_tensor(outcome, [&](auto& one) { payload.measure(one); });
    const std::string omission =
        token % 2 == 1 ? "the inputs were not stored"
                       : omission_for(payload.largest(), payload.total());
    std::string body =
        encode_end(outcome, duration_ns, exception, payload.store(), omission);
    const std::lock_guard lock(mutex_);
    // A forked child may end a call that its parent began.
    if (stopped_ || std::erase(open_calls_, token / 2) == 0) return;
    writer_->append_to(token / 2, kind, std::move(body), payload.chunks());
  });
}

void Recorder::list(const Call& call, const Outcome& outcome,
                    int64_t duration_ns) {
  constexpr std::string_view kOmission = "the call was only listed";
  write_or_stop([&] {
    std::string begin = encode_begin(call, {}, kOmission);
    std::string end = encode_end(outcome, duration_ns, {}, {}, kOmission);
    const std::lock_guard lock(mutex_);
    if (!stopped_) writer().append_finished(std::move(begin), std::move(end));
  });
}

bool Recorder::has_stopped() {
  const std::lock_guard lock(mutex_);
  return stopped_;
}

void Recorder::set_rank(int64_t rank) {
  write_or_stop([&] {
    const std::lock_guard lock(mutex_);
    rank_ = rank;
    if (writer_ && !stopped_) writer_->set_rank(rank);
  });
}

void Recorder::note(const JournalEntry& entry) {
  try {
    append_to_journal(tape_, entry);
  } catch (const Error& error) {
    std::fprintf(stderr, "optape: %s\n", error.what());
  }
}

std::optional<int64_t> Recorder::close() {
  const std::lock_guard lock(mutex_);
  std::optional<int64_t> stream;
  if (writer_ && !stopped_) {
    stream = writer_->stream();
    note({Event::kClosed, writer_->stream(), writer_->call_count(),
          to_string(open_calls_)});
  }
  stopped_ = true;
  presumed_.clear();
  writer_.reset();
  return stream;
}

void Recorder::abandon() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  presumed_.clear();
  writer_.reset();
}

std::unique_ptr<Recorder> Recorder::successor() const {
  auto next = std::make_unique<Recorder>(tape_, limits_);
  next->rank_ = rank_;
  return next;
}

}  // namespace optape
