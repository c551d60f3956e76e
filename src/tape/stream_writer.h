#pragma once

#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/file.h"
#include "tape/codec.h"
#include "tape/record.h"

namespace optape {

struct Chunk {
  ContentHash hash;
  Bytes bytes;  // Empty for one that is expected to be on file.
};

// Appends the records of one process to its stream, stores each chunk once,
// and drops the oldest calls to stay within the limits. Not thread-safe. After
// any exception the stream is readable, but must not be written again.
class StreamWriter {
 public:
  // Claims the first free stream number of the tape.
  StreamWriter(const Path& tape, const StreamInfo& info, int64_t max_size);

  int64_t stream() const { return stream_; }
  int64_t call_count() const { return next_call_; }
  int64_t size() const { return total_size_; }

  void set_rank(int64_t rank);
  // Whether these are all on file. A chunk that changed while it was being
  // written is not.
  bool has(const std::vector<Chunk>& chunks) const;
  bool has_those_without_bytes(const std::vector<Chunk>& chunks) const;
  bool has(const ContentHash& hash) const { return chunks_.contains(hash); }
  // Marks a call as one that computes, so that it is counted if it is dropped.
  void set_work(int64_t call, double work);
  bool has_dropped_calls() const { return info_.first_kept > 0; }
  bool has_reached_max_size() const { return has_reached_max_size_; }
  // Returns the call's number.
  int64_t append_begin(RecordKind kind, std::string body,
                       const std::vector<Chunk>& chunks);
  // Both records of a call without data, in one write.
  void append_finished(std::string begin, std::string end);
  // Adds the call's end, or a begin that replaces an unverified one.
  void append_to(int64_t call, RecordKind kind, std::string body,
                 const std::vector<Chunk>& chunks);
  // It is kept for as long as the call before it. Unless it brings new chunks,
  // it waits for the next write, since a write costs more than all else here.
  void append_boundary(std::string body, const std::vector<Chunk>& chunks);
  // Chunks that the next record will refer to.
  void append_chunks(const std::vector<Chunk>& chunks);
  void append_confirmation(const Confirmation& confirmation);
  void flush();

 private:
  struct Segment {
    int64_t number = 0;
    int64_t size = 0;
    int64_t first_call = 0;
    int64_t end_call = 0;  // One past the last call with a record in it.
    std::vector<ContentHash> chunks;
  };
  struct StoredChunk {
    int64_t offset = -1;  // Negative until it is written.
    int64_t size = 0;
    int64_t last_call = 0;
  };

  using Bodies = std::initializer_list<std::pair<RecordKind, std::string_view>>;

  int64_t append_new_call(Bodies bodies, const std::vector<Chunk>& chunks);
  void append_call(int64_t call, Bodies bodies,
                   const std::vector<Chunk>& chunks);
  // Writes the chunks, and then the records.
  void write(const std::vector<Chunk>& chunks, Bodies bodies);
  void write_info();
  void reuse_page_cache(int64_t from, int64_t to) const;
  void start_segment(int64_t first_call);
  void make_room(int64_t incoming, int64_t newest_call);
  void drop_calls_before(int64_t call);
  void reclaim(double least_dead_share);
  void carry_forward(const Segment& segment);

  Path folder_;
  int64_t stream_ = 0;
  StreamInfo info_;
  int64_t max_size_;
  int64_t total_size_ = 0;
  int64_t next_call_ = 0;
  bool has_reached_max_size_ = false;
  std::deque<float>
      work_;  // Of each kept call; negative if it computes nothing.
  File file_;
  std::string records_;  // Reused from write to write.
  std::vector<std::string> waiting_boundaries_;
  std::deque<Segment> segments_;
  std::unordered_map<ContentHash, StoredChunk, ContentHash::Hasher> chunks_;
};

}  // namespace optape
