#include "tape/journal.h"

#include <sys/file.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>

#include "core/error.h"
#include "core/text.h"
#include "tape/folder.h"
#include "tape/hash.h"

namespace optape {
namespace {

constexpr size_t kReservedBytes = size_t{16} << 10;
constexpr size_t kChecksumDigits = 16;
constexpr std::array<std::string_view, 11> kEventNames = {
    "started", "exited", "signalled", "python", "closed",  "terminated",
    "loss",    "note",   "stopped",   "passed", "unjudged"};

std::string with_checksum(std::string_view content) {
  return fmt::format("{:016x} {}", checksum(bytes_of(content)), content);
}

JournalEntry without_arguments(JournalEntry entry) {
  std::string& text = entry.text;
  if (entry.event == Event::kStarted) text = split_once(text, ' ').first;
  // The note on a process that escaped the hook starts with its command.
  const size_t end = text.rfind("` uses PyTorch but was not recorded");
  if (entry.event == Event::kNote && end != std::string::npos)
    text = split_once(text.substr(0, end), ' ').first + text.substr(end);
  return entry;
}

std::string line_of(const JournalEntry& entry) {
  return with_checksum(fmt::format(
      "{} {} {} {}", kEventNames[static_cast<size_t>(entry.event)],
      entry.number, entry.count, printable(without_arguments(entry).text)));
}

std::optional<JournalEntry> parse_line(const std::string& line) {
  const std::string content =
      line.substr(std::min(line.size(), kChecksumDigits + 1));
  const std::vector<std::string> words = split(content, ' ');
  if (with_checksum(content) != line || words.size() < 4) return std::nullopt;
  const auto* name = std::ranges::find(kEventNames, words[0]);
  const auto number = parse_integer(words[1]);
  const auto count = parse_integer(words[2]);
  if (name == kEventNames.end() || !number || !count) return std::nullopt;
  return JournalEntry{static_cast<Event>(name - kEventNames.begin()), *number,
                      *count, join({words.begin() + 3, words.end()}, " ")};
}

// Held until the file closes. Some network file systems have no locks; there a
// collision damages a line, which readers report.
void lock(const File& file, int kind) {
  while (flock(file.descriptor(), kind) != 0 && errno == EINTR) {
  }
}

}  // namespace

const JournalEntry* Journal::find(Event event) const {
  const auto found = std::ranges::find(entries, event, &JournalEntry::event);
  return found == entries.end() ? nullptr : &*found;
}

const JournalEntry* Journal::find(Event event, int64_t number) const {
  const auto found = std::ranges::find_if(entries, [&](const auto& entry) {
    return entry.event == event && entry.number == number;
  });
  return found == entries.end() ? nullptr : &*found;
}

void create_journal(const Path& tape) {
  File(journal_path(tape), File::Mode::kCreate)
      .write(0, std::string(kReservedBytes, '\n'));
}

void append_to_journal(const Path& tape, const JournalEntry& entry) {
  const File file(journal_path(tape), File::Mode::kUpdate);
  const std::string line = line_of(entry);
  lock(file, LOCK_EX);
  const std::string text = file.read_all();
  if (text.find(line + "\n") == std::string::npos) {
    const size_t last = text.find_last_not_of('\n');
    const size_t end = last == std::string::npos ? 0 : last + 2;
    const bool is_filling =
        end + line.size() + kReservedBytes / 2 > text.size();
    file.write(static_cast<int64_t>(end),
               line + std::string(is_filling ? kReservedBytes : 1, '\n'));
  }
  // A child forked meanwhile shares the lock, so closing would not release it.
  lock(file, LOCK_UN);
}

Journal read_journal(const Path& tape) {
  Journal journal;
  std::string text;
  try {
    const File file(journal_path(tape), File::Mode::kRead);
    lock(file, LOCK_SH);
    text = file.read_all();
    lock(file, LOCK_UN);
  } catch (const Error& error) {
    journal.damage.emplace_back(error.what());
    return journal;
  }
  const std::string path = journal_path(tape);
  if (text.size() < kReservedBytes) {
    journal.damage.push_back(path + " has been cut short");
  }
  text.erase(text.find_last_not_of('\n') + 1);
  int64_t number = 0;
  for (const std::string& line : split(text, '\n')) {
    ++number;
    if (line.empty()) continue;
    if (std::optional<JournalEntry> entry = parse_line(line)) {
      journal.entries.push_back(without_arguments(std::move(*entry)));
    } else {
      journal.damage.push_back(
          fmt::format("{}: line {} is damaged", path, number));
    }
  }
  return journal;
}

std::string journal_without_arguments(const Path& tape) {
  const std::string text =
      File(journal_path(tape), File::Mode::kRead).read_all();
  Words lines = split(text, '\n');
  for (std::string& line : lines) {
    if (line.empty()) continue;
    const std::optional<JournalEntry> entry = parse_line(line);
    // A damaged line may hold anything, and has to stay a damaged one.
    line = entry ? line_of(*entry) : "?";
  }
  std::string copy = join(lines, "\n");
  // A reader tells by the size whether the file was cut short.
  copy.resize(std::max(copy.size(), text.size()), '\n');
  return copy;
}

}  // namespace optape
