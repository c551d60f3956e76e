#pragma once

#include <functional>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>

#include "core/file.h"
#include "tools/compile_trace/log/loose_json.h"
#include "tools/compile_trace/log/trace.h"

// A TORCH_TRACE log, plain or gzip. A record is a line
//
//   LMMDD HH:MM:SS.UUUUUU PID PATH:LINE] {"KIND": METADATA, CONTEXT...}
//
// and, if the context has `has_payload` (its MD5), the lines after it that
// start with a tab. {"str": [TEXT, N]} defines a file name for stacks.

namespace optape {

struct Record {  // NOLINT(bugprone-exception-escape): Json moves do not throw.
  int64_t line = 0;     // In the log.
  std::string time;     // "MMDD HH:MM:SS.UUUUUU"
  int64_t process = 0;  // In old logs, a thread.
  std::string source_file;
  int64_t source_line = 0;

  Json envelope;
  std::string kind;
  CompileId id;
  std::optional<int64_t> rank;
  std::string payload;
  std::string md5;  // As the log states it, if that is one; else "".

  const Json& metadata() const { return member(envelope, kind); }
  // Of an artifact, a dump or a link; else the kind.
  std::string name() const;
};

class LineReader;

class RecordReader {
 public:
  // `copy` receives what read_log_text would give.
  explicit RecordReader(const Path& path,
                        std::function<void(std::string_view)> copy = nullptr);
  ~RecordReader();

  // False at the end. What cannot be read is counted, and skipped.
  bool next(Record& record);

  Stack stack_of(const Json& frames) const;
  const std::map<int64_t, std::string>& strings() const { return strings_; }

  Losses losses;

 private:
  bool read_header(std::string_view line, Record& record);
  void read_payload(Record& record);

  std::unique_ptr<LineReader> lines_;
  std::map<int64_t, std::string> strings_;
};

// Gives a log's bytes piece by piece: decompressed, and without the values of
// environment variables. Records are read from this text too.
void read_log_text(const Path& path,
                   std::function<void(std::string_view)> receive);

// In hexadecimal, as `has_payload` has it.
std::string md5_of(std::string_view payload);

// Whether the start of a file holds a record.
bool looks_like_log(const Path& path);

}  // namespace optape
