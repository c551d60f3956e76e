#pragma once

#include "core/file.h"
#include "core/text.h"

namespace optape {

// A CSV file as a profiler or a spreadsheet saves it. It is kept as bytes, so
// that whatever is not changed can be written back as it was.
class Csv {
 public:
  struct Record {
    int64_t line;
    std::string_view text;                 // With its line end.
    std::vector<std::string_view> fields;  // With their quotes.
  };

  // The header is the first record with one of these columns, whose delimiter
  // is a comma, a semicolon or a tab. Throws Error, with the cause.
  Csv(Path path, const Words& telling_columns);
  Csv(const Csv&) = delete;
  Csv& operator=(const Csv&) = delete;

  const Path& path() const { return path_; }
  const std::string& bytes() const { return bytes_; }
  char delimiter() const { return delimiter_; }
  const Record& header() const { return header_; }
  const Words& names() const { return names_; }
  // Without those that are empty, or repeat the header.
  const std::vector<Record>& records() const { return records_; }

  // The first of these that is there, however its words are joined; or -1.
  int64_t column(const Words& names) const;
  // Decoded and trimmed. Empty where there is no such field.
  static std::string cell(const Record& record, int64_t column);

 private:
  void find_header(const Words& telling_columns);

  Path path_;
  std::string bytes_;
  char delimiter_ = ',';
  Record header_;
  Words names_;
  std::vector<Record> records_;
};

// A column's name in lower case, with `_` between its words and no blank before
// a unit: "AIC Mac Time (us)" is "aic_mac_time(us)".
std::string plain_column_name(std::string_view name);

// Quoted where it has to be. It never starts a formula.
std::string csv_field(std::string_view text, char delimiter = ',');

}  // namespace optape
