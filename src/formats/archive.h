#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/call.h"
#include "formats/cursor.h"

// Files of named tensors: safetensors, gguf, irpa and pt. Only the index and
// the tensors asked for are read.

namespace optape {

struct ArchiveEntry {
  std::string name;
  // ui8, with a last axis of bytes, where the file's type is unknown or
  // quantised.
  ArrayType type;
  bool is_typed = true;
  int64_t offset = 0;
  std::string pattern = {};  // Not empty: repeated, in place of stored bytes.
  bool iree_can_read = true;
  std::optional<DType> blocks = std::nullopt;  // As in Array.
  std::function<Tensor()> fetch = nullptr;  // Set where `offset` cannot tell.
};
using ArchiveIndex = std::vector<ArchiveEntry>;

ArchiveIndex read_gguf_index(Cursor& cursor);
ArchiveIndex read_irpa_index(Cursor& cursor);
ArchiveIndex read_safetensors_index(Cursor& cursor);
ArchiveIndex read_torch_index(Cursor& cursor);

class Archive {
 public:
  // Whether the suffix, in any case, is one of these.
  static bool has_suffix(const Path& path);

  explicit Archive(const Path& path);

  const ArchiveIndex& index() const { return index_; }
  // The first entry of that name, or null.
  const ArchiveEntry* find(std::string_view name) const;
  // `given` is the type that the user gave it, if any.
  Array read(const ArchiveEntry& entry,
             const std::optional<ArrayType>& given = {});
  // For a message: "a, b, c and 7 more".
  std::string some_names() const;

 private:
  Cursor cursor_;
  ArchiveIndex index_;
};

// Writes every entry as plain bytes, which is all that IREE wants of one.
void write_safetensors(Archive& archive, const Path& path);
// Writes loaded tensors, privately, with a checksum of each in the metadata.
// Throws Unsupported for a type that the format lacks.
void write_safetensors(const Arguments& tensors, const Path& path);
// The inverse, to be fetched. Tensors of other types are absent.
Arguments read_safetensors(Cursor& cursor);

}  // namespace optape
