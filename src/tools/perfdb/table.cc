#include "tools/perfdb/table.h"

#include <algorithm>

#include "core/error.h"
#include "tape/hash.h"

namespace optape {
namespace {

constexpr auto kTypes = std::to_array<std::pair<std::string_view, DType>>(
    {{"FLOAT", DType::kF32},
     {"FLOAT32", DType::kF32},
     {"FLOAT16", DType::kF16},
     {"BF16", DType::kBF16},
     {"BFLOAT16", DType::kBF16},
     {"DOUBLE", DType::kF64},
     {"INT8", DType::kI8},
     {"INT16", DType::kI16},
     {"INT32", DType::kI32},
     {"INT64", DType::kI64},
     {"UINT8", DType::kU8},
     {"UINT16", DType::kU16},
     {"UINT32", DType::kU32},
     {"UINT64", DType::kU64},
     {"BOOL", DType::kBool}});

std::string word_of(const Words& parts, size_t index) {
  std::string word(index < parts.size() ? trim(parts[index]) : "");
  for (char& letter : word)
    letter =
        static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  if (word.starts_with("DT_")) word.erase(0, 3);
  return contains({"UNDEFINED", "NULL", "N/A", "NA"}, word) ? "" : word;
}

bool is_one_number(const std::string& runtime_column) {
  return contains({"avg_seq_len", "sparse_mode", "sparse_block_size"},
                  runtime_column);
}

Shape parse_shape(const std::string& text, std::string_view column) {
  Shape shape;
  for (const std::string& part : text.empty() ? Words() : split(text, ',')) {
    shape.push_back(parse_integer(trim(part)).value_or(-1));
    // "4,096" is the size 4096 with its digits grouped.
    const bool is_group = trim(part).size() == 3 && trim(part)[0] == '0';
    if (shape.back() < 0 || shape.size() > 16 || is_group)
      throw InvalidCall(
          "'{}' in {} is no shape{}", text, column,
          is_group || part.find_first_of(".E") != std::string::npos
              ? "; did a spreadsheet take it for a number?"
              : "");
  }
  if (element_count(shape) >> 48 != 0)
    throw InvalidCall("'{}' in {} has too many elements", text, column);
  return shape;
}

}  // namespace

std::optional<DType> RowSlot::dtype() const {
  const auto* found = std::ranges::find(
      kTypes, type, &std::pair<std::string_view, DType>::first);
  return found == kTypes.end() ? std::nullopt : std::optional(found->second);
}

std::string ascend_type_name(DType dtype) {
  const auto* found = std::ranges::find(
      kTypes, dtype, &std::pair<std::string_view, DType>::second);
  if (dtype == DType::kBF16) return "DT_BF16";
  return std::string(found == kTypes.end() ? info(dtype).long_name
                                           : found->first);
}

Table::Table(const Path& path)
    : csv_(path, {kDescriptionColumns[0]}),
      type_(path.stem()),
      replayed_(csv_.column({kReplayedColumn, "MicroBench Duration(us)"})),
      profiled_(csv_.column({kProfiledColumn})) {
  if (csv_.column({"Type", "OP Type"}) >= 0 &&
      csv_.column({"Start Time(us)", "Task Start Time(us)"}) >= 0)
    throw Error(
        "{} is a profile; make a database of it with `optape perfdb import`",
        path.string());
  for (size_t i = 0; i < descriptions_.size(); ++i) {
    descriptions_[i] = csv_.column({kDescriptionColumns[i]});
    if (descriptions_[i] < 0)
      throw Error("{}:{}: there is no column '{}'", path.string(),
                  csv_.header().line, kDescriptionColumns[i]);
  }
  Shape numeric;
  for (int64_t i = 0; i < std::ssize(csv_.names()); ++i) {
    std::string name = plain_column_name(csv_.names()[i]);
    if (name.starts_with("runtime_") || name == "avg_seq_len" ||
        name == "ep_size") {
      if (name.starts_with("runtime_")) name = split_once(name, '_').second;
      runtime_[name] = i;
    }
    if (is_one_number(name) || name.ends_with("(us)") ||
        name.ends_with("(%)") || name.ends_with("_ratio") || i == profiled_ ||
        i == replayed_)
      numeric.push_back(i);
  }
  numbers_.emplace(csv_, numeric);
}

std::string Table::runtime_value(int64_t row, const std::string& name) const {
  const Csv::Record& record = csv_.records()[row];
  const int64_t column = runtime_.at(name);
  std::string cell = Csv::cell(record, column);
  // In the other columns a comma parts the items of a list.
  if (!is_one_number(name)) return cell;
  const std::optional<double> number = numbers_->number(record, column);
  return number && number != parse_real(cell) ? fmt::format("{}", *number)
                                              : cell;
}

int64_t Table::last_description_column() const {
  return std::ranges::max(descriptions_);
}

std::string Table::description(int64_t row, size_t which) const {
  return std::string(
      trim(unquoted(Csv::cell(csv_.records()[row], descriptions_[which]))));
}

std::vector<RowSlot> Table::slots(int64_t row, size_t first) const {
  const Words shapes = split(description(row, first), ';');
  const Words types = split(description(row, first + 1), ';');
  const Words formats = split(description(row, first + 2), ';');
  std::vector<RowSlot> all;
  for (size_t i = 0; i < std::max(shapes.size(), types.size()); ++i) {
    all.push_back({parse_shape(word_of(shapes, i), kDescriptionColumns[first]),
                   word_of(types, i), word_of(formats, i)});
    if (all.back().type.empty() && !all.back().shape.empty())
      throw InvalidCall("slot {} of {} has no type in {}", i,
                        kDescriptionColumns[first],
                        kDescriptionColumns[first + 1]);
  }
  return all;
}

Row Table::row(int64_t index) const {
  const Csv::Record& record = csv_.records()[index];
  const int64_t count = std::ssize(record.fields);
  const int64_t named = std::ssize(csv_.names());
  if (count <= last_description_column() ||
      (count > named &&
       !std::all_of(record.fields.begin() + named, record.fields.end(),
                    [](auto field) { return trim(field).empty(); })))
    throw InvalidCall("it has {}, and the header {}", counted(count, "field"),
                      named);
  Row row{type_,
          slots(index, 0),
          slots(index, 3),
          {},
          checksum(bytes_of(key(index)))};
  for (const auto& [name, column] : runtime_) {
    if (std::string value = unquoted(runtime_value(index, name));
        !value.empty())
      row.runtime[name] = std::move(value);
  }
  return row;
}

std::string Table::key(int64_t row) const {
  std::string text = join(descriptions(row), "|") + "|";
  for (const auto& entry : runtime_)
    text += runtime_value(row, entry.first) + "|";
  return text;
}

Words Table::descriptions(int64_t row) const {
  Words cells(descriptions_.size());
  for (size_t i = 0; i < cells.size(); ++i) cells[i] = description(row, i);
  return cells;
}

std::string Table::input_shapes(int64_t row) const {
  return description(row, 0);
}

bool Table::is_missing(int64_t row) const {
  return known_duration_us(row) == 0;
}

double Table::known_duration_us(int64_t row) const {
  for (const int64_t column : {profiled_, replayed_}) {
    const double duration =
        numbers_->number(csv_.records()[row], column).value_or(0);
    if (duration > 0) return duration;
  }
  return 0;
}

std::vector<Path> table_files(const Path& path) {
  const auto is_table = [](const Path& file) {
    return lower_case(file.extension().string()) == ".csv" &&
           !file.filename().string().starts_with('.');
  };
  if (!is_directory(path))
    return is_table(path) ? std::vector{path} : std::vector<Path>();
  std::vector<Path> files;
  namespace fs = std::filesystem;
  for (auto entry = fs::recursive_directory_iterator(
           path, fs::directory_options::skip_permission_denied);
       entry != fs::recursive_directory_iterator(); ++entry) {
    const std::string name = entry->path().filename();
    if (name == "reports" || name == "hccl" || name.starts_with('.'))
      entry.disable_recursion_pending();
    if (is_regular_file(entry->symlink_status()) && is_table(entry->path()))
      files.push_back(entry->path());
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace optape
