// IREE's parameter archive. A range is a u64 offset and a u64 length, and the
// header's offsets count from its own start.
//
//   header: IRPA, u16 major, u16 minor, u64 size, u64 next header, u64 flags,
//     u64 entries, and the ranges of the table, the metadata and the storage
//   entry, aligned to 16: u64 size, u32 type, u64 flags, the ranges of name and
//     blob within the metadata, u64 alignment, and then
//       type 1, a splat: u64 length, 16 bytes of pattern, u8 pattern length
//       type 2, data: a range within the storage
//
// Type 0 is a gap. Type 3 points to another file, and is refused.

#include <nlohmann/json.hpp>

#include "core/limits.h"
#include "core/text.h"
#include "formats/archive.h"

namespace optape {
namespace {

struct Range {
  int64_t offset;
  int64_t length;
};

Range read_range(Cursor& cursor, const Range& within) {
  const Range range{cursor.extent(), cursor.extent()};
  if (range.length > 0 && range.offset + range.length > within.length) {
    cursor.fail("{} bytes at {} lie outside their segment of {}", range.length,
                range.offset, within.length);
  }
  return {range.length > 0 ? within.offset + range.offset : 0, range.length};
}

std::string text_at(Cursor& cursor, const Range& range, int64_t limit) {
  cursor.seek(range.offset);
  return cursor.text_within(range.length, limit, "a name or a note");
}

// IREE's Python tools note a tensor's type as a tag, a colon and JSON.
std::optional<ArrayType> noted_type(const std::string& blob) {
  const auto [tag, text] = split_once(blob, ':');
  if (tag != "PYTORCH" && tag != "TENSORv0") return std::nullopt;
  try {
    const auto json = nlohmann::json::parse(text);
    const std::optional<DType> dtype = find_dtype(
        replace_all(json.at("dtype").get<std::string>(), "torch.", ""));
    if (!dtype) return std::nullopt;
    ArrayType type = ArrayType::of(*dtype, json.at("shape").get<Shape>());
    if (type.element.kind == ElementType::Kind::kSignless) {
      type.element.kind = ElementType::Kind::kSigned;
    }
    return type;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

ArchiveEntry read_entry(Cursor& cursor, uint32_t type, const Range& metadata,
                        const Range& storage) {
  cursor.skip(8);
  const Range name = read_range(cursor, metadata);
  const Range blob = read_range(cursor, metadata);
  cursor.skip(8);
  ArchiveEntry entry;
  int64_t size = 0;
  if (type == 1) {
    size = cursor.extent();
    entry.pattern = cursor.text(16);
    const auto length = cursor.number<uint8_t>();
    if (length == 0 || length > 16)
      cursor.fail("a pattern has {} bytes", length);
    entry.pattern.resize(length);
  } else if (type == 2) {
    const Range data = read_range(cursor, storage);
    entry.offset = data.offset;
    size = data.length;
  } else {
    cursor.fail("entries of type {} are not supported", type);
  }
  entry.name = text_at(cursor, name, kLongestTensorName);
  const std::optional<ArrayType> noted =
      blob.length > kLongestTensorName
          ? std::nullopt
          : noted_type(text_at(cursor, blob, kLongestTensorName));
  entry.is_typed = noted && noted->byte_count() == size;
  entry.type = entry.is_typed ? *noted : ArrayType::of(DType::kU8, {size});
  return entry;
}

// Returns the distance to the next header, or 0.
int64_t read_archive(Cursor& cursor, ArchiveIndex& index) {
  const Range rest{cursor.position(), cursor.remaining()};
  if (cursor.text(4) != "IRPA") cursor.fail("this is not an irpa header");
  if (const auto major = cursor.number<uint16_t>(); major != 0) {
    cursor.fail("irpa version {} is not supported", major);
  }
  cursor.skip(10);
  const int64_t next = cursor.extent();
  cursor.skip(8);
  const int64_t count = cursor.extent();
  const Range table = read_range(cursor, rest);
  const Range metadata = read_range(cursor, rest);
  const Range storage = read_range(cursor, rest);
  for (int64_t i = 0, at = 0; i < count; ++i) {
    cursor.seek(table.offset + at);
    const int64_t size = cursor.extent();
    if (size < 12 || at + size > table.length) {
      cursor.fail("entry {} does not fit within the table", i);
    }
    if (const auto type = cursor.number<uint32_t>(); type != 0) {
      index.push_back(read_entry(cursor, type, metadata, storage));
    }
    if (std::ssize(index) > kMostTensorsInFile)
      cursor.fail("it has more than {} tensors", kMostTensorsInFile);
    at += (size + 15) / 16 * 16;
  }
  return next;
}

}  // namespace

ArchiveIndex read_irpa_index(Cursor& cursor) {
  ArchiveIndex index;
  for (int64_t start = 0, step = 1; step != 0; start += step) {
    cursor.seek(start);
    step = read_archive(cursor, index);
  }
  return index;
}

}  // namespace optape
