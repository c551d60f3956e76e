#include "formats/value_text.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstring>

#include "core/convert.h"
#include "core/error.h"
#include "core/text.h"

namespace optape {
namespace {

using Kind = ElementType::Kind;

constexpr std::string_view kSeparators = " \t\r\n\f\v,[]";

bool is_number(const ElementType& type) {
  return type.kind == Kind::kFloat ||
         (type.is_integer() && (type.bits < 8 || type.dtype != DType::kOpaque));
}

uint64_t all_ones(int64_t bits) { return ~uint64_t{0} >> (64 - bits); }

bool remove_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

uint64_t parse_integer_bits(const ElementType& type, std::string_view token) {
  std::string_view digits = token;
  const bool is_negative = remove_prefix(digits, "-");
  if (!is_negative) remove_prefix(digits, "+");
  const bool is_hex =
      remove_prefix(digits, "0x") || remove_prefix(digits, "0X");
  uint64_t magnitude = 0;
  const auto [end, problem] = std::from_chars(digits.begin(), digits.end(),
                                              magnitude, is_hex ? 16 : 10);
  if (problem == std::errc::invalid_argument || end != digits.end()) {
    throw Error("'{}' is not an integer", token);
  }
  if (!is_hex && digits.size() > 1 && digits[0] == '0') {
    throw Error("'{}' has a leading zero, which IREE reads as octal", token);
  }
  // A signless integer may be written either way, short of 64 bits.
  const bool may_wrap = type.kind == Kind::kSignless && type.bits < 64;
  const bool has_sign = type.kind != Kind::kUnsigned;
  const uint64_t lowest = has_sign ? all_ones(type.bits - 1) + 1 : 0;
  const uint64_t highest =
      all_ones(type.bits - (has_sign && !may_wrap ? 1 : 0));
  if (problem != std::errc() || magnitude > (is_negative ? lowest : highest)) {
    throw Error("{} is outside the range of {}, {}{} to {}", token, type.name(),
                has_sign ? "-" : "", lowest, highest);
  }
  return (is_negative ? -magnitude : magnitude) & all_ones(type.bits);
}

// Types narrower than f64 are read through f32, as IREE reads them.
double parse_float(DType dtype, std::string_view token) {
  const std::string text = lower_case(token);
  char* end = nullptr;
  errno = 0;
  const double number = dtype == DType::kF64 ? std::strtod(text.c_str(), &end)
                                             : std::strtof(text.c_str(), &end);
  if (*end != '\0') throw Error("'{}' is not a number", token);
  if (errno == ERANGE && std::isinf(number)) {
    throw Error("{} is too large for {}; write inf if that is meant", token,
                name_of(dtype));
  }
  if (text.find("0x") != std::string::npos &&
      text.find('p') == std::string::npos) {
    throw Error(
        "{} looks like a bit pattern, but would be read as {:g}; a hexadecimal "
        "float needs an exponent, as in 0x1.8p1",
        token, number);
  }
  if (dtype == DType::kF8E8M0FNU && number < 0) {
    throw Error("{} is negative, and f8E8M0FNU has no sign", token);
  }
  return number;
}

void parse_hex(std::string_view token, std::span<uint8_t> bytes) {
  bool is_valid = token.size() == 2 * bytes.size();
  for (size_t i = 0; is_valid && i < bytes.size(); ++i) {
    const char* digits = token.data() + 2 * i;
    is_valid =
        std::from_chars(digits, digits + 2, bytes[i], 16).ptr == digits + 2;
  }
  if (!is_valid) {
    throw Error("'{}' is not {} hex digits, two for each byte in memory order",
                token, 2 * bytes.size());
  }
}

void parse_element(const Array& array, int64_t position,
                   std::string_view token) {
  const ElementType& type = array.type.element;
  uint8_t* target = array.bytes.data<uint8_t>() + position * type.bits / 8;
  if (type.kind == Kind::kBool) {
    const std::string word = lower_case(token);
    *target = contains({"01", "1", "true"}, word) ? 1 : 0;
    if (*target == 0 && !contains({"00", "0", "false"}, word)) {
      throw Error("'{}' is not a boolean; write 0, 1, 00, 01, false or true",
                  token);
    }
  } else if (!is_number(type)) {
    parse_hex(token, {target, static_cast<size_t>(type.bits / 8)});
  } else if (type.kind == Kind::kFloat) {
    const double number = parse_float(type.dtype, token);
    convert(DType::kF64, &number, 1, type.dtype, target, 1, 1);
  } else if (const uint64_t bits = parse_integer_bits(type, token);
             type.bits < 8) {
    *target |= bits << (position * type.bits % 8);
  } else {
    std::memcpy(target, &bits, type.bits / 8);
  }
}

// The elements of a text, and the range of them that each pair of brackets
// holds.
struct Tokens {
  std::vector<std::string_view> elements;
  std::vector<std::pair<int64_t, int64_t>> groups;

  explicit Tokens(std::string_view data) {
    Shape open;
    while (!data.empty()) {
      const size_t length =
          std::min(data.find_first_of(kSeparators), data.size());
      if (length > 0) elements.push_back(data.substr(0, length));
      if (data[0] == '[') open.push_back(std::ssize(elements));
      if (data[0] == ']') {
        if (open.empty()) throw Error("a ] closes no [");
        groups.emplace_back(open.back(), std::ssize(elements) - open.back());
        open.pop_back();
      }
      data.remove_prefix(std::max<size_t>(length, 1));
    }
    if (!open.empty()) throw Error("a [ is never closed");
  }

  // Levels of brackets may be left out, but those present must fit the shape.
  void require_grouping(const Shape& shape) const {
    Shape sizes = row_major_strides(shape);
    sizes.push_back(element_count(shape));
    for (const auto& [first, count] : groups) {
      if (count == 0 || first % count != 0 ||
          std::ranges::find(sizes, count) == sizes.end()) {
        throw Error(
            "the brackets at element {} hold {}, which is no row of shape {}",
            first, counted(count, "element"), to_string(shape));
      }
    }
  }
};

void repeat_first_element(const Array& array, std::string_view token) {
  const int64_t count = element_count(array.type.shape);
  const int64_t bits = array.type.element.bits;
  for (int64_t i = 0; i < (bits < 8 ? count : 1); ++i) {
    parse_element(array, i, token);
  }
  std::byte* bytes = array.bytes.data();
  const int64_t total = bits < 8 ? 0 : array.bytes.numel();
  for (int64_t done = bits / 8; done < total; done *= 2) {
    std::memcpy(bytes + done, bytes, std::min(done, total - done));
  }
}

struct Printer {
  const Array& array;
  int64_t budget;
  std::string text;
  int64_t position = 0;

  void print(size_t axis) {
    const Shape& shape = array.type.shape;
    const int64_t size = shape.empty() ? 1 : shape[axis];
    for (int64_t i = 0; i < size; ++i) {
      if (axis + 1 < shape.size()) {
        text += '[';
        print(axis + 1);
        text += ']';
      } else if (position == budget) {
        text += "...";
        return;
      } else {
        text += (i == 0 ? "" : " ") + format_element(array, position++);
      }
    }
  }
};

}  // namespace

Array parse_elements(const ArrayType& type, std::string_view data) {
  const Tokens tokens(data);
  const int64_t count = element_count(type.shape);
  const int64_t given = std::ssize(tokens.elements);
  const bool is_blank = trim(data).empty();
  if (given != count && !is_blank && (given != 1 || count == 0)) {
    throw Error("{} holds {}, not {}", type.name(), counted(count, "element"),
                given);
  }
  if (given > 1) tokens.require_grouping(type.shape);
  Array array = Array::zeros(type);
  if (given == 1) repeat_first_element(array, tokens.elements[0]);
  for (int64_t i = 0; given > 1 && i < given; ++i) {
    parse_element(array, i, tokens.elements[i]);
  }
  return array;
}

std::string format_element(const Array& array, int64_t position) {
  const ElementType& type = array.type.element;
  const uint8_t* source =
      array.bytes.data<uint8_t>() + position * type.bits / 8;
  if (!is_number(type)) {
    std::string text;
    for (const uint8_t byte : std::span(source, type.bits / 8)) {
      text += fmt::format("{:02X}", byte);
    }
    return text;
  }
  if (type.kind == Kind::kFloat) {
    double number = 0;
    convert(type.dtype, source, 1, DType::kF64, &number, 1, 1);
    return std::isnan(number) && type.bits < 32 ? "NAN"
                                                : fmt::format("{:G}", number);
  }
  uint64_t bits = 0;
  std::memcpy(&bits, source, (type.bits + 7) / 8);
  const int64_t spare = 64 - type.bits;
  bits = bits >> (position * type.bits % 8) << spare;
  return type.kind == Kind::kUnsigned
             ? std::to_string(bits >> spare)
             : std::to_string(static_cast<int64_t>(bits) >> spare);
}

std::string format_array(const Array& array, int64_t budget) {
  Printer printer{array, budget, array.type.name() + "="};
  // A shape such as 1000000000000x0 has no elements, and endless rows.
  constexpr int64_t kMostEmptyRows = 1 << 20;
  const Shape& shape = array.type.shape;
  const Shape rows(shape.begin(), std::ranges::find(shape, 0));
  if (rows != shape && element_count(rows) > kMostEmptyRows)
    return printer.text + "...";
  printer.print(0);
  return printer.text;
}

}  // namespace optape
