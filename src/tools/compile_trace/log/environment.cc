#include "tools/compile_trace/log/environment.h"

#include <algorithm>

#include "core/draft.h"
#include "core/text.h"
#include "tools/compile_trace/log/log_files.h"
#include "tools/compile_trace/log/log_reader.h"

namespace optape {
namespace {

constexpr std::string_view kAssignment = "\tos.environ['";
constexpr std::string_view kEquals = "'] = '";

// The lines of a payload start with a tab, or are empty.
bool starts_record(std::string_view text, size_t at) {
  return (at == 0 || text[at - 1] == '\n') && text[at] != '\t' &&
         text[at] != '\n' && text[at] != '\r';
}

// The last start of a record from `from` on, or 0.
size_t last_record(std::string_view text, size_t from) {
  for (size_t at = text.size(); at-- > from;) {
    if (starts_record(text, at)) return at;
  }
  return 0;
}

size_t end_of_record(std::string_view text, size_t at) {
  while (at < text.size() && !starts_record(text, at)) ++at;
  return at;
}

// A value may have several lines, of which only the last ends in a quote.
size_t end_of_value(std::string_view record, size_t start) {
  const size_t quote =
      std::min(record.find("'\n", start), record.find("'\r\n", start));
  return quote != std::string_view::npos ? quote + 1
                                         : record.find_last_not_of("\r\n") + 1;
}

// Each assignment becomes a comment, so that the script still runs.
std::string without_values(std::string_view record) {
  std::string text;
  for (size_t at = 0;
       (at = record.find(kAssignment)) != std::string_view::npos;) {
    const size_t name = at + kAssignment.size();
    const size_t equals =
        record.substr(0, record.find('\n', name)).find(kEquals, name);
    const size_t start =
        equals == std::string_view::npos ? name : equals + kEquals.size();
    const size_t end =
        equals == std::string_view::npos ? name : end_of_value(record, start);
    const std::string_view value = record.substr(start, end - start);
    // A switch is no secret, and a reproduction may depend on it.
    if (equals == std::string_view::npos || value == "0'" || value == "1'") {
      text += record.substr(0, end);
    } else {
      text.append(record.substr(0, at))
          .append("\t# ")
          .append(record.substr(name, equals - name))
          .append(" was set; optape leaves its value out");
      for (auto lines = std::ranges::count(value, '\n'); lines > 0; --lines)
        text += "\n\t";
    }
    record.remove_prefix(end);
  }
  return text.append(record);
}

std::string md5_of_payload(std::string_view record) {
  Words lines;
  for (std::string& line : split(record, '\n')) {
    if (line.ends_with('\r')) line.pop_back();
    if (line.starts_with('\t')) lines.push_back(line.substr(1));
  }
  return md5_of(join(lines, "\n"));
}

void filter(std::string_view records, std::string& output) {
  for (size_t at = 0;
       (at = records.find(kAssignment)) != std::string_view::npos;) {
    const size_t start = last_record(records.substr(0, at + 1), 0);
    const size_t end = end_of_record(records, at + 1);
    const std::string_view record = records.substr(start, end - start);
    const std::string text = without_values(record);
    output += records.substr(0, start);
    output += replace_all(text, md5_of_payload(record), md5_of_payload(text));
    records.remove_prefix(end);
  }
  output += records;
}

}  // namespace

void EnvironmentFilter::add(std::string_view input, std::string& output) {
  // A longer record is passed on in pieces, so that memory stays bounded. The
  // assignments are at the top of a script, and so in its first piece.
  constexpr size_t kMostHeld = size_t{32} << 20;
  const size_t searched = held_.size();
  held_ += input;
  size_t complete = input.empty() ? held_.size() : last_record(held_, searched);
  if (complete == 0 && held_.size() > kMostHeld) complete = held_.size();
  filter(std::string_view(held_).substr(0, complete), output);
  held_.erase(0, complete);
}

void copy_log_without_environment(const Path& log, const Path& copy) {
  const File file(copy, File::Mode::kCreate);
  int64_t size = 0;
  read_log_text(log, [&](std::string_view text) {
    file.write(size, text);
    size += std::ssize(text);
  });
}

void remove_environment_from_logs(const Path& folder) {
  if (!is_directory(symlink_status(folder))) return;
  const FolderDraft draft(folder);
  create_private_folder(draft.path());
  for (const LogFile& log : find_logs(folder, LogChoice::kAll))
    copy_log_without_environment(log.path, draft.path() / log.path.filename());
  draft.commit();
}

}  // namespace optape
