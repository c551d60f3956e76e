#include "tape/record.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "core/error.h"
#include "tape/hash.h"

namespace optape {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "OPTR";

struct Header {
  uint32_t magic;
  RecordKind kind;
  uint32_t body_size;
  uint32_t header_checksum;
  uint64_t blob_size;
  uint64_t body_checksum;
};
static_assert(sizeof(Header) == kRecordHeaderSize);

uint32_t checksum_of(Header header, int64_t offset) {
  header.header_checksum = 0;
  return static_cast<uint32_t>(
      checksum(std::as_bytes(std::span(&header, 1)), offset));
}

std::optional<Header> parse_header(std::string_view bytes, int64_t offset) {
  Header header{};
  if (bytes.size() < sizeof header || !bytes.starts_with(kMagic)) return {};
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.header_checksum != checksum_of(header, offset)) return {};
  return header;
}

// Reads ahead, since most records are far smaller than a system call is worth.
class Window {
 public:
  explicit Window(const File& file) : file_(file) {}

  std::string_view view(int64_t offset, int64_t size) {
    if (offset < start_ || offset + size > start_ + std::ssize(buffer_)) {
      start_ = offset;
      buffer_.resize(std::max<int64_t>(size, 8 << 10));
      buffer_.resize(file_.read(offset, buffer_.data(), std::ssize(buffer_)));
    }
    return std::string_view(buffer_).substr(offset - start_, size);
  }

 private:
  const File& file_;
  int64_t start_ = 0;
  std::string buffer_;
};

// The offset of the next sound header from `offset` on, or `end`.
int64_t find_header(Window& window, int64_t offset, int64_t end) {
  constexpr int64_t kStretch = 4 << 10;
  while (offset < end) {
    const size_t found =
        window.view(offset, kStretch + std::ssize(kMagic)).find(kMagic);
    if (found == std::string_view::npos) {
      offset += kStretch;
      continue;
    }
    offset += static_cast<int64_t>(found);
    if (parse_header(window.view(offset, kRecordHeaderSize), offset)) break;
    ++offset;
  }
  return std::min(offset, end);
}

}  // namespace

void append_record(std::string& bytes, int64_t offset, RecordKind kind,
                   std::string_view body, int64_t blob_size) {
  Header header{0,
                kind,
                static_cast<uint32_t>(body.size()),
                0,
                static_cast<uint64_t>(blob_size),
                checksum(bytes_of(body))};
  if (header.body_size != body.size()) throw Error("a record exceeds 4 GiB");
  std::memcpy(&header.magic, kMagic.data(), kMagic.size());
  header.header_checksum = checksum_of(header, offset + std::ssize(bytes));
  bytes.append(reinterpret_cast<const char*>(&header), sizeof header);
  bytes.append(body);
}

bool scan_records(const File& file,
                  const std::function<void(const SegmentRecord&)>& on_record,
                  const std::function<void(int64_t, int64_t)>& on_damage) {
  Window window(file);
  const int64_t end = file.size();
  for (int64_t offset = 0; offset < end;) {
    const int64_t room = end - offset - kRecordHeaderSize;
    if (room < 0) return true;
    const auto header =
        parse_header(window.view(offset, kRecordHeaderSize), offset);
    if (!header) {
      const int64_t next = find_header(window, offset + 1, end);
      on_damage(offset, next);
      offset = next;
      continue;
    }
    if (header->body_size > room ||
        header->blob_size > static_cast<uint64_t>(room - header->body_size)) {
      return true;
    }
    const SegmentRecord record{
        header->kind, offset,
        window.view(offset + kRecordHeaderSize, header->body_size),
        static_cast<int64_t>(header->blob_size)};
    const int64_t next =
        offset + kRecordHeaderSize + header->body_size + record.blob_size;
    if (checksum(bytes_of(record.body)) == header->body_checksum) {
      on_record(record);
    } else {
      on_damage(offset, next);
    }
    offset = next;
  }
  return false;
}

std::string read_record(const File& file, int64_t offset, int64_t body_size) {
  std::string bytes(kRecordHeaderSize + body_size, '\0');
  file.read(offset, bytes.data(), std::ssize(bytes));
  const std::optional<Header> header = parse_header(bytes, offset);
  bytes.erase(0, kRecordHeaderSize);
  if (!header || checksum(bytes_of(bytes)) != header->body_checksum) {
    throw DamagedData("the record at byte {} changed while it was read",
                      offset);
  }
  return bytes;
}

}  // namespace optape
