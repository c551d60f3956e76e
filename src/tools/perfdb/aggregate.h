#pragma once

#include <array>
#include <map>
#include <unordered_map>

#include "core/file.h"
#include "core/text.h"

namespace optape {

// One run of a kernel.
struct ProfiledRun {
  std::string type;
  std::string state;
  std::string core;
  std::array<std::string, 6> description;  // As the columns of a table.
  double duration_us;
  std::vector<std::pair<std::string, std::optional<double>>> counters = {};
};

// Equal runs, as the rows of a database.
class Aggregate {
 public:
  void add(const ProfiledRun& run);
  // Notes the time of a run that gets no row.
  void add_shapeless(const ProfiledRun& run);
  // Returns the number of rows.
  int64_t write(const Path& folder, bool overwrites) const;

 private:
  struct Group {
    Words cells;
    std::vector<double> durations;
    std::vector<std::pair<double, int64_t>> counters;  // Sum and count.
  };
  struct Type {
    std::vector<Group> groups;
    std::unordered_map<std::string, size_t> places;
  };
  std::string line_of(const Group& group) const;

  std::map<std::string, Type> types_;
  Words counters_;
  double shapeless_us_ = 0;
};

}  // namespace optape
