// Versions 2 and 3, little-endian. A string is a u64 length and its bytes.
//
//   GGUF, u32 version, u64 tensors, u64 pairs
//   each pair: string, u32 type, value
//   each tensor: string, u32 rank, u64 sizes (innermost first), u32 type,
//     u64 offset within the data
//   the data, at the next multiple of general.alignment

#include <algorithm>
#include <array>

#include "core/limits.h"
#include "formats/archive.h"

namespace optape {
namespace {

struct TensorType {
  uint32_t number;
  std::string_view name;  // Empty for a quantised type, stored in blocks.
  int64_t block_elements = 0;
  int64_t block_bytes = 0;
  std::optional<DType> blocks = std::nullopt;  // Where optape can decode them.
};

constexpr std::array<TensorType, 34> kTensorTypes = {{
    {0, "f32"},
    {1, "f16"},
    {24, "si8"},
    {25, "si16"},
    {26, "si32"},
    {27, "si64"},
    {28, "f64"},
    {30, "bf16"},
    {2, "", 32, 18, DType::kGgmlQ4},
    {3, "", 32, 20},
    {6, "", 32, 22},
    {7, "", 32, 24},
    {8, "", 32, 34, DType::kGgmlQ8},
    {9, "", 32, 40},
    {10, "", 256, 84},
    {11, "", 256, 110},
    {12, "", 256, 144, DType::kGgmlQ4K},
    {13, "", 256, 176},
    {14, "", 256, 210, DType::kGgmlQ6K},
    {15, "", 256, 292},
    {16, "", 256, 66},
    {17, "", 256, 74},
    {18, "", 256, 98},
    {19, "", 256, 50},
    {20, "", 32, 18},
    {21, "", 256, 110},
    {22, "", 256, 82},
    {23, "", 256, 136},
    {29, "", 256, 56},
    {34, "", 256, 54},
    {35, "", 256, 66},
    {39, "", 32, 17, DType::kMXFP4},
    {40, "", 64, 36, DType::kNVFP4},
    {41, "", 128, 18},
}};
// IREE misreads or refuses the types after this one.
constexpr uint32_t kLastTypeOfIree = 15;

constexpr uint32_t kU32 = 4;
constexpr uint32_t kString = 8;
constexpr uint32_t kArray = 9;

void skip_value(Cursor& cursor, uint32_t type, int depth = 0) {
  constexpr std::array<int, 13> kSizes = {1, 1, 2, 2, 4, 4, 4,
                                          1, 0, 0, 8, 8, 8};
  if (type >= kSizes.size()) cursor.fail("value type {} is unknown", type);
  if (type != kArray) {
    return cursor.skip(type == kString ? cursor.extent() : kSizes[type]);
  }
  if (depth == 32) cursor.fail("arrays nest too deeply");
  const auto item = cursor.number<uint32_t>();
  for (int64_t left = cursor.extent(); left > 0; --left) {
    skip_value(cursor, item, depth + 1);
  }
}

ArchiveEntry read_entry(Cursor& cursor) {
  ArchiveEntry entry;
  entry.name =
      cursor.text_within(cursor.extent(), kLongestTensorName, "a name");
  Shape shape;
  for (auto rank = cursor.number<uint32_t>(); rank > 0; --rank) {
    if (rank > kMostAxes)
      cursor.fail("the rank {} exceeds {}", rank, kMostAxes);
    shape.push_back(cursor.extent());
  }
  std::ranges::reverse(shape);
  const auto number = cursor.number<uint32_t>();
  const auto* type =
      std::ranges::find(kTensorTypes, number, &TensorType::number);
  if (type == kTensorTypes.end()) {
    cursor.fail("'{}' has the unknown type {}", entry.name, number);
  }
  entry.is_typed = !type->name.empty();
  if (!entry.is_typed) {
    if (shape.empty() || shape.back() % type->block_elements != 0) {
      cursor.fail("the rows of '{}' are not whole blocks of {}", entry.name,
                  type->block_elements);
    }
    shape.back() = shape.back() / type->block_elements * type->block_bytes;
  }
  entry.type = {shape, *ElementType::find(entry.is_typed ? type->name : "ui8")};
  entry.blocks = type->blocks;
  entry.iree_can_read = number <= kLastTypeOfIree;
  entry.offset = cursor.extent();
  return entry;
}

}  // namespace

ArchiveIndex read_gguf_index(Cursor& cursor) {
  if (cursor.text(4) != "GGUF") cursor.fail("this is not a gguf file");
  const auto version = cursor.number<uint32_t>();
  if (version != 2 && version != 3) {
    cursor.fail("gguf version {} is not supported, only little-endian 2 and 3",
                version);
  }
  const int64_t tensors = cursor.extent();
  if (tensors > kMostTensorsInFile)
    cursor.fail("it has more than {} tensors", kMostTensorsInFile);
  int64_t alignment = 32;
  for (int64_t pairs = cursor.extent(); pairs > 0; --pairs) {
    const std::string key =
        cursor.text_within(cursor.extent(), UINT16_MAX, "a key");
    const auto type = cursor.number<uint32_t>();
    if (key != "general.alignment") {
      skip_value(cursor, type);
      continue;
    }
    alignment = type == kU32 ? cursor.number<uint32_t>() : 0;
    if (alignment == 0) cursor.fail("general.alignment is not a positive u32");
  }
  ArchiveIndex index;
  while (std::ssize(index) < tensors) index.push_back(read_entry(cursor));
  const int64_t data =
      (cursor.position() + alignment - 1) / alignment * alignment;
  for (ArchiveEntry& entry : index) entry.offset += data;
  return index;
}

}  // namespace optape
