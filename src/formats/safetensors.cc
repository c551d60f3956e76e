// u64 length, a JSON object of that length, the data. Each member but
// __metadata__ has dtype, shape, and data_offsets within the data.

#include <map>
#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "formats/archive.h"

namespace optape {
namespace {

std::optional<ElementType> type_of(const std::string& name) {
  static const std::map<std::string, std::string_view> types = {
      {"BOOL", "i1"},          {"I8", "si8"},
      {"I16", "si16"},         {"I32", "si32"},
      {"I64", "si64"},         {"U8", "ui8"},
      {"U16", "ui16"},         {"U32", "ui32"},
      {"U64", "ui64"},         {"F16", "f16"},
      {"F32", "f32"},          {"F64", "f64"},
      {"BF16", "bf16"},        {"C64", "cf64"},
      {"F8_E4M3", "f8E4M3FN"}, {"F8_E4M3FNUZ", "f8E4M3FNUZ"},
      {"F8_E5M2", "f8E5M2"},   {"F8_E5M2FNUZ", "f8E5M2FNUZ"},
      {"F8_E8M0", "f8E8M0FNU"}};
  const auto found = types.find(name);
  return found == types.end() ? std::nullopt : ElementType::find(found->second);
}

ArchiveEntry entry_of(const Cursor& cursor, const std::string& name,
                      const nlohmann::json& json) {
  const auto [begin, end] =
      json.at("data_offsets").get<std::array<int64_t, 2>>();
  if (begin < 0 || end < begin || end >> 60 != 0) {
    cursor.fail("'{}' has the offsets {} and {}", name, begin, end);
  }
  const auto element = type_of(json.at("dtype").get<std::string>());
  const ArrayType type =
      element ? ArrayType{json.at("shape").get<Shape>(), *element}
              : ArrayType::of(DType::kU8, {end - begin});
  if (type.byte_count() != end - begin) {
    cursor.fail("'{}' is {}, but has {} bytes", name, type.name(), end - begin);
  }
  return {name, type, element.has_value(), cursor.position() + begin};
}

}  // namespace

ArchiveIndex read_safetensors_index(Cursor& cursor) {
  const std::string header = cursor.text(cursor.extent());
  ArchiveIndex index;
  try {
    const auto json = nlohmann::json::parse(header);
    if (!json.is_object()) cursor.fail("the header is not a JSON object");
    for (const auto& item : json.items()) {
      if (item.key() == "__metadata__") continue;
      index.push_back(entry_of(cursor, item.key(), item.value()));
    }
  } catch (const nlohmann::json::exception& error) {
    cursor.fail("the header is malformed: {}", error.what());
  }
  return index;
}

void write_safetensors(Archive& archive, const Path& path) {
  Json json = Json::object();
  std::vector<const ArchiveEntry*> entries;
  int64_t end = 0;
  for (const ArchiveEntry& entry : archive.index()) {
    if (json.contains(entry.name)) continue;
    const int64_t size = entry.type.byte_count();
    json[entry.name] = {{"dtype", "U8"},
                        {"shape", Shape{size}},
                        {"data_offsets", Shape{end, end + size}}};
    end += size;
    entries.push_back(&entry);
  }
  std::string header = dump(json);
  header.append(63 - (header.size() + 7) % 64, ' ');
  const uint64_t length = header.size();
  write_file(path, std::array<Bytes, 2>{std::as_bytes(std::span(&length, 1)),
                                        bytes_of(header)});
  for (const ArchiveEntry* entry : entries) {
    const Array array = archive.read(*entry);
    write_file(path, std::array{array.content()}, true);
  }
}

}  // namespace optape
