#include "tape/stream_writer.h"

#include <fcntl.h>

#include <algorithm>

#include "core/error.h"
#include "tape/folder.h"

namespace optape {
namespace {

// Calls are dropped a segment at a time, so this is the step in which a full
// stream shrinks.
constexpr int64_t kSegmentsPerStream = 16;
// Under --keep-last, fewer calls than this do not justify a file.
constexpr int64_t kFewestCallsPerSegment = 16;
// The most that a chunk takes in its record's table.
constexpr int64_t kChunkEntrySize = 20;

}  // namespace

StreamWriter::StreamWriter(const Path& tape, const StreamInfo& info,
                           int64_t max_size)
    : info_(info), max_size_(max_size) {
  const std::vector<int64_t> taken = list_streams(tape);
  stream_ = taken.empty() ? 0 : taken.back() + 1;
  while (!create_private_folder(stream_path(tape, stream_))) ++stream_;
  folder_ = stream_path(tape, stream_);
  start_segment(0);
}

void StreamWriter::set_rank(int64_t rank) {
  info_.rank = rank;
  write_info();
}

void StreamWriter::write_info() {
  write({}, {{RecordKind::kStream, encode_stream(info_)}});
}

bool StreamWriter::has(const std::vector<Chunk>& chunks) const {
  return std::ranges::all_of(
      chunks, [this](const Chunk& chunk) { return has(chunk.hash); });
}

bool StreamWriter::has_those_without_bytes(
    const std::vector<Chunk>& chunks) const {
  return std::ranges::all_of(chunks, [this](const Chunk& chunk) {
    return !chunk.bytes.empty() || has(chunk.hash);
  });
}

void StreamWriter::set_work(int64_t call, double work) {
  if (call >= info_.first_kept)
    work_.at(call - info_.first_kept) = static_cast<float>(work);
}

int64_t StreamWriter::append_begin(RecordKind kind, std::string body,
                                   const std::vector<Chunk>& chunks) {
  set_call_number(body, next_call_);
  return append_new_call({{kind, body}}, chunks);
}

void StreamWriter::append_finished(std::string begin, std::string end) {
  set_call_number(begin, next_call_);
  set_call_number(end, next_call_);
  append_new_call({{RecordKind::kBegin, begin}, {RecordKind::kEnd, end}}, {});
}

int64_t StreamWriter::append_new_call(Bodies bodies,
                                      const std::vector<Chunk>& chunks) {
  const int64_t call = next_call_;
  const Segment& last = segments_.back();
  const bool has_enough_calls =
      info_.keep_last > 0 &&
      call - last.first_call >=
          std::max(info_.keep_last / 4, kFewestCallsPerSegment);
  if (has_enough_calls || last.size >= max_size_ / kSegmentsPerStream) {
    start_segment(call);
  }
  work_.push_back(-1);
  append_call(call, bodies, chunks);
  ++next_call_;
  if (has_enough_calls) drop_calls_before(next_call_ - info_.keep_last);
  return call;
}

void StreamWriter::append_to(int64_t call, RecordKind kind, std::string body,
                             const std::vector<Chunk>& chunks) {
  if (call < info_.first_kept) return;
  set_call_number(body, call);
  append_call(call, {{kind, body}}, chunks);
}

void StreamWriter::append_boundary(std::string body,
                                   const std::vector<Chunk>& chunks) {
  set_call_number(body, next_call_);
  constexpr size_t kMostWaiting = 16;
  waiting_boundaries_.push_back(std::move(body));
  const bool is_due = waiting_boundaries_.size() > kMostWaiting || !has(chunks);
  if (is_due) return append_call(next_call_ - 1, {}, chunks);
  for (const Chunk& chunk : chunks) {
    int64_t& last_call = chunks_.at(chunk.hash).last_call;
    last_call = std::max(last_call, next_call_ - 1);
  }
}

void StreamWriter::flush() {
  if (!waiting_boundaries_.empty()) write({}, {});
}

void StreamWriter::append_chunks(const std::vector<Chunk>& chunks) {
  append_call(next_call_, {}, chunks);
}

void StreamWriter::append_confirmation(const Confirmation& confirmation) {
  append_call(next_call_ - 1,
              {{RecordKind::kConfirmation, encode_confirmation(confirmation)}},
              {});
}

void StreamWriter::append_call(int64_t call, Bodies bodies,
                               const std::vector<Chunk>& chunks) {
  int64_t incoming = 4 * kRecordHeaderSize;
  for (const auto& [kind, body] : bodies) incoming += std::ssize(body);
  for (const std::string& body : waiting_boundaries_)
    incoming += kRecordHeaderSize + std::ssize(body);
  std::vector<Chunk> fresh;
  for (const Chunk& chunk : chunks) {
    const auto [entry, is_new] = chunks_.try_emplace(chunk.hash);
    if (is_new && chunk.bytes.empty()) {
      chunks_.erase(entry);
      continue;
    }
    entry->second.last_call = std::max(entry->second.last_call, call);
    if (!is_new) continue;
    fresh.push_back(chunk);
    incoming += std::ssize(chunk.bytes) + kChunkEntrySize;
  }
  make_room(incoming, call);
  write(fresh, bodies);
  // Another thread may have written to a tensor since it was hashed. The bytes
  // on file are then not those that the hash names, and no call may share them.
  for (const Chunk& chunk : fresh) {
    if (content_hash(chunk.bytes) == chunk.hash) continue;
    chunks_.erase(chunk.hash);
    std::erase(segments_.back().chunks, chunk.hash);
  }
  segments_.back().end_call = std::max(segments_.back().end_call, call + 1);
}

void StreamWriter::write(const std::vector<Chunk>& chunks, Bodies bodies) {
  Segment& segment = segments_.back();
  int64_t end = segment.size;
  std::vector<Bytes> pieces;
  pieces.reserve(chunks.size() + 2);
  std::string table;
  if (!chunks.empty()) {
    std::vector<ChunkEntry> entries;
    entries.reserve(chunks.size());
    int64_t blob_size = 0;
    for (const Chunk& chunk : chunks) {
      entries.push_back({chunk.hash, std::ssize(chunk.bytes)});
      blob_size += entries.back().size;
    }
    append_record(table, end, RecordKind::kChunks, encode_chunks(entries),
                  blob_size);
    pieces.push_back(bytes_of(table));
    end += std::ssize(table);
  }
  for (const Chunk& chunk : chunks) {
    StoredChunk& stored = chunks_.at(chunk.hash);
    stored.offset = end;
    stored.size = std::ssize(chunk.bytes);
    segment.chunks.push_back(chunk.hash);
    pieces.push_back(chunk.bytes);
    end += stored.size;
  }
  records_.clear();
  for (const std::string& body : waiting_boundaries_)
    append_record(records_, end, RecordKind::kBoundary, body, 0);
  waiting_boundaries_.clear();
  for (const auto& [kind, body] : bodies)
    append_record(records_, end, kind, body, 0);
  pieces.push_back(bytes_of(records_));
  end += std::ssize(records_);
  file_.write(segment.size, pieces);
  total_size_ += end - segment.size;
  reuse_page_cache(segment.size, end);
  segment.size = end;
}

// Finding fresh pages costs Linux more than filling them, above all in a
// virtual machine. So it is told to write out and free what lies behind.
void StreamWriter::reuse_page_cache(int64_t from, int64_t to) const {
  constexpr int64_t kStep = 8 << 20;
  // A small tape is verified sooner from memory, and one with `keep_last`
  // frees its own pages.
  constexpr int64_t kKeptInMemory = 256 << 20;
  if (from / kStep == to / kStep || info_.keep_last > 0) return;
  // The first advice on a page starts its writing, and a later one frees it.
  const int64_t start = std::max(
      {from - 8 * kStep, int64_t{0}, to - (total_size_ - kKeptInMemory)});
  const int64_t end = to / kStep * kStep;
  if (start < end)
    posix_fadvise(file_.descriptor(), start, end - start, POSIX_FADV_DONTNEED);
}

void StreamWriter::start_segment(int64_t first_call) {
  flush();
  const int64_t number = segments_.empty() ? 0 : segments_.back().number + 1;
  file_ = File(segment_path(folder_, number), File::Mode::kCreate);
  segments_.push_back({number, 0, first_call, 0, {}});
  write_info();
}

void StreamWriter::make_room(int64_t incoming, int64_t newest_call) {
  // Chunks that are carried forward exist twice for a moment.
  const int64_t limit = max_size_ - max_size_ / kSegmentsPerStream;
  while (total_size_ + incoming > limit) {
    const auto oldest = std::ranges::find_if(segments_, [&](const Segment& s) {
      return s.end_call > info_.first_kept;
    });
    if (oldest == segments_.end() || oldest->end_call > newest_call) {
      return reclaim(0);
    }
    const int64_t first_kept = oldest->end_call;
    if (oldest + 1 == segments_.end()) start_segment(newest_call);
    has_reached_max_size_ = true;
    drop_calls_before(first_kept);
  }
}

void StreamWriter::drop_calls_before(int64_t call) {
  if (call <= info_.first_kept) return;
  for (; info_.first_kept < call; ++info_.first_kept, work_.pop_front()) {
    if (work_.front() >= 0) info_.dropped += {1, work_.front()};
  }
  // On file before anything is deleted, so that a gap is never unexplained.
  write_info();
  reclaim(0.5);
}

// Deletes the segments that hold no kept call. One that is mostly chunks still
// in use, such as weights, stays where it is.
void StreamWriter::reclaim(double least_dead_share) {
  for (size_t i = 0; i + 1 < segments_.size();) {
    Segment& segment = segments_[i];
    if (segment.end_call > info_.first_kept) break;
    int64_t live = 0;
    for (const ContentHash& hash : segment.chunks) {
      const StoredChunk& stored = chunks_.at(hash);
      if (stored.last_call >= info_.first_kept) live += stored.size;
    }
    if (static_cast<double>(segment.size - live) <
        least_dead_share * static_cast<double>(segment.size)) {
      ++i;
      continue;
    }
    carry_forward(segment);
    std::filesystem::remove(segment_path(folder_, segment.number));
    total_size_ -= segment.size;
    segments_.erase(segments_.begin() + static_cast<int64_t>(i));
  }
}

void StreamWriter::carry_forward(const Segment& segment) {
  constexpr size_t kChunksPerWrite = 128;
  const File old(segment_path(folder_, segment.number), File::Mode::kRead);
  std::deque<std::string> buffers;
  std::vector<Chunk> batch;
  const auto write_batch = [&] {
    write(batch, {});
    batch.clear();
    buffers.clear();
  };
  for (const ContentHash& hash : segment.chunks) {
    const StoredChunk& stored = chunks_.at(hash);
    if (stored.last_call < info_.first_kept) {
      chunks_.erase(hash);
      continue;
    }
    std::string& buffer = buffers.emplace_back(stored.size, '\0');
    old.read(stored.offset, buffer.data(), stored.size);
    batch.push_back({hash, bytes_of(buffer)});
    if (batch.size() == kChunksPerWrite) write_batch();
  }
  write_batch();
}

}  // namespace optape
