#include "formats/zip.h"

#include <zlib.h>

#include <algorithm>
#include "core/limits.h"

namespace optape {
namespace {

constexpr uint32_t kLocalHeader = 0x04034B50;
constexpr uint32_t kCentralHeader = 0x02014B50;
constexpr uint32_t kEnd64 = 0x06064B50;
constexpr uint32_t kEnd64Locator = 0x07064B50;
constexpr int64_t kEndSize = 22;
constexpr int64_t kLocatorSize = 20;

void expect(Cursor& cursor, uint32_t signature, std::string_view what) {
  if (cursor.number<uint32_t>() != signature)
    cursor.fail("{} is not where it should be", what);
}

// Moves to the central directory, and returns the number of its entries.
int64_t find_directory(Cursor& cursor) {
  const int64_t start =
      std::max<int64_t>(0, cursor.size() - kEndSize - UINT16_MAX);
  cursor.seek(start);
  const size_t found = cursor.text(cursor.remaining()).rfind("PK\5\6");
  if (found == std::string::npos)
    cursor.fail("the zip file has no directory: it is cut short");
  const int64_t end = start + static_cast<int64_t>(found);
  cursor.seek(std::max<int64_t>(0, end - kLocatorSize));
  if (cursor.number<uint32_t>() == kEnd64Locator) {
    cursor.skip(4);
    cursor.seek(cursor.extent());
    expect(cursor, kEnd64, "the zip64 end record");
    cursor.skip(28);
    const int64_t count = cursor.extent();
    cursor.skip(8);
    cursor.seek(cursor.extent());
    return count;
  }
  cursor.seek(end + 10);
  const auto count = cursor.number<uint16_t>();
  cursor.skip(4);
  cursor.seek(cursor.number<uint32_t>());
  return count;
}

ZipMember read_member(Cursor& cursor) {
  expect(cursor, kCentralHeader, "an entry of the zip directory");
  cursor.skip(4);
  ZipMember member;
  const bool is_encrypted = (cursor.number<uint16_t>() & 1) != 0;
  member.is_plain = cursor.number<uint16_t>() == 0 && !is_encrypted;
  cursor.skip(4);
  member.crc = cursor.number<uint32_t>();
  int64_t stored_size = cursor.number<uint32_t>();
  member.size = cursor.number<uint32_t>();
  const auto name_size = cursor.number<uint16_t>();
  const auto extra_size = cursor.number<uint16_t>();
  const auto comment_size = cursor.number<uint16_t>();
  cursor.skip(8);
  member.header_offset = cursor.number<uint32_t>();
  member.name = cursor.text(name_size);
  const int64_t end = cursor.position() + extra_size;
  while (cursor.position() + 4 <= end) {
    const bool is_zip64 = cursor.number<uint16_t>() == 1;
    const auto size = cursor.number<uint16_t>();
    const int64_t next = cursor.position() + size;
    for (int64_t* field : {&member.size, &stored_size, &member.header_offset}) {
      if (is_zip64 && *field == UINT32_MAX) *field = cursor.extent();
    }
    cursor.seek(next);
  }
  cursor.seek(end + comment_size);
  return member;
}

}  // namespace

Tensor ZipMember::read(Cursor& cursor) const {
  cursor.seek(header_offset);
  if (!is_plain)
    cursor.fail("{} is compressed or encrypted, as torch.save never leaves it",
                name);
  expect(cursor, kLocalHeader, name);
  cursor.skip(22);
  const auto name_size = cursor.number<uint16_t>();
  const auto extra_size = cursor.number<uint16_t>();
  cursor.skip(name_size + extra_size);
  Tensor bytes = cursor.array(ArrayType::of(DType::kU8, {size})).bytes;
  // torch.save can be told to leave the CRC at 0.
  if (crc != 0 && crc32_z(0, bytes.data<Bytef>(), size) != crc)
    throw DamagedData("{}: {} fails its checksum", cursor.path().string(),
                      name);
  return bytes;
}

std::map<std::string, ZipMember> read_zip_index(Cursor& cursor) {
  std::map<std::string, ZipMember> members;
  for (int64_t left = find_directory(cursor); left > 0; --left) {
    const ZipMember member = read_member(cursor);
    members.emplace(member.name, member);
    if (std::ssize(members) > kMostTensorsInFile)
      cursor.fail("it has more than {} members", kMostTensorsInFile);
  }
  return members;
}

}  // namespace optape
