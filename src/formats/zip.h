#pragma once

#include <map>
#include <string>

#include "formats/cursor.h"

// Zip and zip64 files whose members are stored plainly, as torch.save writes
// them. A zip library would add its cryptography to every command's start-up.

namespace optape {

struct ZipMember {
  std::string name;
  int64_t header_offset;
  int64_t size;
  uint32_t crc;
  bool is_plain;  // Neither compressed nor encrypted.

  // As u8. Throws DamagedData where they fail their CRC.
  Tensor read(Cursor& cursor) const;
};

std::map<std::string, ZipMember> read_zip_index(Cursor& cursor);

}  // namespace optape
