#pragma once

#include <vector>

#include "sources/source.h"

namespace optape {

// What can be known of a computing call without reading a tensor.
struct Entry {
  int64_t index = 0;  // In its source.
  int64_t step = 0;
  int64_t elements = 0;
  // Hashes. `kind` is of the operator's family, shapes and module, and `form`
  // of the shapes alone. The last two are 0 where the source has no digests.
  uint64_t kind = 0;
  uint64_t form = 0;
  uint64_t inputs = 0;
  uint64_t whole = 0;
  bool is_copy = false;  // It changes at most a type, a layout or a device.
  // The buffers that got new content from it, or from allocations before it.
  std::vector<uint64_t> renewed;
};

// The calls of one process.
struct Outline {
  const Source* source = nullptr;
  std::optional<int64_t> rank;
  std::vector<Entry> entries;
};

// By rank, and within a rank as the processes began. One that computed
// nothing has no entries.
std::vector<Outline> outlines_of(const Source& source);

// The same for the names that one operator has on different devices.
std::string family_of(const std::string& op);

}  // namespace optape
