#include "formats/csv.h"

#include <algorithm>

#include "core/error.h"

namespace optape {
namespace {

constexpr size_t kMostColumns = 16384;

class Scanner {
 public:
  Scanner(std::string_view text, char delimiter, int64_t line = 1)
      : rest_(text), delimiter_(delimiter), line_(line) {}

  bool is_done() const { return rest_.empty(); }
  bool ends_within_quotes() const { return is_quoted_; }

  Csv::Record next(size_t usual_fields = 0) {
    Csv::Record record{line_, {}, {}};
    record.fields.reserve(usual_fields);
    size_t start = 0;
    size_t at = 0;
    bool may_quote = true;  // A quote within a bare field is just a character.
    for (; at < rest_.size(); ++at) {
      const char letter = rest_[at];
      if (letter == '"' && (is_quoted_ || may_quote)) {
        is_quoted_ = !is_quoted_;
      } else if (is_quoted_) {
        line_ += letter == '\n' ? 1 : 0;
      } else if (letter == delimiter_ && record.fields.size() < kMostColumns) {
        record.fields.push_back(rest_.substr(start, at - start));
        start = at + 1;
        may_quote = true;
      } else if (letter == '\n' || letter == '\r') {
        break;
      } else if (letter != ' ') {
        may_quote = false;
      }
    }
    record.fields.push_back(rest_.substr(start, at - start));
    if (record.fields.size() < usual_fields) record.fields.shrink_to_fit();
    record.text =
        rest_.substr(0, at + (rest_.substr(at).starts_with("\r\n") ? 2 : 1));
    rest_.remove_prefix(record.text.size());
    ++line_;
    return record;
  }

 private:
  std::string_view rest_;
  char delimiter_;
  int64_t line_;
  bool is_quoted_ = false;
};

std::string column_key(std::string_view name) {
  return replace_all(plain_column_name(name), "_", "");
}

void require_plain_text(const Path& path, std::string_view bytes) {
  const auto refuse = [&](std::string_view why) {
    throw Error("{} {}", path.string(), why);
  };
  if (trim(bytes).empty()) refuse("is empty");
  if (bytes.substr(0, 200).find("git-lfs.github.com/spec") !=
      std::string_view::npos)
    refuse(
        "is a Git LFS pointer, and not the table; fetch that with `git lfs "
        "pull`");
  if (bytes.starts_with("PK\x03\x04") || bytes.starts_with("\xD0\xCF\x11\xE0"))
    refuse("is a workbook; save it as CSV UTF-8");
  if (bytes.substr(0, 200).find('\0') != std::string_view::npos)
    refuse("is UTF-16 or not text; save it as CSV UTF-8");
}

}  // namespace

Csv::Csv(Path path, const Words& telling_columns)
    : path_(std::move(path)), bytes_(read_file(path_)) {
  require_plain_text(path_, bytes_);
  find_header(telling_columns);
  Scanner scanner(
      std::string_view(bytes_).substr(header_.text.data() - bytes_.data()),
      delimiter_, header_.line);
  scanner.next();
  while (!scanner.is_done()) {
    Record record = scanner.next(names_.size());
    if (scanner.ends_within_quotes())
      throw Error("{}:{}: a quote is never closed", path_.string(),
                  record.line);
    if (std::max(record.fields.size(), names_.size()) > kMostColumns)
      throw Error("{}:{}: there are more than {} columns", path_.string(),
                  record.line, kMostColumns);
    const auto is_blank = [](std::string_view field) {
      return trim(field).empty() || field == "\"\"";
    };
    if (!std::ranges::all_of(record.fields, is_blank) &&
        record.fields != header_.fields)
      records_.push_back(std::move(record));
  }
}

void Csv::find_header(const Words& telling_columns) {
  constexpr int kMostTitles = 50;
  std::string_view text = bytes_;
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  for (const char delimiter : {',', ';', '\t'}) {
    Scanner scanner(text, delimiter_ = delimiter);
    for (int i = 0; i < kMostTitles && !scanner.is_done(); ++i) {
      header_ = scanner.next();
      names_.clear();
      for (int64_t field = 0; field < std::ssize(header_.fields); ++field)
        names_.push_back(cell(header_, field));
      if (column(telling_columns) >= 0) return;
    }
  }
  throw Error("{} has no column '{}' between commas, semicolons or tabs",
              path_.string(), join(telling_columns, "' or '"));
}

int64_t Csv::column(const Words& names) const {
  for (const std::string& name : names) {
    const auto is_it = [key = column_key(name)](const std::string& own) {
      return column_key(own) == key;
    };
    if (std::ranges::count_if(names_, is_it) > 1)
      throw Error("{}:{}: there are two columns '{}'", path_.string(),
                  header_.line, name);
    const auto found = std::ranges::find_if(names_, is_it);
    if (found != names_.end()) return found - names_.begin();
  }
  return -1;
}

std::string Csv::cell(const Record& record, int64_t column) {
  if (column < 0 || column >= std::ssize(record.fields)) return {};
  const std::string_view field = trim(record.fields[column]);
  if (field.size() < 2 || field.front() != '"' || field.back() != '"')
    return std::string(field);
  return std::string(
      trim(replace_all(field.substr(1, field.size() - 2), "\"\"", "\"")));
}

std::string plain_column_name(std::string_view name) {
  std::string plain;
  bool has_gap = false;
  for (const char letter : lower_case(replace_all(name, "\xC2\xA0", " "))) {
    if (std::string_view(" \t\r\n_-").find(letter) != std::string_view::npos) {
      has_gap = true;
      continue;
    }
    if (has_gap && !plain.empty() && letter != '(') plain += '_';
    has_gap = false;
    plain += letter;
  }
  return plain;
}

std::string csv_field(std::string_view text, char delimiter) {
  const bool starts_formula =
      text.find_first_of("=+-@\t\r") == 0 && !parse_real(text);
  std::string safe = (starts_formula ? "'" : "") + std::string(text);
  if (safe.find_first_of(std::string("\"\r\n") + delimiter) ==
      std::string::npos)
    return safe;
  return '"' + replace_all(safe, "\"", "\"\"") + '"';
}

}  // namespace optape
