#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "core/file.h"

// A segment is a run of records. Numbers are little-endian.
//
//    0  u32  "OPTR"
//    4  u32  kind
//    8  u32  size of the body
//   12  u32  checksum of this header, with this field as 0
//   16  u64  size of the blob
//   24  u64  checksum of the body
//   32       body, then blob
//
// The header's checksum is seeded with its offset in the file, so a record
// that happens to lie inside tensor data is never taken for a real one.

namespace optape {

enum class RecordKind : uint32_t {
  kStream = 1,
  kChunks,
  kBegin,
  kEnd,
  kUnverifiedBegin,  // Some of its inputs had not been hashed yet.
  kVerifiedEnd,      // They have been since, and they matched.
  kBoundary,
  kAssumedEnd,  // Some have still not been read. A confirmation is to follow.
  kConfirmation,
};

inline constexpr int64_t kRecordHeaderSize = 32;

// Adds a record's header and body to bytes that will be written at `offset`.
void append_record(std::string& bytes, int64_t offset, RecordKind kind,
                   std::string_view body, int64_t blob_size);

struct SegmentRecord {
  RecordKind kind;
  int64_t offset;
  std::string_view body;
  int64_t blob_size;

  int64_t blob_offset() const {
    return offset + kRecordHeaderSize + std::ssize(body);
  }
};

// Visits each sound record without reading its blob, and each stretch of bytes
// that is damaged. Returns whether the file stops inside a record, as it does
// when its writer is killed.
bool scan_records(const File& file,
                  const std::function<void(const SegmentRecord&)>& on_record,
                  const std::function<void(int64_t, int64_t)>& on_damage);

// The body of a record that a scan has found. Throws DamagedData.
std::string read_record(const File& file, int64_t offset, int64_t body_size);

}  // namespace optape
