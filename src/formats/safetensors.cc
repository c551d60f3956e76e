// u64 length, a JSON object of that length, the data. Each member but
// __metadata__ has dtype, shape, and data_offsets within the data.

#include <zlib.h>

#include <map>
#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/limits.h"
#include "core/packed.h"
#include "formats/archive.h"

namespace optape {
namespace {

// In the metadata, before a tensor's name.
const std::string kChecksumKey = "crc32:";
// The same for the true type of a tensor that is stored as plain integers.
const std::string kTypeKey = "type:";

const std::map<std::string, std::string_view>& type_names() {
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
  return types;
}

std::optional<ElementType> type_of(const std::string& name) {
  const auto found = type_names().find(name);
  return found == type_names().end() ? std::nullopt
                                     : ElementType::find(found->second);
}

std::string stored_name(DType dtype) {
  for (const auto& entry : type_names()) {
    if (type_of(entry.first)->dtype == dtype) return entry.first;
  }
  throw Unsupported("safetensors has no type {}", name_of(dtype));
}

std::string checksum_of(const Array& array) {
  return fmt::format(
      "{:08x}", crc32_z(0, array.bytes.data<Bytef>(), array.bytes.numel()));
}

// With its length before it, and padded so that the data is aligned.
std::string header_of(const Json& json) {
  std::string header = dump(json);
  header.append(63 - (header.size() + 7) % 64, ' ');
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) +
         header;
}

ArchiveEntry entry_of(const Cursor& cursor, const std::string& name,
                      const nlohmann::json& json) {
  const auto [begin, end] =
      json.at("data_offsets").get<std::array<int64_t, 2>>();
  if (begin < 0 || end < begin || end >> 60 != 0) {
    cursor.fail("'{}' has the offsets {} and {}", name, begin, end);
  }
  // The shape of an F4 tensor counts its values.
  if (Shape shape = json.value("shape", Shape());
      json.at("dtype") == "F4" && !shape.empty() && shape.back() % 2 == 0 &&
      element_count(shape) == 2 * (end - begin)) {
    shape.back() /= 2;
    return {.name = name,
            .type = ArrayType::of(DType::kU8, shape),
            .is_typed = false,
            .offset = cursor.position() + begin,
            .blocks = DType::kF4x2};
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

ArchiveIndex read_header(Cursor& cursor,
                         std::map<std::string, std::string>& metadata) {
  const std::string header =
      cursor.text_within(cursor.extent(), kLongestHeader, "the header");
  ArchiveIndex index;
  try {
    require_shallow_json(header);
    const auto json = nlohmann::json::parse(header);
    if (!json.is_object()) cursor.fail("the header is not a JSON object");
    for (const auto& item : json.items()) {
      if (item.key() != "__metadata__") {
        index.push_back(entry_of(cursor, item.key(), item.value()));
        continue;
      }
      for (const auto& note : item.value().items()) {
        if (note.value().is_string()) metadata[note.key()] = note.value();
      }
    }
    for (ArchiveEntry& entry : index) {
      const std::optional<DType> own =
          find_dtype(metadata[kTypeKey + entry.name]);
      if (own > DType::kOpaque && plain_type(*own) == entry.type.element.dtype)
        entry.blocks = own;
    }
  } catch (const nlohmann::json::exception& error) {
    cursor.fail("the header is malformed: {}", error.what());
  } catch (const InvalidCall& error) {
    cursor.fail("the header is malformed: {}", error.what());
  }
  return index;
}

}  // namespace

ArchiveIndex read_safetensors_index(Cursor& cursor) {
  std::map<std::string, std::string> metadata;
  return read_header(cursor, metadata);
}

Arguments read_safetensors(Cursor& cursor) {
  std::map<std::string, std::string> metadata;
  Arguments tensors;
  for (const ArchiveEntry& entry : read_header(cursor, metadata)) {
    const DType dtype = entry.blocks.value_or(
        entry.is_typed ? entry.type.element.dtype : DType::kOpaque);
    Shape shape = entry.type.shape;
    if (is_packed(dtype) && !shape.empty()) shape.back() /= size_of(dtype);
    TensorValue tensor = TensorValue::without_elements(dtype, shape);
    tensor.absent = dtype != DType::kOpaque ? "" : "its type is unknown";
    if (entry.offset + entry.type.byte_count() > cursor.size())
      cursor.fail("the file is cut short within '{}'", entry.name);
    const auto fetch = [path = cursor.path(), entry, dtype,
                        checksum = metadata[kChecksumKey + entry.name]] {
      Cursor file(path);
      file.seek(entry.offset);
      const Array array = file.array(entry.type);
      if (!checksum.empty() && checksum != checksum_of(array))
        throw DamagedData("{}: '{}' fails its checksum", path.string(),
                          entry.name);
      return as_format(array.tensor(), dtype);
    };
    if (dtype != DType::kOpaque) tensor.fetch = fetch;
    tensors.push_back({entry.name, {std::move(tensor)}});
  }
  return tensors;
}

void write_safetensors(const Arguments& tensors, const Path& path) {
  Json json = {{"__metadata__", Json::object()}};
  std::vector<Array> arrays;
  std::vector<Bytes> pieces(1);
  int64_t end = 0;
  for (const auto& [name, value] : tensors) {
    const DType dtype = elements_of(value).dtype();
    const Tensor tensor = as_plain(elements_of(value));
    const bool is_f4 = dtype == DType::kF4x2 && tensor.rank() > 0;
    Shape shape = tensor.shape();
    if (is_f4) shape.back() *= 2;
    if (!is_f4 && dtype != tensor.dtype())
      json["__metadata__"][kTypeKey + name] = info(dtype).long_name;
    json[name] = {{"dtype", is_f4 ? "F4" : stored_name(tensor.dtype())},
                  {"shape", shape},
                  {"data_offsets", Shape{end, end + tensor.byte_count()}}};
    end += tensor.byte_count();
    pieces.push_back(arrays.emplace_back(Array::of(tensor)).content());
    json["__metadata__"][kChecksumKey + name] = checksum_of(arrays.back());
  }
  const std::string header = header_of(json);
  pieces[0] = bytes_of(header);
  File(path, File::Mode::kCreate).write(0, pieces);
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
  write_file(path, header_of(json));
  for (const ArchiveEntry* entry : entries) {
    const Array array = archive.read(*entry);
    write_file(path, std::array{array.content()}, true);
  }
}

}  // namespace optape
