#include "formats/csv_numbers.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace optape {
namespace {

// The first group has up to three digits, and the last has three. Those between
// have two in India.
bool is_grouped_rightly(const Words& groups) {
  const auto is_group = [](const std::string& group) {
    return (group.size() == 2 || group.size() == 3) &&
           group.find_first_not_of("0123456789") == std::string::npos;
  };
  const std::string& first = groups.front();
  const size_t digits = first.size() - (first.starts_with('-') ? 1 : 0);
  return digits >= 1 && digits <= 3 && first[first.size() - digits] != '0' &&
         groups.back().size() == 3 &&
         std::all_of(groups.begin() + 1, groups.end(), is_group);
}

// The value of a cell if `mark` is the decimal mark.
std::optional<double> read_with(char mark, std::string text) {
  const char group_mark = mark == '.' ? ',' : '.';
  if (text.starts_with('+')) text.erase(0, 1);
  if (text.find_first_not_of("0123456789.,") != std::string::npos) {
    text = replace_all(text, "\u2212", "-");
    for (const char* gap : {"\u00A0", "\u202F", "\u2009", "\u2019", "'"})
      text = replace_all(text, gap, " ");
    text = std::string(trim(text));
  }
  const size_t end = std::min(text.find(mark), text.size());
  if (text.find(group_mark, end) != std::string::npos) return std::nullopt;
  if (end < text.size()) text[end] = '.';
  for (const char separator : {group_mark, ' '}) {
    if (text.find(separator) >= end) continue;
    const Words groups = split(text.substr(0, end), separator);
    if (!is_grouped_rightly(groups)) return std::nullopt;
    text = join(groups, "") + text.substr(end);
    break;
  }
  const std::optional<double> value = parse_real(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::string without_percent_sign(std::string text) {
  if (text.ends_with('%')) text.pop_back();
  return text;
}

}  // namespace

CsvNumbers::CsvNumbers(const Csv& csv, const std::vector<int64_t>& columns)
    : csv_(csv), evidence_(examine(columns)) {
  const Evidence& own = evidence_;
  if (own.point.empty() != own.comma.empty()) {
    mark_ = own.point.empty() ? ',' : '.';
    return;
  }
  if (own.point_or_group.empty() && own.comma_or_group.empty()) return;
  if (own.point.empty() &&
      own.point_or_group.empty() != own.comma_or_group.empty()) {
    // The doubtful cells all show one mark. It is the decimal mark if the other
    // columns with a unit agree, or if the file is as a profiler writes it.
    mark_ = own.comma_or_group.empty() ? '.' : ',';
    if (mark_ == '.' && csv.delimiter() == ',') return;
    std::vector<int64_t> others;
    for (int64_t i = 0; i < std::ssize(csv.names()); ++i) {
      if (csv.names()[i].find('(') != std::string::npos) others.push_back(i);
    }
    const Evidence all = examine(others);
    if (all.point.empty() == (mark_ == ',') &&
        all.comma.empty() == (mark_ == '.'))
      return;
  }
  throw Error(
      "{} may have a decimal mark or grouped digits, and the other cells do "
      "not tell which; save the file with commas between fields, decimal "
      "points and no grouping",
      own.comma_or_group.empty() ? own.point_or_group : own.comma_or_group);
}

CsvNumbers::Evidence CsvNumbers::examine(
    const std::vector<int64_t>& columns) const {
  Evidence found;
  for (const Csv::Record& record : csv_.records()) {
    // A row with too many fields has had a number or a shape torn apart.
    if (record.fields.size() > csv_.names().size() &&
        !Csv::cell(record, std::ssize(csv_.names())).empty())
      continue;
    for (const int64_t column : columns) {
      const std::string text = without_percent_sign(Csv::cell(record, column));
      const bool has_comma = text.find(',') != std::string::npos;
      // This saves parsing a clean file three times.
      if (!has_comma && !found.point.empty() && !found.point_or_group.empty() &&
          std::ranges::count(text, '.') < 2)
        continue;
      const std::optional<double> by_point = read_with('.', text);
      const std::optional<double> by_comma = read_with(',', text);
      if (by_point == by_comma) continue;
      std::string& first = !by_comma   ? found.point
                           : !by_point ? found.comma
                           : has_comma ? found.comma_or_group
                                       : found.point_or_group;
      if (first.empty()) first = describe(record, column);
    }
  }
  return found;
}

void CsvNumbers::require_one_mark() const {
  if (!evidence_.point.empty() && !evidence_.comma.empty())
    throw Error(
        "{} needs a decimal comma, and {} a decimal point; a file has one "
        "decimal mark",
        evidence_.comma, evidence_.point);
}

std::optional<double> CsvNumbers::number(const Csv::Record& record,
                                         int64_t column) const {
  const std::string cell = Csv::cell(record, column);
  const std::string text = without_percent_sign(cell);
  std::optional<double> value = read_with(mark_, text);
  // Where the file has both marks, the constructor has seen to it that no cell
  // can be read in two ways.
  if (!value) value = read_with(mark_ == '.' ? ',' : '.', text);
  if (value && text != cell &&
      csv_.names()[column].find('%') == std::string::npos)
    *value /= 100;
  return value;
}

std::string CsvNumbers::describe(const Csv::Record& record,
                                 int64_t column) const {
  return fmt::format("{}:{}: '{}' in {}", csv_.path().string(), record.line,
                     Csv::cell(record, column), csv_.names()[column]);
}

}  // namespace optape
