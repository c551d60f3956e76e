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

// SGLang rewrites one record in place, where the others append lines.
Json parse_sglang_file(const Path& path, std::string_view text) {
  const Json record = parse_line(text);
  if (record.is_null()) throw Error("{} is torn, or no record", path.string());
  try {
    return from_sglang_record(record);
  } catch (const std::exception& error) {
    throw Error("{} is malformed: {}", path.string(), error.what());
  }
}

bool is_named_as_call(const std::string& name) {
  return fnmatch("[0-9]*_pid[0-9]*_call[0-9]*", name.c_str(), 0) == 0;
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

bool is_there(const Path& path) {
  std::error_code error;
  return exists(symlink_status(path, error));
}

// Many programs write a metadata.json, so its name alone makes no dump.
bool has_metadata(const Path& folder) {
  if (is_there(folder / kDumpMetadata)) return true;
  if (!is_there(folder / kSglangMetadata)) return false;
  return !DumpRecord::read("", folder).json.is_null() ||
         is_named_as_call(canonical(folder).filename());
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
  const Path path = record.metadata_file();
  Words lines;
  try {
    const std::string text = File(path, File::Mode::kRead).read_all();
    if (path.filename() == kSglangMetadata) {
      record.json = parse_sglang_file(path, text);
      return record;
    }
    lines = split(text, '\n');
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

Path DumpRecord::metadata_file() const {
  const bool is_sglang =
      !is_there(folder / kDumpMetadata) && is_there(folder / kSglangMetadata);
  return folder / (is_sglang ? kSglangMetadata : kDumpMetadata);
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
    return !is_named_as_call(name) && !has_metadata(folder / name);
  });
  order_by_session(folder, names);
  for (const std::string& name : names)
    add_with_snapshots(name, folder / name, records);
  return records;
}

}  // namespace optape
