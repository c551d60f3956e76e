#include "tape/recorder.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "core/error.h"
#include "core/text.h"
#include "tape/folder.h"
#include "tape/open_call.h"
#include "tape/payload.h"

namespace optape {
namespace {

enum Limit : uint8_t { kMaxSize, kMaxTensorSize, kKeepLast };

constexpr int64_t kDefaultMaxTensorSize = int64_t{2} << 30;
constexpr std::string_view kChangedWhileStored =
    "another thread or process changed one of its tensors while that was being "
    "stored";

}  // namespace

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

struct Recorder::PendingCheck {
  KnownInputs::Check check;
  Call call;
};

Recorder::Recorder(Path tape, const RecorderLimits& limits)
    : tape_(std::move(tape)),
      limits_(limits),
      max_size_(limits.max_size != 0 ? limits.max_size
                                     : default_max_size(tape_)),
      process_(getpid()) {
  require_tape(tape_);
  read_devices_with({});
}

void Recorder::read_devices_with(const DeviceFunctions& functions) {
  device_reader_.emplace(functions, [this](const std::vector<Chunk>& chunks) {
    const std::lock_guard lock(mutex_);
    std::vector<bool> is_on_file(chunks.size(), true);
    if (stopped_) return is_on_file;
    writer().append_chunks(chunks);
    for (size_t i = 0; i < chunks.size(); ++i)
      is_on_file[i] = writer_->has(chunks[i].hash);
    return is_on_file;
  });
}

Recorder::~Recorder() { close(); }

void Recorder::note_loss_to_default(size_t limit,
                                    const std::string& what_happened) {
  if (has_noted_loss_.at(limit).exchange(true)) return;
  const std::array<std::string, 3> limits = {
      "--max-size of " + format_byte_size(max_size_),
      "--max-tensor-size of " + format_byte_size(kDefaultMaxTensorSize),
      fmt::format("OPTAPE_DUMP_MAX_COUNT of {}", limits_.keep_last)};
  note({Event::kLoss, -1, 0,
        fmt::format("process {} {} at the default {}. Set that limit yourself, "
                    "to raise it or to accept the loss",
                    getpid(), what_happened, limits.at(limit))});
}

void Recorder::note_dropped_calls() {
  if (!writer_->has_dropped_calls()) return;
  const bool is_full = writer_->has_reached_max_size();
  if (is_full ? limits_.max_size == 0 : !limits_.is_keep_last_chosen)
    note_loss_to_default(is_full ? kMaxSize : kKeepLast,
                         "dropped its oldest calls");
}

std::string Recorder::omission_for(const Payload& payload) {
  const bool has_default = limits_.max_tensor_size == 0;
  const bool is_oversized =
      payload.largest() >
      (has_default ? kDefaultMaxTensorSize : limits_.max_tensor_size);
  if (has_default && (is_oversized || payload.lacks_oversized_tensor()))
    note_loss_to_default(kMaxTensorSize, "left out the data of a call");
  if (is_oversized) {
    return fmt::format("a tensor of {} exceeds --max-tensor-size",
                       format_byte_size(payload.largest()));
  }
  // The inputs and the outputs of one call have to fit together.
  if (payload.total() > max_size_ / 16 * 7) {
    if (limits_.max_size == 0)
      note_loss_to_default(kMaxSize, "left out the data of a call");
    return fmt::format("{} of tensors do not fit within --max-size",
                       format_byte_size(payload.total()));
  }
  return {};
}

std::string Recorder::prepare(Payload& payload) {
  const std::string omission = omission_for(payload);
  return omission.empty() ? payload.read_devices(*device_reader_) : omission;
}

OpenCall* Recorder::find_open(int64_t number) {
  const auto found = std::ranges::find(open_calls_, number, &OpenCall::number);
  return found == open_calls_.end() ? nullptr : &*found;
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
        tape_, StreamInfo{process_, rank_, 0, limits_.keep_last}, max_size_);
  }
  return *writer_;
}

int64_t Recorder::begin(const Call& call, InputHashing hashing) {
  // It is open from before its inputs are read, so that no write is missed.
  std::unique_lock lock(mutex_);
  if (stopped_) return kNotRecorded;
  OpenCall& open = open_calls_.emplace_back(call);
  for (OpenCall& other : open_calls_) open.meet(other);
  lock.unlock();
  int64_t token = kNotRecorded;
  write_or_stop([&] {
    const std::optional<int64_t> first = try_begin(call, hashing, open);
    token = first ? *first : try_begin(call, InputHashing::kNow, open).value();
  });
  return token;
}

std::optional<int64_t> Recorder::try_begin(const Call& call,
                                           InputHashing hashing,
                                           OpenCall& open) {
  Payload payload(known_inputs_, hashing == InputHashing::kInBackground
                                     ? Payload::Use::kAssumeUnchanged
                                     : Payload::Use::kLearn);
  for_each_tensor(call.arguments, [&](auto& one) { payload.measure(one); });
  const std::string omission = prepare(payload);
  std::string body = encode_begin(call, payload.store(), omission);
  std::unique_ptr<PendingCheck> pending;
  if (!payload.unverified().empty())
    pending = std::make_unique<PendingCheck>(
        PendingCheck{known_inputs_.check(payload.unverified()), call});
  const std::lock_guard lock(mutex_);
  if (stopped_) return kNotRecorded;
  open.assumes_inputs = !payload.assumed().empty();
  const bool is_unverified = pending || open.assumes_inputs;
  if (is_unverified && !writer().has_those_without_bytes(payload.chunks()))
    return std::nullopt;
  for (const Chunk& first : payload.assumed()) {
    if (!known_inputs_.assume(first.bytes.data(), first.hash,
                              writer_->call_count()))
      return std::nullopt;
  }
  open.number = writer().append_begin(
      is_unverified ? RecordKind::kUnverifiedBegin : RecordKind::kBegin,
      std::move(body), payload.chunks());
  write_confirmation(0);
  open.set_digests(payload.digests());
  if (!writer_->has(payload.chunks())) open.observed.race = kChangedWhileStored;
  if (open.computes) writer_->set_work(open.number, open.work.operations());
  if (pending) pending_checks_[open.number] = std::move(pending);
  note_dropped_calls();
  // The lowest bit remembers that outputs without inputs are of no use.
  return 2 * open.number + (omission.empty() ? 0 : 1);
}

void Recorder::check_inputs(int64_t token, const Call& call) {
  if (token < 0 || token % 2 == 1) return;
  Payload payload(known_inputs_, Payload::Use::kIgnore);
  for_each_tensor(call.arguments, [&](auto& one) { payload.measure(one); });
  if (!payload.read_devices(*device_reader_).empty()) return;
  const StoreElements hash = payload.store();
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    if (tensor.absent.empty()) hash(tensor);
  });
  const std::lock_guard lock(mutex_);
  if (OpenCall* open = find_open(token / 2))
    open->compare_inputs(call, payload.digests());
}

void Recorder::annotate(int64_t token, const Annotation& annotation) {
  const std::lock_guard lock(mutex_);
  OpenCall* open = token < 0 ? nullptr : find_open(token / 2);
  if (open == nullptr) return;
  append(open->stray_writes, annotation.stray_writes);
  if (!annotation.race.empty()) open->observed.race = annotation.race;
  open->observed.numerics = open->observed.numerics.with(annotation.numerics);
  open->observed.is_concurrent |= annotation.is_concurrent;
}

RecordKind Recorder::verify_inputs(int64_t call) {
  std::unique_lock lock(mutex_);
  const auto taken = pending_checks_.extract(call);
  OpenCall* open = find_open(call);
  const RecordKind as_stored = open != nullptr && open->assumes_inputs
                                   ? RecordKind::kAssumedEnd
                               : taken.empty() ? RecordKind::kEnd
                                               : RecordKind::kVerifiedEnd;
  lock.unlock();
  if (taken.empty() || taken.mapped()->check.holds()) return as_stored;
  const auto& [check, given] = *taken.mapped();
  // What a kernel has made of its input must not pass for that input.
  const bool is_spoiled = check.was_overwritten();
  if (!has_noted_change_.at(is_spoiled ? 1 : 0).exchange(true))
    note({Event::kNote, 0, 0,
          fmt::format(
              "a large input of {} changed {} call {} of process {}, and no "
              "recorded call wrote to it; it is stored as it was {} the call",
              given.op, is_spoiled ? "during" : "before or during", call,
              getpid(), is_spoiled ? "before" : "after")});
  if (is_spoiled) return as_stored;
  Payload payload(known_inputs_, Payload::Use::kLearn);
  for_each_tensor(given.arguments, [&](auto& one) { payload.measure(one); });
  std::string body = encode_begin(given, payload.store(), prepare(payload));
  lock.lock();
  open = find_open(call);
  if (stopped_ || open == nullptr) return RecordKind::kEnd;
  writer_->append_to(call, RecordKind::kBegin, std::move(body),
                     payload.chunks());
  if (!writer_->has(payload.chunks()))
    open->observed.race = kChangedWhileStored;
  return RecordKind::kEnd;
}

void Recorder::end(int64_t token, const Outcome& outcome, int64_t duration_ns,
                   const std::optional<std::string>& exception) {
  if (token < 0) return;
  write_or_stop([&] {
    const RecordKind kind = verify_inputs(token / 2);
    Payload payload(known_inputs_, Payload::Use::kForget);
    for_each_outcome_tensor(outcome, [&](auto& one) { payload.measure(one); });
    const std::string omission =
        token % 2 == 1 ? "the inputs were not stored" : prepare(payload);
    std::string body =
        encode_end(outcome, duration_ns, exception, payload.store(), omission);
    const std::lock_guard lock(mutex_);
    const auto open =
        std::ranges::find(open_calls_, token / 2, &OpenCall::number);
    // A forked child may end a call that its parent began.
    if (stopped_ || open == open_calls_.end()) return;
    open->work.add_results(outcome);
    if (open->computes)
      writer_->set_work(open->number, open->work.operations());
    writer_->append_to(open->number, kind,
                       body + encode_observations(open->conclude(outcome)),
                       payload.chunks());
    if (!writer_->has(payload.chunks())) {
      // Readers take the last end record of a call.
      open->observed.race = kChangedWhileStored;
      writer_->append_to(open->number, kind,
                         body + encode_observations(open->conclude(outcome)),
                         {});
    }
    open_calls_.erase(open);
    write_confirmation(0);
    note_dropped_calls();
  });
}

void Recorder::list(const Call& call, const Outcome& outcome,
                    int64_t duration_ns) {
  constexpr std::string_view kOmission = "the call was only listed";
  write_or_stop([&] {
    std::string begin = encode_begin(call, {}, kOmission);
    std::string end = encode_end(outcome, duration_ns, {}, {}, kOmission);
    const std::lock_guard lock(mutex_);
    if (stopped_) return;
    writer().append_finished(std::move(begin), std::move(end));
    if (call.computes())
      writer_->set_work(writer_->call_count() - 1, work_of(call));
    note_dropped_calls();
  });
}

void Recorder::mark(const Boundary& boundary) {
  write_or_stop([&] {
    Payload payload(known_inputs_, Payload::Use::kIgnore);
    for_each_tensor(boundary.tensors, [&](auto& one) { payload.measure(one); });
    const int64_t most = limits_.max_tensor_size != 0 ? limits_.max_tensor_size
                                                      : kDefaultMaxTensorSize;
    if (payload.largest() > most || payload.total() > max_size_ / 16 ||
        !payload.read_devices(*device_reader_).empty())
      return;
    std::string body = encode_boundary(boundary, payload.store());
    const std::lock_guard lock(mutex_);
    if (stopped_) return;
    writer().append_boundary(std::move(body), payload.chunks());
    note_dropped_calls();
  });
}

void Recorder::write_confirmation(int64_t end_call) {
  const Shape refuted = known_inputs_.take_refuted();
  if (stopped_ || !writer_ || (refuted.empty() && end_call == 0)) return;
  writer_->append_confirmation({end_call, refuted});
}

void Recorder::release(uint64_t storage, bool is_readable) {
  write_or_stop([&] {
    const std::lock_guard lock(mutex_);
    known_inputs_.release(storage, is_readable);
    write_confirmation(0);
  });
}

void Recorder::confirm() {
  write_or_stop([&] {
    const std::lock_guard lock(mutex_);
    known_inputs_.confirm();
    write_confirmation(writer_ ? writer_->call_count() : 0);
  });
}

int64_t Recorder::size() {
  const std::lock_guard lock(mutex_);
  return writer_ ? writer_->size() : 0;
}

std::string Recorder::next_id() {
  const std::lock_guard lock(mutex_);
  return fmt::format("{}:{}", writer().stream(), writer().call_count());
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
  write_or_stop([&] {
    const std::lock_guard lock(mutex_);
    if (writer_ && !stopped_) writer_->flush();
  });
  const std::lock_guard lock(mutex_);
  std::optional<int64_t> stream;
  if (writer_ && !stopped_) {
    stream = writer_->stream();
    Shape running;
    for (const OpenCall& open : open_calls_) {
      if (open.number >= 0) running.push_back(open.number);
    }
    note({Event::kClosed, writer_->stream(), writer_->call_count(),
          to_string(running)});
  }
  stopped_ = true;
  pending_checks_.clear();
  writer_.reset();
  return stream;
}

void Recorder::abandon() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  pending_checks_.clear();
  writer_.reset();
}

std::unique_ptr<Recorder> Recorder::successor() const {
  auto next = std::make_unique<Recorder>(tape_, limits_);
  next->rank_ = rank_;
  next->read_devices_with(device_reader_->functions());
  return next;
}

}  // namespace optape
