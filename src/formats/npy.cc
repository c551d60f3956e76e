#include "formats/npy.h"

#include <algorithm>

#include "core/text.h"

namespace optape {
namespace {

using Kind = ElementType::Kind;

constexpr std::string_view kNpyMagic = "\x93NUMPY";

// The text of one entry of the header's dictionary, without quotes or brackets.
std::string entry(const Cursor& cursor, const std::string& header,
                  const std::string& key) {
  const size_t at = header.find("'" + key + "'");
  if (at == std::string::npos) cursor.fail("the npy header has no '{}'", key);
  const std::string rest(trim(split_once(header.substr(at), ':').second));
  if (rest.starts_with('[')) cursor.fail("structured arrays are not supported");
  if (rest.starts_with('\'')) return split_once(rest.substr(1), '\'').first;
  if (rest.starts_with('(')) return split_once(rest.substr(1), ')').first;
  return std::string(trim(rest.substr(0, rest.find_first_of(",}"))));
}

Shape shape_of(const Cursor& cursor, const std::string& tuple) {
  Shape shape;
  // Python 2 marked its long integers.
  for (const std::string& part : split(replace_all(tuple, "L", ""), ',')) {
    if (trim(part).empty()) continue;
    shape.push_back(parse_integer(trim(part)).value_or(-1));
    if (shape.back() < 0) cursor.fail("({}) is not a shape", tuple);
  }
  return shape;
}

std::optional<ElementType> type_of_descr(std::string_view descr) {
  if (const std::optional<DType> named = find_dtype(descr);
      named && descr.size() > 4) {
    return ElementType::of(*named);
  }
  // ml_dtypes saves its types with a byte order; NumPy's own void has none.
  if (descr == "<V2") return ElementType::of(DType::kBF16);
  if (descr == "<V1") return ElementType::of(DType::kF8E4M3FN);
  if (descr == "<f1") return ElementType::of(DType::kF8E5M2);
  if (descr.find_first_of("<>|=") == 0) descr.remove_prefix(1);
  if (descr == "b1") return ElementType::of(DType::kBool);
  for (const auto& [letter, prefix] : {std::pair{'i', "si"},
                                       {'u', "ui"},
                                       {'f', "f"},
                                       {'c', "cf"},
                                       {'V', "*"}}) {
    if (!descr.starts_with(letter)) continue;
    const int64_t size = parse_integer(descr.substr(1)).value_or(0);
    // A quantised block is larger than any element that IREE has.
    if (letter == 'V' && size >= 32 && size < 256)
      return ElementType::opaque(8 * size);
    return ElementType::find(
        prefix + std::to_string(std::clamp<int64_t>(size, 0, 32) * 8));
  }
  return std::nullopt;
}

void swap_bytes(const Array& array) {
  const ElementType& type = array.type.element;
  const int64_t size = type.bits / (type.kind == Kind::kComplex ? 16 : 8);
  for (int64_t at = 0; at < array.bytes.numel(); at += size) {
    std::reverse(array.bytes.data() + at, array.bytes.data() + at + size);
  }
}

Tensor column_major_to_row_major(const Array& array) {
  const int64_t size = array.type.element.bits / 8;
  Shape strides;
  int64_t stride = size;
  for (const int64_t length : array.type.shape) {
    strides.push_back(stride);
    stride *= length;
  }
  return array.bytes
      .strided(concatenate(array.type.shape, {size}), concatenate(strides, {1}))
      .as_bytes();
}

std::string descr_of(const ElementType& type) {
  const int64_t size = type.bits / 8;
  if (is_narrow_float(type.dtype) && type.dtype != DType::kF16) {
    return fmt::format("<V{}", size);
  }
  if (type.kind == ElementType::Kind::kOpaque || type.dtype == DType::kOpaque ||
      type.dtype == DType::kC32) {
    return fmt::format("|V{}", size);
  }
  return fmt::format("{}{}{}", size == 1 ? '|' : '<',
                     std::string_view("iiubfc")[static_cast<size_t>(type.kind)],
                     size);
}

}  // namespace

Array read_npy(Cursor& cursor, const std::optional<ElementType>& hint) {
  if (cursor.remaining() == 0) cursor.fail("no array is left");
  if (cursor.remaining() < std::ssize(kNpyMagic) ||
      cursor.text(kNpyMagic.size()) != kNpyMagic) {
    cursor.fail("this is not an npy array");
  }
  const auto major = cursor.number<uint8_t>();
  cursor.skip(1);
  if (major < 1 || major > 3) cursor.fail("npy version {} is unknown", major);
  const std::string header =
      replace_all(cursor.text_within(major == 1 ? cursor.number<uint16_t>()
                                                : cursor.number<uint32_t>(),
                                     1 << 20, "the header"),
                  "\"", "'");
  const std::string descr = entry(cursor, header, "descr");
  const std::string order = entry(cursor, header, "fortran_order");
  std::optional<ElementType> element = type_of_descr(descr);
  if (!element) cursor.fail("elements of type '{}' are not supported", descr);
  if (order != "True" && order != "False")
    cursor.fail("fortran_order is '{}'", order);
  if (descr.find('V') == 1) {
    const auto noted = ElementType::find(trim(split_once(header, '#').second));
    const auto& named = noted ? noted : hint;
    if (named && named->bits == element->bits) element = named;
  }
  Array array = cursor.array(
      {shape_of(cursor, entry(cursor, header, "shape")), *element});
  if (descr.starts_with('>')) swap_bytes(array);
  if (order == "True") array.bytes = column_major_to_row_major(array);
  return array;
}

std::string npy_header(const ArrayType& type) {
  if (type.element.bits < 8) {
    throw Error("npy has no packed {}; write a raw file", type.element.name());
  }
  std::string sizes;
  for (const int64_t size : type.shape) sizes += fmt::format("{}, ", size);
  sizes.resize(sizes.size() - std::min<size_t>(type.shape.size(), 2));
  const std::string descr = descr_of(type.element);
  std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}",
                  descr, sizes);
  // NumPy passes over this comment, but IREE refuses it. So only a type that
  // would be read back as another gets one.
  if (descr[1] == 'V' && type_of_descr(descr)->name() != type.element.name())
    header += " # " + type.element.name();
  const size_t before = kNpyMagic.size() + 4;
  header.append(63 - (before + header.size()) % 64, ' ') += '\n';
  return std::string(kNpyMagic) +
         std::string{1, 0, static_cast<char>(header.size() % 256),
                     static_cast<char>(header.size() / 256)} +
         header;
}

}  // namespace optape
