#pragma once

#include <map>
#include <string>

#include "formats/cursor.h"

// Zip and zip64 files whose members are stored plainly, as torch.save writes
// them. libarchive does not fit: it can only walk the members in order, while a
// checkpoint's pickle asks for them by name, and it refuses the CRC of 0 that
// torch.save may write.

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
