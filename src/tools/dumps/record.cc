#include "tools/dumps/record.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/python_text.h"
#include "core/text.h"

namespace optape {
namespace {

// Null for a line that is no record.
Json parse_line(std::string_view line) {
  try {
    Json json = Json::parse(standard_json(line), nullptr, false);
    return json.is_object() && json.contains("function_name") ? json : Json();
  } catch (const Error&) {
    return {};
  }
}

// Links are left out: they could lead anywhere.
Words folders_in(const Path& parent) {
  Words names;
  std::error_code error;
  if (!is_directory(symlink_status(parent / ".", error))) return names;
  for (const auto& entry : std::filesystem::directory_iterator(parent)) {
    if (is_directory(entry.symlink_status()))
      names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

bool has_metadata(const Path& folder) {
  std::error_code error;
  return exists(symlink_status(folder / kDumpMetadata, error));
}

// A name gives the time to the millisecond, and only the session tells the
// order within one.
void order_by_session(const Path& root, Words& names) {
  constexpr size_t kStamp = 19;
  const auto stamp = [](const std::string& name) {
    return name.substr(0, kStamp);
  };
  std::error_code error;
  if (std::ranges::adjacent_find(names, {}, stamp) == names.end() ||
      !is_regular_file(symlink_status(root / kDumpSession, error)))
    return;
  std::map<std::string, size_t> places;
  for (const std::string& line : split(read_file(root / kDumpSession), '\n')) {
    const DumpRecord record{"", "", parse_line(line)};
    places.emplace(Path(record.text("dump_dir")).filename(), places.size());
  }
  std::ranges::stable_sort(names, {}, [&](const std::string& name) {
    const auto found = places.find(name);
    return std::pair(stamp(name),
                     found == places.end() ? places.size() : found->second);
  });
}

void add_with_snapshots(const std::string& id, const Path& folder,
                        std::vector<DumpRecord>& records) {
  records.push_back(DumpRecord::read(id, folder));
  const Path flushes = folder / "graph_flushes";
  std::error_code error;
  if (!is_directory(symlink_status(flushes, error))) return;
  for (const std::string& name : folders_in(flushes))
    records.push_back(
        DumpRecord::read(fmt::format("{}/{}", id, name), flushes / name));
}

}  // namespace

DumpRecord DumpRecord::read(std::string id, Path folder) {
  DumpRecord record{std::move(id), std::move(folder)};
  const Path path = record.folder / kDumpMetadata;
  Words lines;
  try {
    lines = split(File(path, File::Mode::kRead).read_all(), '\n');
  } catch (const Error& error) {
    record.damage = error.what();
    return record;
  }
  for (size_t i = lines.size(); i-- > 0 && record.json.is_null();) {
    if (trim(lines[i]).empty()) continue;
    record.json = parse_line(lines[i]);
    if (record.json.is_null())
      record.damage = fmt::format("{}, line {}: it is torn, or no record",
                                  path.string(), i + 1);
  }
  if (record.json.is_null() && record.damage.empty())
    record.damage = path.string() + " is empty";
  return record;
}

std::string DumpRecord::text(const char* key) const {
  const auto found = json.find(key);
  return found != json.end() && found->is_string() ? found->get<std::string>()
                                                   : "";
}

std::vector<DumpRecord> read_dump_records(const Path& folder) {
  std::vector<DumpRecord> records;
  if (has_metadata(folder)) {
    add_with_snapshots(canonical(folder).filename(), folder, records);
    return records;
  }
  Words names = folders_in(folder);
  std::erase_if(names, [&](const std::string& name) {
    return !has_metadata(folder / name) &&
           fnmatch("[0-9]*_pid[0-9]*_call[0-9]*", name.c_str(), 0) != 0;
  });
  order_by_session(folder, names);
  for (const std::string& name : names)
    add_with_snapshots(name, folder / name, records);
  return records;
}

}  // namespace optape
