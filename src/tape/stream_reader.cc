#include "tape/stream_reader.h"

#include <algorithm>
#include <atomic>

#include "core/error.h"
#include "tape/element_cache.h"
#include "tape/folder.h"
#include "tape/layout.h"

namespace optape {
namespace {

// A few bytes could otherwise ask for any amount of memory and time.
bool repeats_too_often(const TensorValue& tensor) {
  const int64_t count = element_count(tensor.data_shape());
  return count > int64_t{1} << 31 &&
         count >> 16 > StoredLayout(tensor).element_count();
}

}  // namespace

StreamReader::StreamReader(const Path& tape, int64_t stream,
                           int64_t known_calls, ElementCache& cache,
                           bool is_live)
    : folder_(stream_path(tape, stream)), stream_(stream), cache_(cache) {
  static std::atomic<int64_t> readers = 0;
  serial_ = readers++;
  Found found;
  const std::vector<int64_t> segments = list_segments(folder_);
  for (const int64_t segment : is_live ? segments : Shape()) {
    try {
      open_segments_[segment] =
          File(segment_path(folder_, segment), File::Mode::kRead);
    } catch (const Error&) {
      continue;  // The writer has just dropped it, which the scan will note.
    }
  }
  for (const int64_t segment : segments) {
    scan_segment(segment, segment == segments.back(), found);
  }
  index_calls(found, known_calls);
}

void StreamReader::scan_segment(int64_t segment, bool is_last, Found& found) {
  const std::string path = segment_path(folder_, segment);
  const auto report = [&](std::string text) {
    damage_.push_back(std::move(text));
    damaged_up_to_call_ = last_begun_;
  };
  const auto on_damage = [&](int64_t from, int64_t to) {
    report(fmt::format("{}: bytes {} to {} are damaged", path, from, to - 1));
  };
  const auto on_record = [&](const SegmentRecord& record) {
    try {
      index_record(segment, record, found);
    } catch (const DamagedData& error) {
      report(fmt::format("{}: byte {}: {}", path, record.offset, error.what()));
    }
  };
  try {
    if (scan_records(open(segment), on_record, on_damage) && !is_last) {
      report(path + " has been cut short");
    }
  } catch (const Error& error) {
    report(error.what());
  }
}

void StreamReader::index_record(int64_t segment, const SegmentRecord& record,
                                Found& found) {
  const Place place{segment, record.offset, std::ssize(record.body)};
  switch (record.kind) {
    case RecordKind::kStream:
      info_ = decode_stream(record.body);
      return;
    case RecordKind::kBegin:
    case RecordKind::kUnverifiedBegin: {
      CallPlaces& places = found[call_number(record.body)];
      last_begun_ = std::max(last_begun_, call_number(record.body));
      places.begin = place;
      places.is_unverified = record.kind == RecordKind::kUnverifiedBegin;
      return;
    }
    case RecordKind::kEnd:
    case RecordKind::kVerifiedEnd:
    case RecordKind::kAssumedEnd: {
      CallPlaces& places = found[call_number(record.body)];
      places.end = place;
      places.end_kind = record.kind;
      return;
    }
    case RecordKind::kConfirmation: {
      const Confirmation confirmation = decode_confirmation(record.body);
      // A damaged record before this one may have refuted some calls.
      if (damage_.empty())
        confirmed_calls_ = std::max(confirmed_calls_, confirmation.end_call);
      for (const int64_t call : confirmation.refuted) {
        const auto places = found.find(call);
        if (places != found.end()) places->second.is_refuted = true;
      }
      return;
    }
    case RecordKind::kBoundary:
      boundaries_.emplace_back(call_number(record.body), place);
      return;
    case RecordKind::kChunks: {
      int64_t used = 0;
      for (const ChunkEntry& chunk : decode_chunks(record.body)) {
        if (chunk.size <= 0 || chunk.size > record.blob_size - used) {
          throw DamagedData("chunks overrun their record");
        }
        chunks_[chunk.hash] = {segment, record.blob_offset() + used,
                               chunk.size};
        used += chunk.size;
      }
      return;
    }
  }
  throw DamagedData("a record is of unknown kind");
}

void StreamReader::index_calls(const Found& found, int64_t known_calls) {
  int64_t end = std::max(known_calls, info_.first_kept);
  for (const auto& entry : found) end = std::max(end, entry.first + 1);
  first_on_file_ = info_.first_kept;
  // Each missing call gets a verdict, but a forged count gets no memory.
  constexpr int64_t kMostMissing = 1 << 20;
  if (end - first_on_file_ > std::ssize(found) + kMostMissing) {
    damage_.push_back(fmt::format("{}: most of its {} calls are missing",
                                  folder_.string(), end - first_on_file_));
    end = first_on_file_ + std::ssize(found) + kMostMissing;
  }
  first_call_ = info_.keep_last > 0
                    ? std::max(first_on_file_, end - info_.keep_last)
                    : first_on_file_;
  std::erase_if(boundaries_, [&](const auto& one) {
    return first_call_ > 0 && one.first <= first_call_;
  });
  calls_.resize(end - first_on_file_);
  for (const auto& [number, places] : found) {
    if (number >= first_on_file_ && number < end) {
      calls_[number - first_on_file_] = places;
    }
  }
}

Dropped StreamReader::dropped() const {
  Dropped dropped = info_.dropped;
  for (int64_t number = first_on_file_; number < first_call_; ++number) {
    if (const Call hidden = call(number); hidden.computes())
      dropped += {1, work_of(hidden)};
  }
  return dropped;
}

const File& StreamReader::open(int64_t segment) const {
  const auto kept = open_segments_.find(segment);
  if (kept != open_segments_.end()) return kept->second;
  // Most reads follow one in the same segment, and a tape may have more
  // segments than a process may have files open.
  thread_local std::pair<int64_t, int64_t> last = {-1, -1};
  thread_local File file;
  if (last == std::pair(serial_, segment)) return file;
  try {
    file = File(segment_path(folder_, segment), File::Mode::kRead);
  } catch (const Error& error) {
    throw DamagedData("{}", error.what());
  }
  last = {serial_, segment};
  return file;
}

struct StreamReader::StoredElements {
  const StreamReader* reader;
  DType dtype;
  StoredLayout layout;
  ChunkList chunks;

  Tensor operator()() const {
    return layout.view(
        reader->read_elements(dtype, layout.element_count(), chunks));
  }
};

// Nothing says what a function writes, so all its tensors are stored again.
void StreamReader::drop_unchanged_writes(Call& call) {
  const auto is_same = [](const Argument& a, const Argument& b) {
    const auto* before = a.value.get_if<TensorValue>();
    const auto* after = b.value.get_if<TensorValue>();
    if (before == nullptr || after == nullptr)
      return to_string(a.value) == to_string(b.value) && before == after;
    if (!before->fetch || !after->fetch) return before->absent == after->absent;
    return before->shape == after->shape && before->strides == after->strides &&
           before->fetch.target<StoredElements>()->chunks ==
               after->fetch.target<StoredElements>()->chunks;
  };
  std::erase_if(call.outcome.writes, [&](const Argument& write) {
    const Value* given = find_argument(call.arguments, write.name);
    return given != nullptr && std::ranges::equal(leaves_of({"", *given}),
                                                  leaves_of(write), is_same);
  });
  for (const Argument& write : call.outcome.writes)
    call.written.push_back(write.name);
}

AttachElements StreamReader::attacher() const {
  return [this](TensorValue& tensor, ChunkList chunks) {
    if (repeats_too_often(tensor)) {
      tensor.absent = "it repeats a few elements more than 2^31 times";
      return;
    }
    tensor.digest = content_hash(std::as_bytes(std::span(chunks))).low | 1;
    tensor.fetch = StoredElements{this, tensor.dtype, StoredLayout(tensor),
                                  std::move(chunks)};
  };
}

Boundary StreamReader::boundary(int64_t index) const {
  const Place& place = boundaries_.at(index).second;
  Boundary boundary = decode_boundary(
      read_record(open(place.segment), place.offset, place.size), attacher());
  boundary.process = info_.process;
  boundary.rank = info_.rank;
  return boundary;
}

Call StreamReader::call(int64_t number) const {
  const CallPlaces& places = calls_.at(number - first_on_file_);
  const AttachElements attach = attacher();
  Call call;
  call.id = fmt::format("{}:{}", stream_, number);
  call.op = "unknown";
  call.origin.process = info_.process;
  call.origin.rank = info_.rank;
  try {
    if (places.begin.segment < 0) throw DamagedData("its record is missing");
    decode_begin(read_record(open(places.begin.segment), places.begin.offset,
                             places.begin.size),
                 attach, call);
    call.state = CallState::kUnfinished;
    if (places.end.segment < 0) {
      call.remark = places.is_unverified
                        ? "; its large inputs are those of an earlier call, "
                          "and only a sample showed them unchanged"
                        : "";
      if (number > damaged_up_to_call_) return call;
      throw DamagedData("the record of its end is missing");
    }
    if (places.is_unverified && places.end_kind == RecordKind::kEnd)
      throw DamagedData("the record of its inputs is missing");
    decode_end(read_record(open(places.end.segment), places.end.offset,
                           places.end.size),
               attach, call);
    if (call.invocation) drop_unchanged_writes(call);
    if (places.is_refuted && call.state == CallState::kReturned) {
      withdraw_elements(
          call,
          "a large input, which was not read again for this call, was changed "
          "at about this time where PyTorch could not see it, as through NumPy "
          "or a raw pointer");
    } else {
      call.has_unconfirmed_inputs =
          places.end_kind == RecordKind::kAssumedEnd &&
          number >= confirmed_calls_;
    }
  } catch (const DamagedData& error) {
    call.arguments.clear();
    call.outcome = {};
    call.state = CallState::kDamaged;
    call.remark = fmt::format("{}: {}", folder_.string(), error.what());
  }
  return call;
}

Tensor StreamReader::read_elements(DType dtype, int64_t count,
                                   const ChunkList& chunks) const {
  const ContentHash key = content_hash(std::as_bytes(std::span(chunks)));
  if (Tensor cached = cache_.find(key);
      cached.defined() && cached.dtype() == dtype && cached.numel() == count) {
    return cached;
  }
  std::vector<Place> places;
  int64_t total = 0;
  for (const ContentHash& hash : chunks) {
    const auto found = chunks_.find(hash);
    if (found == chunks_.end()) {
      throw DamagedData("{}: some of its tensor data is missing",
                        folder_.string());
    }
    places.push_back(found->second);
    total += found->second.size;
  }
  if (total != count * size_of(dtype)) {
    throw DamagedData("{}: a tensor of {} elements of {} has {} bytes",
                      folder_.string(), count, name_of(dtype), total);
  }
  Tensor elements = Tensor::empty(dtype, {count});
  std::byte* target = elements.data();
  for (size_t i = 0; i < places.size(); ++i) {
    const Place& place = places[i];
    if (open(place.segment).read(place.offset, target, place.size) !=
            place.size ||
        content_hash({target, static_cast<size_t>(place.size)}) != chunks[i]) {
      throw DamagedData("{}: the tensor data at byte {} fails its checksum",
                        segment_path(folder_, place.segment).string(),
                        place.offset);
    }
    target += place.size;
  }
  cache_.insert(key, elements);
  return elements;
}

}  // namespace optape
