#include "tools/perfdb/aggregate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/draft.h"
#include "core/error.h"
#include "tools/perfdb/profiled_time.h"
#include "tools/perfdb/table.h"

namespace optape {
namespace {

std::string file_name(std::string type) {
  for (const std::string_view numbered :
       {"split_qkv_rmsnorm_rope_kernel", "muls_add_kernel"}) {
    if (type.starts_with(numbered) &&
        parse_integer(type.substr(std::min(type.size(), numbered.size() + 1))))
      type = numbered;
  }
  std::ranges::replace_if(
      type,
      [](unsigned char letter) {
        return letter < ' ' || std::string_view("<>:\"/\\|?*")
                                       .find(static_cast<char>(letter)) !=
                                   std::string_view::npos;
      },
      '_');
  if (type.starts_with('.')) type[0] = '_';
  return type.substr(0, 200) + ".csv";
}

// Formats that all mean row-major do not tell rows apart.
std::string layout_key(const std::string& formats) {
  Words words = split(formats, ';');
  for (std::string& word : words) {
    if (contains({"FORMAT_ND", "NCL", "NCHW"}, word)) word = "ND";
  }
  return join(words, ";");
}

}  // namespace

void Aggregate::add(const ProfiledRun& run) {
  std::string key;
  for (size_t i = 0; i < run.description.size(); ++i)
    key += (i % 3 == 2 ? layout_key(run.description[i])
                       : replace_all(run.description[i], "DT_", "")) +
           "|";
  Type& type = types_[file_name(run.type)];
  const auto [place, is_new] = type.places.try_emplace(key, type.groups.size());
  if (is_new) {
    Words& cells = type.groups.emplace_back().cells = {run.state, run.core};
    // The quotes keep a spreadsheet from reading a shape as a number.
    for (size_t i = 0; i < run.description.size(); ++i)
      cells.push_back(i % 3 == 0 ? '"' + run.description[i] + '"'
                                 : run.description[i]);
  }
  Group& group = type.groups[place->second];
  group.durations.push_back(run.duration_us);
  for (const auto& [name, value] : run.counters) {
    const size_t column =
        std::ranges::find(counters_, name) - counters_.begin();
    if (column == counters_.size()) counters_.push_back(name);
    group.counters.resize(counters_.size());
    if (value)
      group.counters[column] = {group.counters[column].first + *value,
                                group.counters[column].second + 1};
  }
}

void Aggregate::add_shapeless(const ProfiledRun& run) {
  if (!is_communication(run.type) && lower_case(run.core) != "hccl" &&
      lower_case(run.core) != "communication")
    shapeless_us_ += std::max(run.duration_us, 0.0);
}

std::string Aggregate::line_of(const Group& group) const {
  Words fields;
  for (const std::string& cell : group.cells) fields.push_back(csv_field(cell));
  std::vector<double> sorted = group.durations;
  const auto count = static_cast<double>(sorted.size());
  const double mean =
      std::accumulate(sorted.begin(), sorted.end(), 0.0) / count;
  double squares = 0;
  for (const double duration : sorted)
    squares += (duration - mean) * (duration - mean);
  std::ranges::sort(sorted);
  const double median =
      (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
  for (const double number : {mean, median, std::sqrt(squares / count)})
    fields.push_back(fmt::format("{:.6f}", number));
  for (const auto& [sum, known] : group.counters)
    fields.push_back(
        known == 0 ? ""
                   : fmt::format("{:.6f}", sum / static_cast<double>(known)));
  fields.resize(group.cells.size() + 3 + counters_.size());
  return join(fields, ",") + "\r\n";
}

int64_t Aggregate::write(const Path& folder, bool overwrites) const {
  for (const auto& entry : types_) {
    if (!overwrites && exists(symlink_status(folder / entry.first)))
      throw UsageError(
          "{} exists; add --overwrite, or choose another folder with -o",
          (folder / entry.first).string());
  }
  Words header = {"OP State", "Accelerator Core"};
  header.insert(header.end(), kDescriptionColumns.begin(),
                kDescriptionColumns.end());
  append(header, {kProfiledColumn, "Profiling Median Duration(us)",
                  "Profiling Std Duration(us)"});
  for (const std::string& counter : counters_)
    header.push_back(csv_field("Profiling Average " + counter));
  if (types_.empty()) return 0;
  const FolderDraft draft(folder);
  create_directory(draft.path());
  int64_t rows = 0;
  ProfiledTime time;
  time.shapeless_us = shapeless_us_;
  for (const auto& [name, type] : types_) {
    std::string text = join(header, ",") + "\r\n";
    for (const Group& group : type.groups) {
      text += line_of(group);
      time.set_runs(Path(name).stem(),
                    {group.cells.end() - 6, group.cells.end()},
                    std::ssize(group.durations));
    }
    replace_file(draft.path() / name, text);
    rows += std::ssize(type.groups);
  }
  replace_file(draft.path() / ProfiledTime::kFileName, time.as_json());
  draft.commit();
  return rows;
}

}  // namespace optape
