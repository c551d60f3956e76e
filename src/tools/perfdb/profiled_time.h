#pragma once

#include <map>

#include "core/file.h"
#include "core/text.h"

namespace optape {

// What a profile says of its time, and a database's tables have no column for.
// `import` keeps it in a file beside them.
class ProfiledTime {
 public:
  static constexpr const char* kFileName = ".optape-runs.json";

  // From a database's folder or one of its tables. Without the file, each row
  // ran once. Throws Error if it is malformed.
  static ProfiledTime read(const Path& database);
  std::string as_json() const;

  // A row is known by its table's name, and the six cells that describe it.
  void set_runs(const std::string& type, const Words& description,
                int64_t runs);
  int64_t runs(const std::string& type, const Words& description) const;

  // Of the computing kernels that have no shapes, and so no row.
  double shapeless_us = 0;

 private:
  std::map<std::string, int64_t> runs_;
};

bool is_communication(std::string_view type);

}  // namespace optape
