#include "generate/operand_reader.h"

#include <utility>

#include "bindings/attributes.h"
#include "formats/npy.h"
#include "formats/value_text.h"
#include "generate/values.h"

namespace optape {
namespace {

using Form = Operand::Form;

bool is_scalar(Slot slot) { return slot <= Slot::kF64; }

bool is_present(std::string_view path) {
  std::error_code error;
  return exists(Path(path), error);
}

bool reads_as_number(std::string_view text) {
  const std::string word(text.substr(0, text.find_first_of(" ,]")));
  char* end = nullptr;
  std::strtod(word.c_str(), &end);
  return !word.empty() && *end == '\0';
}

// A plus begins both a file that is read on and a positive number.
bool names_a_file(std::string_view text) {
  return text.starts_with('@') ||
         (text.starts_with('+') &&
          (!reads_as_number(text) || is_present(text.substr(1))));
}

// The type that a bare number has by how it is written, if it is one.
std::optional<DType> literal_type(std::string_view text, Slot slot) {
  // 0xf32 is also a tensor with no elements.
  if (!is_scalar(slot) && text.starts_with("0x") &&
      ElementType::find(text.substr(2)))
    return std::nullopt;
  if (text == "true" || text == "false") return DType::kBool;
  if (!reads_as_number(text)) return std::nullopt;
  const bool is_hex = text.find("0x") != std::string_view::npos;
  return text.find_first_of(is_hex ? ".pP" : ".eEnN") == std::string_view::npos
             ? DType::kI64
             : DType::kF64;
}

// A type that optape cannot compute with gets random bytes.
Array random_array(const ArrayType& type, uint64_t seed) {
  const bool is_opaque = type.element.dtype == DType::kOpaque;
  const DType dtype = is_opaque ? DType::kU8 : type.element.dtype;
  const int64_t count =
      is_opaque ? type.byte_count() : element_count(type.shape);
  return {type,
          random_tensor(dtype, {count}, Distribution::usual_for(dtype), seed)
              .as_bytes()};
}

std::string shortened(const std::string& text) {
  constexpr size_t kShown = 200;
  return text.size() > kShown ? text.substr(0, kShown) + "..." : text;
}

}  // namespace

ParameterFile ParameterFile::parse(const std::string& text) {
  if (text.find('=') == std::string::npos) return {"", text};
  const auto [scope, path] = split_once(text, '=');
  return {scope, path};
}

OperandReader::OperandReader(std::string flag,
                             std::vector<ParameterFile> parameters)
    : flag_(std::move(flag)), parameters_(std::move(parameters)) {}

Operands OperandReader::read(const Words& texts, const std::vector<Slot>& slots,
                             Slot rest) {
  slots_ = slots;
  rest_ = rest;
  for (const std::string& text : texts) {
    try {
      read_one(trim(unquoted(trim(text))));
    } catch (const Error& error) {
      throw Error("{}={}: {}", flag_, shortened(text), error.what());
    }
  }
  return std::exchange(operands_, {});
}

Slot OperandReader::next_slot() const {
  return operands_.size() < slots_.size() ? slots_[operands_.size()] : rest_;
}

void OperandReader::add(Operand operand) {
  if (is_scalar(next_slot())) {
    const ArrayType wanted = ArrayType::of(dtype_of(next_slot()), {});
    const ArrayType& given = operand.array.type;
    if (!given.shape.empty() || !given.element.matches(wanted.element)) {
      throw Error("a scalar {} is wanted here, not {}", wanted.name(),
                  given.name());
    }
    operand = {Form::kScalar, {wanted, operand.array.bytes}};
  }
  operands_.push_back(std::move(operand));
}

void OperandReader::read_one(std::string_view text) {
  if (text.empty()) throw Error("the value is empty");
  if (text == "(null)" || text == "(ignored)") {
    operands_.emplace_back();
  } else if (text.starts_with('*') && text.ends_with(".npy") &&
             text.find('=') == std::string_view::npos) {
    Cursor& cursor = cursor_for(text);
    while (cursor.remaining() > 0) add({Form::kTensor, read_npy(cursor)});
  } else if (names_a_file(text)) {
    add({Form::kTensor, read_stored(text, std::nullopt)});
  } else if (const std::optional<DType> literal =
                 literal_type(text, next_slot())) {
    if (next_slot() == Slot::kReference) {
      throw Error(
          "a tensor is wanted here; write it with its type, as in f32={}",
          text);
    }
    const DType dtype =
        is_scalar(next_slot()) ? dtype_of(next_slot()) : *literal;
    add({Form::kScalar, parse_elements(ArrayType::of(dtype, {}), text)});
  } else {
    const bool is_storage = text.starts_with('&');
    const std::string storage = is_storage ? unquoted(text.substr(1)) : "";
    if (is_storage) text = trim(storage);
    const bool is_stored = names_a_file(text);
    add({is_storage ? Form::kStorage : Form::kTensor,
         is_stored ? read_stored(text, std::nullopt) : read_tensor(text), "",
         !is_stored && trim(split_once(text, '=').second).empty()});
  }
}

Array OperandReader::read_tensor(std::string_view text) {
  if (text.find_first_of("=x") == std::string_view::npos) {
    throw Error(
        "write a tensor as [DIMSx]TYPE[=DATA], such as 2x2xf32=1 or f32=");
  }
  const auto [head, rest] = split_once(text, '=');
  const ArrayType type = ArrayType::parse(head);
  const std::string_view data = trim(rest);
  if (names_a_file(data)) return read_stored(data, type);
  const auto [word, seed] = split_once(data, ':');
  if (word != "random") return parse_elements(type, data);
  // By default each value has a seed of its own, lest two operands be equal.
  const std::optional<int64_t> number =
      data == word ? std::ssize(operands_) : parse_integer(seed);
  if (!number) throw Error("the seed '{}' is not an integer", seed);
  return random_array(type, *number);
}

Array OperandReader::read_stored(std::string_view reference,
                                 const std::optional<ArrayType>& type) {
  const std::string path(reference.substr(1));
  if (std::optional<Array> named = read_named(path, type)) return *named;
  if (path.ends_with(".npy")) {
    Cursor& cursor = cursor_for(reference);
    return type ? read_npy(cursor, type->element).retyped(*type)
                : read_npy(cursor);
  }
  if (Archive::has_suffix(path)) {
    Archive archive(path);
    if (const ArchiveEntry* bare = archive.find(""))
      return archive.read(*bare, type);
    throw Error("name a tensor, as in @{}:NAME; the file holds {}", path,
                archive.some_names());
  }
  if (!type) {
    throw Error("raw bytes need a shape and a type, as in 2x2xf32={}",
                reference);
  }
  return cursor_for(reference).array(*type);
}

// FILE:NAME or SCOPE:NAME. Any of the three may have colons of its own.
std::optional<Array> OperandReader::read_named(
    const std::string& reference, const std::optional<ArrayType>& type) {
  for (size_t colon = reference.find(':'); colon != std::string::npos;
       colon = reference.find(':', colon + 1)) {
    const std::string place = reference.substr(0, colon);
    const std::string name = reference.substr(colon + 1);
    std::vector<Path> files;
    for (const ParameterFile& file : parameters_) {
      if (file.scope == place) files.push_back(file.path);
    }
    if (Archive::has_suffix(place)) files = {place};
    Words contents;
    for (const Path& file : files) {
      Archive archive(file);
      if (const ArchiveEntry* entry = archive.find(name))
        return archive.read(*entry, type);
      contents.push_back(file.string() + " holds " + archive.some_names());
    }
    if (!files.empty()) {
      throw Error("there is no tensor '{}': {}", name, join(contents, "; "));
    }
  }
  return std::nullopt;
}

Cursor& OperandReader::cursor_for(std::string_view reference) {
  const std::string path(reference.substr(1));
  Cursor& cursor = cursors_.try_emplace(path, path).first->second;
  if (reference.starts_with('@')) cursor.seek(0);
  return cursor;
}

Arguments parse_attributes(const Words& texts) {
  Arguments attributes;
  for (const std::string& text : texts) {
    const auto [key, value] = split_once(text, '=');
    const std::string name(trim(key));
    if (name.empty() || trim(value).empty())
      throw UsageError("--attr {}: write NAME=VALUE", text);
    std::erase_if(attributes, [&](const Argument& earlier) {
      return earlier.name == name;
    });
    const bool is_tensor =
        value.starts_with('@') || value.find('=') != std::string::npos;
    attributes.push_back(
        is_tensor ? Argument{name, OperandReader("--attr " + name, {})
                                       .read({value}, {}, Slot::kReference)
                                       .at(0)
                                       .to_value()}
                  : parse_attribute(name, std::string(trim(value))));
  }
  return attributes;
}

}  // namespace optape
