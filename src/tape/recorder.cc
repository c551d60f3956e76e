#include "tape/recorder.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "core/error.h"
#include "core/text.h"
#include "tape/folder.h"
#include "tape/layout.h"
#include "tape/stream_writer.h"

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

// The tensors of one record: measured first, then cut and hashed. All of this
// happens outside the recorder's lock.
class Payload {
 public:
  void measure(const TensorValue& tensor) {
    if (!tensor.absent.empty()) return;
    if (parts_.empty()) parts_.reserve(4);
    const int64_t size =
        parts_.emplace_back(Part{StoredLayout(tensor)}).layout.element_count() *
        size_of(tensor.dtype);
    parts_.back().size = size;
    largest_ = std::max(largest_, size);
    total_ += size;
  }
  int64_t largest() const { return largest_; }
  int64_t total() const { return total_; }
  const std::vector<Chunk>& chunks() const { return chunks_; }

  // Takes the tensors in the order in which they were measured.
  StoreElements store() {
    return [this](const TensorValue& tensor) -> const ChunkList& {
      return add(tensor);
    };
  }

 private:
  struct Part {
    StoredLayout layout;
    int64_t size = 0;
    const std::byte* elements = nullptr;
    Tensor gathered = {};
    ChunkList hashes = {};
  };

  const ChunkList& add(const TensorValue& tensor) {
    if (added_ == 0) chunks_.reserve(2 * parts_.size() + (total_ >> 16));
    Part& part = parts_.at(added_++);
    part.elements = tensor.data.data();
    if (!part.layout.is_order_of(tensor.data)) {
      part.gathered = part.layout.gather(tensor.data);
      part.elements = part.gathered.data();
    }
    // An in-place result is listed again as a write.
    for (const Part& earlier : std::span(parts_).first(added_ - 1)) {
      if (earlier.elements == part.elements && earlier.size == part.size &&
          !earlier.hashes.empty()) {
        return earlier.hashes;
      }
    }
    part.hashes.reserve(1 + (part.size >> 16));
    const auto hash = [this, &part](Bytes bytes) {
      part.hashes.push_back(content_hash(bytes));
      chunks_.push_back({part.hashes.back(), bytes});
    };
    part.layout.cut(part.elements, size_of(tensor.dtype), hash);
    return part.hashes;
  }

  int64_t largest_ = 0;
  int64_t total_ = 0;
  std::vector<Part> parts_;
  size_t added_ = 0;
  std::vector<Chunk> chunks_;
};

}  // namespace

Recorder::Recorder(Path tape, const RecorderLimits& limits)
    : tape_(std::move(tape)), limits_(limits) {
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

int64_t Recorder::begin(const Call& call) {
  if (const std::lock_guard lock(mutex_); stopped_) return kNotRecorded;
  int64_t token = kNotRecorded;
  write_or_stop([&] {
    Payload payload;
    for_each_tensor(call.arguments, [&](auto& one) { payload.measure(one); });
    const std::string omission =
        omission_for(payload.largest(), payload.total());
    std::string body = encode_begin(call, payload.store(), omission);
    const std::lock_guard lock(mutex_);
    if (stopped_) return;
    open_calls_.push_back(
        writer().append_begin(std::move(body), payload.chunks()));
    // The lowest bit remembers that outputs without inputs are of no use.
    token = 2 * open_calls_.back() + (omission.empty() ? 0 : 1);
  });
  return token;
}

void Recorder::end(int64_t token, const Outcome& outcome, int64_t duration_ns,
                   const std::optional<std::string>& exception) {
  if (token < 0) return;
  write_or_stop([&] {
    Payload payload;
    for_each_outcome_tensor(outcome, [&](auto& one) { payload.measure(one); });
    const std::string omission =
        token % 2 == 1 ? "the inputs were not stored"
                       : omission_for(payload.largest(), payload.total());
    std::string body =
        encode_end(outcome, duration_ns, exception, payload.store(), omission);
    const std::lock_guard lock(mutex_);
    // A forked child may end a call that its parent began.
    if (stopped_ || std::erase(open_calls_, token / 2) == 0) return;
    writer_->append_end(token / 2, std::move(body), payload.chunks());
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
  writer_.reset();
  return stream;
}

void Recorder::abandon() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  writer_.reset();
}

std::unique_ptr<Recorder> Recorder::successor() const {
  auto next = std::make_unique<Recorder>(tape_, limits_);
  next->rank_ = rank_;
  return next;
}

}  // namespace optape
