#pragma once

#include <array>
#include <map>

#include "core/dtype.h"
#include "core/shape.h"
#include "formats/csv_numbers.h"

// The files of a performance database: one for each kernel type. docs/perfdb.md
// describes them.

namespace optape {

inline constexpr std::array<const char*, 6> kDescriptionColumns = {
    "Input Shapes",  "Input Data Types",  "Input Formats",
    "Output Shapes", "Output Data Types", "Output Formats"};
inline constexpr const char* kReplayedColumn = "Average Duration(us)";
inline constexpr const char* kProfiledColumn = "Profiling Average Duration(us)";

// One input or output.
struct RowSlot {
  Shape shape;       // As recorded, so in tiles if it is FRACTAL_NZ.
  std::string type;  // Without DT_. Empty for an absent tensor.
  std::string format;

  std::optional<DType> dtype() const;
  bool is_tiled() const { return format == "FRACTAL_NZ" && shape.size() >= 4; }
};

// "FLOAT" for f32, and so on; or optape's own name.
std::string ascend_type_name(DType dtype);

struct Row {
  std::string type;
  std::vector<RowSlot> inputs;
  std::vector<RowSlot> outputs;
  std::map<std::string, std::string> runtime;  // Without "Runtime ".
  uint64_t seed = 0;
};

class Table {
 public:
  // Throws Error for a file that is no such table.
  explicit Table(const Path& path);

  const Csv& csv() const { return csv_; }
  const CsvNumbers& numbers() const { return *numbers_; }
  const std::string& type() const { return type_; }
  int64_t size() const { return std::ssize(csv_.records()); }
  int64_t line(int64_t row) const { return csv_.records()[row].line; }
  int64_t last_description_column() const;
  int64_t replayed_column() const { return replayed_; }  // Or -1.

  // Throws InvalidCall, with the cause.
  Row row(int64_t index) const;
  // Equal for rows that describe the same call.
  std::string key(int64_t row) const;
  // The cells of kDescriptionColumns.
  Words descriptions(int64_t row) const;
  std::string input_shapes(int64_t row) const;
  // Neither duration column holds a finite positive number.
  bool is_missing(int64_t row) const;
  // The profiled duration, else a replayed one, else 0.
  double known_duration_us(int64_t row) const;

 private:
  std::string description(int64_t row, size_t which) const;
  std::string runtime_value(int64_t row, const std::string& name) const;
  std::vector<RowSlot> slots(int64_t row, size_t first) const;

  Csv csv_;
  std::string type_;
  std::array<int64_t, 6> descriptions_{};
  std::map<std::string, int64_t> runtime_;
  int64_t replayed_;
  int64_t profiled_;
  std::optional<CsvNumbers> numbers_;
};

// A CSV file itself, or those below a folder, sorted; without any in `reports`.
std::vector<Path> table_files(const Path& path);

}  // namespace optape
