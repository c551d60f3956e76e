#include "tools/perfdb/profiled_time.h"

#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/error.h"

namespace optape {
namespace {

std::string row_name(const std::string& type, const Words& description) {
  return type + "|" + replace_all(join(description, "|"), "\"", "");
}

}  // namespace

ProfiledTime ProfiledTime::read(const Path& database) {
  const Path file =
      (is_directory(database) ? database : database.parent_path()) / kFileName;
  ProfiledTime time;
  if (!exists(file)) return time;
  try {
    const Json json = Json::parse(read_text(file));
    json.at("runs").get_to(time.runs_);
    json.at("shapeless_us").get_to(time.shapeless_us);
  } catch (const Json::exception& error) {
    throw Error(
        "{} is malformed; import the profile again, or delete this file: {}",
        file.string(), error.what());
  }
  return time;
}

std::string ProfiledTime::as_json() const {
  return dump({{"shapeless_us", shapeless_us}, {"runs", runs_}}, 1) + "\n";
}

void ProfiledTime::set_runs(const std::string& type, const Words& description,
                            int64_t runs) {
  runs_[row_name(type, description)] = runs;
}

int64_t ProfiledTime::runs(const std::string& type,
                           const Words& description) const {
  const auto found = runs_.find(row_name(type, description));
  return found == runs_.end() ? 1 : found->second;
}

bool is_communication(std::string_view type) {
  return lower_case(type).starts_with("hcom");
}

}  // namespace optape
