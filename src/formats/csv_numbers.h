#pragma once

#include <optional>

#include "formats/csv.h"

namespace optape {

// Reads the numbers of a CSV file. "313,886" is 313.886 or 313886, so the
// decimal mark is settled for the file as a whole, by the cells that can be
// read in only one way.
class CsvNumbers {
 public:
  // `columns` are those that will be read; a negative one is passed over.
  // Throws Error, naming the cell, if one of theirs can be read in two ways and
  // the file does not tell which.
  CsvNumbers(const Csv& csv, const std::vector<int64_t>& columns);

  char decimal_mark() const { return mark_; }
  // Throws Error, naming two cells, if the columns have both marks.
  void require_one_mark() const;

  // Digits may be grouped. Nothing unless the cell holds a finite number.
  std::optional<double> number(const Csv::Record& record, int64_t column) const;

  // "a.csv:3: '1,5' in Duration(us)", for messages.
  std::string describe(const Csv::Record& record, int64_t column) const;

 private:
  // The first cell of each kind, described; empty where there is none.
  struct Evidence {
    std::string point;
    std::string comma;
    std::string point_or_group;
    std::string comma_or_group;
  };
  Evidence examine(const std::vector<int64_t>& columns) const;

  const Csv& csv_;
  Evidence evidence_;
  char mark_ = '.';
};

}  // namespace optape
