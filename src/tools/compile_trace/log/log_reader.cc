#include "tools/compile_trace/log/log_reader.h"

#include <md5.h>
#include <zlib.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/limits.h"
#include "tools/compile_trace/log/environment.h"

namespace optape {
namespace {

constexpr size_t kLongestText = size_t{1} << 28;  // A line, or a payload.
constexpr size_t kDeepestStack = 200;
constexpr size_t kNone = std::string_view::npos;

// Where the header starts. A log collector may have put text before it.
size_t find_header(std::string_view line) {
  constexpr std::string_view kForm = "0000 00:00:00.000000 ";
  for (size_t at = line.find_first_of("VIWEC"); at != kNone;
       at = line.find_first_of("VIWEC", at + 1)) {
    if (std::ranges::equal(
            line.substr(at + 1, kForm.size()), kForm, [](char c, char form) {
              return form == '0' ? c >= '0' && c <= '9' : c == form;
            }))
      return at;
  }
  return kNone;
}

bool read_context(Record& record) {
  record.id = {};
  record.rank.reset();
  record.kind.clear();
  const std::map<std::string_view, std::optional<int64_t>*> numbers = {
      {"rank", &record.rank},
      {"compiled_autograd_id", &record.id.autograd},
      {"frame_id", &record.id.frame},
      {"frame_compile_id", &record.id.compile},
      {"attempt", &record.id.attempt}};
  for (const auto& [key, value] : record.envelope.items()) {
    if (const auto number = numbers.find(key); number != numbers.end()) {
      if (value.is_number_unsigned() && value.get<int64_t>() >= 0)
        *number->second = value.get<int64_t>();
      else if (!value.is_null())
        return false;
    } else if (record.kind.empty() && key != "stack" && key != "has_payload" &&
               key != "subgraph_name") {
      record.kind = key;
    }
  }
  return true;
}

}  // namespace

class LineReader {
 public:
  LineReader(const Path& path, std::function<void(std::string_view)> copy)
      : path_(path),
        copy_(std::move(copy)),
        file_(gzopen(path.c_str(), "rbe")) {
    if (file_ == nullptr)
      throw Error("cannot open {}: {}", path.string(), system_message(errno));
  }
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader() { gzclose(file_); }

  // The next line without its end, which stays valid until the next call.
  std::optional<std::string_view> next() {
    size_t end = buffer_.find('\n', start_);
    while (end == kNone) {
      const size_t searched = buffer_.size() - start_;
      if (searched > kLongestText)
        throw Error("{}:{}: the line is longer than 256 MiB", path_.string(),
                    number + 1);
      if (!refill()) break;
      end = buffer_.find('\n', searched);
    }
    if (start_ >= buffer_.size()) return std::nullopt;
    is_cut |= end == kNone;
    end = std::min(end, buffer_.size());
    std::string_view line =
        std::string_view(buffer_).substr(start_, end - start_);
    start_ = std::min(end + 1, buffer_.size());
    ++number;
    if (line.ends_with('\r')) line.remove_suffix(1);
    return line;
  }

  // An editor may have taken the tab from an empty line, which is passed over.
  bool continues_payload() {
    while (start_ < buffer_.size() || refill()) {
      if (buffer_[start_] != '\n' && buffer_[start_] != '\r')
        return buffer_[start_] == '\t';
      number += buffer_[start_++] == '\n' ? 1 : 0;
    }
    return false;
  }

  // Reads some more, after what is still unread. False at the end of the file.
  bool refill() {
    buffer_.erase(0, std::exchange(start_, 0));
    const size_t kept = buffer_.size();
    for (bool has_more = true; has_more && buffer_.size() == kept;) {
      const std::string_view block = read_block();
      filter_.add(block, buffer_);
      has_more = !block.empty();
    }
    if (copy_) copy_(std::string_view(buffer_).substr(kept));
    return buffer_.size() > kept;
  }

  void skip_to_end() {
    while (refill()) start_ = buffer_.size();
  }

  // The next bytes of the file itself, which stay valid until the next call.
  std::string_view read_block() {
    const int count = gzread(file_, block_.data(), block_.size());
    int status = Z_OK;
    gzerror(file_, &status);
    if (status == Z_ERRNO)
      throw Error("cannot read {}: {}", path_.string(), system_message(errno));
    is_broken |= status != Z_OK;
    return std::string_view(block_).substr(0, std::max(count, 0));
  }

  const Path& path() const { return path_; }

  int64_t number = 0;
  bool is_cut = false;     // The last line has no end.
  bool is_broken = false;  // The compressed stream is.

 private:
  Path path_;
  std::function<void(std::string_view)> copy_;
  gzFile file_;
  std::string block_ = std::string(1 << 18, '\0');
  EnvironmentFilter filter_;
  std::string buffer_;
  size_t start_ = 0;
};

std::string Record::name() const {
  const bool is_named = kind == "artifact" || kind == "graph_dump" ||
                        kind == "dump_file" || kind == "link";
  return is_named ? text_at(metadata(), "name") : kind;
}

RecordReader::RecordReader(const Path& path,
                           std::function<void(std::string_view)> copy)
    : lines_(std::make_unique<LineReader>(path, std::move(copy))) {}

RecordReader::~RecordReader() = default;

bool RecordReader::next(Record& record) {
  while (const std::optional<std::string_view> line = lines_->next()) {
    if (line->empty()) continue;
    if (!read_header(*line, record)) {
      while (lines_->continues_payload()) lines_->next();
      continue;
    }
    if (record.kind != "str") {
      read_payload(record);
      return true;
    }
    const Json& pair = record.metadata();
    if (pair.is_array() && pair.size() == 2 && pair[1].is_number_unsigned() &&
        pair[1].get<uint64_t>() < uint64_t{1} << 22)
      strings_[pair[1].get<int64_t>()] = plain_text(pair[0]);
    else
      losses.add(Loss::kBadEnvelope, record.line);
  }
  losses.is_truncated =
      lines_->is_broken || (lines_->is_cut && losses.last_line >= record.line);
  return false;
}

bool RecordReader::read_header(std::string_view line, Record& record) {
  record.line = lines_->number;
  const size_t start = find_header(line);
  const size_t end = start == kNone ? kNone : line.find("] ", start);
  const size_t colon = line.rfind(':', end);
  const size_t process = line.find_first_not_of(' ', start + 21);
  const size_t path = line.find(' ', process);
  if (end == kNone || path > colon) {
    losses.add(Loss::kBadPrefix, record.line);
    return false;
  }
  record.time = line.substr(start + 1, 20);
  record.process =
      parse_integer(line.substr(process, path - process)).value_or(0);
  record.source_file = line.substr(path, colon - path);
  record.source_line =
      parse_integer(line.substr(colon + 1, end - colon - 1)).value_or(0);
  record.envelope = std::ssize(line) > kLongestHeader
                        ? Json()
                        : parse_loosely(line.substr(end + 2));
  if (record.envelope.is_object() && read_context(record) &&
      (record.kind.empty() || !record.name().empty()))
    return true;
  losses.add(Loss::kBadEnvelope, record.line);
  return false;
}

void RecordReader::read_payload(Record& record) {
  record.payload.clear();
  record.md5 = text_at(record.envelope, "has_payload");
  if (record.md5.empty()) return;
  for (const char* separator = ""; lines_->continues_payload();
       separator = "\n") {
    record.payload.append(separator).append(
        lines_->next().value_or("\t").substr(1));
    if (record.payload.size() > kLongestText)
      throw Error("{}:{}: the payload is longer than 256 MiB",
                  lines_->path().string(), record.line);
  }
  const std::string actual = md5_of(record.payload);
  if (record.md5 == actual) return;
  losses.add(Loss::kWrongMd5, record.line);
  if (record.md5.size() != 32 ||
      record.md5.find_first_not_of("0123456789abcdef") != kNone)
    record.md5 = actual;
}

Stack RecordReader::stack_of(const Json& frames) const {
  Stack stack;
  if (!frames.is_array()) return stack;
  for (size_t i = frames.size() - std::min(frames.size(), kDeepestStack);
       i < frames.size(); ++i) {
    const Json& frame = frames[i];
    const auto file = strings_.find(integer_at(frame, "filename"));
    stack.push_back({file != strings_.end() ? file->second : "(unknown)",
                     integer_at(frame, "line"), text_at(frame, "name"),
                     text_at(frame, "loc")});
  }
  return stack;
}

void read_log_text(const Path& path,
                   std::function<void(std::string_view)> receive) {
  LineReader(path, std::move(receive)).skip_to_end();
}

std::string md5_of(std::string_view payload) {
  std::array<char, MD5_DIGEST_STRING_LENGTH> digits{};
  MD5Data(reinterpret_cast<const uint8_t*>(payload.data()), payload.size(),
          digits.data());
  return digits.data();
}

bool looks_like_log(const Path& path) {
  std::error_code unreadable;
  if (!is_regular_file(path, unreadable)) return false;
  LineReader reader(path, nullptr);
  for (const std::string& line : split(reader.read_block(), '\n')) {
    const size_t start = find_header(line);
    if (start != kNone && line.find("] {\"", start) != kNone) return true;
  }
  return false;
}

}  // namespace optape
