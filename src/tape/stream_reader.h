#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/call.h"
#include "core/file.h"
#include "tape/codec.h"
#include "tape/record.h"

namespace optape {

class ElementCache;

// The calls of one stream. Opening it reads the records but none of the tensor
// data. Thread-safe once open.
class StreamReader {
 public:
  // `known_calls` is how many calls the journal says that the stream began.
  // With `is_live` its files stay open, so that it can still read what the
  // writer drops.
  StreamReader(const Path& tape, int64_t stream, int64_t known_calls,
               ElementCache& cache, bool is_live = false);

  const StreamInfo& info() const { return info_; }
  // The kept calls are numbered from `first_call` up to `end_call`.
  int64_t first_call() const { return first_call_; }
  int64_t end_call() const { return first_on_file_ + std::ssize(calls_); }
  // The computing calls before `first_call`.
  Dropped dropped() const;
  const std::vector<std::string>& damage() const { return damage_; }

  // A call with no end is kUnfinished, and its remark holds any doubt about its
  // inputs. Tensors are fetched lazily, and only while this reader lives.
  Call call(int64_t number) const;

  int64_t boundary_count() const { return std::ssize(boundaries_); }
  // Its `next_call` is a number in this stream. Throws DamagedData.
  Boundary boundary(int64_t index) const;

 private:
  struct StoredElements;
  static void drop_unchanged_writes(Call& call);

  struct Place {
    int64_t segment = -1;
    int64_t offset = 0;
    int64_t size = 0;
  };
  struct CallPlaces {
    Place begin;
    Place end;
    bool is_unverified = false;
    RecordKind end_kind = RecordKind::kEnd;
    bool is_refuted = false;
  };
  using Found = std::unordered_map<int64_t, CallPlaces>;

  void scan_segment(int64_t segment, bool is_last, Found& found);
  void index_record(int64_t segment, const SegmentRecord& record, Found& found);
  void index_calls(const Found& found, int64_t known_calls);
  AttachElements attacher() const;
  // Valid until this thread opens another.
  const File& open(int64_t segment) const;
  Tensor read_elements(DType dtype, int64_t count,
                       const ChunkList& chunks) const;

  Path folder_;
  int64_t stream_;
  int64_t serial_ = 0;
  ElementCache& cache_;
  StreamInfo info_;
  int64_t first_call_ = 0;
  int64_t first_on_file_ = 0;  // Under --keep-last a few more are on file.
  std::map<int64_t, File> open_segments_;
  int64_t confirmed_calls_ = 0;
  int64_t last_begun_ = -1;
  int64_t damaged_up_to_call_ = -1;
  std::vector<CallPlaces> calls_;
  std::vector<std::pair<int64_t, Place>> boundaries_;  // With the next call.
  std::unordered_map<ContentHash, Place, ContentHash::Hasher> chunks_;
  std::vector<std::string> damage_;
};

}  // namespace optape
