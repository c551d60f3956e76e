#include <algorithm>

#include "tools/perfdb/aggregate.h"
#include "tools/perfdb/profile.h"
#include "tools/perfdb/table.h"

namespace optape {
namespace {

// A profile's folder has both kinds of file, for the same runs.
std::vector<Path> profile_files(const Path& profile) {
  if (!is_directory(profile)) return {profile};
  for (const std::string_view kind : {"kernel_details", "op_summary"}) {
    std::vector<Path> files = table_files(profile);
    std::erase_if(files, [&](const Path& file) {
      return lower_case(file.filename().string()).find(kind) ==
             std::string::npos;
    });
    if (!files.empty()) return files;
  }
  throw Error("there is no kernel_details or op_summary file under {}",
              profile.string());
}

// The name of a hardware counter's column as the profiler spells it, or nothing
// for any other column.
std::string counter_name(const std::string& header) {
  const std::string name = plain_column_name(header);
  const auto has_any = [&](const Words& marks) {
    return std::ranges::any_of(marks, [&](const std::string& mark) {
      return name.find(mark) != std::string::npos;
    });
  };
  const bool is_counter =
      has_any({"aic_", "aiv_", "aicore", "time(us)", "_ratio", "cycles",
               "_rate", "_bound", "utilization", "_bw", "fops", "cache"}) &&
      !has_any({"start", "wait", "end_time", "duration"});
  return is_counter ? replace_all(name, "(gb/s)", "(GB/s)") : "";
}

class ProfileReader {
 public:
  explicit ProfileReader(const Path& file)
      : csv_(file, {"Duration(us)", "Task Duration(us)"}),
        type_(csv_.column({"Type", "OP Type"})),
        duration_(csv_.column({"Duration(us)", "Task Duration(us)"})),
        state_(csv_.column({"OP State"})),
        core_(csv_.column({"Accelerator Core", "Task Type"})) {
    Words lacking = type_ < 0 ? Words{"Type"} : Words();
    for (size_t i = 0; i < descriptions_.size(); ++i) {
      descriptions_[i] = csv_.column({kDescriptionColumns[i]});
      if (descriptions_[i] < 0) lacking.emplace_back(kDescriptionColumns[i]);
    }
    if (!lacking.empty())
      throw Error(
          "{} lacks the columns {}; profile at level 1 or above, with shapes "
          "recorded",
          file.string(), join(lacking, ", "));
    for (int64_t i = 0; i < std::ssize(csv_.names()); ++i) {
      if (std::string name = counter_name(csv_.names()[i]); !name.empty())
        counters_.emplace_back(std::move(name), i);
    }
    Shape numeric = {duration_};
    for (const auto& [name, column] : counters_) numeric.push_back(column);
    numbers_.emplace(csv_, numeric).require_one_mark();
  }

  void read(Aggregate& aggregate, std::vector<Notice>& notices) const {
    int64_t shapeless = 0;
    for (const Csv::Record& record : csv_.records()) {
      const auto leave_out = [&](const std::string& why) {
        notices.push_back(
            {false, fmt::format("{}:{} is left out: {}", csv_.path().string(),
                                record.line, why)});
      };
      const ProfiledRun run = run_of(record);
      if (!has_all_fields(record)) {
        leave_out(fmt::format("it has {}, and the header {}",
                              counted(std::ssize(record.fields), "field"),
                              csv_.names().size()));
      } else if (contains({"", "N/A"}, run.type) ||
                 run.description[0] == "N/A" || run.description[3] == "N/A") {
        ++shapeless;
        aggregate.add_shapeless(run);
      } else if (run.duration_us < 0) {
        leave_out(
            fmt::format("'{}' is no duration", Csv::cell(record, duration_)));
      } else {
        require_readable_counters(record, run);
        aggregate.add(run);
      }
    }
    if (shapeless > 0)
      notices.push_back(
          {false,
           fmt::format("{}: left out {} without a type or shapes",
                       csv_.path().string(), counted(shapeless, "row"))});
  }

 private:
  // A field that is missing may have shifted the others.
  bool has_all_fields(const Csv::Record& record) const {
    int64_t named = std::ssize(csv_.names());
    while (csv_.names()[named - 1].empty()) --named;
    for (int64_t i = named; i < std::ssize(record.fields); ++i) {
      if (!Csv::cell(record, i).empty()) return false;
    }
    return std::ssize(record.fields) >= named;
  }

  // A mean that lacks some of its values would look like any other.
  void require_readable_counters(const Csv::Record& record,
                                 const ProfiledRun& run) const {
    for (size_t i = 0; i < counters_.size(); ++i) {
      if (run.counters[i].second) continue;
      const int64_t column = counters_[i].second;
      if (!contains({"", "-", "n/a", "#n/a", "na", "nan", "-nan", "inf", "null",
                     "none"},
                    lower_case(Csv::cell(record, column))))
        throw Error("{} is no number; correct it, or leave the cell empty",
                    numbers_->describe(record, column));
    }
  }

  ProfiledRun run_of(const Csv::Record& record) const {
    ProfiledRun run{Csv::cell(record, type_),
                    Csv::cell(record, state_),
                    Csv::cell(record, core_),
                    {},
                    numbers_->number(record, duration_).value_or(-1)};
    for (size_t i = 0; i < descriptions_.size(); ++i)
      run.description[i] = unquoted(Csv::cell(record, descriptions_[i]));
    for (const auto& [name, column] : counters_)
      run.counters.emplace_back(name, numbers_->number(record, column));
    return run;
  }

  Csv csv_;
  int64_t type_;
  int64_t duration_;
  int64_t state_;
  int64_t core_;
  std::array<int64_t, 6> descriptions_{};
  std::vector<std::pair<std::string, int64_t>> counters_;  // Name and column.
  std::optional<CsvNumbers> numbers_;
};

}  // namespace

Exported import_profile(const Path& profile, const Path& folder,
                        bool overwrites) {
  Exported imported;
  Aggregate aggregate;
  for (const Path& file : profile_files(profile))
    ProfileReader(file).read(aggregate, imported.notices);
  imported.count = aggregate.write(folder, overwrites);
  return imported;
}

}  // namespace optape
