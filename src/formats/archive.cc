#include "formats/archive.h"

#include <algorithm>
#include <map>

#include "core/text.h"

namespace optape {
namespace {

using IndexReader = ArchiveIndex (*)(Cursor&);

IndexReader reader_for(const Path& path) {
  const std::map<std::string, IndexReader> readers = {
      {".gguf", read_gguf_index},
      {".irpa", read_irpa_index},
      {".pt", read_torch_index},
      {".pth", read_torch_index},
      {".safetensors", read_safetensors_index}};
  const auto found = readers.find(lower_case(path.extension().string()));
  return found == readers.end() ? nullptr : found->second;
}

}  // namespace

bool Archive::has_suffix(const Path& path) {
  return reader_for(path) != nullptr;
}

Archive::Archive(const Path& path) : cursor_(path) {
  if (!has_suffix(path)) {
    throw Error("{} is not a .gguf, .irpa, .pt or .safetensors file",
                path.string());
  }
  try {
    index_ = reader_for(path)(cursor_);
    for (const ArchiveEntry& entry : index_) {
      const int64_t size = entry.type.byte_count();
      if (!entry.fetch && entry.pattern.empty() && size > 0 &&
          entry.offset + size > cursor_.size()) {
        throw Error("{} is cut short: '{}' ends at byte {} of {}",
                    path.string(), entry.name, entry.offset + size,
                    cursor_.size());
      }
    }
  } catch (const InvalidCall& impossible_shape) {
    cursor_.fail("{}", impossible_shape.what());
  }
}

const ArchiveEntry* Archive::find(std::string_view name) const {
  const auto found = std::ranges::find(index_, name, &ArchiveEntry::name);
  return found == index_.end() ? nullptr : &*found;
}

Array Archive::read(const ArchiveEntry& entry,
                    const std::optional<ArrayType>& given) {
  Array array;
  if (entry.fetch) {
    array = Array::of(entry.fetch());
  } else if (entry.pattern.empty() && entry.type.byte_count() > 0) {
    cursor_.seek(entry.offset);
    array = cursor_.array(entry.type);
  } else {
    array = Array::empty(entry.type);
    const size_t size = array.bytes.numel();
    for (size_t at = 0; at < size; at += entry.pattern.size()) {
      entry.pattern.copy(array.bytes.data<char>() + at, size - at);
    }
  }
  array.blocks = entry.blocks;
  if (!given) return array;
  if (!entry.is_typed) array.type.element = ElementType::opaque(8);
  return array.retyped(*given);
}

std::string Archive::some_names() const {
  constexpr size_t kShown = 8;
  Words names;
  for (size_t i = 0; i < std::min(index_.size(), kShown); ++i) {
    names.push_back(index_[i].name);
  }
  if (names.empty()) return "no tensors";
  return join(names, ", ") +
         (index_.size() > kShown
              ? fmt::format(" and {} more", index_.size() - kShown)
              : "");
}

}  // namespace optape
